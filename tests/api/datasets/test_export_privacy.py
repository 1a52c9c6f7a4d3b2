"""Nothing that a review took out, and nothing private, is in any file that leaves."""

import io
import json
import shutil
from zipfile import ZipFile

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.datasets.export.published import public_name, published
from pplm.errors import InvalidInput
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.edits import Edit
from tests.promises.stored import RELEASES
from tests.support.fake_writer import TASK, TEST, use_fake_writer
from tests.support.made_up import client_of, made_up_job
from tests.support.saving import as_csv

FORMATS = ("jsonl", "csv", "parquet", "hf", "sft")
NAMES = ["Abara", "Bexley", "Cuevas", "Dvorak", "Eriksen", "Fujita"]
SPLITS = {"splits": {"train": 0.67, "test": 0.33}}


def opened(data):
    """All that a file holds, as text."""
    if data.startswith(b"PK"):
        archive = ZipFile(io.BytesIO(data))
        return "".join(opened(archive.read(name)) for name in archive.namelist())
    raw = data.decode(errors="replace")
    return f"{pq.read_table(io.BytesIO(data)).to_pylist()}{raw}" if data.startswith(b"PAR1") else raw


def export(stack, owner, form, **query):
    response = stack.http.get(f"/v1/{owner}/export", query_string={"format": form, **query}, buffered=True)
    assert response.status_code == 200, response.json
    return opened(response.data)


def named_dataset(stack, is_chat=False, **spec):
    """Each row has a name of its own, which its prompt and its metadata have too."""
    prompts = [
        {"metadata": {"who": name}} | ({"messages": [{"role": "user", "content": name}]} if is_chat else {"text": name})
        for name in NAMES
    ]
    samples = [
        {"prompt_index": at, "prompt": f"For {name}: {name}.", "condition": "ab"[at % 2], "metadata": {"who": name}}
        | {"completion": f" said {name} in note{at}"}
        for at, name in enumerate(NAMES)
    ]
    prompts = [each | {"conditions": ["ab"[at % 2]]} for at, each in enumerate(prompts)]
    conditions = [{"name": name, "template": "For {who}: {text}."} for name in "ab"]
    job = made_up_job(stack, samples, prompts=prompts, conditions=conditions)
    return stack.build([job], **SPLITS | spec)["result"]["dataset"]


@pytest.mark.slow
@pytest.mark.parametrize("made", ["plain", "chat", "chat with its prompt", "synthesized"])
def test_a_rejected_row_or_a_replaced_text_is_nowhere_in_any_format(made, stack, monkeypatch):
    use_fake_writer(monkeypatch)
    client = client_of(stack)
    if made == "synthesized":
        job = client.synthesize(**TASK | SPLITS | {"per_label": 2}, model=stack.model)
        stack.work()
        dataset, others = client.dataset(job).id, [f"jobs/{job.id}"]
    else:
        dataset, others = named_dataset(stack, made != "plain", text_from=None if made == "chat" else "full"), []
    rows = list(client.rows(dataset))
    secrets = [[row.text.split()[-1], *row.metadata.values()] for row in rows]
    choices = [{"status": status} for status in ("undecided", "kept", "rejected")]
    choices += [{"text": "mended"}, {"label": rows[0].label}, {"status": "rejected", "text": "mended"}]

    @settings(max_examples=8)
    @given(st.lists(st.sampled_from(choices), min_size=6, max_size=6), st.booleans())
    def check(decisions, is_saved):
        client.decide(dataset, [{"row": row.row, "status": "undecided"} for row in rows])
        client.decide(dataset, [{"row": row.row, **each} for row, each in zip(rows, decisions, strict=True)])
        kept = [each.get("status") != "rejected" for each in decisions]
        owners = [f"datasets/{dataset}", *others]
        if is_saved and any(keeps and row.split == "train" for keeps, row in zip(kept, rows, strict=True)):
            saved = client.revise(dataset)
            stack.work()
            owners = [f"datasets/{client.dataset(saved).id}"]
        for owner, form in ((owner, form) for owner in owners for form in FORMATS):
            if form == "hf" and owner in others:
                continue
            file, mended = export(stack, owner, form), 0
            for row, own, each, keeps in zip(rows, secrets, decisions, kept, strict=True):
                leaves = keeps and (form != "sft" or row.split == "train")
                assert {secret in file for secret in own} == {leaves and "text" not in each}, (owner, form, row)
                mended += leaves and "text" in each
            assert file.count("mended") >= mended and stack.model not in file

    check()
    client.decide(dataset, [{"row": row.row, "status": "rejected"} for row in rows])
    for owner in (f"datasets/{dataset}", *others):
        assert all(own[0] in export(stack, owner, "jsonl", reviewed=False) for own in secrets)


