"""A `synthesize` job from submission to its dataset, and the same in this process."""

import io
import json
from collections import Counter
from zipfile import ZipFile

import pandas as pd
import pytest
import yaml

import pplm
from pplm.store.queue import leases
from pplm.store.queue.leases import LeaseLost
from pplm_workers.worker import Worker
from tests.support.fake_writer import TASK, TEST, use_fake_writer
from tests.support.saving import as_csv


@pytest.fixture(autouse=True)
def _fake(monkeypatch):
    use_fake_writer(monkeypatch)


def post(stack, query="", **spec):
    return stack.http.post(
        f"/v1/jobs{query}", json={"kind": "synthesize", "spec": TASK | {"model": stack.model} | spec}
    )


def submit(stack, query="", **spec):
    response = post(stack, query, **spec)
    assert response.status_code == 202, response.json
    return response.json["id"]


def run(stack, query="", **spec):
    job_id = submit(stack, query, **spec)
    stack.work()
    return stack.job(job_id)


def texts(rows):
    return [(row["text"], row["label"], row["split"]) for row in rows]


def csv_of(rows):
    return as_csv([["Text", "Label"], *([row["text"], row["label"]] for row in rows)])


@pytest.mark.both_databases
def test_a_description_becomes_a_split_dataset_with_its_worth_and_a_card(stack):
    files = {"file": [{"text": "my own secret sun", "label": "sky"}], "test_file": TEST}
    files = {field: {"id": stack.upload(f"{field}.csv", csv_of(rows))["id"]} for field, rows in files.items()}
    job = run(stack, **files, name="no", splits={"train": 0.67, "no": 0.33}, vary={"tone": ["calm"]})
    assert (job["status"], job["progress"]["done"], job["progress"]["unit"]) == ("succeeded", 18, "rows")
    assert [job["resolved"][field]["filename"] for field in files] == ["file.csv", "test_file.csv"]

    rows, report = stack.rows(job), job["result"]["report"]
    assert Counter((row["label"], row["split"]) for row in rows) == {
        (label, split): count for label in TASK["labels"] for split, count in (("train", 4), ("no", 2))
    }
    assert {row["text"] for row in rows} == {sample["completion"] for sample in stack.samples(job["id"])}
    assert all(row["metadata"] == {"tone": "calm"} for row in rows)
    assert len(stack.http.get(f"/v1/jobs/{job['id']}/export").data.splitlines()) == len(rows)
    assert (report["samples"], report["removed"], report["worth"]["rows"]) == (24, {"surplus": 6}, len(TEST))
    assert report["worth"]["confusion_matrix"] == [[4, 0, 0], [0, 2, 0], [0, 2, 2]]

    folder = ZipFile(io.BytesIO(stack.http.get(f"/v1/datasets/{job['result']['dataset']}/export?format=hf").data))
    card = folder.read("README.md").decode()
    assert TASK["about"] in card and "| sea | wave tide coral whale |" in card and "accuracy of 0.833 on 10" in card
    front = yaml.safe_load(card.split("---")[1])
    assert (front["pretty_name"], front["configs"][0]["data_files"][1]["split"]) == ("no", "no")
    assert not any(real in folder.read("dataset.json").decode() for real in ("secret sun", "some coral"))


@pytest.mark.slow
def test_a_disturbed_job_and_its_spec_give_the_rows_of_an_undisturbed_one(stack):
    expected = texts(stack.rows(run(stack)))
    job_id, other = submit(stack), Worker(stack.settings, stack.database, stack.broker)
    path = f"/v1/jobs/{job_id}"
    stack.work(2)
    assert stack.job(job_id)["progress"] == {"done": 0, "total": 18, "unit": "rows", "eta_seconds": None}

    while not stack.job(job_id)["progress"]["done"]:
        other.work()
    assert stack.job(job_id)["progress"]["eta_seconds"] is not None
    assert len(stack.http.get(f"{path}/export?partial=true", buffered=True).data.splitlines()) == 4

    lease = leases.claim(stack.database, stack.worker.claimant)
    commit = stack.worker.handler.run(lease, lambda: None)
    stack.http.post(f"{path}/cancel")
    with pytest.raises(LeaseLost):
        commit()
    stack.http.post(f"{path}/resume")
    stack.work()
    assert texts(stack.rows(stack.job(job_id))) == expected
    assert texts(stack.rows(run(stack, **stack.http.get(f"{path}/spec").json))) == expected
    assert texts(stack.rows(run(stack, seed=1))) != expected


