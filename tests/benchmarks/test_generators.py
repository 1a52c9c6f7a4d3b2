"""The generators' benchmark: that it writes with what it has trained, and scores texts rightly."""

import pytest

from benchmarks.generators import e2e
from benchmarks.generators.bench import Bench
from tests.support.generators import CPU, spec_of

SOURCE, TARGET = "name[The Mill], food[soup]", "The Mill sells a very good soup."


def test_a_model_is_trained_once_and_then_writes_from_its_folder(tmp_path):
    bench = Bench(tmp_path, tmp_path, CPU)
    assert [bench.train(spec_of("causal", steps=steps))["steps"] for steps in (1, 2)] == [1, 1]
    assert len(bench.write("tiny", ["The", "A"], decoding={"max_new_tokens": 2})) == 2


@pytest.mark.parametrize(("text", "bleu", "holds_name"), [(TARGET, 100, 0), ("{}", 0, 1)])
def test_the_figures_of_a_model_that_repeats_the_reference_or_the_name(text, bleu, holds_name):
    class Fixed:
        def rows(self, *_):
            return [{"source": SOURCE, "target": TARGET}]

        def write(self, _, sources, decoding):
            return [text.format(source[5 : source.index("]")]) for source in sources]

    first, second, *_ = e2e.figures("model", Fixed())
    assert (first.value, second.value) == pytest.approx((bleu, holds_name))
