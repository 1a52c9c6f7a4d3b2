"""A stored job as a body to change and submit again."""

from collections.abc import Mapping
from typing import Any

from pplm.spec.job import Job
from pplm.spec.known_models import full_name
from pplm.spec.repeating import PINNED, with_attributes

_OF_THE_JOB = ("steering", "selection")  # of which each condition is stored with a whole copy


def editable(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A stored spec in which a change takes effect: without what was pinned, and what conditions only inherit."""
    pinned = PINNED[:-1] if "steps" in spec else PINNED  # a training's batch size is a setting of its own
    free = {name: value for name, value in spec.items() if name not in pinned}
    if "conditions" in spec:
        free["conditions"] = [_own_settings(each, spec) for each in spec["conditions"]]
    return free


def cloned(job: Job, spec: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The body that repeats a job but for these changes, which are a JSON merge patch."""
    given = changes.get("spec") or {}
    base = editable(spec)
    if _keeps_model(spec, given) and given.get("adapter", spec.get("adapter")) == spec.get("adapter"):
        base |= {name: spec[name] for name in PINNED if name in spec}
    else:
        base = _with_any_versions(base)
    for file, rows in (
        ("prompts_file", "prompts"),
        ("file", "examples"),
        ("test_file", "test"),
        ("texts_file", "texts"),
    ):
        if given.get(file):
            base.pop(rows, None)
    steering = given.get("steering")
    if isinstance(steering, Mapping) and steering.get("method") not in (None, base.get("steering", {}).get("method")):
        base.pop("steering", None)  # whose settings are the other method's
    body = job.model_dump(include={"kind", "name", "metadata", "priority", "webhook"}) | {"spec": base}
    return dict(_patched(body, {**changes, "spec": given}))


def overridden(spec: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A spec with the given fields in place of its own, and without what belonged to a model that they replace."""
    stale = [] if _keeps_model(spec, given) else ["revision", "adapter", "adapter_revision"]
    if given.get("adapter", spec.get("adapter")) != spec.get("adapter"):
        stale.append("adapter_revision")
    return {name: value for name, value in spec.items() if name not in stale} | dict(given)


def _keeps_model(spec: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    return all(full_name(str(given[name])) == spec.get(name) for name in ("model", "base") if name in given)


def _own_settings(condition: Mapping[str, Any], spec: Mapping[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in condition.items() if name not in _OF_THE_JOB}
    for part in _OF_THE_JOB:
        settings, inherited = condition.get(part) or {}, spec.get(part) or {}
        if differing := {name: value for name, value in settings.items() if inherited.get(name) != value}:
            own[part] = differing
    return own


def _with_any_versions(spec: dict[str, Any]) -> dict[str, Any]:
    """A head reads one model, so each attribute is left to take its newest version that suits the new one."""
    return with_attributes(spec, lambda each: {**each, "version": None})


def _patched(target: Any, patch: Any) -> Any:
    """RFC 7396: objects are merged, a null removes a field, and anything else takes the old value's place."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(target) if isinstance(target, Mapping) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _patched(merged.get(name), value)
    return merged
