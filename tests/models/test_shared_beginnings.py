"""Contexts that begin alike are read once as a trie, and what all begin with is stored once."""

import random
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.models import cached
from pplm.models.kv import trie, variants
from pplm.models.kv.prefixes import KeptPrefixes
from tests.support.models import stock_model, tiny_backbone

endings = st.lists(st.lists(st.integers(1, 3), max_size=5), min_size=2, max_size=7)


@settings(max_examples=15)
@given(common=st.integers(0, 4), endings=endings, piece=st.sampled_from([1, 3, 100]), slots=st.sampled_from([0, 8, 99]))
@torch.no_grad()
@pytest.mark.slow
def test_any_contexts_give_the_states_of_a_stock_pass_over_each(common, endings, piece, slots):
    backbone, contexts = tiny_backbone("llama"), [[0, *[5] * common, *ending] for ending in endings]
    with (
        patch.multiple(cached, TOKENS_WORTH_A_TRIE=1, PREFILL_TOKENS=piece, SLOTS_WORTH_SHARING=slots),
        patch.object(trie, "_CPU_BLOCK_NODES", 2),
    ):
        (cache, before), read = backbone.start(contexts, 1), backbone.read(contexts)
    last, copy = torch.tensor([context[-1] for context in contexts]), cache.select(torch.arange(len(contexts)))
    for each in (cache, copy):
        first, second = backbone.step(each, last), backbone.step(each, torch.full_like(last, 9))
        for row, context in enumerate(contexts):
            expected = stock_model("llama").base_model(torch.tensor([[*context, 9]])).last_hidden_state[0]
            found = torch.stack([before[row], read[row].sum(0), first[row], read[row, -1], second[row]])
            wanted = torch.stack([expected[:-2].sum(0), expected[:-1].sum(0), expected[-2], expected[-2], expected[-1]])
            torch.testing.assert_close(found, wanted, atol=5e-4, rtol=0)


def tokens_read(backbone, contexts):
    with patch.object(backbone, "_run", wraps=backbone._run) as run:
        cache, _ = backbone.start(contexts, 4)
    return sum(call.args[1].numel() for call in run.call_args_list), cache


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_each_shared_part_is_read_and_stored_once_and_a_kept_prefix_changes_no_bit(family):
    backbone = tiny_backbone(family)
    contexts = [[0] * 60 + [label] * 20 + [20 + row, 7] for label in (1, 2, 3) for row in range(8)]
    with patch.object(backbone, "_prefixes", KeptPrefixes()):
        count, cache = tokens_read(backbone, contexts)
    with patch.object(backbone, "_prefixes", KeptPrefixes()):
        backbone.start([[0] * 60 + [9] * 5], 1, None, 60)
        count_again, again = tokens_read(backbone, contexts)
    assert (count, count_again) == (60 + 3 * 20 + 24, 3 * 20 + 24)
    assert [level.tables[0].shape[::2] for level in cache.shared] == [(1, 60), (3, 20)]
    assert cache.keys[0].shape[2] == 1 + 1 + 4
    last = torch.full((24,), 7)
    assert torch.equal(backbone.step(cache, last), backbone.step(again, last))


def test_old_prefixes_are_let_go():
    kept, reads = KeptPrefixes(), []
    for token in (1, 2, 1, 3, 4, 5, 1):
        kept.get((token,) * 1000, lambda tokens: reads.append(tokens[0]) or "nodes")
    assert reads == [1, 2, 3, 4, 5, 1]


def test_a_long_prompt_is_attended_to_a_block_at_a_time():
    backbone, scores = tiny_backbone("llama"), []
    attend = variants.scaled_dot_product_attention

    def counted(query, key, *rest, **options):
        assert query.shape[1] == key.shape[1], "CUDA's memory-efficient kernel takes no grouped heads"
        scores.append(query.shape[1] * query.shape[2] * key.shape[2])
        return attend(query, key, *rest, **options)

    with patch.object(variants, "scaled_dot_product_attention", counted):
        backbone.start([[5] * 1000], 1)
    assert max(scores) <= 4 * 64 * 1000


@pytest.mark.parametrize("seed", range(4))
@torch.no_grad()
@pytest.mark.slow
def test_perturbed_rows_that_share_join_and_leave_go_on_as_copies_of_them_would(seed):
    backbone, draw = tiny_backbone("llama"), random.Random(seed)
    rows, plain, upper, kinds = [], None, None, set()  # a row is its next token and two caches that share nothing
    for step in range(16):
        if step % 4 == 0:
            opening = [0] + [draw.choice([1, 1, 2])] * draw.choice([0, 30, 30, 50])
            contexts = [opening + [draw.randint(3, 4)] * draw.choice([1, 9]) + [5 + row] for row in range(4)]
            with patch.multiple(cached, SLOTS_WORTH_SHARING=draw.choice([1, 1, 999]), SLOTS_WORTH_FACTORS=1):
                cache, _ = backbone.start(contexts, 16)
                half = backbone.upper_half(cache, torch.arange(4))
            plain, upper = (plain.joined(cache), upper.joined(half)) if rows else (cache, half)
            for context in contexts:
                alone, _ = backbone.start([context], 16)
                rows.append([context[-1], alone, backbone.upper_half(alone, torch.arange(1))])
        elif draw.random() < 0.5 and len(rows) > 1:
            staying = draw.sample(range(len(rows)), len(rows) - 1)
            rows = [rows[at] for at in staying]
            plain.keep(staying), upper.keep(staying)

        def advance(plain, upper, tokens, rates):
            plain.expect(step + 1), upper.expect(step + 1)  # noqa: B023
            hidden, probe = backbone.step(plain, tokens), backbone.probe(upper, tokens, plain.mid_hidden)
            gradient = probe.gradient(backbone.output_vectors(tokens), None)
            norms = gradient.norms()
            gradient.descend(rates / norms.clamp(min=1e-6))
            probe.commit()
            return torch.cat([hidden, probe.hidden, norms], 1)

        tokens, rates = torch.tensor([row[0] for row in rows]), torch.tensor([[draw.choice([0, 0.5, 1])] for _ in rows])
        expected = torch.cat([advance(*row[1:], tokens[[at]], rates[[at]]) for at, row in enumerate(rows)])
        torch.testing.assert_close(advance(plain, upper, tokens, rates), expected, atol=2e-3, rtol=2e-3)
        kinds.add(bool(upper.perturbation))
        for row in rows:
            row[0] = draw.randint(1, 50)
    assert True in kinds
