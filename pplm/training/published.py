"""Heads saved by the published script: a state dict, and for those that users trained, a JSON file beside it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import torch

from pplm.errors import InvalidInput, MalformedJson, invalid, quoted
from pplm.spec import limits
from pplm.spec.known_models import full_name
from pplm.spec.parsing import read_json

_MOST_BYTES = 2 * 8 * limits.LABELS * limits.HEAD_WIDTH
_MOST_META_BYTES = 2**20


def read_head(path: Path, meta: Path | None, model: str | None, labels: Sequence[str] | None) -> dict[str, Any]:
    """The fields of a head for `POST /v1/attributes`. `labels` replace those of the JSON file."""
    weight, bias = _read_weights(path)
    meta = meta or _meta_beside(path)
    about = _read_meta(meta) if meta else {}
    trained_on = about.get("pretrained_model")
    if model and trained_on and full_name(model) != full_name(trained_on):
        raise invalid("--model", f"{meta} says that this head is for {trained_on}, not {model}. Leave --model out.")
    if not (model := model or trained_on):
        raise invalid("--model", f"no JSON file beside {path.name} names its model. Give it, or the file as --meta.")
    if not (labels := labels or about.get("labels")):
        raise invalid("--labels", f"no JSON file beside {path.name} has its labels. Give all {len(bias)}, in order.")
    if len(labels) != len(bias):
        raise invalid("--labels", f"{path.name} has {len(bias)} classes, not {len(labels)}. Name each one, in order.")
    if about.get("embed_size", weight.shape[1]) != weight.shape[1]:
        raise invalid(str(meta), f"has an embed_size other than the head's {weight.shape[1]}. Give its own as --meta.")
    return {"model": model, "labels": list(labels), "weight": weight.tolist(), "bias": bias.tolist()}


def _read_weights(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    try:
        if path.stat().st_size > _MOST_BYTES or _unpacked_bytes(path) > _MOST_BYTES:
            raise invalid(str(path), "is too large to be a head. Give the classifier head's file, not a whole model's.")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except InvalidInput:
        raise
    except Exception as error:
        raise invalid(
            str(path), "is damaged, or holds more than tensors and so is not opened. Save the head's state_dict()."
        ) from error
    weight, bias = (state.get(key) if isinstance(state, dict) else None for key in ("mlp.weight", "mlp.bias"))
    if not (isinstance(weight, torch.Tensor) and isinstance(bias, torch.Tensor) and len(state) == 2):
        raise invalid(str(path), 'does not hold just "mlp.weight" and "mlp.bias". Save the head\'s state_dict().')
    if weight.ndim != 2 or bias.shape != weight.shape[:1] or weight.numel() > limits.LABELS * limits.HEAD_WIDTH:
        raise invalid(
            str(path),
            f"has a weight of shape {list(weight.shape)} and a bias of {list(bias.shape)}. "
            "Give a head with a row and a bias for each class.",
        )
    return weight.float(), bias.float()


def _unpacked_bytes(path: Path) -> int:
    """The size of the ZIP archive that torch saves, once unpacked. 0 for its older format, which is no archive."""
    if not is_zipfile(path):
        return 0
    with ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _meta_beside(path: Path) -> Path | None:
    """The JSON file beside a head. The script saves NAME_epoch_3.pt and NAME_meta.json."""
    names = (f"{path.stem}.json", re.sub(r"(_epoch_\d+)?$", "_meta.json", path.stem, count=1))
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def _read_meta(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_META_BYTES:
        raise invalid(str(path), "is too large to describe a head. Give the head's own JSON file as --meta.")
    try:
        about = read_json(path.read_bytes())
    except MalformedJson as error:
        raise invalid(str(path), str(error)) from error
    if not isinstance(about, dict) or not isinstance(about.get("pretrained_model", ""), str):
        raise invalid(str(path), f"must be an object whose {quoted('pretrained_model')} is a model's name. Mend it.")
    classes = about.get("class_vocab", {})
    if not isinstance(classes, dict) or any(number not in classes.values() for number in range(len(classes))):
        raise invalid(str(path), 'must have a "class_vocab" that numbers the labels 0, 1, 2 … Mend it.')
    return {**about, "labels": sorted(classes, key=classes.__getitem__)}
