"""From a spreadsheet to a dataset in the terminal."""

import json
import re

import pandas as pd
import pytest
import torch

from pplm import generate
from pplm.cli.supervisor import Supervisor
from tests.support.made_up import made_up_job, scores
from tests.support.models import HIDDEN, word_examples
from tests.support.saving import as_csv, as_xlsx
from tests.support.stack import CONDITIONS

JOB = """\
name: 2026-01-02
spec:
  model: {model}
  prompts_file: prompts.xlsx
  conditions:
    - name: no
    - {{name: sky, attributes: [{{words: [moon, star]}}], template: "{{shop}}: {{text}}"}}
  samples_per_prompt: {samples}
  decoding: {{max_new_tokens: 5, min_new_tokens: 5}}
"""


@pytest.fixture
def yaml_job(tmp_path, tiny_model):
    (folder := tmp_path / "work").mkdir()
    (folder / "prompts.xlsx").write_bytes(as_xlsx(A=[["Prompt", "Shop"], ["The lake", "n"], ["The city", "s"]]))

    def write(samples=2):
        (folder / "job.yaml").write_text(JOB.format(model=tiny_model, samples=samples), "utf-16")
        return folder / "job.yaml"

    return write


@pytest.mark.slow
def test_preview_submit_watch_build_and_export(pplm, yaml_job, tmp_path):
    printed = pplm("run", yaml_job(50), "--preview", 4)
    assert printed.count("perplexity") == 4 and "n: The lake" in printed and "whole job, 200 samples" in printed
    assert len(pplm("preview", yaml_job(50), "-n", 2, "--json")["samples"]) == 2

    job_id = pplm("submit", yaml_job())
    assert pplm("watch", job_id, "--json")["name"] == "2026-01-02"
    assert pplm("list", "--limit", 1).splitlines()[1].split()[-3:] == ["succeeded", "8/8", "2026-01-02"]
    pplm("export", job_id, "-o", "samples.csv")
    assert pd.read_csv("samples.csv")["condition"].tolist() == ["no", "no", "sky", "sky"] * 2

    flags = ["--per-label", 6, "--top-up", "--label", "no=", "--splits", "train=0.5,test=0.5", "--split-by", "sample"]
    assert "6 rows" in pplm("build", job_id, "-o", "lakes", *flags)
    (dataset,) = pplm("list", "datasets", "--json")
    assert (dataset["name"], dataset["labels"]) == ("lakes", {"sky": 6})
    pplm("export", dataset["id"], "-o", "test.parquet", "--split", "test")
    assert pd.read_parquet("test.parquet").equals(pd.read_parquet("lakes/data/test.parquet"))

    (tmp_path / "build.yaml").write_text("name: all\ndedupe: none\nfilters: {min_words: 99}")
    assert "No row is left" in pplm("build", "build.yaml", job_id, status=1)
    assert pplm("build", "build.yaml", job_id, "--min-words", 1, "--json")["result"]["report"]["rows"] == 8


def test_samples_are_shown_and_exported_and_their_job_is_cloned_and_deleted(pplm, stack, tmp_path):
    made = [{"condition": "sky", "scores": scores(sky=score)} for score in (0.25, 0.875)]
    job = made_up_job(stack, made, prompts=["A"], conditions=CONDITIONS[1:], samples_per_prompt=2)
    assert "sky: sky 0.88" in (best := pplm("samples", job, "--sort", "-score", "--limit", 1)) and "0.25" not in best
    pplm("export", job, "-o", out := tmp_path / "out.csv", "--bom", "--min-score", 0.8)
    assert out.read_text().startswith("\ufeffindex,") and len(out.read_text().splitlines()) == 2
    assert "--label: is for a dataset" in pplm("export", job, "-o", out, "--label", "sky", status=2)
    assert "End it with .jsonl" in pplm("export", job, "-o", out, "--format", "sft", status=2)
    dataset = stack.build([job])["result"]["dataset"]
    assert "--min-score: is for a job's" in pplm("export", dataset, "-o", out, "--min-score", 1, status=2)
    assert "needs this job" in pplm("delete", job, status=1)
    clone = pplm("clone", job, "--set", "decoding.top_k=3", "--set", 'prompts=["x=y"]', "--name", "again")
    spec = stack.http.get(f"/v1/jobs/{clone}/spec").json
    assert (spec["decoding"]["top_k"], spec["prompts"][0]["text"], stack.job(clone)["name"]) == (3, "x=y", "again")
    assert [pplm("delete", each) for each in (dataset, job)] == [f"Deleted dataset {dataset}", f"Deleted job {job}"]
    assert [each["kind"] for each in pplm("list", "--json")] == ["generate", "build_dataset"]


def test_exit_codes_follow_the_job(pplm, yaml_job):
    job_id = pplm("submit", yaml_job(50))
    assert pplm("cancel", job_id, "--json")["status"] == "cancelled"
    assert pplm("watch", job_id, "--json", status=1)["status"] == "cancelled"
    assert "partial" in pplm("export", job_id, "-o", "a.jsonl", status=1)
    pplm("export", job_id, "-o", "a.jsonl", "--partial")
    assert pplm("resume", job_id, "--json")["status"] == "queued"
    pplm("cancel", job_id)
    assert "no job or dataset" in pplm("export", "abc", "-o", "a.csv", status=1)


