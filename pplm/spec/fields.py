"""The base class and field types that every request shares."""

import json
import re
import unicodedata
from collections.abc import Iterable
from inspect import isclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

from pplm.errors import quoted, suggest
from pplm.spec import limits

ODD_SPACE = re.compile("[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")


def refuse(field: str, message: str) -> PydanticCustomError:
    """An error for a validator to raise about `field`, a path below the value that it checks."""
    return PydanticCustomError("refused", "{message}", {"field": field, "message": message})


def refuse_repeats(names: Iterable[str], field: str) -> None:
    """Refuse a name that is there twice. `field` is a path with {} in place of the position."""
    first: dict[str, int] = {}
    for position, name in enumerate(names):
        if first.setdefault(name, position) != position:
            raise refuse(field.format(position), f"{quoted(name)} is already {field.format(first[name])}. Change one.")


class Request(BaseModel):
    """A part of a request.

    Takes values as typed, so that "5" is no number and `true` is no count, and takes no unknown field.
    """

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _read_fields(cls, data: Any) -> Any:
        """Refuse unknown fields. As in JSON Schema, 3.0 is a whole number. A null takes the field's default."""
        if not isinstance(data, dict):
            return data
        known, read = cls.__pydantic_fields__, {}
        for key, value in data.items():
            if key not in known:
                if space := ODD_SPACE.search(str(key)):
                    raise refuse(str(key)[:80], f"has {odd_space(space[0])} in its name. Remove that.")
                home = cls._home_of(key)
                fix = f"Move it into {quoted(home)}." if home else suggest(str(key), known)
                raise refuse(str(key)[:80], f"there is no such field here. {fix}")
            if type(value) is list:
                _refuse_long(key, value, known[key])
            if value is not None or known[key].default is None:
                read[key] = int(value) if type(value) is float and value.is_integer() else value
        return read

    def given(self) -> dict[str, Any]:
        """The fields that were not left to their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    @classmethod
    def _home_of(cls, key: str) -> str | None:
        """The path of the object below this one that has such a field."""
        for name, field in cls.model_fields.items():
            if isclass(inner := field.annotation) and issubclass(inner, Request):
                if key in inner.model_fields:
                    return name
                if deeper := inner._home_of(key):
                    return f"{name}.{deeper}"
        return None


def _refuse_long(key: str, items: list[Any], field: FieldInfo) -> None:
    """Refuse a list past its limit. pydantic would say so only after checking as many items as are allowed."""
    for rule in field.metadata:
        if len(items) > (most := getattr(rule, "max_length", len(items))):
            raise refuse(key, f"has {len(items):,} items. Give at most {most}.")


def _small(metadata: dict[str, Any]) -> dict[str, Any]:
    if metadata and (size := len(json.dumps(metadata, ensure_ascii=False).encode())) > limits.METADATA_BYTES:
        raise refuse("", f"takes {size:,} bytes as JSON; shorten it to at most {limits.METADATA_BYTES:,}.")
    return metadata


def refuse_blank(text: str) -> str:
    if not text.strip():
        raise refuse("", "is blank. Give a text or remove the example.")
    return text


def is_none(value: Any) -> bool:
    """Whether it is None. It is for `exclude_if`, on a field that few jobs have a use for."""
    return value is None


def scalar_as_text(value: Any) -> Any:
    """A whole number or a boolean as JSON spells it, and a text without the space around it."""
    return json.dumps(value) if isinstance(value, int) else value.strip() if isinstance(value, str) else value


def text_as_number(value: Any) -> Any:
    """The number that a text such as "0.25" spells. Anything else stays as it is."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{0,18}\.?[0-9]{1,18}", text := value.strip()):
        return float(text) if "." in text else int(text)
    return value


def odd_space(character: str) -> str:
    """Names a space that looks like a plain one, as text that is copied from a web page or a document may hold."""
    return f"a {unicodedata.name(character, 'space').lower()} (U+{ord(character):04X})"


Metadata = Annotated[dict[str, Any], AfterValidator(_small)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Label = Annotated[Name, BeforeValidator(scalar_as_text, json_schema_input_type=str | int | bool)]
