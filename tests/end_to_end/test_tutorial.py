"""The tutorial's own commands, taken from the page and run in one shell on GPT-2."""

import os
import re
import shlex
import subprocess
import sys

import pyarrow.parquet as pq

from tests.support.shared import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_tutorial_leads_to_a_balanced_dataset(tmp_path):
    assert blocks("yaml") == [(ROOT / "examples/reviews.yaml").read_text()]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    # These stand in for the install, which has been done by the time that tests run.
    for name, arguments in (("scripts/pplm", "-m pplm"), (".venv/bin/python", "")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (tmp_path / name).chmod(0o755)

    shell = ["bash", "-euo", "pipefail", "-c", "".join(blocks("sh"))]
    environment = os.environ | {"PPLM_DEVICE": "cpu"}
    run = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    print(run.stderr, run.stdout, sep="\n")

    assert run.returncode == 0 and "Warning" not in run.stderr
    assert run.stdout.startswith("This kettle is ") and "succeeded: 80 of 80 samples" in run.stdout
    train, test = (pq.read_table(tmp_path / f"reviews/data/{split}.parquet").to_pylist() for split in ("train", "test"))
    assert sorted(row["label"] for row in train + test) == ["negative"] * 30 + ["positive"] * 30
    assert test and not {row["prompt_id"] for row in train} & {row["prompt_id"] for row in test}
    assert run.stdout.endswith(f"{train[1]['label']} {train[1]['text']!r}\n")
