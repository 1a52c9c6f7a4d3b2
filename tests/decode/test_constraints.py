"""Constraints, token healing and repeats in jobs, on a tiny model whose tokens are mostly single bytes."""

import json
import re
import warnings
from types import SimpleNamespace

import jsonschema
import pytest
import torch
from transformers import LlamaTokenizer

from pplm.catalog.resolve import GivenAttributes
from pplm.decode.constraints.draft import Choice, Draft
from pplm.decode.constraints.exclusion import Exclusion
from pplm.decode.constraints.inclusion import Inclusion
from pplm.decode.constraints.repeats import repeating_words, token_kinds
from pplm.decode.constraints.tokens import token_table
from pplm.jobs.deployment import Deployment
from pplm.jobs.generate.generation import Generation
from pplm.jobs.generate.pipeline import GeneratePipeline
from pplm.library.driver import admit_here, run_here
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.token_bytes import token_bytes
from pplm.steering.head.model import Head
from pplm.text.words import count_words
from tests.support import generators
from tests.support.families import family_model
from tests.support.models import WORDS, pretrained, random_head, tiny_backbone

SKY = {"name": "sky", "words": WORDS[:5]}
MOOD = {"name": "mood", "label": "yes"}
ORDER = {
    "type": "object",
    "properties": {
        "to": {"type": "string"},
        "n": {"type": "integer", "minimum": 1},
        "of": {"type": "array", "items": {"type": "object", "required": ["id"], "properties": {"id": {}}}},
    },
    "required": ["to", "n", "of"],
}


def admitted(condition=(), **fields):
    head = random_head()
    given = {"model": "tiny", "prompts": ["The lake"], "conditions": [{"name": "c", **dict(condition)}]}
    spec = {**given, "seed": 0, "samples_per_prompt": 6, "selection": {"max_attempts": 1}, **fields}
    stored = {"name": "mood", "model": "tiny", "labels": list(head.labels), "weight": head.weight.tolist()}
    return admit_here("generate", spec, Deployment(attributes=GivenAttributes([stored | {"bias": head.bias.tolist()}])))


def generation(backbone, **fields):
    job = admitted(**fields)
    return Generation(backbone, job.new.spec, job.needs.attributes)


def generate(condition=(), **fields):
    """A job's samples, and its warnings as one text."""

    def tiny(*_, **__):
        return tiny_backbone()

    with warnings.catch_warnings(action="ignore"):
        backbones = SimpleNamespace(for_spec=tiny, pinned=tiny, get=None, device=tiny().device)
        job = run_here(GeneratePipeline, admitted(condition, **fields), backbones)
    return job.samples, "\n".join(each for each in job.warnings if "model's files" not in each)  # it has none


def texts(condition=(), **fields):
    samples, _ = generate(condition, **fields)
    assert all(each.accepted for each in samples), [each.completion for each in samples if not each.accepted]
    return [each.completion for each in samples]


def has(text, phrase):
    return re.search(rf"(?<!\w){phrase}(?!\w)", text, re.IGNORECASE)


def test_phrases_are_included_with_steering_and_before_any_stop():
    prompts = [{"text": "The lake", "include": ["żuk"]}]
    rules = {"include": ["coral reef", "Oslo"], "exclude": ["moon", "star"]}
    for text in texts({"attributes": [SKY]}, prompts=prompts, constraints=rules, decoding={"stop": [" tank", "!"]}):
        assert has(text, "coral reef") and has(text, "oslo") and has(text, "żuk")
        assert not has(text, "moon") and not has(text, "star")
    assert any(has(text, "moon") for text in texts({"attributes": [SKY]}))


