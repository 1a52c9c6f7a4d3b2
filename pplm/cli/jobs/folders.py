"""Seeing that a folder which is to be pushed follows its dataset's review, which may have gone on since."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from pplm.client import Client
from pplm.datasets.export.published import published
from pplm.errors import Conflict, invalid
from pplm.spec.datasets.dataset import Dataset


@contextmanager
def up_to_date(client: Client, folder: Path) -> Iterator[Path]:
    """The folder, or a new export with the same filters if that would differ."""
    about, dataset = _read(folder)
    stored = list(client.datasets())
    is_stored = any(each.id == dataset.id for each in stored)
    if not is_stored and (later := next((each for each in stored if each.parent == dataset.id), None)):
        raise Conflict(f"{folder} holds a version that has been deleted. Push version {later.version}, {later.id}.")
    if not (export := about.get("export")):
        is_reviewed = is_stored and any(
            next(client.rows(dataset.id, status=each), None) for each in ("rejected", "changed")
        )
        if is_reviewed or published(dataset) != dataset:
            cause = "lacks its review" if is_reviewed else "may name your files or quote their rows"
            raise Conflict(
                f"{folder} is from an earlier release, and {cause}. Export {dataset.id} again, and push that."
            )
    if not (export and is_stored):
        yield folder
        return
    with TemporaryDirectory() as scratch:
        client.export_dataset(dataset.id, fresh := Path(scratch, "dataset"), **export["filters"])
        if _read(fresh)[0]["export"] == export:
            yield folder
        elif _digest(folder, dataset) == export["sha256"]:
            click.echo(
                f"The review has gone on since {folder} was written, so its rows go up as they now stand.", err=True
            )
            yield fresh
        else:
            raise Conflict(
                f"Both {folder} and its review have changed since it was written, so nothing was uploaded. "
                f"Export {dataset.id} to a new folder, make your changes there, and push that."
            )


def _read(folder: Path) -> tuple[dict[str, Any], Dataset]:
    try:
        about = json.loads((folder / "dataset.json").read_bytes())
        return about, Dataset.model_validate(about)
    except (OSError, ValueError):
        raise invalid("dataset", "has no dataset.json of pplm's. Give a folder that `pplm export` wrote.") from None


def _digest(folder: Path, dataset: Dataset) -> str:
    """Of its data and its card, in the order in which they were written."""
    digest, written = sha256(), [*(folder / f"data/{name}.parquet" for name in dataset.splits), folder / "README.md"]
    for path in [*written, *sorted(set(folder.glob("data/*.parquet")) - set(written))]:
        digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()
