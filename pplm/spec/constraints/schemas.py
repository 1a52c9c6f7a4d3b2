"""A JSON schema narrowed to one that llguidance can enforce, and whose texts the schema's pydantic model accepts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_IN_PLACE = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_COMBINING = ("allOf", "anyOf", "oneOf", "$ref")
_DECIMAL = "^(?!^[-+.]*$)"  # starts the pattern that pydantic gives a Decimal
_LOOK_AROUND = re.compile(r"\(\?<?[=!]")
_MOST_WHOLE, _MOST_PLACES = 15, 9  # digits of a number that llguidance can bound
_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-V[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
_PYDANTIC_FORMATS: dict[str, Schema] = {
    **{name: {} for name in ("binary", "password", "path")},
    **{f"uuid{version}": {"pattern": _UUID.replace("V", version)} for version in "1345678"},
    "fraction": {"pattern": r"^-?\d+(/[1-9]\d*)?$"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    "name-email": {"format": "email"},
}


def narrow(root: Schema) -> None:
    """Change the schema in place. What is malformed stays as it is, for llguidance to refuse."""
    for schema in list(_parts(root)):
        _require_tags(schema, root)
        _write_decimals(schema)
        _list_keys(schema, root)
        if (name := str(schema.get("format"))) in _PYDANTIC_FORMATS:
            del schema["format"]
            schema.update(_PYDANTIC_FORMATS[name] | schema)
    if not any("allOf" in schema for schema in _parts(root)):
        _close(root)


def _below(schema: Schema, names: tuple[str, ...]) -> Iterator[Schema]:
    for name in names:
        own = schema.get(name)
        own = list(own.values()) if name in _BY_NAME and isinstance(own, dict) else own
        yield from (each for each in (own if isinstance(own, list) else [own]) if isinstance(each, dict))


def _parts(schema: Schema) -> Iterator[Schema]:
    yield schema
    for below in _below(schema, (*_BY_NAME, *_IN_PLACE)):
        yield from _parts(below)


def _choices(schema: Schema, root: Schema) -> Iterator[Schema]:
    """The schemas that this one comes to, through its references and unions."""
    waiting, seen = [schema], set[int]()
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            further = [*_below(each, ("anyOf", "oneOf")), *_referred(each, root)]
            waiting += further
            yield from () if further else [each]


def _referred(schema: Schema, root: Schema) -> Iterator[Schema]:
    start, *path = str(schema.get("$ref")).split("/")
    target: Any = root if start == "#" else None
    for step in path:
        target = target.get(step) if isinstance(target, dict) else None
    yield from [target] if isinstance(target, dict) else ()


def _values(schema: Any, root: Schema) -> list[Any]:
    """All that the schema accepts, if it lists that."""
    choices = _choices(schema, root) if isinstance(schema, dict) else ()
    lists: list[Any] = [[each["const"]] if "const" in each else each.get("enum") for each in choices]
    return [value for own in lists for value in own] if all(isinstance(own, list) for own in lists) else []


def _require_tags(schema: Schema, root: Schema) -> None:
    """Have a union write the property that tells its choices apart. pydantic needs it, even where it has a default."""
    discriminator = schema.pop("discriminator", None)  # llguidance takes no keyword beside a recursive union
    named = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    branches = [list(_choices(each, root)) for each in _below(schema, ("oneOf", "anyOf") if named else ("oneOf",))]
    objects = [each for own in branches for each in own]
    if not objects or not all(isinstance(each.get("properties"), dict) for each in objects):
        return

    def tells_apart(name: str) -> bool:
        values = [[_values(each["properties"].get(name), root) for each in own] for own in branches]
        sets = [{repr(value) for listed in own for value in listed} for own in values]
        return all(map(all, values)) and len(set().union(*sets)) == sum(map(len, sets))

    tag = named if isinstance(named, str) else next(filter(tells_apart, objects[0]["properties"]), None)
    if tag is None or not all(isinstance(each.get("required", []), list) for each in objects):
        return
    for each in objects:
        if tag not in each.setdefault("required", []):
            each["required"].append(tag)
    # llguidance would prove for itself that the choices do not overlap, which it cannot do for nested ones.
    if "oneOf" in schema and "anyOf" not in schema and tells_apart(tag):
        schema["anyOf"] = schema.pop("oneOf")


def _write_decimals(schema: Schema) -> None:
    """A Decimal is a number, or a string whose pattern has look-around. Only that pattern says how many digits."""
    choices = list(_below(schema, ("anyOf",)))
    number = next((each for each in choices if each.get("type") == "number"), None)
    spelt = next((each for each in choices if _LOOK_AROUND.search(str(each.get("pattern")))), None)
    if number and spelt:
        schema["anyOf"].remove(spelt)
        if sizes := _decimal_sizes(str(spelt["pattern"])):
            number["anyOf"] = [
                {"multipleOf": 1 / 10**places, "exclusiveMinimum": -(10**whole), "exclusiveMaximum": 10**whole}
                for whole, places in sizes
            ]
    elif str(schema.get("pattern")).startswith(_DECIMAL):
        forms = [
            (rf"\d{{1,{whole}}}" if whole else "0") + (rf"(\.\d{{1,{places}}})?" if places else "")
            for whole, places in _decimal_sizes(schema["pattern"])
        ]
        schema["pattern"] = "^-?({})$".format("|".join(forms) or r"\d+(\.\d+)?")


def _decimal_sizes(pattern: str) -> list[tuple[int, int]]:
    """Each way to share a Decimal's digits, as the most before and after the point. Empty if it has no bounds."""
    bounds = [int(each) for each in re.findall(r"\\d\{0,(\d{1,4})\}", pattern)]
    if not (bounds and pattern.startswith(_DECIMAL)):
        return []
    if "(?=" not in pattern:  # decimal_places alone
        sizes = [(_MOST_WHOLE, bounds[0])]
    elif len(bounds) == 1:  # max_digits alone
        sizes = [(bounds[0] - places, places) for places in range(min(bounds[0], _MOST_PLACES) + 1)]
    else:
        sizes = [(bounds[0], bounds[-1])]
    return [(min(whole, _MOST_WHOLE), min(places, _MOST_PLACES)) for whole, places in sizes]


def _list_keys(schema: Schema, root: Schema) -> None:
    """A dictionary whose keys are an enum's is an object with optional properties."""
    keys = _values(schema.get("propertyNames"), root)
    if keys and schema.keys().isdisjoint(("properties", "patternProperties")):
        del schema["propertyNames"]
        schema["properties"] = dict.fromkeys(map(str, keys), schema.get("additionalProperties", True))
        schema["additionalProperties"] = False


def _close(schema: Schema) -> None:
    """Leave no room for other properties in objects that list theirs. A model would invent some."""
    if schema.keys() & _COMBINING and schema.keys() & {"properties", "required", "items", "minProperties"}:
        return
    listed, required = schema.get("properties") or {}, schema.get("required", [])
    with suppress(TypeError):
        if (listed or schema.get("patternProperties")) and "minProperties" not in schema and {*required} <= {*listed}:
            schema.setdefault("additionalProperties", False)
    for below in _below(schema, (*_BY_NAME, "items", "prefixItems", "additionalProperties", "anyOf")):
        _close(below)