@pytest.mark.slow
def test_training_importing_and_looking_at_files(pplm, tmp_path, tiny_model):
    rows = [[each["text"], "x", each["label"]] for each in word_examples()]
    (tmp_path / "kinds.csv").write_bytes(as_csv([["Text", "Shop", "Kind"], *rows], "cp1252", delimiter=";"))
    assert "180 rows from kinds.csv" in pplm("upload", "kinds.csv")
    assert '"Shop", "Kind"' in pplm("train", "kinds.csv", "-m", tiny_model, status=2)
    assert 'Stored "kinds", version 1' in pplm("train", "kinds.csv", "-m", tiny_model, "--label-column", "kind")
    (tmp_path / "sky.xlsx").write_bytes(as_xlsx(A=[["Word"], ["moon"], ["star"]]))
    assert pplm("import", "sky.xlsx") == 'Stored "sky", version 1: a bag of 2 words.'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("spec:\n  a: 1\n b: 2", "job.yaml, line 3"),
        ("spec: {}\nspec: {}", "duplicate key"),
        ("spec: !!python/name:os.getcwd", "is not valid YAML"),
        ("spec: {!!binary aGk=: 1}", "spec: has a key that is a bytes"),
        ("spec: {[a, b]: 1}", "spec: has a key that is a tuple"),
        ("spec: &a [*a]", "nested"),
        ("- 1", "must hold one job"),
        ("spec: {prompts_file: absent.csv}", "absent.csv: cannot be read"),
    ],
)
def test_a_bad_job_file_is_status_2(invoke, tmp_path, text, words):
    (tmp_path / "job.yaml").write_text(text)
    assert words in invoke("submit", "job.yaml", status=2)


def test_bad_input_is_one_clear_error_and_status_2(invoke, job_file):
    for arguments, words in [
        (["generate", "x", "-a", "spcae", "-m", "gpt2"], 'Did you mean "space"?'),
        (["run", job_file(sead=1), "-o", "out.csv"], "spec.sead: there is no such field here."),
        (["run", job_file(sead=1), "-o", "out.txt"], "End it with .jsonl, .csv, .parquet."),
        (["evaluate", "job.json"], "is no job's id"),
        (["api", "--host", "0.0.0.0"], "Set PPLM_API_TOKEN"),
    ]:
        printed = invoke(*arguments, status=2, whole=True)
        assert printed.count("\n") == 1 and words in printed


def test_with_no_server_watch_runs_what_was_submitted(pplm, job_file, monkeypatch):
    started = []
    monkeypatch.setattr(
        "pplm.cli.jobs.progress.Supervisor", lambda devices, _: started.append(devices) or Supervisor([], 0)
    )
    printed = pplm("submit", job_file(), whole=True)
    assert "pplm watch" in printed and not started
    assert pplm("watch", printed.split()[-1], whole=True).endswith("6/6 succeeded\n") and started == [["cpu"]]


@pytest.mark.slow
def test_a_clone_with_an_output_is_followed_and_written(pplm, job_file):
    job_id = pplm("submit", job_file())
    clone = pplm("clone", job_id, "--set", "samples_per_prompt=2", "-o", "again.csv", "--json")
    assert clone["id"] != job_id and len(pd.read_csv("again.csv")) == 12


@pytest.mark.slow
def test_generate_prints_the_prompt_and_its_steered_and_constrained_continuation(invoke, tiny_model, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"type": "string"}')
    flags = ["--json-schema", schema, "--include", "coral reef,tide", "--max-words", 9]
    printed = invoke("generate", "The lake", "-w", "moon,star", "-m", tiny_model, "--seed", 5, *flags)
    rules = {"json_schema": {"type": "string"}, "include": ["coral reef", "tide"], "max_words": 9}
    condition = {"name": "c", "attributes": [{"words": ["moon", "star"]}], "constraints": rules}
    spec = {"model": tiny_model, "prompts": ["The lake"], "conditions": [condition], "seed": 5}
    assert printed.split() == f"The lake{generate(spec, device='cpu')[0].completion}".split()


@pytest.mark.slow
def test_attributes_are_trained_and_imported_then_steer_a_job_that_is_evaluated(pplm, job_file, tmp_path, tiny_model):
    spec = {"name": "kind", "model": tiny_model, "examples": word_examples()}
    (tmp_path / "train.json").write_text(json.dumps({"kind": "train_classifier", "spec": spec}))
    printed = pplm("run", "train.json")
    assert 'Stored "kind", version 1' in printed and "true / predicted" in printed

    (tmp_path / "night sky.txt").write_text("moon\r\nstar\r\n", "utf-16")
    assert pplm("import", "night sky.txt", whole=True) == 'Stored "night sky", version 1: a bag of 2 words.\n'
    torch.save({"mlp.weight": torch.eye(2, HIDDEN), "mlp.bias": torch.zeros(2)}, tmp_path / "head.pt")
    pplm("import", "head.pt", "--model", tiny_model, "--labels", "no, yes")

    attributes = [{"name": "kind", "label": "sky"}, {"name": "night sky"}, {"name": "head", "label": "yes"}]
    conditions = [{"name": "plain"}, {"name": "mix\x1b", "attributes": attributes}]
    job = pplm("run", job_file(conditions=conditions), "-o", "out.jsonl", "--json")
    mixed = [json.loads(line)["scores"] for line in (tmp_path / "out.jsonl").read_text().splitlines()[1::2]]
    assert "not an independent judge" in (printed := pplm("evaluate", job["id"]))
    mean = sum(scores["attributes"]["kind:sky"] for scores in mixed) / 3
    assert re.search(rf'"mix\\u001b": 3 samples, 100.0% accepted.*kind:sky +{mean:.3f}', printed, re.DOTALL)