@pytest.mark.parametrize(
    ("text", "token", "is_banned"),
    [
        (b"a", b" moon", True),
        (b"a MOO", b"N", True),
        (b"(mo", b"o", False),
        (b"honeymoo", b"n", False),
        (b"red\n", b" sea", True),
        (b"a", b" sea", False),
        (b"CAF\xc3", b"\x89", True),
        (b"caf\xc3", b"\xa8", False),
        ("我的".encode() + "猫".encode()[:2], "猫".encode()[2:], True),
    ],
)
def test_an_excluded_phrase_cannot_be_completed_in_any_case_or_spelling(text, token, is_banned):
    table, draft = token_table(tiny_backbone()), Draft("", 40)
    draft.add(text)
    banned = Exclusion(table, ["Moon", "red sea", "café", "猫"], []).banned(draft)
    assert banned >> table.bytes.index(token) & 1 == is_banned


@pytest.mark.parametrize("is_prompted", [True, False])
def test_a_word_that_the_prompt_asks_for_is_left_to_the_model_until_room_runs_short(is_prompted):
    table, draft = token_table(tiny_backbone()), Draft("", 40)
    inclusion = Inclusion(table, ["moon"], True, is_prompted)

    def after(spelling, spare):
        draft.add(spelling)
        inclusion.add(table.bytes.index(spelling), draft, {}, False)
        inclusion.shape(choice := Choice(table.spelling), draft, spare, bool)
        return choice

    assert bool(after(b"a", 30).levels) != is_prompted
    assert after(b" moon", 30).allowed >> table.bytes.index(b"s") & 1 == is_prompted
    if is_prompted:
        assert not after(b"s", 30).levels and inclusion.lacking and after(b".", 3).levels


@pytest.mark.parametrize(("least", "most"), [(3, 3), (8, 12), (18, None)])
def test_a_text_has_its_number_of_words(least, most):
    made = texts(constraints={"min_words": least, "max_words": most}, decoding={"max_new_tokens": 32})
    assert all(least <= count_words(text) <= (most or 32) for text in made)


@pytest.mark.parametrize("pattern", [r"\d{2}-[a-c]{3}", r"[^\n]+ END", r"(ż|ó)+!"])
@pytest.mark.parametrize("prompt", ["Id:", "Id: "])
def test_a_text_matches_its_pattern_within_its_tokens(pattern, prompt):
    decoding = {"max_new_tokens": 14, "min_new_tokens": 12, "stop_at_eos": False}
    assert all(
        re.fullmatch(pattern, t) for t in texts(prompts=[prompt], constraints={"regex": pattern}, decoding=decoding)
    )


def test_json_is_closed_in_time_and_keeps_the_other_constraints():
    rules = {"json_schema": ORDER, "include": ["tide"]}
    for text in texts({"attributes": [MOOD]}, constraints=rules, decoding={"max_new_tokens": 48}):
        jsonschema.validate(json.loads(text), ORDER)
        assert has(text, "tide") and json.loads(text).keys() == {"to", "n", "of"}


def test_a_part_with_a_least_length_is_filled_with_the_models_words():
    schema = {"type": "array", "minItems": 2, "maxItems": 2, "items": {"type": "string", "minLength": 20}}
    for rules in ({"regex": "[^;]+;[^;]{20,};"}, {"json_schema": schema}):
        assert not any("aaa" in text for text in texts(constraints=rules, decoding={"max_new_tokens": 28}))


def test_a_list_grows_until_it_has_its_words():
    rules = {"json_schema": {"type": "array", "items": {"enum": ["moon", "star"]}}, "min_words": 4}
    assert all(len(json.loads(text)) >= 4 for text in texts(constraints=rules, decoding={"max_new_tokens": 40}))


def test_a_conditions_constraints_and_decoding_leave_the_others_as_they_were():
    own = {"name": "own", "constraints": {"regex": "[a-z]+"}, "decoding": {"max_new_tokens": 5}}
    made = texts(conditions=[{"name": "c"}, own], decoding={"max_new_tokens": 12})
    assert made[:6] == texts(decoding={"max_new_tokens": 12})
    assert all(re.fullmatch("[a-z]{1,30}", text) for text in made[6:])


