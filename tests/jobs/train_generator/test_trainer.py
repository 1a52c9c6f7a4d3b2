import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.errors import PplmError
from pplm.jobs.train_generator.objective import split
from pplm.jobs.train_generator.spec import VaeSpec
from pplm.jobs.train_generator.trainer import Run
from tests.support.generators import CPU, KINDS, PAIRS, begun


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_run_resumed_after_every_step_ends_as_an_unbroken_one(kind):
    (unbroken := begun(kind, steps=4)).advance()
    run = begun(kind, steps=4)
    while run.step < 4:
        (run := Run.resume(run.spec, CPU, run.checkpoint())).advance(0)
    assert run.checkpoint() == unbroken.checkpoint() and run.report() == unbroken.report()


@given(st.lists(st.sampled_from(PAIRS), min_size=2), st.integers(0, 9), st.sampled_from([0.001, 0.2, 0.5]))
def test_no_source_is_both_learnt_and_held_out_and_neither_side_is_empty(examples, seed, share):
    spec = VaeSpec(name="a", examples=[*examples, {"source": "b", "target": "c"}], seed=seed, held_out=share)
    training, held_out = ({spec.examples[at].source for at in side} for side in split(spec))
    assert training and held_out and not training & held_out and sum(map(len, split(spec))) == len(spec.examples)


def test_divergence_and_lack_of_memory_say_what_to_change(monkeypatch):
    run = begun("causal", steps=4)
    run.network.head.bias.data.fill_(float("nan"))
    with pytest.raises(PplmError, match="Lower learning_rate"):
        run.advance()
    monkeypatch.setattr(run.objective, "loss", lambda *_: bytearray(2**62))
    with pytest.raises(PplmError, match="lower batch_size"):
        run.advance()


def test_a_rising_held_out_loss_is_a_warning():
    run = begun("causal")
    run.curve = [{"step": step, "loss": loss} for step, loss in enumerate([3, 2, 2.1], 1)]
    assert run.report()[1] == []
    run.curve.append({"step": 4, "loss": 2.3})
    assert "lowest at step 2" in run.report()[1][0]
