"""A dataset as a zipped folder that the `datasets` library loads: a card, and a Parquet file for each split."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from zipfile import ZipFile, ZipInfo

import pyarrow as pa

import pplm
from pplm.datasets.export import FORMATS, Pages, StreamingBuffer
from pplm.kinds.dataset import Dataset

_CARD = """---
pretty_name: {name_as_yaml}
task_categories:
- text-classification
tags:
- synthetic
configs:
- config_name: default
  data_files:
{files}
---

# {name}

{rows:,} texts that a language model wrote, made with pplm {version}. A label is the condition that a text was written
under. No person has checked the labels or the texts, which may be false or offensive.

In this folder:

```python
import os

from datasets import load_dataset

dataset = load_dataset(os.getcwd())
print(dataset["{split}"][0]["text"])
```

## Rows

{labels}

`text`, `label` and `split` are the data. `job`, `index`, `model`, `condition`, `prompt_id`, `prompt` and `metadata`
(as JSON) say where a row came from. The `scores.` columns are from the models that steered, not an independent judge.

## How it was made

{sources}

Of {samples:,} samples, these were removed:

{removed}

`dataset.json` has the build's settings and its full report.
{warnings}"""


def zipped(dataset: Dataset, splits: Iterable[str], read: Callable[[str], Pages], schema: pa.Schema) -> Iterator[bytes]:
    sink, names = StreamingBuffer(), list(splits)

    def entry(name: str) -> ZipInfo:
        about = ZipInfo(name, dataset.created_at.timetuple()[:6])
        about.external_attr = 0o644 << 16
        return about

    with ZipFile(sink, "w") as archive:
        archive.writestr(entry("README.md"), _card(dataset, names))
        archive.writestr(entry("dataset.json"), dataset.model_dump_json(indent=2))
        for name in names:
            with archive.open(entry(f"data/{name}.parquet"), "w", force_zip64=True) as file:
                for piece in FORMATS["parquet"].write(read(name), schema):
                    file.write(piece)
                    yield sink.drain()
    yield sink.drain()


def _card(dataset: Dataset, splits: list[str]) -> str:
    report = dataset.report
    labels = ([label, *(about["splits"][name] for name in splits)] for label, about in report["labels"].items())
    sources = (
        [job, each["model"], each.get("model_revision"), ", ".join(each["attributes"]), str(each["seed"])]
        for job, each in dataset.sources.items()
    )
    return _CARD.format(
        name=_plain(dataset.name),
        # YAML reads the escapes of JSON, but not its pairs of surrogates.
        name_as_yaml=json.dumps(
            "".join(mark if mark.isprintable() else " " for mark in dataset.name), ensure_ascii=False
        ),
        files="\n".join(f'  - split: "{name}"\n    path: data/{name}.parquet' for name in splits),
        rows=sum(dataset.splits[name] for name in splits),
        version=pplm.__version__,
        split=splits[0],
        labels=_table(["Label", *splits], labels),
        sources=_table(["Job", "Model", "Revision", "Attributes", "Seed"], sources),
        samples=report["samples"],
        removed=_table(["Step", "Samples"], ([step, count] for step, count in report["removed"].items() if count)),
        warnings="".join(f"\n{_plain(warning)}\n" for warning in dataset.warnings),
    )


def _table(header: list[str], rows: Iterable[list[Any]]) -> str:
    lines = (f"| {' | '.join(map(_plain, row))} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join(lines)


def _plain(value: Any) -> str:
    """Users' text must not be read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&!#~$]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))
