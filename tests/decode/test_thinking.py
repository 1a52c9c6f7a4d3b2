"""What a model thinks is kept apart from its answer. The templates are real ones, as TRL ships them."""

import copy
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

import pplm
from pplm.models.pretrained.chat import ChatTemplate
from tests.support.models import stock_model, tiny_tokenizer

ASKED = [{"role": "user", "content": "Hello"}]
THINKS = {"enable_thinking": True}


def tokenizer_with(template):
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = (Path(find_spec("trl").origin).parent / f"chat_templates/{template}.jinja").read_text()
    return tokenizer


@pytest.mark.parametrize(
    ("template", "unasked", "opened", "closed"),
    [
        ("qwen3", "<think>\n\n</think>\n\n", "assistant\n<think>\n", "Hm\n</think>\n\n"),
        ("smollm3", "<think>\n\n</think>\n", "assistant\n<think>\n", "Hm\n</think>\n\n"),
        ("qwen3_thinking_2507", "<think>\n\n</think>\n\n", "assistant\n<think>\n", "Hm\n</think>\n\n"),
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n", "<think>\n", "Hm\n</think>\n\n"),
        ("gptoss", "<|channel|>final<|message|>", "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    ],
)
def test_a_chat_ends_where_the_answer_is_due_whether_or_not_it_thinks(template, unasked, opened, closed):
    chat = ChatTemplate(tokenizer := tokenizer_with(template))
    plain, thinking = chat.context(ASKED, {}), chat.context(ASKED, THINKS, "Hm")
    assert tokenizer.decode(plain.tokens).endswith(unasked) and not plain.thought
    assert tokenizer.decode(thinking.tokens[: thinking.thought.start]).endswith(opened)
    assert (rest := tokenizer.decode(thinking.tokens[thinking.thought.start :])).startswith("Hm")
    assert rest.endswith(closed) and thinking.thought.end in rest


@pytest.mark.parametrize("template", ["llama3_1", "qwen2_5", "gemma3", "qwen3_instruct_2507", "phi3"])
def test_a_model_that_does_not_think_gets_its_template_as_it_is(template):
    tokenizer = tokenizer_with(template)
    stock = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, tokenize=False)
    assert tokenizer.decode(ChatTemplate(tokenizer).context(ASKED, {}).tokens) == stock


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("thinker"), copy.deepcopy(stock_model("llama"))
    model.config.max_position_embeddings = 1024
    model.save_pretrained(folder), tokenizer_with("qwen3").save_pretrained(folder)

    @cache
    def run(condition="{}", thinks=True):
        spec = {"model": str(folder), "prompts": [{"messages": ASKED}], "samples_per_prompt": 4, "seed": 1}
        spec |= {"conditions": [{"name": "c", **json.loads(condition)}], "decoding": {"max_new_tokens": 24}}
        spec |= {"chat_template_kwargs": THINKS, "max_reasoning_tokens": 16} if thinks else {}
        return pplm.generate(spec, device="cpu")

    return run


def test_a_sample_has_reasoning_only_if_it_is_asked_to_think(run):
    assert all(each.reasoning is None for each in run(thinks=False))
    assert all(each.reasoning and each.reasoning not in each.completion for each in run())
    assert len({each.reasoning for each in run()}) == 4 and all(len(each.token_ids) <= 24 for each in run())


def test_steering_and_constraints_apply_to_the_answer_alone(run):
    steered = run(json.dumps({"attributes": [{"name": "sea", "words": ["coral", "reef", "tide"], "weight": 4}]}))
    held = run(json.dumps({"constraints": {"json_schema": {"enum": ["yes", "no"]}}}))
    assert [e.reasoning for e in steered] == [e.reasoning for e in held] == [e.reasoning for e in run()]
    assert [each.completion for each in steered] != [each.completion for each in run()]
    assert all(json.loads(each.completion) in ("yes", "no") for each in held)
