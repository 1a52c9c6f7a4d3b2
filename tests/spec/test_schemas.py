"""Schemas as pydantic writes them: whatever their grammar allows, their model accepts."""

import json
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import UUID4, BaseModel, Discriminator, Field, IPvAnyAddress, SecretStr, Tag, TypeAdapter

from pplm.spec.constraints.grammar import BadGrammar, Cursor, schema_grammar


class Size(StrEnum):
    small = "small"
    large = "large"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: bool = True


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    size: Size


class Carp(BaseModel):
    kind: Literal["fish"] = "fish"
    water: Literal[Size.small] = Size.small


class Cod(BaseModel):
    kind: Literal["fish"] = "fish"
    water: Literal[Size.large] = Size.large


class Basket(BaseModel):
    kind: Literal["basket"] = "basket"
    holds: list[Annotated["Basket | Cat", Field(discriminator="kind")]] = []


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
SHAPES = {
    "tagged": Pet,
    "in a list": list[Pet | None],
    "nested": Annotated[Cat | Annotated[Carp | Cod, Field(discriminator="water")], Field(discriminator="kind")],
    "recursive": Basket,
    "by a function": Annotated[
        Annotated[Cat, Tag("cat")] | Annotated[Cod, Tag("fish")], Discriminator(lambda value: value.get("kind"))
    ],
    "keys of an enum": dict[Size, bool],
    "keys of a pattern": dict[Annotated[str, Field(pattern="^a+$")], bool],
    "formats": tuple[UUID4, IPvAnyAddress, SecretStr, Path],
}
# As pydantic 2.12 writes them.
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*"
DECIMALS = [
    (r"\d*\.?\d*$", {}, "1234.56789"),
    (r"\d*\.?\d{0,2}0*$", {"decimal_places": 2}, "1234.56"),
    (r"(?:\d{0,3}|(?=[\d.]{1,4}0*$)\d*\.\d*0*$)", {"max_digits": 3}, "12.5"),
    (r"(?:\d{0,4}|(?=[\d.]{1,7}0*$)\d{0,4}\.\d{0,2}0*$)", {"max_digits": 6, "decimal_places": 2}, "-1234.56"),
]


def random_texts(schema, characters=range(32, 127)):
    grammar, draw = schema_grammar(json.dumps(schema)), Random(0)
    for _ in range(20):
        cursor, text = Cursor(grammar), b""
        for _ in range(draw.randrange(50)):
            if allowed := [bytes([byte]) for byte in characters if cursor.room_for(bytes([byte]))]:
                cursor.add(step := draw.choice(allowed))
                text += step
        yield text + cursor.ending()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_of_a_schema_accepts_what_is_written(shape):
    model = TypeAdapter(SHAPES[shape])
    texts = set(random_texts(model.json_schema()))
    assert len([model.validate_json(text) for text in texts]) > 2


@pytest.mark.parametrize(("pattern", "bounds", "amount"), DECIMALS)
def test_a_decimal_is_a_number_of_no_more_digits_than_it_may_have(pattern, bounds, amount):
    spelt, model = {"type": "string", "pattern": DECIMAL + pattern}, TypeAdapter(Annotated[Decimal, Field(**bounds)])
    either = {"anyOf": [{"type": "number"}, spelt]}
    for schema, kinds, written in ((either, (int, float), amount), (spelt, (str,), f'"{amount}"')):
        assert schema_grammar(json.dumps(schema)).matches(written)
        for text in random_texts(schema, b'"-.0159'):
            assert type(json.loads(text)) in kinds and model.validate_json(text).is_finite()


def test_what_the_user_wrote_is_not_taken_for_a_keyword_or_dropped():
    named = {"type": "object", "properties": {"format": {"const": {"format": "path"}}}, "required": ["format"]}
    assert schema_grammar(json.dumps(named)).matches('{"format": {"format": "path"}}')
    overlapping = {"oneOf": [{"properties": {"kind": {"enum": values}}} for values in ([1, 2], [2, 3])]}
    for schema, cause in ((overlapping, "may overlap"), ({"type": "string", "pattern": "^(?!a).$"}, "look-around")):
        with pytest.raises(BadGrammar, match=cause):
            schema_grammar(json.dumps(schema))
