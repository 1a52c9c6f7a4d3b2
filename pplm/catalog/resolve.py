"""Finds the attribute models that a spec names, and checks all that can be known without loading the model."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from itertools import chain
from typing import Any, Protocol, Self
from unicodedata import normalize

from pplm.catalog.builtin import BUILTIN_VERSION, builtin_examples, builtin_head, builtin_heads, builtin_topics
from pplm.catalog.trained import TrainedModel, check_task, chosen_model
from pplm.errors import invalid, quoted, suggest
from pplm.spec import limits
from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.examples import ExamplesDefinition
from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.attributes.references import KINDS, Attribute, NewAttribute
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.uses import Use, uses
from pplm.spec.known_models import KNOWN_MODELS, pin_options
from pplm.spec.parsing import parse


class AttributeStore(Protocol):
    """The attribute models that users have stored."""

    def versions(self) -> Mapping[str, Sequence[int]]: ...

    def definition(self, name: str, version: int) -> Definition: ...


class GivenAttributes:
    """Attributes with no database, from bodies of `POST /v1/attributes`."""

    def __init__(self, attributes: Iterable[Mapping[str, Any]]) -> None:
        self._given: dict[str, list[Definition]] = {}
        for attribute in attributes:
            new = parse(NewAttribute, dict(attribute))
            self.add(new.name, new.definition())

    def add(self, name: str, definition: Definition) -> None:
        self._given.setdefault(name, []).append(definition)

    def versions(self) -> Mapping[str, Sequence[int]]:
        return {name: range(1, len(given) + 1) for name, given in self._given.items()}

    def definition(self, name: str, version: int) -> Definition:
        return self._given[name][version - 1]


@dataclass(frozen=True)
class Pinned:
    """An attribute model as a job holds it. An inline one has no version."""

    definition: Definition
    name: str | None
    version: int | None
    label: str | None

    def to_json(self) -> dict[str, Any]:
        """The form that a job stores, with a copy of any definition that is not in the database."""
        is_stored = self.version not in (None, BUILTIN_VERSION)
        return {"name": self.name, "version": self.version, "label": self.label, **self.definition.to_pin(is_stored)}

    @classmethod
    def from_json(cls, pin: Mapping[str, Any], store: AttributeStore) -> Self:
        every: list[type[Definition]] = [*KINDS.values(), ExamplesDefinition]
        copy = next(filter(None, (kind.from_pin(pin) for kind in every)), None)
        return cls(copy or store.definition(pin["name"], pin["version"]), pin["name"], pin["version"], pin["label"])

    def provenance(self) -> dict[str, Any]:
        """What a job's `resolved.attributes` says of it."""
        model = {"model": self.definition.model} if self.definition.model else {}
        return {"version": self.version, "sha256": sha256(self.definition.to_bytes()).hexdigest(), **model}


def resolve(
    spec: GenerateSpec,
    store: AttributeStore,
    allowed_models: Collection[str] | None,
    trained: Sequence[TrainedModel] = (),
) -> dict[str, Pinned]:
    """Write the model's full name and each attribute's version into the spec, and return its attributes by key."""
    spec.model, spec.revision, own = chosen_model(spec.model, spec.revision, allowed_models, trained)
    check_task(spec, own)
    pin_options(spec, spec.model, allowed_models, own is not None, spec.has_chats)
    if facts := own or KNOWN_MODELS.get(spec.model):
        check_room(spec, facts.context_length)
        if isinstance(facts, TrainedModel) or not facts.chat:
            _refuse_chat(spec)
    readers = [
        *(KNOWN_MODELS if allowed_models is None else allowed_models),
        *(each.versioned_name for each in trained),
    ]
    finder = _Finder(store, own.versioned_name if own else spec.model, readers, spec, own is None)
    pinned: dict[str, Pinned] = {}
    steering: set[str] = set()  # the keys that steer, which rank by the same definition
    for use in uses(spec):
        attribute, key, field = use.attribute, use.key, use.field
        if key not in pinned and len(pinned) == limits.ATTRIBUTES_PER_JOB:
            raise invalid(field, f"a job names at most {limits.ATTRIBUTES_PER_JOB} attributes. Split the job.")
        steering |= {key} if use.steers else set()
        found = finder.pin(attribute, field, key in steering)
        attribute.version = found.version
        if found.label != attribute.label:
            attribute.label, key = found.label, f"{found.name}:{found.label}"
        if pinned.setdefault(key, found) != found:
            raise invalid(field, f"{quoted(key)} is another definition or version earlier in this job. Rename one.")
        _check_use(use, found.definition, spec, own is not None)
    return pinned


def check_room(spec: GenerateSpec, context_length: int) -> None:
    if spec.most_new_tokens() >= context_length:
        raise invalid(
            "spec.decoding.max_new_tokens",
            f"{spec.model} holds {context_length:,} tokens, the prompt included. Ask for fewer than that.",
        )


