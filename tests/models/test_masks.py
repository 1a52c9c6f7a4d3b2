"""What each position of a masked model can see, on every family of base."""

import pytest
import torch

from tests.support.generators import begun, masked_base

FAMILIES = ["bert", "distilbert", "roberta"]
TOKENS = 9


def network_of(objective, family):
    return begun(objective, base=masked_base(family)).network.eval()


def influence(network, tokens, order, present=None):
    """[slot, slot]: whether the first's hidden state changes with the second's token."""
    present = torch.ones_like(tokens, dtype=torch.bool) if present is None else present
    changed = tokens.repeat(TOKENS + 1, 1) + torch.eye(TOKENS + 1, TOKENS).long() * (tokens != network.end_id)
    with torch.no_grad():
        hidden = network.read(
            changed, present.expand_as(changed), *(each.expand_as(changed) for each in (order[:-1], order[1:]))
        )
    return ((hidden[:-1] - hidden[-1]).abs().amax(-1) > 1e-5).T


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("objective", ["causal", "permutation"])
def test_a_slot_sees_those_before_it_and_no_later_one_nor_padding(objective, family):
    order = (
        torch.randperm(TOKENS + 1, generator=torch.manual_seed(0))
        if objective == "permutation"
        else torch.arange(TOKENS + 1)
    )
    present = torch.arange(TOKENS) != 1
    seen = influence(network_of(objective, family), torch.arange(10, 10 + TOKENS), order, present)
    assert torch.equal(seen[present], (torch.ones(TOKENS, TOKENS).tril().bool() & present)[present])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_source_sees_itself_whole_and_a_target_sees_it_and_its_own_past(family):
    network, tokens = network_of("seq2seq", family), torch.arange(10, 10 + TOKENS)
    tokens[4] = network.end_id
    expected = torch.ones(TOKENS, TOKENS).tril().bool()
    expected[:, :4], expected[:, 4] = True, False  # [SEP] is not changed
    assert torch.equal(influence(network, tokens, torch.arange(TOKENS + 1)), expected)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_shuffled_input_under_the_triangular_mask_equals_plain_input_under_the_shuffled_mask(family):
    network, text = network_of("permutation", family), torch.arange(10, 10 + TOKENS)
    order = torch.randperm(TOKENS, generator=torch.manual_seed(1))
    shuffled = network.read(text[order][None, :-1], torch.ones(1, TOKENS - 1).bool(), order[None, :-1], order[None, 1:])
    rank = order.argsort()
    for step in range(1, TOKENS):
        # The text in place, with [MASK] where the token to predict was. Later tokens are there, but hidden.
        visible = torch.where(rank[None] <= rank[:, None], 0, -torch.inf)[None, None]
        inputs = network.embed(text.masked_fill(rank == step, network.mask_id)[None])
        in_place = network(inputs, torch.arange(TOKENS)[None], attention_mask=visible)
        torch.testing.assert_close(shuffled[0, step - 1], in_place[0, order[step]], atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_model_is_told_which_position_it_predicts():
    tokens, positions = torch.tensor([[2, 20]] * 2), torch.tensor([[0, 3]] * 2)
    hidden = network_of("permutation", "distilbert").read(tokens, tokens > 0, positions, torch.tensor([[3, 1], [3, 5]]))
    assert (hidden[0] - hidden[1]).abs().amax(-1).gt(1e-3).tolist() == [False, True]
