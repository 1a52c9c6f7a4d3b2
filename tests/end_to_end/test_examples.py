"""The example that trains classifiers on generated text, run small on a pretrained model."""

import re
import runpy
import sys

from tests.support.forks import TOKEN, Deployment
from tests.support.shared import ROOT, shared_text


def test_classifiers_are_trained_on_generated_text_and_tested_on_real_sentences(tmp_path, monkeypatch, capsys):
    (real := tmp_path / "real.jsonl").write_text("\n".join(shared_text("data/sst5.jsonl").splitlines()[-250:]))
    with Deployment(tmp_path, PPLM_LEASE_SECONDS="30") as deployment:
        deployment.start_api(), deployment.start("worker")
        monkeypatch.setenv("PPLM_URL", str(deployment.http.base_url))
        monkeypatch.setenv("PPLM_API_TOKEN", TOKEN)
        monkeypatch.setattr(sys, "argv", ["example", str(real), "--per-label", "12", "--model", "distilgpt2"])
        runpy.run_path(str(ROOT / "examples/sentiment_classifier.py"), run_name="__main__")
    print(printed := capsys.readouterr().out)
    steered, unsteered = re.findall(r"\| 24 \| (\d+) \| 0\.\d+ \| (0\.\d+) \|", printed)
    assert int(steered[0]) < int(unsteered[0]) and float(steered[1]) > 0.5