class _Finder:
    def __init__(
        self, store: AttributeStore, model: str, readers: Sequence[str], spec: GenerateSpec, is_pretrained: bool
    ) -> None:
        """readers: the models whose heads may score a finished text, in order of preference."""
        self._store, self._model, self._readers = store, model, readers
        self._adapter, self._is_pretrained = spec.adapter, is_pretrained
        self._versions = {name: [BUILTIN_VERSION] for name in (*builtin_topics(), *builtin_heads())}
        for name, stored in store.versions().items():
            self._versions.setdefault(name, []).extend(stored)
        self._definition = cache(self._load)

    def pin(self, attribute: Attribute, field: str, steers: bool) -> Pinned:
        """The version asked for, or else the newest that suits the model. If none does, any may still rank."""
        if inline := attribute.definition():
            return Pinned(inline, attribute.name, None, None)
        name = str(attribute.name)
        if name not in self._versions:
            hint = suggest(name, self._versions)
            raise invalid(f"{field}.name", f"{quoted(name)} is no built-in or stored attribute. {hint}")
        versions = sorted(self._versions[name], reverse=True)
        if attribute.version is not None and attribute.version not in versions:
            raise invalid(f"{field}.version", f"{quoted(name)} has no such version. Its newest is {versions[0]}.")
        wanted = versions if attribute.version is None else [attribute.version]
        for at, model in enumerate([self._model] if steers else [self._model, self._model, *self._readers]):
            for version in wanted:
                definition = self._definition(name, version, model if version == BUILTIN_VERSION else "")
                # A head that only ranks has its own adapter loaded, if the job's does not suit it.
                is_reader = at and definition and definition.kind == "head" and definition.model == model
                if is_reader or (definition and not at and definition.suits(model, self._adapter)):
                    return Pinned(definition, name, version, _as_stored(attribute.label, definition.labels))
        if BUILTIN_VERSION in wanted and self._is_pretrained:
            return Pinned(builtin_examples(name), name, BUILTIN_VERSION, attribute.label)
        models = dict.fromkeys(model for version in wanted for model in self._models(name, version))
        newest = self._definition(name, wanted[0], "") or HeadDefinition
        kind, data = map(quoted, newest.trained_by)
        raise invalid(
            f"{field}.name",
            f"{quoted(name)} is {newest.noun} for {', '.join(models)}, not {_adapted(self._model, self._adapter)}. Use "
            f'a model that it is for, or train one with a job of kind {kind}, whose spec has this "name", '
            f'this "model"{" with its adapter" * bool(self._adapter)} and your {data}.'
            f"{' In selection.rank_by alone, it works with any model.' * (steers and newest.kind == 'head')}",
        )

    def _models(self, name: str, version: int) -> Iterable[str]:
        if version == BUILTIN_VERSION:
            return builtin_heads()[name]
        head = self._definition(name, version, "")
        return [_adapted(head.model, head.adapter)]

    def _load(self, name: str, version: int, model: str) -> Any:
        if version != BUILTIN_VERSION:
            return self._store.definition(name, version)
        if name in builtin_topics():
            return builtin_topics()[name]
        return builtin_head(name, model) if model in builtin_heads()[name] else None


def _adapted(model: str, adapter: str | None) -> str:
    return f"{model} with the adapter {adapter}" if adapter else model


def _as_stored(label: str | None, labels: Sequence[str]) -> str | None:
    """The head's own spelling of a label that differs from it only in Unicode normal form."""
    if label is None or label in labels:
        return label
    return next((own for own in labels if normalize("NFC", own) == normalize("NFC", label)), label)


def _refuse_chat(spec: GenerateSpec) -> None:
    fields = chain(
        (f"spec.conditions[{at}].system" for at, each in enumerate(spec.conditions) if each.system is not None),
        (f"spec.prompts[{at}].messages" for at, each in enumerate(spec.prompts) if each.messages),
    )
    if field := next(fields, None):
        chat = next(name for name, facts in KNOWN_MODELS.items() if facts.chat)
        raise invalid(field, f"{spec.model} has no chat template. Use plain text, or a model such as {chat}.")


def _check_use(use: Use, definition: Definition, spec: GenerateSpec, is_trained: bool) -> None:
    name, label, field = quoted(use.attribute.name or use.key), use.attribute.label, use.field
    if label is not None and not definition.labels:
        raise invalid(f"{field}.label", f"{name} is {definition.noun}, which has no labels. Remove it.")
    if definition.labels and label not in definition.labels:
        cause = f"{name} needs a label" if label is None else f"{quoted(label)} is not a label of {name}"
        raise invalid(f"{field}.label", f"{cause}. {suggest(label or '', definition.labels)}")
    if is_trained and not definition.takes_trained_models:
        cause = f"{name} is {definition.noun}, which a trained generator such as {spec.model} cannot read"
        raise invalid(field, f"{cause}. Use a pretrained model, or another kind of attribute.")
    steering = spec.conditions[use.condition].steering
    if use.steers and steering.method not in definition.methods:
        cause = f"{name} is {definition.noun}, which the method {quoted(steering.method)} cannot steer by"
        raise invalid(field, f"{cause}. Use {' or '.join(map(quoted, definition.methods))}.")
    if use.steers and definition.looks_ahead and steering.horizon_length == 0:
        raise invalid(field, f"the head {name} steers by looking ahead. Set steering.horizon_length to 1 or more.")
