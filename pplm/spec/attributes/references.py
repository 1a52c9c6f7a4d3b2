"""Attributes as users define them and as a condition names them, and the registry of their kinds."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ModelWrapValidatorHandler, model_validator

from pplm.errors import quoted, suggest
from pplm.spec.attributes.bag import BagDefinition
from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.described import DescribedDefinition
from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.attributes.style import StyleDefinition
from pplm.spec.fields import Name, Request, refuse
from pplm.spec.files import FileReference, refuse_unread

KINDS: dict[str, type[Definition]] = {
    kind.kind: kind for kind in (BagDefinition, HeadDefinition, DescribedDefinition, StyleDefinition)
}


def kinds(only_inline: bool = False) -> dict[str, type[Definition]]:
    return {name: kind for name, kind in KINDS.items() if kind.is_inline or not only_inline}


def add_kind_fields(schema: dict[str, Any], only_inline: bool) -> None:
    """Put the kinds' fields, each optional, into an object's JSON schema."""
    schema["additionalProperties"] = False
    for kind in kinds(only_inline).values():
        for name, own in kind.Fields.model_json_schema()["properties"].items():
            notes = {key: own.pop(key) for key in ("title", "description", "default") if key in own}
            schema["properties"].setdefault(name, {"anyOf": [own, {"type": "null"}], **notes, "default": None})


def _attribute_name(name: str) -> str:
    # A name is part of a URL and of a score's key, where ":" and "[" have meanings.
    if not re.fullmatch(r"\w[\w. -]*", name):
        raise refuse("", f'{quoted(name)} is no valid name. Start with a letter or digit; add spaces, "_", "." or "-".')
    return name


AttributeName = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_attribute_name)]


def _choices(among: Iterable[type[Definition]]) -> str:
    return ", or ".join(f"{quoted(next(iter(kind.Fields.model_fields)))} for {kind.noun}" for kind in among)


class _Defining(Request):
    """A request that may hold the fields of one kind beside its own. It keeps them as pydantic's extra fields."""

    model_config = ConfigDict(extra="allow")
    only_inline: ClassVar[bool]

    @model_validator(mode="wrap")
    @classmethod
    def _read_kind_fields(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        owners = {name: kind for kind in kinds(cls.only_inline).values() for name in kind.Fields.__pydantic_fields__}
        for key in data:
            if key not in owners and key not in cls.__pydantic_fields__:
                hint = suggest(str(key), [*cls.__pydantic_fields__, *owners])
                raise refuse(str(key)[:80], f"there is no such field here. {hint}")
        given = {name: data[name] for name in owners if data.get(name) is not None}
        checked = {}
        if first := next(iter(given), None):
            kind = owners[first]
            if other := next((name for name in given if owners[name] is not kind), None):
                mixed = f"belongs to {owners[other].noun}, but {quoted(first)} makes this {kind.noun}. Remove one."
                raise refuse(other, mixed)
            checked = dict(kind.Fields.model_validate(given))
        read = handler({key: value for key, value in data.items() if key not in owners})
        read.__pydantic_extra__ = dict.fromkeys(owners) | checked
        return read

    def kind_fields(self) -> dict[str, Any]:
        """The fields that define it, which are none if it only names an attribute."""
        return {name: value for name, value in (self.model_extra or {}).items() if value is not None}

    def definition(self, allowed_models: Collection[str] | None = None) -> Definition | None:
        """What those fields define, if there are any."""
        if not (fields := self.kind_fields()):
            return None
        owners = (kind for kind in KINDS.values() if fields.keys() <= kind.Fields.__pydantic_fields__.keys())
        return next(owners).from_fields(fields, allowed_models)


class Attribute(_Defining):
    """One attribute to steer by: a stored or built-in `name`, or one defined inline, such as a bag of `words`."""

    model_config = ConfigDict(json_schema_extra=lambda schema: add_kind_fields(schema, only_inline=True))
    only_inline = True

    name: AttributeName | None = Field(default=None, description="Of an inline attribute, it only names the score.")
    label: Name | None = Field(default=None, description="The class of a head to steer by.")
    version: int | None = Field(default=None, ge=0, le=10**9, description="By default the newest at submission.")
    weight: float = Field(default=1.0, ge=0.001, le=1000, description="Its pull against the condition's others.")
    direction: Literal["toward", "away"] = "toward"

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        first = next(iter(self.kind_fields()), None)
        if self.name is None and first is None:
            raise refuse("", f'needs a "name", such as "space", or {_choices(kinds(only_inline=True).values())}.')
        for field in ("label", "version"):
            if first and getattr(self, field) is not None:
                raise refuse(field, f"does not apply to an inline attribute. Remove it, or remove {quoted(first)}.")
        return self


def key_as_attribute(value: Any) -> Any:
    """The fields of an attribute that is given as `name`, `name:label` or `name@version:label`."""
    if not isinstance(value, str):
        return value
    fields: dict[str, Any] = dict(zip(("name", "label"), value.split(":", 1), strict=False))
    if versioned := re.fullmatch(r"(.*)@([0-9]{1,10})", fields["name"]):
        fields |= {"name": versioned[1], "version": int(versioned[2])}
    return fields


def _describe_new(schema: dict[str, Any]) -> None:
    add_kind_fields(schema, only_inline=False)
    schema["examples"] = [{"name": "sea", "words": ["ocean", "tide", "sailor"]}]


class NewAttribute(_Defining):
    """An attribute to store: `words`, a `description`, a `style`, or a head (`model`, `labels`, `weight`, `bias`)."""

    model_config = ConfigDict(json_schema_extra=_describe_new)
    only_inline = False

    name: AttributeName
    file: Annotated[FileReference | None, BeforeValidator(refuse_unread)] = Field(
        default=None, exclude=True, description="In place of `words`."
    )

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if not self.kind_fields():
            raise refuse("", f"needs {_choices(KINDS.values())}.")
        return self

    def definition(self, allowed_models: Collection[str] | None = None) -> Definition:
        return cast(Definition, super().definition(allowed_models))
