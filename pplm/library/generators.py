"""The trained generators that `pplm.generate` can use: one in a folder, or those in the database of the settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING, cast

from safetensors import SafetensorError

from pplm.catalog.trained import FILE_NAME, TrainedModel
from pplm.errors import invalid, quoted
from pplm.models.loading import LoadedBackbones
from pplm.models.pretrained.folders import folder_stamp
from pplm.models.trained.backbone import TrainedBackbone
from pplm.spec.known_models import full_name

if TYPE_CHECKING:
    from pplm.store.database import Database


def versions(model: str, backbones: LoadedBackbones) -> list[TrainedModel]:
    """Those of the trained generator that a spec's `model` names, oldest first. A pretrained model has none."""
    if os.path.isfile(file := Path(model, FILE_NAME)):  # noqa: PTH113 (the name is unchecked, and may be too long)
        revision = _revision(file, tuple(folder_stamp(model)))
        try:
            network = cast(TrainedBackbone, backbones.get(model, revision)).network
        except (KeyError, SafetensorError) as error:
            raise invalid("spec.model", f"{quoted(str(file))} is no whole generator. Export it again.") from error
        return [TrainedModel(model, 1, revision, **network.facts())]
    with _database_for(model) as database:
        if not database:
            return []
        from pplm.store.results.models import list_models

        return [each for each in list_models(database) if each.name == model]


def read(model: str, revision: str) -> bytes | None:
    """A trained generator's file, or None for a pretrained model."""
    if (file := Path(model, FILE_NAME)).is_file():
        return file.read_bytes()
    with _database_for(model) as database:
        if not database:
            return None
        from pplm.store.results.models import read_model

        return read_model(database, [model], model, revision)


@lru_cache(8)
def _revision(file: Path, stamp: object) -> str:
    with file.open("rb") as content:
        return file_digest(content, "sha256").hexdigest()[:40]


@contextmanager
def _database_for(model: str) -> Iterator["Database | None"]:
    """The database, if there is one and the name can be a trained model's. Other names load no service package."""
    if "/" in full_name(model) or os.path.exists(Path(model, "config.json")):  # noqa: PTH110
        yield None
        return
    from pplm.settings import Settings
    from pplm.store.database import EMBEDDED_FILE
    from pplm.store.schema import open_database

    settings = Settings.from_environment()
    if not (settings.database_url or (settings.home / EMBEDDED_FILE).exists()):
        yield None
        return
    database = open_database(settings)
    try:
        yield database
    finally:
        database.engine.dispose()
