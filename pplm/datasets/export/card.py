"""A dataset's card: the README.md of its Hugging Face folder."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from pplm.datasets.wording import privacy_in_words, what_it_teaches
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.filters import ExportFilter
from pplm.spec.datasets.review import Review
from pplm.version import __version__

_OPENING = """\
# {name}

{origin}

In this folder:

```python
import os

from datasets import ClassLabel, load_dataset

dataset = load_dataset(os.getcwd())
print(dataset["{split}"][0]["text"])

# To get the labels as numbers, which `stratify_by_column` needs:
names = sorted(set().union(*dataset.unique("label").values()))
numbered = dataset.cast_column("label", ClassLabel(names=names))
```"""
_WRITTEN = """\
{rows:,} texts that a language model wrote, made with pplm {version}. A label is what the model was asked or steered to
write. {checked} The texts may be false or offensive."""
_REAL = """\
Real texts, labelled with pplm {version}. **Nothing in them is masked, so they may hold personal details.** A
label is a model's guess, unless its `confidence` is 1. {checked}"""
_REAL_COLUMNS = """\
`text`, `label`, `confidence` and `split` are the data. `index` is a text's place among those that were given. Any
`metadata` (as JSON) holds the other columns of their file."""
_UNCHECKED = "Nothing records that a person has checked the labels or the texts."
_CHANGES = "rejected {rejected:,}, relabelled {relabelled:,} and edited {edited:,}"
_COLUMNS = """\
`text`, `label` and `split` are the data. `job`, `index`, `model`, `condition`, `prompt_id`, `prompt` and `metadata`
(as JSON) say where a row came from. The `scores.` columns are from the models that wrote and steered it, not an
independent judge."""


def card(
    dataset: Dataset, counts: Mapping[str, Counter[str]], digest: str, wanted: ExportFilter, review: Review | None
) -> str:
    """The card of a folder. counts: its rows, by split and label. digest: of its data."""
    checked = " ".join(_reviews(dataset, wanted, review)) or _UNCHECKED
    if written := dataset.report.get("labelling", {}).get("written"):
        checked += f" A language model wrote {written:,} more rows, which have no `confidence`."
    if grown := dataset.report.get("extended"):
        checked += f" This is version {dataset.version}, which adds {grown['new']:,} rows to {grown['old']:,}."
    return "\n\n".join([_front_matter(dataset, list(counts), digest), *_paragraphs(dataset, counts, checked)]) + "\n"


def _reviews(dataset: Dataset, wanted: ExportFilter, review: Review | None) -> Iterator[str]:
    if earlier := dataset.report.get("review"):
        yield f"This is version {dataset.version}. Of the last one's rows, a review {_CHANGES.format(**earlier)}."
    if not review or review.undecided == dataset.rows:
        return
    decided = f"{review.kept + review.rejected:,} of its {dataset.rows:,} rows were reviewed."
    if not wanted.reviewed:
        yield f"{decided} These files leave that review out, and have the rows as they were before it."
    elif wanted.status == "rejected":
        yield f"{decided} These files hold only those that were rejected."
    else:
        changes = _CHANGES.format(**dict(review))
        yield f"{decided} The review {changes}. These files have its changes, and no rejected row."


def _paragraphs(dataset: Dataset, counts: Mapping[str, Counter[str]], checked: str) -> Iterator[str]:
    report, spec, rows = dataset.report, dataset.spec, sum(own.total() for own in counts.values())
    origin = (_REAL if dataset.has_real_texts else _WRITTEN).format(rows=rows, version=__version__, checked=checked)
    yield _OPENING.format(name=_plain(dataset.name), origin=origin, split=next(iter(counts), "train"))
    if "about" in spec:
        yield "## What was asked for"
        yield f"One text is: {_plain(spec['about'])}"
        yield _table([["Label", "Meaning"], *spec["labels"].items()])
    yield "## Rows"
    yield _table([["Label", *counts], *([label, *(own[label] for own in counts.values())] for label in dataset.labels)])
    if rows != dataset.rows:
        yield f"These are chosen from the dataset's {dataset.rows:,} rows. The figures below are of all of those."
    yield _REAL_COLUMNS if dataset.has_real_texts else _COLUMNS
    if parts := list(what_it_teaches(report)):
        yield "## What it teaches"
        yield from (_plain(each) if isinstance(each, str) else _table(each) for each in parts)
    yield "## How it was made"
    sources = (
        [
            job,
            " + ".join(filter(None, (each["model"], each.get("adapter")))),
            " + ".join(filter(None, (each.get("model_revision"), each.get("adapter_revision")))) or None,
            ", ".join(each["attributes"]) or "none",
            each["seed"],
        ]
        for job, each in dataset.sources.items()
    )
    yield _table([["Job", "Model", "Revision", "Attributes", "Seed"], *sources])
    removed = [[step, count] for step, count in report["removed"].items() if count]
    yield f"Of {report['samples']:,} samples, {'these were removed:' if removed else 'none was removed.'}"
    if removed:
        yield _table([["Step", "Samples"], *removed])
    if spec.get("mask") is False:
        yield "Masking was off, so any real texts were used as they were."
    elif "privacy" in report:
        yield privacy_in_words(report["privacy"])
    yield "`dataset.json` has the full report, and under `jobs` the settings that repeat each job."
    yield from map(_plain, dataset.warnings)


def _front_matter(dataset: Dataset, splits: Sequence[str], digest: str) -> str:
    # Names are quoted, since the Hub reads YAML 1.1, in which `no` and `on` are not words.
    files = [{"split": DoubleQuotedScalarString(each), "path": f"data/{each}.parquet"} for each in splits]
    is_synthetic = not dataset.has_real_texts or dataset.report["labelling"].get("written")
    metadata = {
        "pretty_name": DoubleQuotedScalarString("".join(mark if mark.isprintable() else " " for mark in dataset.name)),
        "task_categories": ["text-classification"],
        "tags": ["synthetic"] if is_synthetic else [],
        # `datasets` keys its cache by the folder's name and this configuration, so other rows need another one.
        "configs": [{"config_name": "default", "description": f"sha256 {digest}", "data_files": files}],
    }
    yaml = YAML()
    yaml.width = 4096  # so that no line of a folded name can be the `---` that ends the block
    yaml.dump(metadata, text := StringIO())
    return f"---\n{text.getvalue()}---"


def _table(rows: Iterable[Sequence[Any]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(map(_plain, row))} |" for row in (header, ["---"] * len(header), *body))


def _plain(value: Any) -> str:
    """A value as one line that is read as neither Markdown nor HTML."""
    return re.sub(r"([\\`*\[\]<>|&!#~$]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))
