"""Contexts that begin alike are read once as a trie, and what all begin with is stored once."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.backbones import cached
from tests.support.models import stock_model, tiny_backbone

endings = st.lists(st.lists(st.integers(1, 3), max_size=5), min_size=2, max_size=7)


@settings(max_examples=15)
@given(common=st.integers(0, 4), endings=endings, piece=st.sampled_from([1, 3, 100]), slots=st.sampled_from([0, 8, 99]))
@torch.no_grad()
def test_any_contexts_give_the_states_of_a_stock_pass_over_each(common, endings, piece, slots):
    backbone, contexts = tiny_backbone("llama"), [[0, *[5] * common, *ending] for ending in endings]
    with patch.multiple(cached, TOKENS_WORTH_A_TRIE=1, PREFILL_TOKENS=piece, SLOTS_WORTH_SHARING=slots):
        (cache, before), read = backbone.start(contexts, 1), backbone.read(contexts)
    last, copy = torch.tensor([context[-1] for context in contexts]), cache.select(torch.arange(len(contexts)))
    for each in (cache, copy):
        first, second = backbone.step(each, last), backbone.step(each, torch.full_like(last, 9))
        for row, context in enumerate(contexts):
            expected = stock_model("llama").base_model(torch.tensor([[*context, 9]])).last_hidden_state[0]
            found = torch.stack([before[row], read[row].sum(0), first[row], read[row, -1], second[row]])
            wanted = torch.stack([expected[:-2].sum(0), expected[:-1].sum(0), expected[-2], expected[-2], expected[-1]])
            torch.testing.assert_close(found, wanted, atol=5e-4, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_each_shared_part_is_read_once_and_the_beginning_of_all_is_stored_once(family):
    backbone = tiny_backbone(family)
    contexts = [[0] * 60 + [label] * 10 + [20 + row, 7] for label in (1, 2, 3) for row in range(8)]
    with patch.object(backbone, "_run", wraps=backbone._run) as run:
        cache, _ = backbone.start(contexts, 4)
    assert sum(call.args[1].numel() for call in run.call_args_list) == 60 + 3 * 10 + 24
    assert (cache.prefix_length, cache.keys[0].shape[2]) == (60, 10 + 2 + 4)
