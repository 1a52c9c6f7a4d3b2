import copy
import math
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

import pplm
from pplm.catalog.builtin import builtin_topics
from pplm.cli import main
from pplm.decode.decoder import Decoder
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.requests import PromptRequest
from pplm.steering.described import guide as contrast
from pplm.steering.described import model as described
from pplm.steering.described.model import Described
from pplm.steering.sequence import Term
from tests.support import generators
from tests.support.models import bag_term, decode, make_sequence, pretrained, stock_model, tiny_backbone, tiny_tokenizer

SEA = {"name": "sea", "description": "the sea", "against": ["a war"]}


def log_likelihood(description, prompt, tokens):
    backbone = tiny_backbone()
    context = backbone.context(f"The following is {description}.\n\n") + backbone.encode([prompt])[0]
    log_probs = stock_model()(torch.tensor([context + tokens])).logits[0, len(context) - 1 :].log_softmax(-1)
    return sum(log_probs[at, token].item() for at, token in enumerate(tokens))


@pytest.mark.parametrize("against", [(), ("a war", "the moon")])
def test_the_score_is_the_squashed_likelihood_ratio_of_the_completion(against):
    backbone, prompts = tiny_backbone(), ["", "The lake", "A"]
    sequences = [make_sequence(backbone, prompt, max_new_tokens=1 + 2 * at) for at, prompt in enumerate(prompts)]
    for prompt, text in zip(
        prompts, decode(backbone, sequences, {"it": Described(backbone, "the sea", against)}), strict=True
    ):
        rivals = [math.exp(log_likelihood(each, prompt, text.token_ids)) for each in against or [described.NEUTRAL]]
        evidence = log_likelihood("the sea", prompt, text.token_ids) - math.log(sum(rivals) / len(rivals))
        expected = 1 / (1 + math.exp((described.EVEN_NATS - evidence) / described.SCALE_NATS))
        assert text.scores.attributes["it"] == pytest.approx(expected, abs=1e-3)


def test_an_empty_completion_has_no_evidence():
    backbone = tiny_backbone()
    sequence = make_sequence(backbone, stop=[chr(code) for code in range(32, 96)], stream="1")
    texts = decode(backbone, [replace(sequence, stream=str(at)) for at in range(48)], {"it": Described(backbone, "x")})
    (score,) = {round(text.scores.attributes["it"], 4) for text in texts if not text.token_ids}
    assert 0 < score < 0.5


def test_the_score_rises_with_strength_and_falls_away():
    backbone = tiny_backbone()
    model = Described(backbone, "the sea", ("a war",))

    def mean_score(pull, strength):
        sequences = [
            make_sequence(backbone, "A", [Term(model, pull)], {"strength": strength}, str(at)) for at in range(32)
        ]
        return sum(text.scores.attributes["it"] for text in decode(backbone, sequences, {"it": model})) / 32

    assert mean_score(-1, 1) + 0.02 < mean_score(1, 0) < mean_score(1, 0.1) < mean_score(1, 1) - 0.05


@torch.no_grad()
def first_step(pull=1.0, evidence=0.0, strength=1.0):
    """The guide, the plain log-probabilities and the steered ones."""
    backbone = tiny_backbone()
    sequence = make_sequence(backbone, "A", [Term(Described(backbone, "the sea"), pull)], {"strength": strength})
    batch = Decoder(backbone, [sequence]).batch
    ((method, members),) = batch.processors.items()
    method.guides[0].evidence += evidence
    method.prepare([0])
    log_q = backbone.logits(batch.hidden).log_softmax(-1)
    return method.guides[0], log_q[0], method.process(batch.plain(members), log_q)[0].log_softmax(-1)


def test_guidance_keeps_to_its_budget_and_eases_once_there_is_evidence():
    def spent(**settings):
        _, log_q, log_p = first_step(**settings)
        return (log_p.exp() * (log_p - log_q)).sum().item()

    assert 0.05 * contrast.BUDGET < spent(strength=0.1) <= 0.1 * contrast.BUDGET
    assert 0 < spent(evidence=100.0) < spent() / 2


def test_no_token_is_helped_that_is_implausible_after_the_description(monkeypatch):
    monkeypatch.setattr(contrast, "PLAUSIBLE_NATS", 1.0)
    guide, log_q, log_p = first_step()
    likely = guide.described.log_probs()[0]
    implausible = (likely < likely.max() - 1) & (guide.contrast[0] > 0)
    assert implausible.any() and (log_p - log_q)[implausible].max() < 1e-4 < (log_p - log_q).max()


