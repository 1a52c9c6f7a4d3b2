"""An export says what made it, and what a classifier would learn from it."""

import json
import re

import pytest

from pplm.datasets import giveaways
from tests.api.datasets.test_export_privacy import named_dataset
from tests.api.datasets.test_growing import build, done
from tests.support.made_up import client_of, made_up_job


def exported(stack, dataset_id, folder):
    client_of(stack).export_dataset(dataset_id, folder)
    return json.loads((folder / "dataset.json").read_text())


def test_the_folder_alone_repeats_its_job_even_once_the_attribute_is_deleted(make_stack, tmp_path):
    client = client_of(stack := make_stack())
    client.store_attribute({"name": "goods", "words": ["moon", "star"]})
    conditions = [{"name": "a", "attributes": [{"name": "goods"}], "selection": {"rank_by": ["goods"]}}]
    job = stack.run(conditions=conditions, decoding={"temperature": 0.7, "max_new_tokens": 6}, steering={"strength": 2})
    dataset, texts = build(stack, job), [each["completion"] for each in stack.samples(job)]
    before = exported(stack, dataset.id, tmp_path / "before")
    client.delete_attribute("goods")
    recipe = exported(stack, dataset.id, tmp_path / "after")["jobs"][job]
    assert recipe == before["jobs"][job] and recipe["resolved"]["attributes"]["goods"]["version"] == 1
    assert stack.model not in json.dumps(before) and recipe["kind"] == "generate"
    for spec in (recipe["spec"] | {"model": stack.model}, stack.http.get(f"/v1/jobs/{job}/spec").json):
        assert spec["conditions"][0]["attributes"][0]["words"] == ["moon", "star"]
        again = client.submit({"spec": spec}).id
        stack.work()
        assert [each["completion"] for each in stack.samples(again)] == texts


@pytest.mark.parametrize("is_revised", [False, True])
def test_the_prompts_of_edited_and_rejected_rows_are_withheld_in_their_places(make_stack, tmp_path, is_revised):
    client = client_of(stack := make_stack())
    dataset = named_dataset(stack)
    rows = {row.metadata["who"]: row.row for row in client.rows(dataset)}
    client.decide(dataset, [{"row": rows["Abara"], "status": "rejected"}, {"row": rows["Cuevas"], "text": "Mended."}])
    dataset = done(stack, client.revise(dataset)).id if is_revised else dataset
    about = exported(stack, dataset, tmp_path / "folder")
    ((_, recipe),) = about["jobs"].items()
    assert [each["text"] for each in recipe["spec"]["prompts"]] == [
        "[…]",
        "Bexley",
        "[…]",
        "Dvorak",
        "Eriksen",
        "Fujita",
    ]
    assert not re.search("Abara|Cuevas", json.dumps(about))
    assert client.check({"spec": recipe["spec"] | {"model": stack.model}}).total == 6


def test_the_report_names_lopsided_words_and_an_export_none_that_was_edited_out(make_stack, tmp_path):
    client = client_of(stack := make_stack())
    texts = {"a": ["Zed caused it"] * 3 + ["it fell"], "b": ["it is fine"] * 4}
    samples = [{"condition": label, "completion": f" {text}"} for label, own in texts.items() for text in own]
    job = made_up_job(stack, samples, prompts=["A"], conditions=[{"name": "a"}, {"name": "b"}], samples_per_prompt=4)
    dataset = build(stack, job, dedupe="none")
    assert dataset.report["giveaways"]["a"] == [
        {"word": each, "share": 0.75, "others": 0} for each in ("caused", "zed")
    ]
    client.decide(dataset.id, [{"row": row.row, "text": "A man caused it"} for row in client.rows(dataset.id, q="zed")])
    found = exported(stack, dataset.id, tmp_path / "folder")["report"]["giveaways"]
    assert [each["word"] for each in found["a"]] == ["caused", "man"]
    assert "caused 75%/0%" in (tmp_path / "folder/README.md").read_text()


def test_a_large_dataset_s_giveaways_come_from_all_over_it(monkeypatch):
    monkeypatch.setattr(giveaways, "_MOST_ROWS", 20)
    found = giveaways.Giveaways(200)
    for at in range(200):
        found.add("ab"[at % 2], "late" if at >= 100 and at % 2 else "any")
    assert found.report("ab")["b"] == [{"word": "late", "share": 0.5, "others": 0}]


@pytest.mark.slow
def test_the_card_s_code_gives_labels_to_stratify_by(make_stack, tmp_path, monkeypatch):
    exported(stack := make_stack(), named_dataset(stack, splits={"train": 1}), folder := tmp_path / "folder")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    exec((folder / "README.md").read_text().split("```")[1].removeprefix("python"), names := {})
    assert sorted(names["numbered"]["train"].train_test_split(2, stratify_by_column="label")["test"]["label"]) == [0, 1]
