"""Finds the attribute models that a spec names, and checks all that can be known without loading the model."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pplm.catalog.builtin import BUILTIN_VERSION, builtin_attributes
from pplm.catalog.definitions import BagDefinition, Definition, HeadDefinition, define
from pplm.catalog.models import KNOWN_MODELS, checked_model
from pplm.errors import invalid, quoted, suggest
from pplm.spec import limits
from pplm.spec.attributes import Attribute, NewAttribute
from pplm.spec.generate import Condition, GenerateSpec
from pplm.spec.parsing import parse


class Shelf(Protocol):
    """The attribute models that users have stored."""

    def versions(self) -> Mapping[str, Sequence[int]]: ...

    def definition(self, name: str, version: int) -> Definition: ...


class GivenAttributes:
    """A shelf without a database, from bodies of `POST /v1/attributes`."""

    def __init__(self, attributes: Iterable[Mapping[str, Any]]) -> None:
        self._given: dict[str, list[Definition]] = {}
        for attribute in attributes:
            new = parse(NewAttribute, dict(attribute))
            self._given.setdefault(new.name, []).append(define(new, None))

    def versions(self) -> Mapping[str, Sequence[int]]:
        return {name: range(1, len(given) + 1) for name, given in self._given.items()}

    def definition(self, name: str, version: int) -> Definition:
        return self._given[name][version - 1]


@dataclass(frozen=True)
class Pinned:
    """An attribute model as a job holds it. An inline bag has no version."""

    definition: Definition
    name: str | None
    version: int | None
    label: str | None


def keyed_attributes(spec: GenerateSpec) -> Iterator[tuple[int, int, str, Attribute]]:
    """Each attribute with its condition's position, its own position, and the key of its score."""
    unnamed: dict[tuple[str, ...], str] = {}
    for at, condition in enumerate(spec.conditions):
        for position, attribute in enumerate(condition.attributes):
            if attribute.name is None:
                key = unnamed.setdefault(tuple(attribute.words or ()), f"{condition.name}[{position}]")
            else:
                key = attribute.name if attribute.label is None else f"{attribute.name}:{attribute.label}"
            yield at, position, key, attribute


def resolve(spec: GenerateSpec, shelf: Shelf, allowed_models: Collection[str] | None) -> dict[str, Pinned]:
    """Write the model's full name and each attribute's version into the spec, and return its attributes by key."""
    spec.model = checked_model(spec.model, allowed_models, "spec.model")
    if spec.model in KNOWN_MODELS:
        check_room(spec, KNOWN_MODELS[spec.model].context_length)
    versions = {name: [BUILTIN_VERSION] for name in builtin_attributes()}
    for name, stored in shelf.versions().items():
        versions.setdefault(name, []).extend(stored)

    pinned: dict[str, Pinned] = {}
    for at, position, key, attribute in keyed_attributes(spec):
        field = f"spec.conditions[{at}].attributes[{position}]"
        if attribute.words is None:
            attribute.version = _version(attribute, versions, field)
        if key not in pinned:
            if len(pinned) == limits.ATTRIBUTES_PER_JOB:
                raise invalid(field, f"a job names at most {limits.ATTRIBUTES_PER_JOB} attributes. Split the job.")
            pinned[key] = Pinned(_definition(attribute, shelf), attribute.name, attribute.version, attribute.label)
        known = pinned[key]
        if known.version != attribute.version or (
            attribute.words and known.definition != _definition(attribute, shelf)
        ):
            raise invalid(field, f"{quoted(key)} is another word list or version earlier in this job. Rename one.")
        _check_use(attribute, known.definition, spec.model, spec.conditions[at], field)
    return pinned


def check_room(spec: GenerateSpec, context_length: int) -> None:
    if spec.decoding.max_new_tokens >= context_length:
        raise invalid(
            "spec.decoding.max_new_tokens",
            f"{spec.model} holds {context_length:,} tokens, the prompt included. Ask for fewer than that.",
        )


def _version(attribute: Attribute, versions: Mapping[str, Sequence[int]], field: str) -> int:
    name = str(attribute.name)
    if name not in versions:
        raise invalid(f"{field}.name", f"{quoted(name)} is no built-in or stored attribute. {suggest(name, versions)}")
    newest = max(versions[name])
    if attribute.version is not None and attribute.version not in versions[name]:
        raise invalid(f"{field}.version", f"{quoted(name)} has no such version. Its newest is {newest}.")
    return newest if attribute.version is None else attribute.version


def _definition(attribute: Attribute, shelf: Shelf) -> Definition:
    if attribute.version is None:
        return BagDefinition(tuple(attribute.words or ()))
    if attribute.version == BUILTIN_VERSION:
        return builtin_attributes()[str(attribute.name)]
    return shelf.definition(str(attribute.name), attribute.version)


def _check_use(attribute: Attribute, definition: Definition, model: str, condition: Condition, field: str) -> None:
    name, label = quoted(str(attribute.name)), attribute.label
    if not isinstance(definition, HeadDefinition):
        if label is not None:
            raise invalid(f"{field}.label", f"{name} is a bag of words, which has no labels. Remove it.")
    elif definition.model != model:
        raise invalid(
            f"{field}.name", f"{name} is a head for {definition.model}, not {model}. Use that model or another head."
        )
    elif label not in definition.labels:
        cause = f"{name} needs a label" if label is None else f"{quoted(label)} is not a label of {name}"
        raise invalid(f"{field}.label", f"{cause}. {suggest(label or '', definition.labels)}")
    elif condition.steering.horizon_length == 0:
        raise invalid(field, f"the head {name} steers by looking ahead. Set steering.horizon_length to 1 or more.")
