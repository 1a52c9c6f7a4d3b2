"""`pplm push`."""

import json
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from pplm.cli.options import connect, json_flag
from pplm.cli.printing import console
from pplm.client import Client
from pplm.client.hub import push_folder
from pplm.datasets.export.published import published
from pplm.errors import Conflict, invalid
from pplm.spec.datasets.dataset import Dataset


@click.command()
@click.argument("dataset")
@click.argument("repo")
@click.option("--public", is_flag=True, help="Let anyone read it.  [default: private]")
@click.option("--metadata", is_flag=True, help="Of your own texts: also upload their file's other columns.")
@click.option("--real-texts", is_flag=True, help="Let --public publish your own texts.")
@json_flag
def push(dataset: str, repo: str, public: bool, as_json: bool, **consent: bool) -> None:
    """Upload a dataset's reviewed rows to the Hugging Face Hub, with the login of `hf auth login` or HF_TOKEN.

    DATASET is its id, its job's id, or the folder that it was written to. REPO is such as your-name/reviews.
    """
    client = connect()
    if Path(dataset).is_dir():
        with TemporaryDirectory() as scratch:
            url = push_folder(_up_to_date(client, Path(dataset), Path(scratch, "dataset")), repo, not public, **consent)
    else:
        url = client.push(client.job_or_dataset(dataset), repo, private=not public, **consent)
    click.echo(json.dumps({"url": url}) if as_json else url)


def _up_to_date(client: Client, folder: Path, fresh: Path) -> Path:
    """The folder, or a new export into `fresh` if the dataset's review has gone on since the folder was written."""
    about, dataset = _read(folder)
    stored = list(client.datasets())
    is_stored = any(each.id == dataset.id for each in stored)
    if not is_stored and (later := next((each for each in stored if each.parent == dataset.id), None)):
        raise Conflict(f"{folder} holds a version that has been deleted. Push version {later.version}, {later.id}.")
    if not (export := about.get("export")):
        decided = (next(client.rows(dataset.id, status=each), None) for each in ("rejected", "changed"))
        if (is_reviewed := is_stored and any(decided)) or published(dataset) != dataset:
            cause = "lacks its review" if is_reviewed else "may name your files or quote their rows"
            fix = f"Export {dataset.id} again, and push that"
            raise Conflict(f"{folder} is from an earlier release, and {cause}. {fix}.")
    if not (export and is_stored):
        return folder
    client.export_dataset(dataset.id, fresh, **export["filters"])
    if _read(fresh)[0]["export"] == export:
        return folder
    if _digest(folder, dataset) != export["sha256"]:
        raise Conflict(
            f"Both {folder} and its review have changed since it was written, so nothing was uploaded. "
            f"Export {dataset.id} to a new folder, make your changes there, and push that."
        )
    console.print(f"The review has gone on since {folder} was written, so its rows go up as they now stand.")
    return fresh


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
