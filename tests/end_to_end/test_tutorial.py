"""The tutorial's own commands, taken from the page and run small on the smallest real chat model."""

import json
import os
import re
import shlex
import subprocess
import sys

import pyarrow.parquet as pq
import yaml

import pplm
from tests.support.forks import TOKEN, Deployment
from tests.support.shared import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
SMALL = ["--per-label", "4", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TELLING = {
    "delivery": "late|delay|arriv|deliver|ship|wait",
    "damaged": "damag|broke|crack|defect",
    "billing": "charg|amount|bill|pric|pa(id|y)",
    "account": "log|account|password",
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def arguments(line):
    program, *rest = shlex.split(line)
    assert program == "scripts/pplm"
    return rest


def read_rows(folder):
    return [row for file in (folder / "data").iterdir() for row in pq.read_table(file).to_pylist()]


def test_the_page_shows_the_example_as_it_is():
    assert blocks("yaml") == [(ROOT / "examples/support.yaml").read_text()]


def test_without_texts_each_label_gets_keywords_and_rows_of_its_own():
    task = yaml.safe_load(*blocks("yaml")) | {"per_label": 4, "model": SMALL[-1]}
    rows = pplm.synthesize(task, device="cpu").rows
    assert sum(bool(re.search(TELLING[row.label], row.text.lower())) for row in rows) >= 11
    for label, telling in TELLING.items():
        asked = [row.prompt.partition("Use the words")[2] for row in rows if row.label == label]
        assert re.search(telling, " ".join(asked).lower())


def test_real_texts_become_a_balanced_dataset_that_is_reviewed_and_exported(tmp_path, monkeypatch):
    synthesize, serve, listing, export = map(arguments, "".join(blocks("sh")).splitlines())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "pplm", *synthesize, *SMALL]
    run = subprocess.run(command, env=os.environ | {"PPLM_DEVICE": "cpu"}, capture_output=True, text=True, timeout=900)
    print(run.stderr, run.stdout, sep="\n")
    assert run.returncode == 0 and not re.search(r"\wWarning", run.stderr)

    rows = read_rows(tmp_path / "support")
    print(*(f"{row['label']}: {row['text']} | {row['prompt']}" for row in rows), sep="\n")
    assert sorted(row["label"] for row in rows) == sorted([*TELLING] * 4)
    assert len({row["text"] for row in rows}) == 16 and {row["split"] for row in rows} == {"train", "test"}
    assert sum(bool(re.search(TELLING[row["label"]], row["text"].lower())) for row in rows) >= 11
    (source,) = json.loads((tmp_path / "support/dataset.json").read_text())["sources"].values()
    assert source["fitted_cache"]

    # The review needs only the API of `serve`, and a client stands in for the browser.
    assert serve == ["serve"]
    with Deployment(tmp_path) as deployment, pplm.Client(str(deployment.http.base_url), TOKEN) as client:
        api = deployment.start_api()
        (dataset,) = client.datasets()
        rejected, edited, *rest = client.rows(dataset.id, sort="-doubt")
        client.decide(dataset.id, [{"row": rejected.row, "status": "rejected"}, {"row": edited.row, "text": "Edited."}])
        api.terminate(), api.join()

        assert dataset.id in deployment.run(*listing)[1]
        assert deployment.run(*(dataset.id if each == "ID" else each for each in export))[0] == 0
    texts = {row["text"] for row in read_rows(tmp_path / "support-reviewed")}
    assert texts == {"Edited.", *(row.text for row in rest)}
