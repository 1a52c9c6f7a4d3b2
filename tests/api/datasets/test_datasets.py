"""Builds through the API and a real worker, and their exports in the libraries that people open them with."""

import io
import json
import os
import re
import subprocess
import sys
from collections import Counter
from zipfile import ZipFile

import pandas as pd
import pytest

from pplm.spec import limits
from pplm.store.queue import leases
from pplm.store.results import datasets, review
from tests.support.stack import CONDITIONS

pytestmark = pytest.mark.slow

PROMPTS = [f"Prompt {at}" for at in range(6)]
SPLITS = {"train": 0.5, "test": 0.5}


@pytest.mark.both_databases
def test_a_build_waits_for_its_jobs_joins_them_and_holds_them(stack):
    first, second = (
        stack.run(prompts=PROMPTS),
        stack.submit(prompts=PROMPTS[:3], conditions=[{"name": "other"}], seed=2),
    )
    build_id = stack.submit_build([first, second], splits=SPLITS, dedupe="none", label_map={"other": "plain"}).json[
        "id"
    ]
    waiting = stack.job(build_id)
    assert (waiting["waiting"], waiting["progress"]["done"]) == (f"It waits for job {second}.", 12)
    assert stack.http.delete(f"/v1/jobs/{first}").json["code"] == "job_needed"
    stack.work()
    build = stack.job(build_id)
    rows, url = stack.rows(build), f"/v1/datasets/{build['result']['dataset']}"
    made = {(job, each["index"]): each for job in (first, second) for each in stack.samples(job)}
    assert len(rows) == 15 and len({(row["prompt"], row["split"]) for row in rows}) == 6
    for row in rows:
        sample = made[row["job"], row["index"]]
        assert (row["text"], row["scores"]) == (sample["prompt"] + sample["completion"], sample["scores"])
    assert stack.rows(build, split="test") == [row for row in rows if row["split"] == "test"]
    assert 'Did you mean "test"?' in stack.http.get(f"{url}/export?split=tset").json["detail"]
    (listed,) = stack.http.get("/v1/datasets").json["items"]
    assert (listed["labels"], listed["job"]) == ({"plain": 9, "sky": 6}, build_id)
    assert stack.rows(stack.build(**stack.http.get(f"/v1/jobs/{build_id}/spec").json)) == rows

    for job_id in (first, build_id):
        assert stack.http.delete(f"/v1/jobs/{job_id}").json["code"] == "job_needed"
    for dataset in stack.http.get("/v1/datasets").json["items"]:
        assert stack.http.delete(f"/v1/datasets/{dataset['id']}").status_code == 204
    assert [stack.http.delete(f"/v1/jobs/{each}").status_code for each in (first, build_id)] == [204, 204]


@pytest.mark.both_databases
def test_top_ups_fill_each_quota_with_the_same_attributes_and_follow_a_cancel(stack):
    stack.http.post("/v1/attributes", json={"name": "sky", "words": ["moon"]})
    job_id = stack.run(conditions=[CONDITIONS[0], {"name": "sky", "attributes": [{"name": "sky"}]}], batch_size=16)
    stack.http.post("/v1/attributes", json={"name": "sky", "words": ["star"]})
    perplexities = sorted(sample["scores"]["perplexity"] for sample in stack.samples(job_id))
    spec = {"per_label": 12, "top_up": True, "filters": {"max_perplexity": perplexities[4]}}
    build_id = stack.submit_build([job_id], **spec).json["id"]
    stack.work(2)
    stack.http.post(f"/v1/jobs/{build_id}/cancel")
    *top_ups, _, _ = stack.http.get("/v1/jobs").json["items"]
    assert {(job["status"], job["metadata"]["top_up_of"]) for job in top_ups} == {("cancelled", build_id)}
    stack.http.post(f"/v1/jobs/{build_id}/resume")
    stack.work()

    build = stack.job(build_id)
    rows, report = stack.rows(build), build["result"]["report"]
    assert Counter(row["label"] for row in rows) == {"plain": 12, "sky": 12} and not build["warnings"]
    assert all(row["scores"]["perplexity"] <= perplexities[4] for row in rows)
    assert report["samples"] == build["progress"]["done"] == report["rows"] + sum(report["removed"].values())
    resolved = [stack.job(each)["resolved"] for each in (job_id, *report["top_up"]["jobs"])]
    assert len({each["seed"] for each in resolved}) == len(resolved) > 1
    assert {(each["attributes"]["sky"]["version"], each["model_revision"]) for each in resolved} == {
        (1, resolved[0]["model_revision"])
    }


def test_a_top_up_stops_at_its_bound_and_says_why(stack):
    job_id = stack.run(
        prompts=["A"], conditions=CONDITIONS[:1], decoding={"max_new_tokens": 1, "top_k": 2}, batch_size=64
    )
    build = stack.build([job_id], per_label=5, top_up=True, top_up_rounds=2)
    assert build["status"] == "succeeded" and build["result"]["report"]["top_up"]["rounds"] == 2
    assert re.match(r'"plain" has [12] of 5 rows: top_up_rounds is 2.*to duplicate', build["warnings"][0])


