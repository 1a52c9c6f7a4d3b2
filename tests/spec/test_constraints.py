"""Words, constraints and grammars as a spec has them, before any model runs."""

import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.errors import InvalidInput
from pplm.spec.constraints.grammar import Cursor
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.parsing import parse
from pplm.text.words import words

PATTERNS = [
    r"^\d{3}-\d{4}$",
    r".+ Rating: [1-5]/5",
    r"[\w.+-]+@[\w-]+\.(com|org)",
    r"(- [^\n]{3,20}\n){2,4}",
    r"(?i)yes|no, because [a-z ]+\.",
    r"(a|b)*a(a|b){5}",
    r"[а-я]+( [а-я]+)*!",
]
PET = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2},
        "age": {"type": "integer", "minimum": 10, "multipleOf": 7},
        "chip": {"type": "string", "pattern": "ID-[0-9]+"},
        "born": {"type": "string", "format": "date"},
        "tags": {"type": "array", "items": {"enum": ["calm", "loud"]}, "minItems": 1},
        "friend": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    },
    "required": ["name", "age", "chip", "born", "tags", "friend"],
}
EXPLODING = {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(24)]}


def spec_of(condition=(), **fields):
    return parse(GenerateSpec, {"prompts": ["A"], "conditions": [{"name": "a", **dict(condition)}], **fields})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's a well-kept 1,200.5 m² - really!", ["It's", "a", "well", "kept", "1,200.5", "m", "really"]),
        ("猫在睡觉。", ["猫", "在", "睡", "觉"]),
        ("किताब और कुत्ता।", ["किताब", "और", "कुत्ता"]),
        ("テレビをみる 🙂 ___", ["テレビ", "を", "み", "る"]),
    ],
)
def test_words_are_split_as_unicode_segments_them(text, expected):
    assert words(text) == expected


@pytest.mark.parametrize("pattern", [r"\d", r"[\d,]", r"[^\D]"])
def test_a_digit_is_an_ascii_one_in_a_pattern_and_in_a_schema(pattern):
    schema = {"type": "string", "pattern": f"^{pattern}$"}
    for rules, written in ((Constraints(regex=pattern), "{}"), (Constraints(json_schema=schema), '"{}"')):
        assert not list(rules.violated(written.format("3"))) and list(rules.violated(written.format("٣")))


