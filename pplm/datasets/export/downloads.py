"""The one way out: a dataset, or some of its rows, as a file in any of its formats."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

from pplm.datasets.classifier import train_classifier, training_split
from pplm.datasets.export.formats import FORMATS, jsonl_of, row_columns, with_scores
from pplm.datasets.export.hugging_face import zipped, zipped_files
from pplm.datasets.export.origins import Origins
from pplm.datasets.export.published import public_name, published
from pplm.datasets.export.recipes import recipes
from pplm.datasets.export.training_formats import sft_of_rows
from pplm.errors import Conflict, InvalidInput, invalid
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.filters import ExportFilter
from pplm.spec.datasets.review import Review, check_filter, is_edited
from pplm.spec.sample import Sample

Read = Callable[[str | None], Iterable[Sequence[DatasetRow]]]  # the rows of a split, or of them all, in pages


def dataset_file(
    dataset: Dataset,
    form: str,
    split: str | None,
    read: Read,
    wanted: ExportFilter | None = None,
    review: Review | None = None,
    origins: Origins | None = None,
    embeddings: Callable[[str], bytes] | None = None,
) -> Iterator[bytes]:
    """The file's pieces. form: one of FORMATS, "hf", "classifier" or "sft".

    wanted, review, origins: of a stored dataset. embeddings: reads those of a labelled one's texts.
    """
    check_filter(wanted := (wanted or ExportFilter()).model_copy(update={"split": split or None}), dataset)
    rows = partial(outgoing_rows, dataset, read, origins)

    def classifier() -> dict[str, bytes]:
        return train_classifier(dataset, rows(split or training_split(dataset)), embeddings).files()

    def folder_classifier() -> dict[str, bytes]:
        """No files, if the folder's rows are none to train on."""
        try:
            return classifier() if not split or split == training_split(dataset) else {}
        except (Conflict, InvalidInput):
            return {}

    if form == "classifier":
        return iter([zipped_files(dataset, classifier())])
    if form == "sft" and dataset.has_real_texts:
        raise invalid("format", "is for texts that a model was asked to write, and these are your own. Choose another.")
    if form == "sft":
        return jsonl_of(sft_of_rows(rows(split or training_split(dataset)), dataset, origins))
    columns = row_columns(dataset)
    schema = with_scores(columns, (key for source in dataset.sources.values() for key in source["attributes"]))
    if form == "hf":
        shown = published(dataset)
        return zipped(shown, rows, schema, wanted, review, folder_classifier, partial(recipes, shown, origins))
    return FORMATS[form].write(rows(split), schema)


def outgoing_rows(
    dataset: Dataset, read: Read, origins: Origins | None, split: str | None
) -> Iterator[list[DatasetRow]]:
    """The rows as they may leave: with no local path, and with nothing that an earlier version's review took out."""
    name_of, has_samples = cache(public_name), not dataset.has_real_texts
    for page in read(split):
        edits = origins.edits(list(filter(is_edited, page))) if origins and dataset.parent and has_samples else {}
        rows = (edit.scrubbed(row) if (edit := edits.get((row.job, row.index))) else row for row in page)
        yield [
            row if (name := name_of(row.model)) == row.model else row.model_copy(update={"model": name}) for row in rows
        ]


def reviewed_samples(pages: Iterable[Sequence[Sample]], rows: Iterable[Sequence[DatasetRow]]) -> Iterator[list[Sample]]:
    """A `synthesize` job's samples as the rows of its dataset have them. Those with no row were rejected."""
    changes: dict[int, dict[str, Any]] = {}
    for row in chain.from_iterable(rows):
        changes[row.index] = {"condition": row.label}
        if is_edited(row):
            same = {name: getattr(row, name) for name in ("prompt", "prompt_id", "metadata", "scores")}
            changes[row.index] |= {**same, "completion": row.text, "token_ids": [], "reasoning": None}
    for page in pages:
        yield [each.model_copy(update=changes[each.index]) for each in page if each.index in changes]
