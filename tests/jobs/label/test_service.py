"""A `label` job on a worker, its review, and what leaves of it."""

import csv
import io
import json
import zipfile

import numpy as np
import pytest

import pplm
from pplm.cli.predict import predict
from pplm.jobs.label import pipeline
from tests.support.encoder import TASK, pile
from tests.support.fake_writer import use_fake_writer
from tests.support.made_up import client_of, made_up_job

ROWS = pile()
TEXTS = [{"text": row["text"], "metadata": {"who": f"Ann{at}"}} for at, row in enumerate(ROWS)]
SWAP = {"sky": "sea", "sea": "sky", "land": "land"}


def ended(stack, job):
    stack.work()
    return client_of(stack).wait(job)


@pytest.mark.both_databases
def test_a_cancelled_job_goes_on_from_its_chunks_to_the_library_s_rows(stack, monkeypatch):
    monkeypatch.setattr(pipeline, "TEXTS_A_CHUNK", 11)
    client = client_of(stack)
    job = client.label(**TASK, texts=TEXTS)
    stack.work(3)
    assert client.cancel(job).progress.done == 22
    del stack.worker
    rows = list(client.rows(ended(stack, client.resume(job)), sort="-doubt"))
    expected = pplm.label(TASK | {"texts": TEXTS}, device="cpu").rows
    assert {(row.index, row.label, row.confidence) for row in rows} == {
        (r.index, r.label, r.confidence) for r in expected
    }
    assert [row.confidence for row in rows] == sorted(row.confidence for row in rows)


@pytest.mark.both_databases
def test_a_new_version_learns_from_the_decisions_and_keeps_them(stack, tmp_path):
    client = client_of(stack)
    first = ended(stack, client.label(**TASK, texts=TEXTS, splits={"train": 0.8, "test": 0.2}))
    splits = [row.split for row in client.rows(first)]
    decisions = [{"row": at, "label": SWAP[row["label"]]} for at, row in enumerate(ROWS[:24])]
    decisions[0]["text"] = edited = f"Now {ROWS[0]['text']}"
    client.decide(first, [*decisions, {"row": 43, "status": "rejected"}])
    second = ended(stack, client.revise(first))
    client.delete_dataset(first)
    third = ended(stack, client.revise(second))
    for version in (second, third):
        rows = list(client.rows(version))
        assert [row.label for row in rows] == [SWAP[row["label"]] for row in ROWS[:43]] and rows[0].text == edited
        assert [row.confidence == 1 for row in rows] == [at < 24 for at in range(43)]
        assert [(row.row, row.index, row.split) for row in rows] == [(at, at, splits[at]) for at in range(43)]
    client.export_dataset(third, path := tmp_path / "model.zip", format="classifier")
    assert pplm.load_classifier(path).predict(["the moon and a comet", "a whale on the tide"]) == ["sea", "sky"]


def test_its_exports_say_that_the_texts_are_real_and_keep_rejected_ones_out(stack, tmp_path):
    client = client_of(stack)
    job = ended(stack, client.label(**TASK, texts=[*TEXTS, "My PIN is 48xq21"], other="rest"))
    client.decide(job, [{"row": 44, "status": "rejected"}, {"row": 0, "status": "kept"}])
    client.export_dataset(job, folder := tmp_path / "labelled")
    card, about = (folder / "README.md").read_text(), (folder / "dataset.json").read_text()
    assert "Real texts, labelled" in card and "synthetic" not in card and "wrote" not in card
    # Each has a letter that no id or digest can, or it would turn up in one by chance.
    assert [word for word in ("48xq21", "Ann", "This is the") if word in card + about] == []
    client.export_dataset(job, path := tmp_path / "labelled.csv")
    rows = list(csv.DictReader(io.StringIO(path.read_text())))
    assert [(row["text"], 0 < float(row["confidence"]) < 1) for row in rows] == [(each["text"], True) for each in ROWS]
    with pytest.raises(pplm.InvalidInput, match="your own"):
        client.export_dataset(job, tmp_path / "sft.jsonl", format="sft")
    more = stack.http.get(f"/v1/datasets/{job.result['dataset']}/more").json
    assert (client.check(more).total, more["spec"]["other"]) == (400, "rest")


