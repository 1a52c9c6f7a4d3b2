"""The example that trains classifiers on generated text, run small on a pretrained model."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.forks import TOKEN, Deployment
from tests.support.shared import ROOT, shared_text


@pytest.fixture
def server(tmp_path):
    with Deployment(tmp_path, PPLM_THREADS="2", PPLM_LEASE_SECONDS="30") as deployment:
        deployment.start_api()
        yield deployment


def test_classifiers_are_trained_on_generated_text_and_tested_on_real_sentences(server, tmp_path):
    (tmp_path / "real.jsonl").write_text("\n".join(shared_text("data/sst5.jsonl").splitlines()[-500:]))
    server.start("worker")
    command = [sys.executable, ROOT / "examples/sentiment_classifier.py", tmp_path / "real.jsonl"]
    environment = os.environ | {"PPLM_URL": str(server.http.base_url), "PPLM_API_TOKEN": TOKEN}
    printed = subprocess.check_output(
        [*command, "--per-label", "30", "--model", "distilgpt2"], env=environment, text=True
    )
    print(printed)
    steered, unsteered = re.findall(r"\| 60 \| (\d+) \| 0\.\d+ \| (0\.\d+) \|", printed)
    assert int(steered[0]) < int(unsteered[0]) and float(steered[1]) > 0.5
