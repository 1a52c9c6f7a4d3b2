"""Sharing rows among splits, so that each has its share of every label as nearly as whole groups allow."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from pplm.datasets.candidates import Candidate
from pplm.errors import quoted
from pplm.spec.datasets.build import too_few_to_split

Splits = Mapping[str, Sequence[Candidate]]
_TOLERANCE = 0.05


def split(
    shares: Mapping[str, float],
    split_by: str,
    candidates: Sequence[Candidate],
    draw: Random,
    homes: Mapping[str, str] | None = None,
) -> Splits:
    """Give a split to each row that has none. Returns the rows of each, which keep the order of `candidates`.

    homes: the splits that groups have from earlier versions.
    """
    keys: Sequence[str | int] = [each.group for each in candidates] if split_by == "prompt" else range(len(candidates))
    home: dict[str | int, str] = dict(homes.items()) if homes and split_by == "prompt" else {}
    held: dict[str, Counter[str]] = {name: Counter() for name in shares}
    groups: dict[str | int, list[str]] = defaultdict(list)
    for key, each in zip(keys, candidates, strict=True):
        each.split = each.split or home.get(key, "")
        if not each.split:
            groups[key].append(each.label)
        elif each.split in held and each.reviewed_label:
            held[each.split][each.reviewed_label] += 1
    if len(groups) < len(shares) and not any(each.split for each in candidates):
        raise too_few_to_split(shares, len(groups), "prompts" if len(candidates) >= len(shares) else "rows")
    order = draw.sample(list(groups), len(groups))
    for at, key in enumerate(order):
        labels, empty = Counter(groups[key]), [name for name in held if not held[name]]
        # Sainte-Laguë's rule for sharing seats, summed over the group's labels.
        loads = {
            name: sum(count * (held[name][label] + count / 2) for label, count in labels.items()) / shares[name]
            for name in (empty if len(empty) >= len(order) - at else held)
        }
        home[key] = min(loads, key=loads.__getitem__)
        held[home[key]].update(labels)
    splits: dict[str, list[Candidate]] = {name: [] for name in shares}
    for key, each in zip(keys, candidates, strict=True):
        each.split = each.split or home[key]
        splits.setdefault(each.split, []).append(each)
    return splits


def split_warnings(shares: Mapping[str, float], split_by: str, splits: Splits) -> Iterator[str]:
    total = sum(map(len, splits.values()))
    labels = {name: {each.label for each in rows} for name, rows in splits.items()}
    fix = 'Add prompts, or set "split_by": "sample".' if split_by == "prompt" else "Add rows."
    for name, rows in splits.items():
        if name in shares and abs((share := len(rows) / total) - shares[name]) > _TOLERANCE:
            yield f"The split {quoted(name)} has {share:.0%} of the rows, not {shares[name]:.0%}. {fix}"
        if lacking := sorted(set().union(*labels.values()) - labels[name]):
            yield f"The split {quoted(name)} has no row of {', '.join(map(quoted, lacking[:10]))}. {fix}"
