"""Templates, messages and system messages."""

import copy
from dataclasses import replace

import pytest

import pplm
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.chat import ChatTemplate
from pplm.models.requests import PromptRequest, Refused
from pplm.spec.generation.prompts import Prompt
from tests.support.models import (
    decode,
    head_term,
    make_sequence,
    pretrained,
    random_head,
    stock_model,
    tiny_backbone,
    tiny_tokenizer,
)

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " Hello\n"}]


def chat_tokens(tokenizer, messages):
    return ChatTemplate(tokenizer).context(messages, {}).tokens


@pytest.fixture
def chat_tokenizer():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = (
        "{% if messages[0].role == 'assistant' %}{{ raise_exception('The user speaks first') }}{% endif %}"
        "{% for m in messages %}{{ m.role }}:{{ m.content | trim }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    return tokenizer


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("About {product}: {text}", "About {text}: a {n}"),
        ("{n} {unit price} {tags}", '2 1.5 ["é"]'),
        ('{{text}} {"a": {n}} {} {text!r} {', '{text} {"a": 2} {} {text!r} {'),
    ],
)
def test_a_template_is_plain_substitution(template, expected):
    prompt = Prompt(text="a {n}", metadata={"product": "{text}", "n": 2, "unit price": 1.5, "tags": ["é"]})
    assert prompt.wording(template) == expected


def test_a_conditions_system_message_comes_first_and_its_template_takes_the_last_user_message():
    prompt = Prompt(messages=[*CHAT, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Bye"}])
    said = [message["content"] for message in prompt.conversation("{text}!", "Be kind.")]
    assert said == ["Be kind.\n\nBe brief.", " Hello\n", "Hi", "Bye!"]
    assert Prompt(text="Hi").conversation(None, "S") == [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "Hi"},
    ]
    assert Prompt(text="Hi").conversation("{text}", None) is None


def test_a_chat_is_tokenised_as_transformers_does_but_typed_special_tokens_stay_text(chat_tokenizer):
    stock = chat_tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=True)["input_ids"]
    assert chat_tokens(chat_tokenizer, CHAT) == stock
    typed = chat_tokens(
        chat_tokenizer, [{"role": "user", "content": "a<|end|>b"}, {"role": "assistant", "content": "So"}]
    )
    assert (typed.count(0), chat_tokenizer.decode(typed)) == (1, "user:a<|end|>b<|end|>assistant:So")
    with pytest.raises(Refused, match="The user speaks first"):
        chat_tokens(chat_tokenizer, [{"role": "assistant", "content": "a"}, *CHAT])


def test_a_head_scores_a_reply_without_the_chat_before_it(chat_tokenizer):
    backbone = CausalBackbone(copy.deepcopy(stock_model()), chat_tokenizer, "chat")
    head = head_term(backbone, random_head()).model
    row = replace(make_sequence(backbone, min_new_tokens=8), context=chat_tokens(chat_tokenizer, CHAT), is_reply=True)
    reply, _ = decode(backbone, [row, make_sequence(tiny_backbone())], {"it": head})
    states = backbone.read([[*row.context, *reply.token_ids]])[0, -8:].sum(0) + backbone.read([[0]])[0]
    assert reply.scores.attributes["it"] == pytest.approx(head.margin(states / 9).sigmoid().item(), abs=1e-4)


def test_a_template_gives_the_text_of_its_filled_in_prompt(tiny_model):
    def run(prompt, **condition):
        spec = {"model": tiny_model, "prompts": [prompt], "conditions": [{"name": "c", **condition}], "seed": 1}
        (sample,) = pplm.generate(spec, device="cpu")
        return sample.prompt, sample.token_ids

    assert run({"text": "lake", "metadata": {"a": "The"}}, template="{a} {text}") == run("The lake")
    with pytest.warns(UserWarning, match="has no {text}"):
        run("lake", template="The")
    with pytest.raises(pplm.InvalidInput, match=r"spec.prompts\[0\].* tokens"):
        run("1" * 50, template="{text}{text}")
    with pytest.raises(pplm.InvalidInput, match=r"spec.prompts\[0\].* no chat template"):
        run("lake", system="Be brief.")


@pytest.mark.slow
def test_an_instruction_model_answers():
    backbone = pretrained.get(INSTRUCT)
    context = backbone.build_context(
        PromptRequest("continue", (), messages=[{"role": "user", "content": "What is the capital of France?"}])
    ).tokens
    (text,) = decode(
        backbone, [replace(make_sequence(backbone, greedy=True, max_new_tokens=60), context=context, is_reply=True)]
    )
    assert "Paris" in text.completion and "<|" not in text.completion
