"""Searching a dataset's rows, deciding on them, and the versions and downloads that follow."""

import codecs
import csv
import io
import json
import shutil
from random import Random
from zipfile import ZipFile

import pyarrow.parquet as pq
import pytest

from pplm.errors import InvalidInput, PplmError
from tests.promises.stored import RELEASES
from tests.support.fake_writer import TASK, TEST, use_fake_writer
from tests.support.made_up import client_of, made_up_job, scores

WORDS = {"sky": "moon star comet cloud orbit planet", "sea": "wave tide coral whale harbour sailor"}
ODD = ["STRASSE 100% moon star", "Ångström\0 comet a_b star"]
MISLABELLED = "whale tide coral harbour"


@pytest.fixture
def client(stack):
    return client_of(stack)


@pytest.fixture
def dataset(stack):
    draw = Random(0)
    texts = {
        label: [f"{' '.join(draw.sample(own.split(), 3))} {at}" for at in range(12)] for label, own in WORDS.items()
    }
    texts["sky"][:3] = [*ODD, MISLABELLED]
    samples = [
        {"completion": text, "condition": label, "scores": scores(None if at % 4 == 0 else 2 + at % 3)}
        for label, own in texts.items()
        for at, text in enumerate(own)
    ]
    job = made_up_job(
        stack, samples, prompts=[""], conditions=[{"name": name} for name in WORDS], samples_per_prompt=12
    )
    return stack.build([job], splits={"train": 0.75, "test": 0.25}, split_by="sample")["result"]["dataset"]


def exported(stack, dataset, **query):
    return stack.http.get(f"/v1/datasets/{dataset}/export", query_string=query, buffered=True).data


@pytest.mark.both_databases
def test_rows_are_searched_and_sorted_across_pages_and_downloaded_as_shown(stack, client, dataset):
    rows = list(client.rows(dataset))
    assert [row.row for row in rows] == list(range(24))
    first, second, *_ = client.rows(dataset, sort="-doubt")
    assert (first.text, first.label, first.suggested) == (
        MISLABELLED,
        "sky",
        "sea",
    ) and first.doubt > 0.9 > second.doubt
    for sort, key in {
        "-doubt": lambda row: (-row.doubt, -row.row),
        "length": lambda row: (len(row.text), row.row),
        "perplexity": lambda row: (row.scores.perplexity or 99, row.row),
        "-perplexity": lambda row: (-(row.scores.perplexity or 0), -row.row),
        "-row": lambda row: -row.row,
    }.items():
        assert list(client.rows(dataset, sort=sort, limit=5)) == sorted(rows, key=key), sort
    for search, found in {"straße": ODD[:1], "%": ODD[:1], "_": ODD[1:], "STAR a\u030angström": ODD[1:]}.items():
        assert [row.text for row in client.rows(dataset, q=search)] == found, search

    query = {"label": "sea", "split": "train", "q": "a", "sort": "-length"}
    page = stack.http.get(f"/v1/datasets/{dataset}/rows", query_string=query | {"limit": 2}).json
    shown = [row.text for row in client.rows(dataset, **query)]
    assert page["total"] == len(shown) == sum((r.label, r.split) == ("sea", "train") and "a" in r.text for r in rows)
    assert [json.loads(line)["text"] for line in exported(stack, dataset, **query).splitlines()] == shown
    with pytest.raises(InvalidInput, match=r'label: "see" is no label of this dataset. Did you mean "sea"'):
        next(client.rows(dataset, label="see"))


