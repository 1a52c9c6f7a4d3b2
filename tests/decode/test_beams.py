from itertools import product
from types import MappingProxyType

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import pplm
from pplm.decode.beams import BeamSearch
from pplm.models.pretrained.causal import CausalBackbone
from tests.support import generators
from tests.support.models import decode, make_sequence, random_head, stock_model, tiny_backbone

PLAIN = {"repetition_penalty": 1, "no_repeat_ngram_size": 0}
END, TOKENS, LONGEST = 0, 5, 4


class Digits:
    """A tokenizer of so few tokens that every text can be tried."""

    eos_token_id = bos_token_id = pad_token_id = END
    added_tokens_decoder = MappingProxyType({})

    def __call__(self, texts, **_):
        return {"input_ids": [[1 + ord(mark) % (TOKENS - 1) for mark in text] for text in texts]}

    def get_vocab(self):
        return {str(token): token for token in range(5)}

    def decode(self, tokens, **_):
        return "".join(map(str, tokens))


def five_token_model(seed):
    torch.manual_seed(seed)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": TOKENS, "bos_token_id": END, "eos_token_id": END}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", initializer_range=0.3, **sizes)).eval()


@pytest.mark.parametrize(("seed", "penalty"), [(0, 0.0), (1, 1.0), (2, 2.0), (0, 2.0)])
@torch.no_grad()
def test_a_wide_beam_finds_the_exhaustive_optimum(seed, penalty):
    stock, backbone = five_token_model(seed), CausalBackbone(five_token_model(seed), Digits(), "digits")
    settings = {"max_new_tokens": LONGEST, "num_beams": 256, "length_penalty": penalty, **PLAIN}
    rows = [make_sequence(backbone, prompt, **settings) for prompt in ("ab", "", "dcba")]
    every = torch.tensor(list(product(range(TOKENS), repeat=LONGEST)))
    counted = (every == END).cumsum(1) <= (every == END).long()  # up to the first end, and with it
    for row, text in zip(rows, BeamSearch(backbone, rows, {}).run(), strict=True):
        whole = torch.cat([torch.tensor(row.context).expand(len(every), -1), every], 1)
        log_probs = stock(whole).logits[:, -LONGEST - 1 : -1].log_softmax(-1).gather(2, every[..., None])[..., 0]
        best = ((log_probs * counted).sum(1) / counted.sum(1) ** penalty).argmax()
        kept = counted[best] & (every[best] != END)
        assert text.token_ids == every[best][kept].tolist()
        assert text.finish_reason == ("length" if kept.all() else "eos")
        if kept.any():
            assert text.scores.perplexity == pytest.approx((-log_probs[best][kept].mean()).exp().item(), rel=1e-4)


def test_beams_agree_with_transformers():
    backbone, lengths = tiny_backbone(), {"min_new_tokens": 8, "max_new_tokens": 8}
    rows = [make_sequence(backbone, prompt, num_beams=4, **lengths, **PLAIN) for prompt in ("The lake", "A", "war")]
    for row, text in zip(rows, BeamSearch(backbone, rows, {}).run(), strict=True):
        stock = stock_model().generate(torch.tensor([row.context]), num_beams=4, do_sample=False, **lengths)
        assert text.token_ids == stock[0, len(row.context) :].tolist()


def test_beams_keep_the_repetition_settings_and_beat_greedy_text():
    backbone, lengths = tiny_backbone(), {"min_new_tokens": 12, "max_new_tokens": 12}
    (greedy,) = decode(backbone, [make_sequence(backbone, greedy=True, **lengths, **PLAIN)])
    (beamed,) = BeamSearch(backbone, [make_sequence(backbone, num_beams=8, **lengths, **PLAIN)], {}).run()
    (varied,) = BeamSearch(
        backbone, [make_sequence(backbone, num_beams=8, no_repeat_ngram_size=1, **lengths)], {}
    ).run()
    assert beamed.scores.perplexity <= greedy.scores.perplexity and len(set(varied.token_ids)) == 12


@pytest.mark.parametrize("kind", generators.KINDS)
def test_a_row_s_beams_do_not_depend_on_its_batch(kind):
    backbone, prompts = generators.backbone(kind), ["The soup [MASK] [MASK]", "[MASK]", "We [MASK] ate the bread there"]
    fields = {"decoding": {"num_beams": 3, "max_new_tokens": 6}} | ({"task": "infill"} if kind == "permutation" else {})
    assert generators.write(backbone, prompts, **fields) == generators.write(backbone, prompts, batch_size=1, **fields)


def test_a_head_ranks_beamed_text_as_it_does_sampled_text(tiny_model):
    head = random_head()
    stored = {
        "name": "it",
        "model": tiny_model,
        "labels": list(head.labels),
        "weight": head.weight.tolist(),
        "bias": head.bias.tolist(),
    }
    spec = {
        "model": tiny_model,
        "prompts": ["The lake"],
        "conditions": [{"name": "c"}],
        "selection": {"rank_by": ["it:yes"]},
    }
    (sample,) = pplm.generate(
        spec | {"decoding": {"num_beams": 2, "max_new_tokens": 3}}, attributes=[stored], device="cpu", dtype="float32"
    )
    pooled = tiny_backbone().read([tiny_backbone().context(sample.prompt + sample.completion)])[0].mean(0)
    expected = (torch.tensor(head.weight) @ pooled + torch.tensor(head.bias)).softmax(0)[1].item()
    assert sample.scores.attributes == {"it:yes": pytest.approx(expected, abs=1e-4)}
