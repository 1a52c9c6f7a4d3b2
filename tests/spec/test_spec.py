import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.catalog.resolve import GivenAttributes, resolve
from pplm.errors import InvalidInput, MalformedJson
from pplm.settings import Settings
from pplm.spec.job import NewJob
from pplm.spec.parsing import parse, read_json

MOOD = {"name": "mood", "model": "gpt2", "labels": ["positive", "negative"], "weight": [[0] * 768] * 2, "bias": [0, 0]}
SHELF = GivenAttributes([MOOD])
FULL = {
    "kind": "generate",
    "name": "lake-stories",
    "metadata": {"team": "data"},
    "priority": 0,
    "webhook": None,
    "spec": {
        "model": "gpt2",
        "prompts": ["The lake", {"id": "p2", "text": "The city", "metadata": {"set": "b"}, "conditions": ["calm"]}],
        "conditions": [
            {"name": "sea", "attributes": [{"words": ["tide"]}, {"name": "mood", "label": "positive", "weight": 2}]},
            {"name": "calm", "attributes": [{"name": "military", "direction": "away"}], "steering": {"strength": 0.5}},
        ],
        "samples_per_prompt": 4,
        "seed": 7,
        "decoding": {"max_new_tokens": 40, "temperature": 1.0, "top_k": 10, "greedy": False, "stop": ["\n"]},
        "steering": {"method": "adaptive", "strength": 1.0},
        "selection": {"best_of": 1},
    },
}


def checked(body):
    job = parse(NewJob, body)
    resolve(job.spec, SHELF, ["openai-community/gpt2", "distilbert/distilgpt2", "distilbert/distilbert-base-uncased"])
    return job.spec


def spec_of(**spec):
    return checked({"spec": {"prompts": [""], "conditions": [{"name": "c"}], **spec}})


def steered_by(*attributes, **condition):
    return {"conditions": [{"name": "c", "attributes": list(attributes), **condition}]}


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


