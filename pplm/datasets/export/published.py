"""What an export may say of a dataset. Only what is named here leaves, whichever release stored it.

So the user's real texts, the names and columns of their files, and the warnings that quote them never do.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from pplm.errors import quoted
from pplm.spec.datasets.dataset import Dataset

_SPEC = (
    *("name", "seed", "splits", "per_label"),
    *("jobs", "text_from", "label_map", "filters", "trim_to_sentence", "rescore", "dedupe", "balance", "split_by"),
    *("top_up", "top_up_rounds", "about", "labels", "vary", "constraints", "mask", "batch_size"),
    *("other", "language", "extends", "partial", "balance_by"),
    *("model", "revision", "adapter", "adapter_revision", "chat_template_kwargs", "chat_date"),
    "max_reasoning_tokens",
)
_RESOLVED = (
    *("seed", "task", "model", "model_version", "model_revision", "adapter", "adapter_revision", "general_backbone"),
    *("device", "device_name", "dtype", "threads", "versions", "cuda_graphs", "batch_size", "tokens_per_second"),
    *("language", "fitted_cache"),
)
_ATTRIBUTE = ("version", "sha256", "model")
_REPORT = (
    *("samples", "removed", "rows", "splits", "labels", "has_sources", "diversity", "top_up"),
    *("worth", "review", "privacy", "labelling", "realism", "extended", "tokens"),
)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def published(dataset: Dataset) -> Dataset:
    """The dataset as its card and `dataset.json` show it. Its warnings are written afresh from its report."""
    sources = {
        job: _only(_RESOLVED, each)
        | {"attributes": {key: _only(_ATTRIBUTE, pin) for key, pin in each["attributes"].items()}}
        for job, each in dataset.sources.items()
    }
    warnings = [
        f"{quoted(label)} has fewer rows than were asked for: {why.rstrip('.')}."
        for label, why in dataset.report.get("top_up", {}).get("stopped", {}).items()
    ]
    shown = {"spec": public_spec(dataset.spec), "report": _only(_REPORT, dataset.report)}
    return dataset.model_copy(update={**shown, "sources": sources, "warnings": warnings})


def public_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Of a job that makes a dataset."""
    return _only(_SPEC, spec)


def public_name(model: str) -> str:
    """A model's or an adapter's id on the Hub, or else the name of its folder without the path to it."""
    return model if _HUB_ID.fullmatch(model) and not Path(model).is_dir() else PureWindowsPath(model).name or "local"


def without_paths(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: public_name(each) if each and name in ("model", "adapter") else each for name, each in fields.items()}


def _only(names: Collection[str], fields: Mapping[str, Any]) -> dict[str, Any]:
    return without_paths({name: value for name, value in fields.items() if name in names})