def test_in_a_chat_the_description_follows_the_last_request():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}:{{ m.content }}|{% endfor %}"
    backbone = CausalBackbone(copy.deepcopy(stock_model()), tokenizer, "chat")
    turns = [("user", "Hi"), ("assistant", "Yes?"), ("user", "Well"), ("assistant", "I")]
    request = PromptRequest("continue", ("",), messages=[{"role": role, "content": text} for role, text in turns])
    context = Described(backbone, "x").context(replace(make_sequence(backbone), request=request), "a {joke}.")
    assert (
        backbone.decode(context) == "user:Hi|assistant:Yes?|user:Well\n\nYour reply must be this: a {joke}.|assistant:I"
    )


@pytest.mark.slow
def test_a_pretrained_model_takes_up_a_topic_from_its_description():
    backbone = pretrained.get("distilbert/distilgpt2")
    model = Described(backbone, "a text about cooking")
    food = bag_term(backbone, [*builtin_topics()["food"].words, "cook", "cooking", "food", "eat"]).model
    sequences = [
        make_sequence(backbone, "The best thing", [Term(model, pull)], stream=str(at), max_new_tokens=32)
        for pull in (0, 1)
        for at in range(12)
    ]
    hits = [text.scores.attributes["food"] > 0 for text in decode(backbone, sequences, {"food": food})]
    assert sum(hits[:12]) <= 1 and sum(hits[12:]) >= 5


def test_a_stored_one_is_shown_and_steers_ranks_and_filters_as_an_inline_one(make_stack):
    stack = make_stack()
    stack.http.post("/v1/attributes", json=SEA | {"description": " the\nsea "})
    shown = stack.http.get("/v1/attributes/sea").json
    assert {key: shown[key] for key in (*SEA, "kind", "words")} == SEA | {"kind": "described", "words": None}

    def run(attribute):
        conditions = [
            {"name": "plain"},
            {"name": "ranked", "selection": {"best_of": 4, "rank_by": ["sea"]}},
            {"name": "steered", "attributes": [attribute]},
        ]
        return stack.run(conditions=conditions, shared_seeds=True, batch_size=16)

    job = run({"name": "sea"})
    samples = stack.samples(job)
    assert samples == stack.samples(run(SEA))
    plain, ranked, steered = ([each["scores"]["attributes"]["sea"] for each in samples[at::3]] for at in range(3))
    assert sum(plain) < min(sum(ranked), sum(steered))
    least = sorted(steered)[1] - 1e-6
    build = stack.build(
        [job], label_map={"steered": "sea", "plain": None, "ranked": None}, filters={"min_attribute_score": least}
    )
    assert len(stack.rows(build)) == 2


@pytest.mark.parametrize(
    ("attribute", "spec", "message"),
    [
        ({"description": " . "}, {}, r"attributes\[0\].description: is empty"),
        ({"description": "a", "against": ["b", ""]}, {}, r"against\[1\]: is empty"),
        ({"description": "Sea", "against": ["sea"]}, {}, r"against\[0\]: is the description itself"),
        ({"name": "a", "against": ["b"]}, {}, "description: is required"),
        ({"description": "a" * 501}, {}, "at most 500 characters"),
        (SEA | {"label": "x"}, {}, "label: does not apply"),
        (SEA, {"steering": {"method": "original"}}, 'the method "original" cannot steer by. Use "adaptive"'),
        (SEA | {"description": "1" * 100}, {}, 'the description of "sea" takes .* leaves room for 87'),
        (SEA, {"prompts": ["1" * 70]}, "has 70 tokens, .* once the attributes have"),
    ],
)
def test_what_cannot_work_is_refused(tiny_model, attribute, spec, message):
    spec = {"model": tiny_model, "prompts": ["A"], "conditions": [{"name": "c", "attributes": [attribute]}], **spec}
    with pytest.raises(pplm.InvalidInput, match=message):
        pplm.generate(spec)


def test_a_trained_generator_refuses_it():
    with pytest.raises(pplm.InvalidInput, match="which a trained generator such as tiny cannot read"):
        generators.generation(generators.backbone("causal"), ["The"], selection={"rank_by": [SEA]})


def test_the_command_takes_a_description_and_its_rivals(tiny_model):
    flags = ["generate", "A", "-m", tiny_model, "--seed", "0", "--max-new-tokens", "8"]
    spec = {"model": tiny_model, "prompts": ["A"], "seed": 0, "decoding": {"max_new_tokens": 8}}
    (sample,) = pplm.generate(spec | {"conditions": [{"name": "c", "attributes": [SEA]}]})
    printed = CliRunner().invoke(main, [*flags, "-d", "the sea", "--against", "a war"]).stdout_bytes
    assert printed == f"A{sample.completion}\n".encode()
    alone = CliRunner().invoke(main, [*flags, "--against", "a war"])
    assert alone.exit_code == 2 and "needs -d" in alone.stderr