AT = "conditions[0].attributes[0]"


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        (
            steered_by(template="A {prodct}") | {"prompts": [{"text": "", "metadata": {"product": 1}}]},
            "prompts[0].metadata",
            'Did you mean "product"',
        ),
        (steered_by(template="{text.__class__}"), "prompts[0].metadata", "text.__class__"),
        (steered_by(template="{text}" * 65), "conditions[0].template", "64 placeholders"),
        (steered_by(system="Be brief."), "conditions[0].system", "no chat template"),
        ({"prompts": [{"messages": [{"role": "user", "content": "Hi"}]}]}, "prompts[0].messages", "no chat template"),
        ({"prompts": [{"messages": [{"role": "system", "content": "Hi"}]}]}, "prompts[0].messages", '"user"'),
        ({"prompts": [{"text": "", "messages": [{"role": "user", "content": ""}]}]}, "prompts[0].messages", "Remove"),
        ({"selection": {"rank_by": ["mood:postive"]}}, "conditions[0].selection.rank_by[0].label", '"positive"'),
        ({"promts": []}, "promts", 'Did you mean "prompts" or'),
        ({"max_new_tokens": 5}, "max_new_tokens", 'Move it into "decoding".'),
        ({"prompts": []}, "prompts", "at least 1 item"),
        ({"prompts": "The lake"}, "prompts", "valid list"),
        ({"prompts": [5]}, "prompts[0]", "must be a string"),
        ({"prompts": ["a\0"]}, "prompts[0]", "NUL"),
        ({"prompts": ["a", "\ud83d"]}, "prompts[1]", "lone surrogate"),
        ({"prompts": ["a" * 100_001]}, "prompts[0].text", "at most 100000"),
        ({"prompts": [""] * 200_001}, "prompts", "at most 200000"),
        ({"prompts": [{"text": "", "id": "1"}, "b"]}, "prompts[1].id", "already prompts[0].id"),
        ({"prompts": [{"text": "", "conditions": ["cc"]}]}, "prompts[0].conditions[0]", 'Did you mean "c"?'),
        ({"prompts": [{"text": "", "metadata": {"\ud800": 1}}]}, "prompts[0].metadata.\\ud800", "surrogate"),
        ({"prompts": [{"text": "", "metadata": {"a": "x" * 20_000}}]}, "prompts[0].metadata", "shorten"),
        ({"prompts": [{"text": "", "metadata": nested(40)}]}, "prompts[0].metadata" + ".a" * 28, "32 levels"),
        ({"conditions": [{"name": "c"}, {"name": "c"}]}, "conditions[1].name", "already"),
        ({"conditions": [{}]}, "conditions[0].name", "required"),
        ({"model": "gtp2"}, "model", 'Did you mean "gpt2"?'),
        ({"model": "/etc"}, "model", "PPLM_MODELS"),
        ({"model": "distilbert/distilbert-base-uncased"}, "model", "masked"),
        ({"seed": 2**53}, "seed", "less than or equal"),
        ({"seed": True}, "seed", "valid integer"),
        ({"samples_per_prompt": "2"}, "samples_per_prompt", "valid integer"),
        ({"prompts": ["", ""], "samples_per_prompt": 10**7}, "samples_per_prompt", "20,000,000"),
        ({"decoding": {"temperature": 0}}, "decoding.temperature", "greedy"),
        ({"decoding": {"top_p": float("nan")}}, "decoding.top_p", "finite"),
        ({"decoding": {"min_new_tokens": 41}}, "decoding.min_new_tokens", "above max_new_tokens"),
        ({"decoding": {"max_new_tokens": 1024}}, "decoding.max_new_tokens", "holds 1,024"),
        ({"decoding": {"stop": [""]}}, "decoding.stop[0]", "at least 1"),
        ({"steering": {"method": "orignal"}}, "steering.method", "'original'"),
        ({"steering": {"stepsize": 0.1}}, "steering.stepsize", '"method": "original"'),
        ({"steering": {"method": "original", "strength": 1}}, "steering.strength", '"method": "adaptive"'),
        ({"steering": {"method": "original", "num_iterations": 101}}, "steering.num_iterations", "100"),
        (steered_by(steering={"gamma": 1}), "conditions[0].steering.gamma", "belongs to"),
        (steered_by({"name": "spcae"}), f"{AT}.name", 'Did you mean "space"?'),
        (steered_by({"name": "space", "label": "x"}), f"{AT}.label", "no labels"),
        (steered_by({"name": "space", "version": 2}), f"{AT}.version", "newest is 0"),
        (steered_by({"name": "space", "weight": 0}), f"{AT}.weight", "greater than"),
        (steered_by({"name": "mood"}), f"{AT}.label", '"positive", "negative"'),
        (steered_by({"name": "mood", "label": "postive"}), f"{AT}.label", 'Did you mean "positive"?'),
        ({"model": "distilgpt2", **steered_by({"name": "mood", "label": "positive"})}, f"{AT}.name", "a head for"),
        (steered_by({}), AT, "needs a"),
        (steered_by({"words": ["a", " "]}), f"{AT}.words[1]", "blank"),
        (steered_by({"name": "space"}, {"name": "space", "words": ["a"]}), "conditions[0].attributes[1]", "Rename"),
    ],
)
def test_bad_input_is_refused_with_its_field_and_a_fix(spec, field, words):
    with pytest.raises(InvalidInput) as caught:
        spec_of(**spec)
    assert [error.field for error in caught.value.errors] == [f"spec.{field}"]
    assert words in str(caught.value)


def test_a_filled_in_spec_is_read_back_unchanged():
    filled = json.loads(checked(FULL).model_dump_json())
    assert filled["model"] == "openai-community/gpt2"
    assert filled["conditions"][0]["attributes"][1]["version"] == 1
    assert checked({"spec": filled}).model_dump() == filled


def test_a_condition_inherits_field_by_field_unless_it_changes_the_method():
    conditions = [
        {"name": "same", "steering": {"gamma": 1}, "selection": {"max_attempts": 2}},
        {"name": "other", "steering": {"method": "adaptive"}},
    ]
    spec = spec_of(conditions=conditions, steering={"method": "original", "stepsize": 0.5}, selection={"best_of": 3})
    same, other = spec.conditions
    assert (same.steering.method, same.steering.stepsize, same.steering.gamma) == ("original", 0.5, 1)
    assert (same.selection.best_of, same.selection.max_attempts) == (3, 2)
    assert other.steering.model_dump() == {"method": "adaptive", "strength": 1}