def test_constraints_that_cannot_be_met_are_tried_again_and_warned_of():
    samples, noted = generate(constraints={"regex": r"\d{30}"}, decoding={"max_new_tokens": 4}, selection={})
    assert not any(each.accepted for each in samples)
    assert '6 of 6 samples of "c" miss its constraints' in noted and "regex by 6" in noted


def test_a_prompts_last_space_goes_into_the_first_token():
    backbone, short = tiny_backbone(), {"max_new_tokens": 3, "min_new_tokens": 3}
    for each in generate(prompts=["Seen: "], decoding=short)[0]:
        assert backbone.decode(each.token_ids).rstrip("\ufffd") == f" {each.completion}"
    unhealed = generate(prompts=["Seen: "], decoding={**short, "token_healing": False})[0]
    assert all(backbone.decode(each.token_ids).rstrip("\ufffd") == each.completion for each in unhealed)


@pytest.mark.parametrize(
    ("text", "banned"),
    [
        (" I| like| it|.| I| like", {" it"}),
        (" so|,| so|,| so|,| so|,", {" so"}),
        (" in| Kat|ow|ice|,| or| Kat|ow", set()),
        (" 4|1|0|,| 4|1|1|,| 4|1", set()),
        ('"|day| of| week|":| 1|,| "|day| of', set()),
        ('"|a|":| "|x|",| "|b|":| 1|,| "|a|":| "|x|",| "', set()),
        ("No|\n|No|\n|No|\n", {"No"}),
        ("a|\n|\n|\n", {"\n"}),
        ("1|0|0|0|0|0|]|]|]|]", set()),
        ("我|很|喜|欢|这|本|。|我|很|喜|欢|这", {"本"}),
        ("北|京|大|学|和|北|京|大", set()),
    ],
)
def test_words_may_not_loop_while_digits_labels_and_structure_may_repeat(text, banned):
    names = sorted(set(pieces := text.split("|")))
    history = torch.tensor([[-1, -1, *map(names.index, pieces)]])
    repeats = repeating_words(history, 3, token_kinds([name.encode() for name in names]))
    assert {names[token] for token in repeats[0].tolist() if token >= 0} == banned


def test_a_job_counts_repeats_in_words_unless_it_asks_for_tokens():
    def longest(**decoding):
        rules = {"regex": "[01]{24}"}
        (text,) = texts(constraints=rules, samples_per_prompt=1, decoding={"greedy": True, **decoding})
        return len({text[at : at + 3] for at in range(6)})

    assert longest() < longest(no_repeat_unit="tokens") == 6


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"condition": {"template": "On {{ item | upper }}: {text}"}}, '"{{ item | upper }}", which is not filled'),
        ({"condition": {"template": "{{text}} {text}"}}, 'the template holds "{{text}}"'),
        ({"condition": {"template": "$text {text}"}}, 'the template holds "$text"'),
        ({"prompts": ["A", {"text": "On {item}", "metadata": {"item": 1}}]}, 'prompt "1", the text holds "{item}"'),
        ({"prompts": ["[INST] Hi [/INST]", "<|user|>Hi"]}, 'and 1 more, the text holds "[INST]"'),
        ({"condition": {"decoding": {"top_k": 1}}}, "all 2 texts for a prompt are likely to be the same"),
        ({"constraints": {"json_schema": {"name": "string"}}}, "may accept any JSON"),
        ({"condition": {"template": '{text} as {"a": {"b": 1}}, {{c}} or $5'}}, ""),
    ],
)
def test_doubtful_specs_are_warned_of(fields, words):
    _, noted = generate(samples_per_prompt=2, decoding={"max_new_tokens": 1}, **fields)
    assert words in noted if words else not noted


