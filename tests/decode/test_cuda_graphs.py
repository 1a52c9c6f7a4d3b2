"""A GPU's way of running steps gives the CPU's texts."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pplm.decode.cuda_graphs import choose_policy, recorded_policy
from pplm.models import cached
from pplm.steering.subset import Subset, survivors
from tests.support.models import (
    decode,
    every_kind_of_sequence,
    tiny_backbone,
)
from tests.support.recording import Recording

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def assert_same(texts, expected):
    assert [(text.token_ids, text.gradient_steps) for text in texts] == [
        (text.token_ids, text.gradient_steps) for text in expected
    ]
    for text, other in zip(texts, expected, strict=True):
        assert text.scores.perplexity == pytest.approx(other.scores.perplexity, rel=1e-3)
        assert text.scores.attributes == pytest.approx(other.scores.attributes, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "slots_worth_sharing", "slot_multiple"), [("gpt2", 10**9, 64), ("qwen3", 0, 8), ("gpt_neox", 0, 8)]
)
@pytest.mark.slow
def test_recorded_steps_never_wait_and_give_the_same_texts(monkeypatch, family, slots_worth_sharing, slot_multiple):
    backbone, recordings = tiny_backbone(family), []
    batch = every_kind_of_sequence(backbone)
    expected = decode(backbone, *batch)
    monkeypatch.setattr(cached, "SLOTS_WORTH_SHARING", slots_worth_sharing)
    monkeypatch.setattr(cached, "TOKENS_WORTH_A_TRIE", slots_worth_sharing)
    monkeypatch.setattr(cached, "SLOTS_WORTH_FACTORS", slots_worth_sharing)
    policy = recorded_policy(lambda step: recordings.append(Recording(step)) or recordings[-1])
    assert_same(decode(backbone, *batch, replace(policy, slot_multiple=slot_multiple)), expected)
    assert len(recordings) > 1 and max(recording.replays for recording in recordings) > 2


def test_a_step_that_cannot_be_captured_runs_as_it_is_and_no_later_batch_tries_again(caplog):
    def refuse(step):
        raise RuntimeError("operation not permitted when stream is capturing")

    backbone = tiny_backbone()
    rows = every_kind_of_sequence(backbone)[0][:2]
    for _ in range(2):
        assert_same(decode(backbone, rows, None, recorded_policy(refuse)), decode(backbone, rows))
    assert caplog.text.count("runs without CUDA graphs") == 1


def test_graphs_are_only_for_cuda_and_only_on_request():
    asked = {name: bool(choose_policy(torch.device(name), True).capture) for name in ("cpu", "mps", "cuda")}
    assert asked == {"cpu": False, "mps": False, "cuda": True}
    assert not choose_policy(torch.device("cuda")).capture


@needs_cuda
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_cuda_graphs_give_the_eager_texts_and_give_them_again(caplog, family):
    backbone = tiny_backbone(family, "cuda")
    batch, policy = every_kind_of_sequence(backbone), choose_policy(backbone.device, cuda_graphs=True)
    texts = decode(backbone, *batch, policy)
    assert "without CUDA graphs" not in caplog.text
    assert_same(texts, decode(backbone, *batch))
    assert decode(backbone, *batch, policy) == texts


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_a_subset_follows_its_rows_and_only_the_last_rows_move(rows):
    members, staying = [at for at, (is_member, _) in enumerate(rows) if is_member], [stays for _, stays in rows]
    subset, kept = Subset(members, len(rows), torch.device("cpu")), survivors(staying)
    own = subset.follow(kept)
    assert all(old == new or old >= len(kept) for new, old in enumerate(kept))
    assert subset.of(torch.tensor(kept)).tolist() == [members[at] for at in own]
    assert sorted(members[at] for at in own) == [at for at in members if staying[at]]