def test_original_turns_off_only_the_repetition_settings_that_were_not_given():
    def repetition(**spec):
        decoding = spec_of(**spec).decoding
        return decoding.repetition_penalty, decoding.no_repeat_ngram_size

    assert repetition() == (1.3, 3)
    assert repetition(**steered_by(steering={"method": "original"})) == (1, 0)
    assert repetition(steering={"method": "original"}, decoding={"repetition_penalty": 1.3}) == (1.3, 0)


def test_a_missing_seed_is_drawn():
    assert spec_of().seed != spec_of(seed=None).seed


def test_null_takes_the_default_and_a_whole_number_may_have_a_point():
    spec = spec_of(
        decoding=None,
        samples_per_prompt=3.0,
        selection={"min_distinct": 0.5},
        **steered_by(selection={"min_distinct": None}),
    )
    assert (spec.decoding.top_k, spec.samples_per_prompt, spec.conditions[0].selection.min_distinct) == (10, 3, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_commas_and_brackets_in_text_are_no_values(encoding):
    texts = ['\\",,,,[[[[', "\\", '",,,,{{{{']
    assert read_json(json.dumps(texts).encode(encoding), most=3) == texts
    with pytest.raises(InvalidInput, match="body: holds more than"):
        read_json(json.dumps([*texts, 1, 2]).encode(encoding), most=3)


def test_a_body_of_too_many_values_is_refused():
    with pytest.raises(InvalidInput, match="body: holds more than 3,000,000 values"):
        spec_of(prompts=[[0] * 2000] * 2000)


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


leaves = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5) | st.just(10**400)
)
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)


@settings(max_examples=500)
@given(path=st.sampled_from(list(paths(FULL))[1:]), value=values)
@pytest.mark.slow
def test_any_value_anywhere_is_either_storable_or_refused(path, value):
    body = parent = copy.deepcopy(FULL)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    try:
        stored = checked(body).model_dump_json()
    except InvalidInput as error:
        assert str(error).encode() and all(bad.field for bad in error.errors)
    else:
        assert checked({"spec": json.loads(stored)}).model_dump_json() == stored


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_reads_the_same_however_an_editor_saved_it(encoding):
    assert read_json('{\r\n"a": "café"}\r\n'.encode(encoding)) == {"a": "café"}


@pytest.mark.parametrize(
    ("raw", "error", "words"),
    [
        (b'{\n"a": 1,,}', MalformedJson, "line 2, column 8"),
        (b"", MalformedJson, "line 1"),
        ('{\n"a": "café"}'.encode("cp1252"), MalformedJson, "Line 2 is not UTF-8"),
        (b"1" * 5000, MalformedJson, "digits"),
        (b"[" * 200_000, InvalidInput, "nested"),
        (b'{"seed": 1, "seed": 2}', InvalidInput, "seed: appears twice"),
    ],
    ids=range(6),
)
def test_unreadable_json_says_where_and_why(raw, error, words):
    with pytest.raises(error, match=words):
        read_json(raw)


@pytest.mark.parametrize(
    ("name", "value"),
    [("THREADS", "many"), ("LEASE_SECONDS", "0"), ("DATABASE_URL", "mysql://x"), ("URL", "x:8000"), ("MODELS", ",")],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"PPLM_{name}", value)
    with pytest.raises(InvalidInput, match=f"^PPLM_{name}: "):
        Settings.from_environment()


def test_settings_take_short_model_names_and_ignore_empty_variables(monkeypatch):
    monkeypatch.setenv("PPLM_MODELS", "gpt2, me/mine,")
    monkeypatch.setenv("PPLM_THREADS", "")
    found = Settings.from_environment()
    assert (found.models, found.threads) == (("openai-community/gpt2", "me/mine"), None)
