"""A dataset as a zipped folder that the `datasets` library loads: a Parquet file for each split, a card, and more."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from io import BytesIO
from itertools import chain
from typing import Any
from zipfile import ZipFile, ZipInfo

import pyarrow as pa

from pplm.datasets.export.card import card
from pplm.datasets.export.formats import FORMATS, StreamingBuffer
from pplm.datasets.giveaways import Giveaways
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.filters import ExportFilter
from pplm.spec.datasets.review import Review

_Pages = Iterable[Sequence[DatasetRow]]
_FILTERS = set(ExportFilter.model_fields)


def zipped(
    dataset: Dataset,
    read: Callable[[str], _Pages],
    schema: pa.Schema,
    wanted: ExportFilter,
    review: Review | None,
    more_files: Callable[[], Mapping[str, bytes]],
    jobs: Callable[[], Mapping[str, Any]],
) -> Iterator[bytes]:
    """The card comes last and counts what was written. `datasets` refuses an empty split, so none is written."""
    sink, digest = StreamingBuffer(), sha256()
    counts: dict[str, Counter[str]] = {}
    entry, giveaways = partial(_entry, dataset), Giveaways(dataset.rows)

    def counted(pages: _Pages, labels: Counter[str]) -> _Pages:
        for page in pages:
            labels.update(row.label for row in page)
            for row in page:
                giveaways.add(row.label, row.text)
            yield page

    with ZipFile(sink, "w") as archive:
        for name in [wanted.split] if wanted.split else dataset.splits:
            pages = filter(None, read(name))
            if not (first := next(pages, None)):
                continue
            rows = counted(chain([first], pages), counts.setdefault(name, Counter()))
            with archive.open(entry(f"data/{name}.parquet"), "w", force_zip64=True) as file:
                for piece in FORMATS["parquet"].write(rows, schema):
                    file.write(piece)
                    digest.update(piece)
                    yield sink.drain()
        for name, content in more_files().items():
            archive.writestr(entry(name), content)
        # Of these rows, since the stored report may name a word that a review has taken out since.
        report = dataset.report | {"giveaways": giveaways.report(dataset.labels)}
        dataset = dataset.model_copy(update={"report": report})
        archive.writestr(entry("README.md"), text := card(dataset, counts, digest.hexdigest(), wanted, review))
        digest.update(text.encode())
        labels = sum(counts.values(), Counter[str]())
        about = dataset.model_dump(mode="json", exclude={"metadata"}) | {
            "jobs": jobs(),
            "rows": labels.total(),
            "labels": {label: labels[label] for label in dataset.labels},
            "splits": {name: own.total() for name, own in counts.items()},
            "export": {
                "filters": wanted.model_dump(include=_FILTERS, exclude_defaults=True),
                "sha256": digest.hexdigest(),
            },
        }
        archive.writestr(entry("dataset.json"), json.dumps(about, indent=2, ensure_ascii=False))
    yield sink.drain()


def zipped_files(dataset: Dataset, files: Mapping[str, bytes]) -> bytes:
    with ZipFile(sink := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(_entry(dataset, name), content)
    return sink.getvalue()


def _entry(dataset: Dataset, name: str) -> ZipInfo:
    about = ZipInfo(name, dataset.created_at.timetuple()[:6])
    about.external_attr = 0o644 << 16
    return about
