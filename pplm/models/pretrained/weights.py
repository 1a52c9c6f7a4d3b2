"""A digest of a stock model's weights. Unlike its revision, it outlasts a new model card or chat template."""

import json
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from huggingface_hub import hf_hub_download

from pplm.models.base import Provenance
from pplm.models.pretrained.adapters import CONFIG_FILE, WEIGHTS_FILE
from pplm.models.pretrained.folders import digest_of


def weights_digest(loaded: Provenance) -> str:
    """Of a model that has been loaded, so that its files are at hand, and of its adapter."""
    parts = list(map(digest_of, _files(loaded))) or [str(loaded.model_revision).encode()]
    return sha256(b"".join(parts)).hexdigest()[:40]


def _files(loaded: Provenance) -> Iterator[Path]:
    folder = _folder(loaded.model, "config.json", loaded.model_revision)
    if (whole := folder / "model.safetensors").is_file():
        yield whole
    elif (index := folder / "model.safetensors.index.json").is_file():
        yield from sorted({folder / name for name in json.loads(index.read_bytes())["weight_map"].values()})
    if loaded.adapter:
        folder = _folder(loaded.adapter, CONFIG_FILE, loaded.adapter_revision)
        yield from (folder / CONFIG_FILE, folder / WEIGHTS_FILE)


def _folder(name: str, known_file: str, revision: str | None) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(hf_hub_download(name, known_file, revision=revision, local_files_only=True)).parent
