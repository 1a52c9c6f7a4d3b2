"""From the samples of a `synthesize` job to its dataset. They are final, so none is filtered out here."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from pplm.datasets.building import Built, add_worth
from pplm.datasets.candidates import Candidate
from pplm.datasets.classifier import training_split
from pplm.datasets.pool import losses
from pplm.datasets.report import make_report
from pplm.datasets.splits import split, split_warnings
from pplm.datasets.worth import Labelled, measure_realism, unseen
from pplm.errors import PplmError, quoted
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.versions import Parent
from pplm.privacy.details import Detail
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.known_models import MULTILINGUAL_MODEL, is_remote
from pplm.spec.sample import Sample


@dataclass(frozen=True)
class Tally:
    """What became of a job's drafts."""

    drawn: Mapping[str, int]  # by label
    removed: Mapping[str, Mapping[str, int]]  # by label and reason
    stopped: Mapping[str, str]  # why each label that is short of its quota got no more
    masked: int  # personal details of the real texts
    held_out: Sequence[Labelled] = ()  # real texts that had no part in the rows
    tokens: Mapping[str, int] = field(default_factory=dict)  # that a remote model has read and written
    masks: Sequence[tuple[int, Sequence[Detail]]] = ()


def build_synthesized(
    spec: SynthesizeSpec,
    job_id: str,
    samples: Iterable[Sample],
    tally: Tally,
    raise_if_cancelled: Callable[[], None],
    parent: Parent | None = None,
) -> Built:
    """Shuffle and split the samples, which are in index order, and report on them. parent: that they extend."""
    candidates, draw = [_candidate(spec, job_id, sample) for sample in samples], Random(spec.seed)
    draw.shuffle(candidates)
    counts, quotas = Counter(each.label for each in candidates), spec.quotas()
    old = parent.rows if parent else ()
    removed: dict[Any, Counter[str]] = {label: Counter(tally.removed.get(label, {})) for label in quotas}
    for label, own in removed.items():
        own += Counter(surplus=tally.drawn.get(label, 0) - counts[label] - own.total())
    stopped = {label: tally.stopped.get(label, "no more came") for label in quotas if counts[label] < quotas[label]}
    warnings = [
        f"{quoted(label)} has {counts[label]:,} of {quotas[label]:,} rows: {why.rstrip('.')}. "
        f"Samples lost: {losses(removed[label])}."
        for label, why in stopped.items()
    ]
    fix = "Describe the labels more broadly, ease any constraints, or use a larger model."
    if any(own["wrong_language"] > own.total() / 2 for own in removed.values()):
        fix = f"The model does not write the task's language. Use one that does, such as {MULTILINGUAL_MODEL}."
    if not candidates:
        raise PplmError(f"No row was made. {' '.join(warnings[:5])} {fix}", "empty_dataset")
    if stopped:
        warnings.append(f"The dataset has {len(candidates):,} of its {spec.total():,} {'new ' * bool(old)}rows. {fix}")
    rows = [Labelled(each.completion, each.label) for each in candidates]
    if parent and parent.dataset.has_real_texts:  # whose other splits stay real
        for each in candidates:
            each.split = training_split(parent.dataset)
    if old:
        draw.shuffle(candidates := [*old, *candidates])
    splits = split(spec.splits, "sample", candidates, draw)
    reasons = sum(removed.values(), Counter[str]())
    report = make_report(
        candidates, splits, removed, [step for step, _ in reasons.most_common()], stopped, raise_if_cancelled
    )
    if spec.examples or spec.texts or spec.test:
        report["privacy"] = {"masked": tally.masked, "dropped": reasons["personal_detail"] + reasons["copied_words"]}
    if tally.masks:
        report["masks"] = {
            "job": job_id,
            "texts": [{"index": at, "details": list(map(list, own))} for at, own in tally.masks],
        }
    if parent and parent.dataset.has_real_texts:
        before = parent.dataset.report["labelling"]
        report["labelling"] = {name: before[name] for name in ("given", "unsure", "repeats")}
        report["labelling"]["written"] = before.get("written", 0) + len(rows)
    if is_remote(spec.model):
        report["tokens"] = {name: tally.tokens.get(name, 0) for name in ("prompt", "completion")}
    real = tally.held_out or [Labelled(each.text, each.label) for each in unseen(spec.test, spec.examples)]
    if realism := measure_realism(rows, real, raise_if_cancelled):
        report["realism"] = realism
    built = Built(splits, report, [*warnings, *split_warnings(spec.splits, "sample", splits)])
    add_worth(built, candidates, spec.meanings(), spec.examples, spec.test, raise_if_cancelled)
    return built


def _candidate(spec: SynthesizeSpec, job_id: str, sample: Sample) -> Candidate:
    origin = sample.model_dump(include=set(DatasetRow.model_fields))
    row = DatasetRow(text=sample.completion, label=sample.condition, split="", job=job_id, model=spec.model, **origin)
    return Candidate(row.label, 0, sample.prompt_id, row.text, row.model_dump_json())
