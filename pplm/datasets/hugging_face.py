"""A dataset as a zipped folder that the `datasets` library loads: a card, and a Parquet file for each split."""

from collections.abc import Callable, Iterable, Iterator
from zipfile import ZipFile, ZipInfo

import pyarrow as pa

from pplm.datasets.card import card
from pplm.datasets.export import FORMATS, Pages, StreamingBuffer
from pplm.kinds.dataset import Dataset


def zipped(dataset: Dataset, splits: Iterable[str], read: Callable[[str], Pages], schema: pa.Schema) -> Iterator[bytes]:
    sink, names = StreamingBuffer(), list(splits)

    def entry(name: str) -> ZipInfo:
        about = ZipInfo(name, dataset.created_at.timetuple()[:6])
        about.external_attr = 0o644 << 16
        return about

    with ZipFile(sink, "w") as archive:
        archive.writestr(entry("README.md"), card(dataset, names))
        archive.writestr(entry("dataset.json"), dataset.model_dump_json(indent=2))
        for name in names:
            with archive.open(entry(f"data/{name}.parquet"), "w", force_zip64=True) as file:
                for piece in FORMATS["parquet"].write(read(name), schema):
                    file.write(piece)
                    yield sink.drain()
    yield sink.drain()
