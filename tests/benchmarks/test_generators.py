"""That each part of the generators' benchmark runs. What it measures here means nothing."""

import pytest

from benchmarks.generators import __main__ as command
from benchmarks.generators import augmentation, e2e, masked, vae
from benchmarks.generators.bench import Figure
from pplm.jobs.train_generator import spec as training
from tests.support.generators import causal_base, small_vaes
from tests.support.shared import SHARED, shared_text


class Judge:
    def __init__(self, *_):
        self.sentiment = lambda texts: ["positive"] * len(texts)
        self.losses = lambda _, texts, judge: [[1.0, 1.0]] * len(texts)


class Students:
    def accuracies(self, train, test):
        return 0.5, 0.5


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Tiny, with the real base's tokenizer."""
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

    config = AutoConfig.for_model("distilbert", dim=16, n_layers=2, n_heads=2, hidden_dim=16)
    folder = tmp_path_factory.mktemp("base")
    for part in (AutoModelForMaskedLM.from_config(config), AutoTokenizer.from_pretrained(masked.DEFAULT_BASE)):
        part.save_pretrained(folder)
    return str(folder)


def test_every_part_runs_and_judges_its_targets(base, tmp_path, monkeypatch, capsys):
    shared_text("data/pairs_e2e.jsonl")
    for module, name, value in ((masked, "DEFAULT_BASE", base), (vae, "Judges", Judge), (e2e, "NEW_TOKENS", 4)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(training, "DEFAULT_DECODER", causal_base(512))
    monkeypatch.setattr(augmentation, "Students", Students)
    with small_vaes():
        assert command.main(["--quick", "--out", str(tmp_path), "--device", "cpu", "--data", str(SHARED / "data")]) == 0
    assert capsys.readouterr().out.count(": at least ") == 13


def test_a_figure_below_its_target_is_missed():
    assert [str(Figure("BLEU", value, 50)) for value in (49.9, 50)] == [
        "BLEU: 49.9 (MISSED: at least 50)",
        "BLEU: 50 (met: at least 50)",
    ]
