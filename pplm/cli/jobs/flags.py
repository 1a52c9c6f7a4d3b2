"""The jobs that the flags of `pplm train`, `build`, `synthesize` and `clone` stand for."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pplm.cli.jobs.files import YAML_EXTENSIONS, read_job
from pplm.errors import PplmError, invalid, quoted
from pplm.spec.datasets.build import Filters
from pplm.spec.files import FileOptions


def training_job(file: Path, text_column: str | None, label_column: str | None, **spec: Any) -> dict[str, Any]:
    job: dict[str, Any] = {}
    if file.suffix.lower() in YAML_EXTENSIONS:
        job = {} if "nlu" in (read := read_job(file)) else read  # Rasa's examples
    elif file.suffix.lower() == ".json":
        with suppress(PplmError):  # then it holds examples, and their reader says what is wrong
            job = read if "spec" in (read := read_job(file)) else {}
    reference = {name: spec.pop(name) for name in FileOptions.model_fields}
    reference["columns"] = {"text": text_column, "label": label_column}
    examples = {"spec": {"name": file.stem, "file": {"path": file.absolute()}}}
    return _merged(_of_kind(job or examples, "train_classifier"), {"spec": {**spec, "file": reference}})


def synthesis_job(
    task: Path, examples: Path | None, test: Path | None, splits: str | None, **spec: Any
) -> dict[str, Any]:
    job = _merged({"name": task.stem[:200]} | _of_kind(read_job(task), "synthesize"), {"spec": spec})
    _put_file(job, "file", "examples", examples)
    _put_file(job, "test_file", "test", test)
    _put_splits(job, splits)
    return job


def dataset_job(
    sources: Sequence[str], label_map: Sequence[str], splits: str | None, test: Path | None, **spec: Any
) -> dict[str, Any]:
    is_file = Path(sources[0]).suffix.lower() in (".json", *YAML_EXTENSIONS)
    job = _of_kind(read_job(Path(sources[0])) if is_file else {}, "build_dataset")
    spec["jobs"] = list(sources[is_file:]) or None
    spec["filters"] = {name: spec.pop(name) for name in Filters.model_fields}
    job = _merged(job, {"spec": spec})
    if labels := {condition: label or None for condition, label in _pairs("--label", label_map)}:
        job["spec"]["label_map"] = labels
    _put_file(job, "test_file", "test", test)
    _put_splits(job, splits)
    return job


def clone_changes(settings: Sequence[str], **body: Any) -> dict[str, Any]:
    """settings: each PATH=VALUE, where the path is within the spec, and the value is JSON or else plain text."""
    spec: dict[str, Any] = {}
    for setting in settings:
        path, has_value, text = setting.partition("=")
        if not (path and has_value):
            raise invalid("--set", f"{quoted(setting)} is not PATH=VALUE. Write such as decoding.top_k=40.")
        *parents, name = path.removeprefix("spec.").split(".")
        below = spec
        for parent in parents:
            if not isinstance(below := below.setdefault(parent, {}), dict):
                raise invalid("--set", f"sets both {quoted(parent)} and a field of it. Keep one.")
        try:
            below[name] = json.loads(text)
        except ValueError:
            below[name] = text
    return _merged({"spec": spec}, body)


def _put_file(job: dict[str, Any], field: str, replaces: str, path: Path | None) -> None:
    if path:
        job["spec"] |= {field: path.absolute(), replaces: None}


def _put_splits(job: dict[str, Any], splits: str | None) -> None:
    if splits:
        try:
            job["spec"]["splits"] = {
                name.strip(): float(share) for name, share in _pairs("--splits", splits.split(","))
            }
        except ValueError:
            raise invalid("--splits", f"{quoted(splits)} gives no shares. Write such as train=0.8,test=0.2.") from None


def _of_kind(job: dict[str, Any], kind: str) -> dict[str, Any]:
    if (job.get("kind") or kind) != kind:
        raise invalid("kind", f"is {quoted(str(job['kind']))}, and this command runs {quoted(kind)}. Use `pplm run`.")
    return {**(job if isinstance(job.get("spec"), dict) else {"spec": job}), "kind": kind}


def _pairs(flag: str, given: Sequence[str]) -> list[tuple[str, str]]:
    if wrong := [each for each in given if "=" not in each]:
        raise invalid(flag, f'{quoted(wrong[0])} has no "=". Write NAME=VALUE.')
    return [each.rpartition("=")[::2] for each in given]


def _merged(fields: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """The fields with the flags laid over them. A flag that was not given is None."""
    merged = dict(fields)
    for name, value in flags.items():
        if isinstance(value, dict):
            below = fields.get(name) or {}
            value = _merged(below if isinstance(below, dict) else {"id": below}, value) or None
        if value is not None:
            merged[name] = value
    return merged
