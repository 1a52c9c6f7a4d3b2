"""From bytes to a checked request, or to an error that names the field."""

import json
import math
import re
from collections import Counter
from itertools import chain
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pplm.errors import FieldError, InvalidInput, MalformedJson, invalid, quoted
from pplm.spec import limits
from pplm.spec.fields import ODD_SPACE, odd_space

Model = TypeVar("Model", bound=BaseModel)
Path = tuple[str | int, ...]

_ERRORS_SHOWN = 20
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"is nested more than {limits.NESTING} levels deep. Flatten it."
_TOO_MANY = f"holds more than {limits.VALUES:,} values. Split it into several jobs."
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_PLAIN = {str, int, bool, float, dict, list, type(None)}


def read_json(raw: bytes | str, first_line: int = 1, most: int = limits.VALUES) -> Any:
    try:
        text = raw if isinstance(raw, str) else raw.decode(json.detect_encoding(raw), "surrogatepass")
        # Counted before they are made: a full body of empty lists takes seconds and a gigabyte to parse.
        if _fewest_values(text) > most and _fewest_values(_STRING.sub("", text)) > most:
            raise invalid("body", _TOO_MANY)
        return json.loads(text, object_pairs_hook=_object)
    except InvalidInput:
        raise
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        space = ODD_SPACE.match(error.doc, error.pos)
        cause = f"it has {odd_space(space[0])}. Type a plain space there" if space else error.msg
        raise MalformedJson(f"Fix the JSON at line {line}, column {error.colno}: {cause}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MalformedJson(f"Line {line} is not {error.encoding.upper()}. Save the JSON as UTF-8.") from None
    except ValueError:
        raise MalformedJson("The JSON holds a number with thousands of digits. Send it as a string.") from None
    except RecursionError:
        raise invalid("body", _TOO_DEEP) from None


def parse(model: type[Model], data: Any) -> Model:
    """Check JSON-like data from a user against `model`."""
    check_plain(data)
    return validate(model, data)


def check_plain(data: Any, most: int = limits.VALUES) -> None:
    """Refuse what JSON or the database cannot hold, and what is too large or too deep."""
    if not _is_plain(data, most):
        _check_storable(data, ())


def validate(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        found = error.errors(include_url=False)[:_ERRORS_SHOWN]
        raise InvalidInput(*map(_field_error, found)) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise invalid(_field((repeated,)), "appears twice in one object. Keep one.")
    return fields


def _fewest_values(text: str) -> int:
    return max(text.count(","), text.count("[") + text.count("{") - 1)


def _is_plain(data: Any, most: int) -> bool:
    """Whether the data can be stored as JSON.

    Level by level, which is far quicker than the search for a fault's place that it spares. Refuses too much.
    """
    level, count, is_plain = [data], 0, True
    for _ in range(limits.NESTING + 1):
        objects = [each for each in level if type(each) is dict]
        arrays = [each for each in level if type(each) is list]
        if (count := count + sum(map(len, chain(objects, arrays)))) > most:
            raise invalid("body", _TOO_MANY)
        keys = list(chain.from_iterable(objects))
        is_plain = (
            is_plain
            and set(map(type, level)) <= _PLAIN
            and set(map(type, keys)) <= {str}
            and not _UNSTORABLE.search("".join(keys + [each for each in level if type(each) is str]))
            and all(math.isfinite(each) for each in level if type(each) is float)
        )
        if not (objects or arrays):
            return is_plain
        level = [*chain.from_iterable(each.values() for each in objects), *chain.from_iterable(arrays)]
    return False


def _check_storable(value: Any, path: Path) -> None:
    if isinstance(value, str):
        if found := _UNSTORABLE.search(value):
            what = "NUL" if found[0] == "\0" else "a lone surrogate"
            raise invalid(_field(path), f"holds {what} (U+{ord(found[0]):04X}) at character {found.end()}. Remove it.")
    elif isinstance(value, dict | list):
        if len(path) >= limits.NESTING:
            raise invalid(_field(path), _TOO_DEEP)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            below = (*path, key)
            if not isinstance(key, str | int | float | None):
                raise invalid(_field(path), f"has a key that is a {type(key).__name__}. Use a string.")
            _check_storable(key, below)
            _check_storable(item, below)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise invalid(_field(path), f"is {value}. Give a finite number.")
    elif not isinstance(value, int | None):
        raise invalid(_field(path), f"is a {type(value).__name__}. Use dicts, lists, strings, numbers and None.")


def _field(path: Path) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{quoted(str(part))[1:-1]}" for part in path)
    return "".join(parts).removeprefix(".") or "body"


def _field_error(error: ErrorDetails) -> FieldError:
    path, message = error["loc"], error["msg"]
    if error["type"] == "refused":
        below = error["ctx"]["field"]
        return FieldError(_field((*path, below) if below else path), message)
    if error["type"] == "missing":
        return FieldError(_field(path), "is required. Add it.")
    if error["type"] in ("model_type", "dict_type"):
        message = "Input should be a JSON object"
    if error["type"] == "literal_error" and isinstance(error["input"], str):
        message += f", not {quoted(error['input'])}"
    return FieldError(_field(path), message.replace(" after validation", "") + ".")