def test_a_version_that_was_stored_with_the_prompt_of_an_edited_row_leaves_without_it(stack, monkeypatch):
    client = client_of(stack)
    row = next(client.rows(dataset := named_dataset(stack), split="train"))
    client.decide(dataset, [{"row": row.row, "text": "mended"}])
    with monkeypatch.context() as patch:
        patch.setattr(Edit, "scrubbed", lambda _, row: row)
        saved = client.revise(dataset)
        stack.work()
    assert (name := row.metadata["who"]) in next(client.rows(saved, row=row.row)).prompt
    assert not any(name in export(stack, f"datasets/{client.dataset(saved).id}", form) for form in FORMATS)


def test_the_card_says_what_became_of_the_review(stack):
    client = client_of(stack)
    owner = f"datasets/{(dataset := named_dataset(stack))}"
    assert "Nothing records that a person" in export(stack, owner, "hf")
    client.decide(dataset, [{"row": 0, "status": "rejected"}, {"row": 1, "text": "mended"}])
    assert "The review rejected 1, relabelled 0 and edited 1" in export(stack, owner, "hf")
    assert "leave that review out" in export(stack, owner, "hf", reviewed=False)
    assert [json.loads(line)["text"] for line in export(stack, owner, "jsonl", status="kept").splitlines()] == [
        "mended"
    ]


def test_fine_tuning_takes_the_training_split_whatever_its_name(stack, tmp_path):
    owner = f"datasets/{named_dataset(stack, splits={'held_out': 0.33, 'fit': 0.67})}"
    assert export(stack, owner, "sft") == export(stack, owner, "sft", split="fit")
    assert len(export(stack, owner, "sft", split="held_out").splitlines()) == 2
    with pytest.raises(InvalidInput, match="split: is required"):
        dataset = named_dataset(stack, splits={"a": 0.5, "b": 0.5})
        client_of(stack).export_dataset(dataset, tmp_path / "train.jsonl", format="sft")


@pytest.mark.slow
def test_no_file_name_column_warning_or_local_path_leaves(stack, monkeypatch):
    use_fake_writer(monkeypatch)
    client = client_of(stack)
    table = as_csv([["Private note", "label"], *([row["text"] + " Okonkwo", row["label"]] for row in TEST)])
    file = {"id": stack.upload("customers.csv", table)["id"], "columns": {"text": "Private note"}}
    job = client.synthesize(**TASK, model=stack.model, test_file=file)
    stack.work()
    private = ("customers", "Private note", "Okonkwo", file["id"], stack.model)
    for form in FORMATS:
        assert [each for each in private if each in export(stack, f"datasets/{client.dataset(job).id}", form)] == []

    stored = client.dataset(job).model_dump()
    stored["warnings"] = ['customers.csv has no header, since line 1 is "Dear Okonkwo"']
    stored["spec"] |= {"adapter": "/home/ada/lora", "examples": [{"text": "Okonkwo"}]}
    stored["report"]["privacy"] = {"masked": 3, "dropped": 1}
    stored["sources"][job.id] |= {"adapter": "../ada/lora", "attributes": {"a": {"model": "C:\\Users\\ada\\m"}}}
    shown = published(Dataset.model_validate(stored))
    assert not any(each in shown.model_dump_json() for each in (*private, "ada/", "ada\\"))
    assert (shown.spec["adapter"], shown.report["privacy"]["masked"]) == ("lora", 3)


def test_a_folder_is_told_from_a_hub_id_that_looks_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ada/model").mkdir(parents=True)
    assert [public_name(each) for each in ("ada/model", "org/model", "./m", ".")] == [
        "model",
        "org/model",
        "m",
        "local",
    ]


@pytest.mark.slow
def test_every_dataset_of_an_earlier_release_leaves_in_every_format(make_stack, tmp_path):
    (tmp_path / "home").mkdir()
    shutil.copy(RELEASES / "0.6.0" / "pplm.db", tmp_path / "home")
    client = client_of(stack := make_stack())
    for dataset in client.datasets():
        assert all(export(stack, f"datasets/{dataset.id}", form) for form in FORMATS)
