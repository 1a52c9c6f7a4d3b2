"""A digest of a stock model's weights. Unlike its revision, it outlasts a new model card or chat template."""

import json
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from pplm.models.base import Provenance
from pplm.models.pretrained.adapters import CONFIG_FILE, WEIGHTS_FILE
from pplm.models.pretrained.folders import digest_of, folder_of


def weights_digest(loaded: Provenance) -> str:
    """Of a model that has been loaded, so that its files are at hand, and of its adapter."""
    parts = list(map(digest_of, _files(loaded))) or [str(loaded.model_revision).encode()]
    return sha256(b"".join(parts)).hexdigest()[:40]


def _files(loaded: Provenance) -> Iterator[Path]:
    folder = folder_of(loaded.model, "config.json", loaded.model_revision, is_cached=True)
    if (whole := folder / "model.safetensors").is_file():
        yield whole
    elif (index := folder / "model.safetensors.index.json").is_file():
        yield from sorted({folder / name for name in json.loads(index.read_bytes())["weight_map"].values()})
    if loaded.adapter:
        folder = folder_of(loaded.adapter, CONFIG_FILE, loaded.adapter_revision, is_cached=True)
        yield from (folder / CONFIG_FILE, folder / WEIGHTS_FILE)