@pytest.mark.both_databases
def test_decisions_make_a_new_version_and_leave_the_old_one(stack, client, dataset):
    before = exported(stack, dataset)
    wrong, *_ = rows = list(client.rows(dataset, sort="-doubt"))
    rejected, edited, undone = [row for row in rows if row.label == "sea"][:3]
    client.decide(dataset, [{"row": wrong.row, "label": "sea"}, {"row": rejected.row, "status": "rejected"}])
    client.decide(dataset, [{"row": each.row, "text": "=Żółw wave"} for each in (edited, undone)])
    client.decide(dataset, [{"row": edited.row, "label": "sky"}, {"row": undone.row, "status": "undecided"}])
    client.decide(dataset, [{"row": edited.row, "label": "sea"}])
    for bad, words in [({"row": 99, "status": "kept"}, r"rows\[1\].row"), ({"row": 0, "label": "x"}, r"\[1\].label")]:
        with pytest.raises(InvalidInput, match=words):
            client.decide(dataset, [{"row": undone.row, "status": "rejected"}, bad])
    counts = stack.http.get(f"/v1/datasets/{dataset}/rows?status=undecided&limit=1").json
    assert counts["review"] == {"undecided": 21, "kept": 2, "rejected": 1, "relabelled": 1, "edited": 1}
    assert counts["total"] == 21 and len(list(client.rows(dataset, label="sea"))) == 13
    (found,) = client.rows(dataset, q="żółw", status="changed")
    assert (found.row, found.original.text, found.scores.distinct) == (edited.row, edited.text, None)
    assert edited.row not in [row.row for row in client.rows(dataset, q=edited.text)]

    reviewed = exported(stack, dataset)
    job = client.revise(dataset)
    with pytest.raises(PplmError, match="is making a version of it"):
        client.delete_dataset(dataset)
    stack.work()
    new = client.dataset(job)
    assert (new.version, new.parent, new.labels) == (2, dataset, {"sky": 11, "sea": 12})
    assert new.report["review"] == {"rejected": 1, "relabelled": 1, "edited": 1}
    assert exported(stack, new.id) == reviewed and exported(stack, dataset, reviewed=False) == before
    assert {row.row for row in client.rows(new.id, status="kept")} == {wrong.row, edited.row}
    assert rejected.row not in [row.row for row in client.rows(new.id)]

    for_excel = exported(stack, new.id, format="csv", bom=True, q="żółw")
    assert for_excel.startswith(codecs.BOM_UTF8)
    assert [row["text"] for row in csv.DictReader(io.StringIO(for_excel.decode("utf-8-sig")))] == ["'=Żółw wave"]
    folder = ZipFile(io.BytesIO(exported(stack, new.id, format="hf", q="żółw")))
    (data,) = (name for name in folder.namelist() if name.startswith("data/"))
    assert pq.read_table(io.BytesIO(folder.read(data)))["text"].to_pylist() == ["=Żółw wave"]
    assert "| sea | 1 |" in (card := folder.read("README.md").decode()) and "rejected 1," in card

    client.delete_dataset(dataset)
    assert exported(stack, new.id) == reviewed
    with pytest.raises(PplmError, match=f"The dataset {new.id} needs this job"):
        client.delete(next(iter(new.sources)))


@pytest.mark.slow
def test_a_synthesized_dataset_is_measured_again_and_seeds_more_like_the_kept(stack, monkeypatch):
    use_fake_writer(monkeypatch)
    client = client_of(stack)
    made = client.synthesize(**TASK, model=stack.model, test=TEST)
    stack.work()
    kept, rejected, *_ = client.rows(made, label="sky")
    client.decide(made, [{"row": kept.row, "text": "a bright moon"}, {"row": rejected.row, "status": "rejected"}])
    bad = next(client.rows(made, label="sea"))
    client.decide(made, [{"row": bad.row, "status": "rejected"}])
    revised, more = client.revise(made, name="better"), client.more_like_kept(made, per_label=2)
    stack.work()
    worth = client.dataset(revised).report["worth"]
    assert (worth["measured_on"], worth["training_rows"], worth["rows"]) == ("test", 16, len(TEST))
    spec = stack.http.get(f"/v1/jobs/{more.id}/spec").json
    assert (spec["about"], spec["labels"], client.dataset(more).rows) == (TASK["about"], TASK["labels"], 6)
    shown = {label: [each["text"] for each in spec["examples"] if each["label"] == label] for label in TASK["labels"]}
    assert shown["sky"] == ["a bright moon"] and len(shown["sea"]) == 5 and bad.text not in shown["sea"]
    assert spec["seed"] != client.dataset(made).spec["seed"]


@pytest.mark.slow
def test_a_dataset_of_an_earlier_release_is_searched_and_gets_its_doubts_with_its_next_version(make_stack, tmp_path):
    (tmp_path / "home").mkdir()
    shutil.copy(RELEASES / "0.4.0" / "pplm.db", tmp_path / "home")
    client = client_of(stack := make_stack())
    (dataset,) = client.datasets()
    first, *_ = rows = list(client.rows(dataset.id))
    assert {row.doubt for row in rows} == {None} and first in client.rows(dataset.id, q=first.text.replace("\0", " "))
    job = client.revise(dataset.id)
    stack.work()
    assert [(row.text, row.doubt is None) for row in client.rows(job)] == [(row.text, False) for row in rows]


def test_a_signed_link_opens_its_own_export_and_nothing_else(make_stack, monkeypatch):
    stack = make_stack(api_token="t" * 32)
    stack.http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {'t' * 32}"
    job = made_up_job(
        stack, [{"completion": "é b"}, {}], prompts=["A"], conditions=[{"name": "plain"}], samples_per_prompt=2
    )
    link = {"path": f"/v1/jobs/{job}/export?format=jsonl&q=é b", "filename": "Żółw\n/.jsonl"}
    url = stack.http.post("/v1/downloads", json=link).json["url"]
    assert stack.http.post("/v1/downloads", json={"path": "/v1/jobs"}).status_code == 422
    stranger = stack.app.test_client()
    assert json.loads((file := stranger.get(url, buffered=True)).data)["completion"] == "é b"
    assert file.headers["Content-Disposition"].endswith("filename*=UTF-8''%C5%BB%C3%B3%C5%82w__.jsonl")
    for other in (url.replace("jsonl", "csv"), url.replace("export", "samples"), url + "&sort=index", url[:-2]):
        assert stranger.get(other).status_code == 401, other
    monkeypatch.setattr("pplm_api.routes.downloads.LINK_SECONDS", -1)
    assert stranger.get(url).status_code == 401
