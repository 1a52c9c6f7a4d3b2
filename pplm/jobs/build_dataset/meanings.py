"""A build gives each attribute's name one score, so its jobs must mean one thing by that name."""

from collections.abc import Mapping

from pplm.catalog.builtin import BUILTIN_VERSION
from pplm.catalog.resolve import Pinned
from pplm.errors import invalid, quoted
from pplm.spec.attributes.bag import BagDefinition


def refuse_other_meanings(pins: Mapping[str, Mapping[str, Pinned]]) -> None:
    """pins: each job's attributes."""
    seen: dict[str, list[tuple[str, Pinned]]] = {}
    for job, pin in ((job, pin) for job, own in pins.items() for pin in own.values()):
        if pin.name is None:
            continue
        for earlier_job, earlier in seen.setdefault(pin.name, []):
            if earlier_job != job and _differ(earlier, pin):
                raise invalid(
                    "spec.jobs",
                    f"mean different things by {quoted(pin.name)}: job {earlier_job} has {_version(earlier)}, and job "
                    f"{job} has {_version(pin)}. Build them apart, or run one again with the other's version.",
                )
        seen[pin.name].append((job, pin))


def _differ(first: Pinned, second: Pinned) -> bool:
    one, other = first.definition, second.definition
    if first.version is not None and first.version == second.version:
        return False
    if isinstance(one, BagDefinition) and isinstance(other, BagDefinition):
        return set(one.words) != set(other.words)
    # A head or a style reads one model, so a name has a version for each.
    is_for_another_model = one.model != other.model and (one.kind, one.labels) == (other.kind, other.labels)
    return not is_for_another_model and one.to_bytes() != other.to_bytes()


def _version(pin: Pinned) -> str:
    if pin.version is None:
        return "its own definition"
    return "the built-in version 0" if pin.version == BUILTIN_VERSION else f"version {pin.version}"