def test_a_build_fails_with_its_source_and_carries_on_after_it(stack):
    job_id = stack.submit()
    build_id = stack.submit_build([job_id]).json["id"]
    stack.http.post(f"/v1/jobs/{job_id}/cancel")
    stack.work()
    assert stack.job(build_id)["error"]["code"] == "source_failed"
    assert stack.submit_build([job_id]).json["code"] == "job_not_succeeded"
    for each in (job_id, build_id):
        stack.http.post(f"/v1/jobs/{each}/resume")
    stack.work()
    assert stack.job(build_id)["status"] == "succeeded"


@pytest.mark.both_databases
def test_a_build_that_lost_its_lease_while_writing_leaves_no_trace(stack, monkeypatch):
    monkeypatch.setattr(limits, "PAGE", 2)
    job_id = stack.run()
    build_id = stack.submit_build([job_id], dedupe="none").json["id"]
    stack.work(1)
    stale = leases.claim(stack.database, stack.worker.claimant)
    stack.worker.handler.run(stale, lambda: None)
    assert stack.http.get("/v1/datasets").json["items"] == []
    for verb in ("cancel", "resume"):
        stack.http.post(f"/v1/jobs/{build_id}/{verb}")
    monkeypatch.undo()
    stack.work()
    build = stack.job(build_id)
    with pytest.raises(leases.LeaseLost):
        _, row = next(review.read_originals(stack.database, build["result"]["dataset"]))
        datasets.write_rows(stack.database, stale, [0], [row], [(0, None)])
    assert sorted(row["index"] for row in stack.rows(build)) == list(range(6))


def test_what_can_be_known_is_refused_at_submission(stack):
    job_id = stack.submit(prompts=["A", "A"])
    for jobs, spec, words in [
        (["nothing"], {}, "spec.jobs[0]: There is no job"),
        ([job_id, job_id], {}, "spec.jobs[1]"),
        ([job_id], {"label_map": {"skyy": "a"}}, 'Did you mean "sky"?'),
        ([job_id], {"label_map": {"sky": None, "plain": None}}, "leaves out every condition"),
        ([job_id], {"splits": SPLITS}, '"split_by": "sample"'),
        ([job_id], {"splits": {"train": 0.5}}, "add up to 0.5"),
        ([job_id], {"splits": {"../a": 1}}, "cannot name a split"),
        ([job_id], {"top_up": True}, "spec.per_label: is required"),
        ([job_id], {"min_words": 3}, 'Move it into "filters"'),
    ]:
        response = stack.submit_build(jobs, **spec)
        assert response.status_code == 422 and words in response.json["detail"], words


def test_exports_open_in_pandas_and_by_the_card_s_own_snippet(stack, tmp_path):
    prompts = [{"text": text, "metadata": {"n": 1}} for text in ("=1+1", 'é\u2028,"', "@a", "B")]
    jobs = [stack.run(prompts=prompts), stack.run(prompts=["C"], conditions=[{"name": "a|<b>"}])]
    build = stack.build(jobs, name='x: "{y}"\n---\n<b>😀', splits={"train": 0.5, "null": 0.5}, dedupe="none")
    rows, url = stack.rows(build), f"/v1/datasets/{build['result']['dataset']}/export?format="
    texts = [row["text"] for row in rows]

    def export(form):
        return io.BytesIO(stack.http.get(url + form, buffered=True).data)

    assert pd.read_json(export("jsonl"), lines=True)["text"].tolist() == texts
    parquet = pd.read_parquet(export("parquet"))
    assert parquet["text"].tolist() == texts and parquet["scores.attributes.sky"].isna().sum() == 1
    starts = [text[:2] for text in pd.read_csv(export("csv"))["text"]]
    assert starts == [(f"'{text}" if text[0] in "=@" else text)[:2] for text in texts]

    assert export("hf").getvalue() == export("hf").getvalue()
    ZipFile(export("hf")).extractall(folder := tmp_path / "my set")
    _, _, card = (folder / "README.md").read_text().split("---\n", 2)
    assert "<b>" not in card
    snippet = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    dump = "import json; print(json.dumps({name: list(split['text']) for name, split in dataset.items()}))"
    # Then other rows in the same place, which `datasets` must not answer from its cache.
    other = stack.build(jobs[:1], name="b", splits={"train": 0.5, "null": 0.5}, dedupe="none")
    (tmp_path / "other.zip").write_bytes(
        stack.http.get(f"/v1/datasets/{other['result']['dataset']}/export?format=hf").data
    )
    dump += (
        "\nimport zipfile; zipfile.ZipFile('../other.zip').extractall()\ndataset = load_dataset(os.getcwd())\n" + dump
    )
    offline = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", snippet + dump], cwd=folder, env=offline).splitlines()
    assert list(map(json.loads, printed[-2:])) == [
        {name: [row["text"] for row in own if row["split"] == name] for name in ("train", "null")}
        for own in (rows, stack.rows(other))
    ]
