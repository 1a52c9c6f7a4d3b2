"""A dataset, or one of its splits, as a file in any of its formats."""

from collections.abc import Callable, Iterator

from pplm.datasets.export import FORMATS, Pages, row_columns, with_scores
from pplm.datasets.hugging_face import zipped
from pplm.errors import invalid, quoted, suggest
from pplm.kinds.dataset import Dataset


def dataset_file(
    dataset: Dataset, form: str, split: str | None, read: Callable[[str | None], Pages]
) -> Iterator[bytes]:
    """The file's pieces. form: one of FORMATS, or "hf". read: gives the rows of a split, or of them all."""
    if split and split not in dataset.splits:
        raise invalid("split", f"{quoted(split)} is no split of this dataset. {suggest(split, dataset.splits)}")
    columns = row_columns(dataset.report.get("has_sources", False))
    schema = with_scores(columns, (key for source in dataset.sources.values() for key in source["attributes"]))
    if form == "hf":
        return zipped(dataset, [split] if split else dataset.splits, read, schema)
    return FORMATS[form].write(read(split), schema)
