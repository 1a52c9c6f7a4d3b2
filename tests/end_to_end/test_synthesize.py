"""The README's first command, run small on the smallest real chat model, with a worker process."""

import json
import os
import re
import subprocess
import sys

import pyarrow.parquet as pq

from tests.support.shared import ROOT

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TELLING = {
    "delivery": "late|delay|arriv|deliver|ship|wait",
    "damaged": "damag|broke|crack|defect",
    "billing": "charg|amount|bill|pric|pa(id|y)",
    "account": "log|account|password",
}


def test_the_how_to_page_shows_the_example_as_it_is():
    shown = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/how-to/synthesize.md").read_text(), re.DOTALL)[1]
    assert shown == (ROOT / "examples/support.yaml").read_text()


def test_a_description_becomes_a_balanced_dataset_whose_rows_show_their_labels(tmp_path):
    flags = ["-o", tmp_path / "support", "--per-label", "4", "--model", SMALL_CHAT_MODEL]
    command = [sys.executable, "-m", "pplm", "synthesize", ROOT / "examples/support.yaml", *flags]
    run = subprocess.run(command, env=os.environ | {"PPLM_DEVICE": "cpu"}, capture_output=True, text=True, timeout=900)
    print(run.stderr, run.stdout, sep="\n")
    assert run.returncode == 0

    rows = [row for file in (tmp_path / "support/data").iterdir() for row in pq.read_table(file).to_pylist()]
    print(*(f"{row['label']}: {row['text']} | {row['prompt']}" for row in rows), sep="\n")
    assert sorted(row["label"] for row in rows) == sorted([*TELLING] * 4)
    assert len({row["text"] for row in rows}) == 16 and {row["split"] for row in rows} == {"train", "test"}
    assert sum(bool(re.search(TELLING[row["label"]], row["text"].lower())) for row in rows) >= 11
    for label, telling in TELLING.items():
        asked = [row["prompt"].partition("Use the words")[2] for row in rows if row["label"] == label]
        assert re.search(telling, " ".join(asked).lower())
    assert json.loads((tmp_path / "support/dataset.json").read_text())["report"]["worth"]["measured_on"] == "own_rows"
