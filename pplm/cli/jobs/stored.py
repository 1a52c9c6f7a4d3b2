"""`pplm samples`, `export`, `push` and `delete`: the commands on what a job has made."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import click

from pplm.cli.connection import Connection
from pplm.cli.jobs.filters import ROW_FILTERS, SHARED_FILTERS, given
from pplm.cli.jobs.preview import print_sample
from pplm.cli.printing import console
from pplm.errors import PplmError, invalid
from pplm.jobs.registry import kind_of
from pplm.spec.job import Job


def print_samples(client: Connection, job_id: str, limit: int, as_json: bool, **filters: Any) -> None:
    job = client.get(job_id)
    found = list(islice(client.samples(job, follow=False, **given(filters)), limit + 1))
    if as_json:
        click.echo(json.dumps([each.model_dump() for each in found[:limit]]))
    for sample in () if as_json else found[:limit]:
        print_sample(job, sample, sample.condition)
    if not found or found[limit:]:
        console.print("More samples match. Raise --limit, or export them." if found else "No sample matches.")


def export(client: Connection, id: str, output: Path, form: str | None, partial: bool, **flags: Any) -> None:
    job, flags = _job_or_dataset(client, id), given(flags)
    # Until a job that writes its own dataset has succeeded, its samples are all that there is of it.
    if job is None or (
        (kind := kind_of(job.kind)).output == "dataset" and (not kind.stores_samples or "dataset" in (job.result or {}))
    ):
        if other := next((name for name in flags if name not in (*ROW_FILTERS, *SHARED_FILTERS)), None):
            raise invalid(_flag(other), "is for a job's samples, and this is a dataset. Remove it.")
        client.export_dataset(job or id, output, format=form, **flags)
    elif other := next((name for name in flags if name in ROW_FILTERS), None):
        raise invalid(_flag(other), "is for a dataset, and this is a job. `pplm build` makes a dataset of it.")
    else:
        client.export(job, output, partial=partial, format=form, **flags)


def push(client: Connection, dataset: str, repo: str, is_public: bool) -> str:
    if Path(dataset).is_dir():
        from pplm.cli.jobs.folders import up_to_date
        from pplm.client.hub import push_folder

        with up_to_date(client, Path(dataset)) as folder:
            return push_folder(folder, repo, not is_public)
    return client.push(_job_or_dataset(client, dataset) or dataset, repo, private=not is_public)


def delete(client: Connection, id: str, force: bool) -> str:
    """Returns what it was."""
    if job := _job_or_dataset(client, id):
        client.delete(job)
    else:
        client.delete_dataset(id, force=force)
    return "job" if job else "dataset"


def _job_or_dataset(client: Connection, id: str) -> Job | None:
    """The job with this id, or None if it is a dataset's."""
    try:
        return client.get(id)
    except PplmError as error:
        if error.code != "not_found":
            raise
    try:
        client.dataset(id)
    except PplmError as error:
        if error.code != "not_found":
            raise
        raise PplmError(f"There is no job or dataset {id}. `pplm list` shows them.", error.code) from None
    return None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