def test_any_dataset_s_classifier_learns_its_training_split_as_reviewed(stack, tmp_path, capsys):
    samples = [{"condition": row["label"], "completion": row["text"]} for row in ROWS]
    conditions = [{"name": name} for name in TASK["labels"]]
    source = made_up_job(stack, samples, prompts=[""], conditions=conditions, samples_per_prompt=15)
    client, splits = client_of(stack), {"train": 0.7, "test": 0.3}
    job = ended(stack, client.build(name="set", jobs=[source], splits=splits, split_by="sample", dedupe="none"))
    train, test = (list(client.rows(job, split=name)) for name in splits)
    client.decide(job, [{"row": row.row, "label": "sea"} for row in train if row.label == "sky"])
    client.export_dataset(job, path := tmp_path / "model.zip", format="classifier")
    assert zipfile.ZipFile(path).namelist() == ["classifier/config.json", "classifier/model.safetensors"]
    assert pplm.load_classifier(path).predict(row.text for row in test) == [
        row.label.replace("sky", "sea") for row in test
    ]
    with pytest.raises(pplm.PplmError, match="two labels"):
        client.export_dataset(job, path, format="classifier", label="sea")

    (file := tmp_path / "more.csv").write_text("text,label\n=a hill,old\n,empty\nthe tide,\n")
    predict.main([str(path), str(file), "--json", "-o", str(out := tmp_path / "out.csv")], standalone_mode=False)
    rows = [(row["text"], row["label"], row["metadata"]) for row in json.loads(capsys.readouterr().out)]
    assert rows == [("=a hill", "land", {"label": "old"}), ("", None, {"label": "empty"}), ("the tide", "sea", {})]
    assert out.read_text().splitlines()[1].startswith("'=a hill,land,0.")


def test_written_rows_join_the_training_split_and_predict_answers_as_the_exported_classifier(
    stack, tmp_path, monkeypatch
):
    use_fake_writer(monkeypatch)
    client, texts = client_of(stack), [f"{row['text']} {at}" for at, row in enumerate(pile((30, 30, 8)))]

    def made(job):
        stack.work()
        return stack.job(job.id)["result"]

    first = made(client.label(**TASK, texts=texts, splits={"train": 0.7, "test": 0.3}))["dataset"]
    real = list(client.rows(first))
    second = made(job := client.synthesize(**TASK, model=stack.model, extends=first, per_label=32))["dataset"]
    read = {each["text"] for each in stack.http.get(f"/v1/jobs/{job.id}/spec").json["texts"]}
    assert read == {row.text for row in real if row.split == "train"}

    written = [row for row in client.rows(second) if row.confidence is None]
    assert (len(written), {row.split for row in written}) == (96 - len(real), {"train"})
    client.decide(second, [{"row": written[0].row, "status": "rejected"}, {"row": real[0].row, "label": "land"}])
    third = made(client.revise(second))
    assert third["report"]["labelling"]["written"] == len(written) - 1
    assert [(e.label, e.confidence) for e in client.rows(third["dataset"])][len(real) :] == [
        (row.label, None) for row in written[1:]
    ]

    asked = ["landward", "a whale and a moon"]
    for status in ("kept", "rejected"):
        client.decide(second, [{"row": next(client.rows(second, row=written[1].row)).row, "status": status}])
        answer = made(client.submit({"kind": "predict", "spec": {"dataset": second, "texts": asked}}))
        client.export_dataset(second, tmp_path / status)
        classifier = pplm.load_classifier(tmp_path / status)
        assert answer["predictions"] == classifier.predict(asked)
        assert np.allclose(answer["probabilities"], classifier.predict_proba(asked), atol=1e-4)
    about = json.loads((tmp_path / "kept/dataset.json").read_text())
    assert [each["kind"] for each in about["jobs"].values()] == ["label", "synthesize"]
    assert f"wrote {len(written)} more rows" in (tmp_path / "kept/README.md").read_text() and texts[0] not in str(about)
