import pytest
import torch

from pplm.errors import InvalidInput
from pplm.jobs.train_generator.masked import random_orders
from tests.support.generators import (
    PAIRS,
    STRONG_ORIGINAL,
    TEXTS,
    THINGS,
    backbone,
    backbone_of,
    begun,
    generation,
    masked_base,
    write,
)

pytestmark = pytest.mark.slow

STEPS = 200
GREEDY = {"greedy": True}
KNOWN = {each["text"] for each in TEXTS}


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
@pytest.mark.parametrize("keep_tokens", [False, True])
@torch.no_grad()
def test_before_training_it_is_the_base_model(family, keep_tokens):
    from pplm.models.pretrained.files import load_masked

    (base, tokenizer, _), network = (
        load_masked(masked_base(family)),
        begun("causal", base=masked_base(family), keep_tokens=keep_tokens).network,
    )
    text = TEXTS[0]["text"]
    ours, theirs = (
        torch.tensor([[network.start_id, *network.tokenizer.encode([text])[0], network.end_id]]),
        tokenizer(text, return_tensors="pt").input_ids,
    )
    logits = network.head(network.eval()(network.embed(ours), torch.arange(ours.shape[1])[None]))
    torch.testing.assert_close(logits[..., ours[0]], base(theirs).logits[..., theirs[0]], atol=1e-4, rtol=0)
    assert (logits.shape[-1] < len(tokenizer)) == keep_tokens


def test_the_loss_is_on_the_target_alone():
    objective = begun("seq2seq").objective
    assert len(objective._losses([0, 5])) == len(objective.outputs[0]) + len(objective.outputs[5]) + 2


@pytest.mark.parametrize("decoding", [GREEDY, {"num_beams": 3}, {"top_k": 2}], ids=str)
def test_seq2seq_answers_its_source_in_normal_text(decoding):
    texts = write(backbone("seq2seq", STEPS), [each["source"] for each in PAIRS[::2]], decoding=decoding)
    assert sum(text in (PAIRS[2 * at]["target"], PAIRS[2 * at + 1]["target"]) for at, text in enumerate(texts)) >= 20


def test_causal_continues_a_prompt():
    assert all(
        f"The soup{text}" in KNOWN for text in write(backbone("causal", STEPS), ["The soup"] * 2, decoding=GREEDY)
    )


@pytest.mark.parametrize("order", ["forward", "backward", "random"])
def test_permutation_writes_in_any_order(order):
    texts = write(
        backbone("permutation", STEPS), ["", "The wine"], samples_per_prompt=10, decoding={"order": order, "top_p": 0.9}
    )
    assert sum(text in KNOWN for text in [*texts[:10], *(f"The wine{text}" for text in texts[10:])]) >= 17


def test_infill_fills_each_gap_and_leaves_the_user_s_characters():
    model, prompts = (
        backbone("permutation", STEPS),
        ["[MASK] SOUP  here [MASK] great[MASK]", "The wine there was poor [MASK]"],
    )
    for decoding in (GREEDY, {"num_beams": 2, "order": "backward"}):
        assert write(model, prompts, task="infill", decoding=decoding) == [
            "The SOUP  here was great.",
            "The wine there was poor.",
        ]
    with pytest.raises(InvalidInput, match="has 3 gaps, which is more than max_new_tokens"):
        write(model, prompts, task="infill", decoding={"max_new_tokens": 2})


@pytest.mark.parametrize("method", ["adaptive", "original"])
@pytest.mark.parametrize(
    ("kind", "order"), [("causal", "forward"), ("permutation", "forward"), ("permutation", "backward")]
)
def test_a_bag_steers_it(kind, order, method):
    steering = STRONG_ORIGINAL if method == "original" else {}
    conditions = [
        {"name": "plain"},
        {"name": "it", "attributes": [{"words": [THINGS[0], "giraffe"]}], "steering": steering},
    ]
    fields = {
        "conditions": conditions,
        "samples_per_prompt": 30,
        "shared_seeds": True,
        "decoding": {"order": order, "max_new_tokens": 12},
    }
    texts = write(backbone(kind, STEPS), [""], **fields)
    assert sum(THINGS[0] in text or "giraffe" in text for text in texts[30:]) > sum(
        THINGS[0] in text for text in texts[:30]
    )
    assert bool(generation(backbone(kind, STEPS), [""], **fields).plan().warnings) == (
        method == "original" or order != "forward"
    )


def test_what_is_cut_or_unknown_is_counted():
    run = begun("seq2seq", max_source_tokens=8, keep_tokens=True)
    assert run.objective.warnings == [
        "48 of 48 sources are cut to their first 8 tokens. Raise max_source_tokens to keep more."
    ]
    assert generation(backbone_of(run), ["soup " * 9, "zebra", "суп"]).plan().warnings == [
        "1 of 3 prompts are cut to the 8 tokens of a source that the model takes.",
        "1 of 3 prompts have words with characters that the model lacks, which it reads as [UNK].",
    ]
    with pytest.raises(InvalidInput, match=r"spec.max_source_tokens: .* holds 125\. Lower it"):
        begun("seq2seq", examples=[*PAIRS, {"source": "soup " * 200, "target": "soup"}])


def test_no_special_token_is_ever_written():
    model = backbone("seq2seq")
    job = generation(model, ["soup"], samples_per_prompt=40, decoding={"top_k": 0, "temperature": 5})
    samples = job.run([(0, 40)], 64).samples
    assert not {token for sample in samples for token in sample.token_ids} & model.network.tokenizer.special


def test_an_order_starts_at_the_first_token_and_leaves_padding_last():
    torch.manual_seed(0)
    orders = random_orders((torch.arange(7) < 5).expand(400, -1))
    assert (orders[:, [0, 5, 6]] == torch.tensor([0, 5, 6])).all() and len(orders.unique(dim=0)) == 24