def test_a_vowel_sign_continues_a_word():
    assert not list(Constraints(exclude=["कम"]).violated("उसकी कमी"))
    assert list(Constraints(exclude=["कम"]).violated("बहुत कम।")) == ["exclude"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"constraints": {"regex": "(a"}}, "constraints.regex: cannot be used: unclosed group"),
        ({"constraints": {"regex": r"(\w)\1"}}, "backreferences are not supported"),
        ({"constraints": {"regex": r"\bcat"}}, "no look-around"),
        ({"constraints": {"regex": r"a[^\s\S]"}}, "matches no text"),
        ({"constraints": {"regex": "b|((a{900}){900}){900}"}}, "more than 4,096 bytes"),
        ({"constraints": {"regex": ".*[aeiou].{30}"}}, "too costly"),
        ({"constraints": {"json_schema": {"type": "string", "pattern": "[aeiou].{30}!"}}}, "too costly"),
        ({"constraints": {"regex": r"\d+", "include": ["cat"]}}, "include[0]: is in no text"),
        ({"constraints": {"regex": "a", "json_schema": {}}}, "does not go with json_schema"),
        ({"constraints": {"json_schema": {"type": "text"}}}, "json_schema: cannot be used: Invalid type: text"),
        ({"constraints": {"json_schema": {"type": "integer", "minimum": 3, "maximum": 1}}}, "Unsatisfiable"),
        ({"constraints": {"json_schema": {"type": "array", "uniqueItems": True}}}, "uniqueItems"),
        ({"constraints": {"json_schema": {"type": "array", "minItems": 10**6}}}, "more than 4,096 bytes"),
        ({"constraints": {"json_schema": {"type": "array", "minItems": 1, "items": {"$ref": "#"}}}}, "no end"),
        ({"constraints": {"json_schema": EXPLODING}}, "too costly"),
        ({"constraints": {"min_words": 30}, "decoding": {"max_new_tokens": 20}}, "is above max_new_tokens"),
        ({"constraints": {"include": ["我的猫"], "max_words": 2}}, "has 3 words, and max_words is 2"),
        ({"constraints": {"include": ["St. Ives"]}, "decoding": {"stop": ["."]}}, "holds the stop string"),
        ({"constraints": {"max_words": 5}, "decoding": {"num_beams": 2}}, "beam search cannot keep"),
        ({"constraints": {"max_words": 5}, "condition": {"constraints": {"min_words": 6}}}, "conditions[0].constr"),
        ({"constraints": {"exclude": ["Cat"]}, "prompts": [{"text": "", "include": ["cat"]}]}, "prompts[0].include[0]"),
        ({"condition": {"decoding": {"min_new_tokens": 50}}}, "conditions[0].decoding.min_new_tokens"),
        ({"condition": {"decoding": {"num_beams": 2}}}, "is the same for a whole job"),
        ({"conditions": [{"name": f"{n}", "constraints": {"regex": f"{n}"}} for n in range(64)]}, "64 or more"),
    ],
)
def test_what_cannot_be_met_is_refused(fields, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        spec_of(**fields)


def test_a_condition_and_a_prompt_add_phrases_and_replace_other_fields():
    spec = spec_of(
        {"constraints": {"exclude": ["b"], "max_words": 9, "json_schema": {}}, "decoding": {"min_new_tokens": 50}},
        prompts=[{"text": "", "include": ["y"]}],
        constraints={"include": ["x"], "exclude": ["a"], "min_words": 2, "max_words": 5, "regex": ".*"},
        decoding={"max_new_tokens": 60, "top_k": 3},
    )
    rules, decoding = spec.constraints_of(spec.conditions[0], spec.prompts[0]), spec.decoding_of(spec.conditions[0])
    assert rules == Constraints(include=["x", "y"], exclude=["a", "b"], min_words=2, max_words=9, json_schema={})
    assert (decoding.min_new_tokens, decoding.max_new_tokens, decoding.top_k) == (50, 60, 3)
    assert spec.model_dump()["conditions"][0]["decoding"] == {"min_new_tokens": 50}


def test_the_default_length_leaves_room_and_is_stored():
    spec = spec_of(conditions=[{"name": "a"}, {"name": "b", "constraints": {"min_words": 100}}])
    again = parse(GenerateSpec, json.loads(spec.model_dump_json()))
    assert again.model_dump() == spec.model_dump()
    assert [again.decoding_of(each).max_new_tokens for each in again.conditions] == [40, 184]
    assert [each.selection.max_attempts for each in again.conditions] == [1, 3]


@settings(max_examples=40)
@given(data=st.data(), pattern=st.sampled_from(PATTERNS))
def test_any_beginning_of_a_match_gets_an_ending(data, pattern):
    match = data.draw(st.from_regex(pattern, fullmatch=True, alphabet=st.sampled_from("abyesnocum, .@-\n:/15Rtigдаr!")))
    begun = match.rstrip("\n").encode()[: data.draw(st.integers(0, len(match)))]
    cursor = Cursor(Constraints(regex=pattern).grammar())
    cursor.add(begun)
    assert re.fullmatch(pattern, (begun + cursor.ending()).decode())


def test_any_beginning_of_a_document_gets_an_ending():
    pet = {"name": 'Żó "x" \\', "age": 21, "chip": "an ID-7", "born": "2020-02-03", "tags": ["calm", "loud"]}
    document = json.dumps({**pet, "friend": {**pet, "friend": None}}, ensure_ascii=False).encode()
    cursor = Cursor(Constraints(json_schema=PET).grammar())
    validator = jsonschema.Draft202012Validator(PET)
    for at in range(len(document)):
        cursor.add(document[at : at + 1])
        validator.validate(json.loads(document[: at + 1] + cursor.ending()))
    assert list(Constraints(json_schema=PET).violated(json.dumps(pet))) == ["json_schema"]