def test_a_label_that_cannot_be_filled_is_reported_and_no_row_at_all_is_a_failure(make_stack):
    job = run(stack := make_stack(), labels=TASK["labels"] | {"void": "nothing"})
    assert (job["status"], job["progress"]["done"], job["progress"]["total"]) == ("succeeded", 18, 24)
    assert (
        job["warnings"][0]
        == '"void" has 0 of 6 rows: none of its last 52 texts could be used. Samples lost: 52 to cut_off.'
    )
    assert stack.http.get(f"/v1/jobs/{job['id']}/samples").json["done"]
    assert job["result"]["report"]["worth"]["measured_on"] == "own_rows"
    assert run(stack, constraints={"max_words": 1})["error"]["code"] == "empty_dataset"


def test_a_preview_projects_the_time_and_leaves_no_dataset(make_stack):
    job = run(stack := make_stack(), "?preview=3", per_label=500)
    assert (job["result"]["samples"], job["resolved"]["preview_of"]) == (3, 1500)
    assert "projected_seconds" in job["resolved"] and not stack.http.get("/v1/datasets").json["items"]


def test_what_is_known_to_be_wrong_is_refused_or_warned_of_at_submission(make_stack):
    stack = make_stack()
    odd = {"id": stack.upload("odd.csv", csv_of([*TEST[:2], {"text": "a river", "label": "skye"}]))["id"]}
    for spec, words in (
        ({"model": "gpt2"}, '"openai-community/gpt2" has no chat template'),
        ({"file": odd}, 'odd.csv, line 4, label: "skye" is not one of the labels'),
        ({"test_file": odd}, 'odd.csv, line 4, label: "skye" is not one of the labels'),
        ({"test_file": odd, "test": TEST}, 'takes the place of "test"'),
    ):
        assert words in post(stack, **spec).json["detail"]
    assert 'Add "kind": "synthesize"' in stack.http.post("/v1/jobs", json={"spec": TASK}).json["detail"]
    assert 'label "sea", "land"' in post(stack, test=TEST[:2]).json["warnings"][0]
    assert post(stack, model=None).json["resolved"]["model"] == "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.mark.slow
def test_a_build_takes_test_rows_too(make_stack):
    job_id = (stack := make_stack()).run()
    test = [{"text": f"row {at}", "label": "sky"} for at in range(3)]
    assert "spec.test[0].label" in stack.submit_build([job_id], test=test, label_map={"sky": "up"}).json["detail"]
    assert "2 to 256 labels" in stack.submit_build([job_id], test=test, label_map={"plain": None}).json["detail"]
    job = stack.build([job_id], test_file={"id": stack.upload("test.csv", csv_of(test))["id"]})
    worth = job["result"]["report"]["worth"]
    assert (worth["labels"], worth["rows"], worth["baseline"]["rows"]) == (["plain", "sky"], 3, 3)
    assert 'No test row has the label "plain"' in job["warnings"][0]
    assert "worth" not in stack.build([job_id])["result"]["report"]


def test_with_no_server_it_gives_the_job_s_dataset_and_saves_it(make_stack, tmp_path):
    spec = {"labels": TASK["labels"] | {"void": "nothing"}, "splits": {"train": 0.5, "test": 0.5}}
    job = run(stack := make_stack(), **spec, test=TEST)
    (tmp_path / "test.csv").write_bytes(csv_of(TEST))
    with pytest.warns(UserWarning) as noted:
        made = pplm.synthesize(TASK | spec | {"model": stack.model, "test_file": tmp_path / "test.csv"}, device="cpu")
    assert texts(row.model_dump() for row in made) == texts(stack.rows(job))
    assert (made.report, made.warnings) == (job["result"]["report"], job["warnings"])
    assert [str(each.message) for each in noted if each.filename == __file__] == job["warnings"]

    made.save(tmp_path / "folder"), made.save(tmp_path / "test.parquet", split="test"), made.save(tmp_path / "a.jsonl")
    assert pd.read_parquet(tmp_path / "test.parquet").equals(pd.read_parquet(tmp_path / "folder/data/test.parquet"))
    assert texts(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == texts(stack.rows(job))
    for wrong, words in (({"file": "0" * 32}, "only the API can read"), ({"model": "gpt2"}, "no chat template")):
        with pytest.raises(pplm.InvalidInput, match=words):
            pplm.synthesize(TASK | wrong)