def test_a_condition_that_mostly_fails_its_own_attribute_is_warned_of():
    conditions = [
        {"name": "barred", "attributes": [SKY], "constraints": {"regex": r"\d+"}},
        {"name": "away", "attributes": [{**SKY, "direction": "away"}], "constraints": {"regex": r"\d+"}},
        {"name": "plain"},
    ]
    _, noted = generate(conditions=conditions, decoding={"max_new_tokens": 3})
    assert noted.startswith('100% of the samples of "barred" fail its own attribute "sky"') and "\n" not in noted


@pytest.mark.parametrize("where", ["steering", "score"])
def test_an_overflow_fails_its_own_samples_alone(where, monkeypatch):
    if where == "score":
        monkeypatch.setattr(
            Head, "score", lambda _, texts: [torch.nan if "A" in s.opening else 1 for s in texts.prompts]
        )
    else:
        monkeypatch.setattr(
            Head, "loss", lambda _, states, pull: states.sum(1) * torch.tensor([torch.nan, 1])[-len(pull) :]
        )
    steered = {"attributes": [MOOD], "steering": {"method": "original"}}
    samples, noted = generate(steered, prompts=["A", "B"], samples_per_prompt=1, decoding={"max_new_tokens": 4})
    assert [each.accepted for each in samples] == [False, True] and len(samples[1].token_ids) == 4
    assert "1 of 2 samples" in noted and "overflowed" in noted
    assert "NaN" not in json.dumps(samples[0].model_dump())


def test_a_tokenizer_that_falls_back_on_bytes_gives_them():
    names = ["<s>", "▁été", "<0xE7>", "Ġâ", "\ufffd"]
    spelt = token_bytes(["<s>", " été", "\ufffd", " \ufffd", "\ufffd"], names.__getitem__, {0})
    assert spelt == [b"", " été".encode(), b"\xe7", b" \xe2", "\ufffd".encode()]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vae", "seq2seq"])
def test_a_trained_generator_keeps_to_constraints(kind):
    rules = {"include": ["soup"], "regex": "[a-zA-Z]+( [a-zA-Z]+){2,3}"}
    made = generators.write(generators.backbone(kind), ["" if kind == "vae" else "The"], constraints=rules)
    assert re.fullmatch(rules["regex"], made[0]) and has(made[0], "soup")


@pytest.mark.parametrize("prompt", ["", "moon", "moon "])
def test_a_tokenizer_that_puts_a_space_before_a_text_keeps_to_constraints(prompt):
    pieces = ["<unk>", "<s>", "</s>", "<0x0A>", "<0xC3>", "<0xA9>", *"▁.Aacehkmnorst", "▁m", "▁mo", "▁moo", "▁moon"]
    merges = [("▁", "m"), ("▁m", "o"), ("▁mo", "o"), ("▁moo", "n")]
    tokenizer = LlamaTokenizer({piece: at for at, piece in enumerate(pieces)}, merges, add_bos_token=True)
    backbone = CausalBackbone(family_model("mistral"), tokenizer, "pieces")
    job = generation(
        backbone, prompts=[prompt], constraints={"regex": "moon é[a-t]{2}"}, decoding={"max_new_tokens": 12}
    )
    made = job.run([(0, 3)], 3).samples
    assert all(re.fullmatch("moon é[a-t]{2}", each.completion) for each in made)


@pytest.mark.slow
def test_a_real_model_reads_a_prompt_with_a_last_space_as_one_without_and_counts_on():
    greedy = {"greedy": True, "max_new_tokens": 7}
    prompts = ["My favourite food is", "My favourite food is ", "Row 1: x = 0\nRow 2: x = 0\nRow 3: x = 0\nRow 4"]
    job = generation(pretrained.get("distilgpt2"), prompts=prompts, samples_per_prompt=1, decoding=greedy)
    bare, spaced, rows = (each.completion for each in job.run([(0, 3)], 3).samples)
    assert f" {spaced}" == bare and rows == ": x = 0\nRow 5"
