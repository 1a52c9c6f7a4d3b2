"""The parts of the scale benchmarks that stand in for pplm's own, and so break when those change."""

import re
import runpy
import sys

import pytest

from benchmarks.scale import datasets, review


@pytest.mark.parametrize("flags", [[], ["--prose"]], ids=["tokens", "prose"])
def test_the_fake_backbone_fills_a_job_that_can_be_built(flags, stack, monkeypatch):
    job_id = stack.submit(model="gpt2", conditions=[{"name": "a"}, {"name": "b"}], samples_per_prompt=5, batch_size=30)
    monkeypatch.setattr("pplm.cli.main", lambda _: stack.work())
    monkeypatch.setattr(sys, "argv", ["fake", *flags, "worker"])
    runpy.run_module("benchmarks.scale.fake", run_name="__main__")
    assert [len(sample["token_ids"]) for sample in stack.samples(job_id)] == [40] * 30
    if flags:
        assert stack.build([job_id], **datasets.STEPS)["result"]["report"]["rows"] > 10


def test_the_review_benchmark_finds_rows_for_every_request(capsys):
    assert review.main(["--rows", "3000"]) == 0
    assert len(re.findall(r"\| [1-9][\d,]* \| \d+\.\d\d \|", capsys.readouterr().out)) == 7
