"""Trained generators."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from pplm.catalog.trained import TrainedModel, name_and_revision
from pplm.errors import Conflict, NotFound, PplmError, quoted
from pplm.spec.job import ACTIVE
from pplm.store.database import Database, now
from pplm.store.results.blobs import Blob, clear_discarded, read_blob
from pplm.store.results.versions import next_version
from pplm.store.tables import blobs, jobs, models


@dataclass(frozen=True)
class StoredModel(TrainedModel):
    metrics: dict[str, Any]
    created_at: datetime


def add_model(
    connection: Connection, name: str, weights: Blob, facts: Mapping[str, Any], metrics: Mapping[str, Any]
) -> dict[str, Any]:
    """Store a model's next version, taking the blob from its job, and return the `version` and `revision`."""
    made = {"version": next_version(connection, models, name), "revision": weights.sha256[:40]}
    about = {"blob_number": weights.number, "facts": facts, "metrics": metrics, "created_at": now(connection)}
    connection.execute(update(blobs).where(blobs.c.number == weights.number).values(job_number=None))
    connection.execute(insert(models).values(name=name, **made, **about))
    return made


def list_models(database: Database) -> list[StoredModel]:
    """Every version, by name and then oldest first."""
    with database.read() as connection:
        rows = connection.execute(select(models).order_by(models.c.name, models.c.version)).all()
    return [
        StoredModel(row.name, row.version, row.revision, **row.facts, metrics=row.metrics, created_at=row.created_at)
        for row in rows
    ]


def read_model(database: Database, pretrained: Collection[str], name: str, revision: str) -> bytes | None:
    """A trained model's file. None for a pretrained one, which is listed or has a slash in its name."""
    query = (
        select(blobs.c.number, blobs.c.sha256).join(models).where(models.c.name == name, models.c.revision == revision)
    )
    with database.read() as connection:
        found = connection.execute(query).first()
    if not (found or name in pretrained or "/" in name):
        raise PplmError(
            f"The model {quoted(name)} has been deleted. Train it again, and submit a new job.", "model_unavailable"
        )
    return read_blob(database, Blob(*found)) if found else None


def delete_model(database: Database, name: str) -> None:
    """Delete all of a model's versions. The samples and datasets that it made stay."""
    with database.write() as connection:
        own = select(models.c.blob_number).where(models.c.name == name).with_for_update()
        if not (numbers := connection.scalars(own).all() if name.isprintable() else []):
            raise NotFound(f"There is no trained model {quoted(name)}. GET /v1/models lists them.")
        for job in connection.execute(select(jobs.c.id, jobs.c.resolved).where(jobs.c.status.in_(ACTIVE))):
            readers = (each.get("model", "") for each in job.resolved.get("attributes", {}).values())
            if name in (job.resolved.get("model"), *(name_and_revision(reader)[0] for reader in readers)):
                raise Conflict(f"Job {job.id} uses {quoted(name)}. Let it end, or cancel it.", "model_in_use")
        connection.execute(delete(models).where(models.c.name == name))
        connection.execute(update(blobs).where(blobs.c.number.in_(numbers)).values(state="discarded"))
    clear_discarded(database)
