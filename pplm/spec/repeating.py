"""A stored spec in the form that repeats its job."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

PINNED = ("revision", "adapter_revision", "batch_size")  # by a job's plan


def repeatable(spec: Mapping[str, Any], resolved: Mapping[str, Any], written_out: Iterable[Any]) -> dict[str, Any]:
    """A stored spec with what its job pinned. written_out: pinned attributes, to define inline where they can be."""
    own = {pin.name: pin for pin in written_out if pin.version is not None and pin.definition.is_inline}

    def defined(attribute: Mapping[str, Any]) -> Mapping[str, Any]:
        pin = own.get(attribute.get("name"))
        is_it = pin and attribute.get("version") in (None, pin.version) and not attribute.get("label")
        return {**attribute, **pin.definition.to_fields(), "version": None} if pin and is_it else attribute

    pinned = zip(PINNED, ("model_revision", "adapter_revision", "batch_size"), strict=True)
    return with_attributes(spec, defined) | {field: resolved[name] for field, name in pinned if name in resolved}


def with_attributes(spec: Mapping[str, Any], change: Callable[[Mapping[str, Any]], Any]) -> dict[str, Any]:
    """A spec, or a part of one, with this change to every attribute that it names."""
    lists = {name: list(map(change, spec[name])) for name in ("attributes", "rank_by") if spec.get(name)}
    inner: dict[str, Any] = {"selection": with_attributes(spec["selection"], change)} if spec.get("selection") else {}
    if "conditions" in spec:
        inner["conditions"] = [with_attributes(each, change) for each in spec["conditions"]]
    return {**spec, **inner, **lists}
