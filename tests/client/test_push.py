"""`pplm push` through huggingface_hub, against a stand-in for the Hub on this machine."""

import io
import json
from base64 import b64decode
from contextlib import redirect_stdout
from threading import Thread
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from flask import Flask, request
from huggingface_hub import constants
from werkzeug.serving import make_server

from pplm.cli.jobs.push import push as command
from pplm.errors import PplmError
from tests.support.encoder import TASK, pile, word_encoder
from tests.support.made_up import client_of, made_up_job

pytestmark = pytest.mark.slow


def hub_app(repos):
    """The routes that an upload uses. repos: each one's `private` and `files`, by its full name."""
    app = Flask(__name__)

    @app.before_request
    def log_in():
        return None if request.headers.get("Authorization") == "Bearer good" else ({"error": "Invalid token"}, 401)

    @app.get("/api/whoami-v2")
    def whoami():
        return {"name": "me"}

    @app.post("/api/repos/create")
    def create():
        name = f"{request.json['organization'] or 'me'}/{request.json['name']}"
        if name in repos:
            return {"error": "You already created this dataset repo"}, 409
        assert request.json["type"] == "dataset"
        repos[name] = {
            "private": request.json.get("private") or request.json.get("visibility") == "private",
            "files": {},
        }
        return {"url": f"{request.host_url}datasets/{name}"}

    @app.get("/api/datasets/<owner>/<name>")
    def info(owner, name):
        repo = repos[f"{owner}/{name}"]
        return {
            "id": f"{owner}/{name}",
            "private": repo["private"],
            "siblings": [{"rfilename": f} for f in repo["files"]],
        }

    @app.post("/api/validate-yaml")
    def validate():
        return {}

    @app.post("/api/datasets/<owner>/<name>/preupload/main")
    def preupload(owner, name):
        return {
            "files": [
                {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in request.json["files"]
            ]
        }

    @app.post("/api/datasets/<owner>/<name>/commit/main")
    def commit(owner, name):
        files = repos[f"{owner}/{name}"]["files"]
        for change in map(json.loads, request.get_data().splitlines()):
            if change["key"] == "file":
                files[change["value"]["path"]] = b64decode(change["value"]["content"])
            elif change["key"] == "deletedFile":
                del files[change["value"]["path"]]
        return {"commitUrl": f"{request.host_url}datasets/{owner}/{name}/commit/{'0' * 40}", "commitOid": "0" * 40}

    return app


def push(client, dataset, repo, is_public, **consent):
    with patch("pplm.cli.jobs.push.connect", lambda: client), redirect_stdout(printed := io.StringIO()):
        command.callback(dataset, repo, is_public, as_json=False, **consent)
    return printed.getvalue().strip()


@pytest.fixture
def repos(monkeypatch):
    server = make_server("127.0.0.1", 0, hub_app(repos := {}))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.port}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "good")
    yield repos
    server.shutdown()


def test_a_push_is_private_replaces_the_data_and_never_publishes_by_accident(make_stack, repos, tmp_path, monkeypatch):
    client = client_of(stack := make_stack())
    samples = [{"completion": f" {at}"} for at in range(4)]
    job = made_up_job(stack, samples, prompts=["A"], conditions=[{"name": "plain"}], samples_per_prompt=4)
    split = stack.build([job], splits={"train": 0.5, "test": 0.5}, split_by="sample")
    assert push(client, split["id"], "set", is_public=False) == f"{constants.ENDPOINT}/datasets/me/set"
    files = repos["me/set"]["files"]
    assert repos["me/set"]["private"] and set(files) == {
        "README.md",
        "dataset.json",
        "data/train.parquet",
        "data/test.parquet",
    }

    client.export_dataset(stack.build([job], extends=False)["result"]["dataset"], folder := tmp_path / "whole")
    (folder / "notes.txt").write_text("not for the Hub")
    push(client, str(folder), "set", is_public=False)
    assert set(files) == {"README.md", "dataset.json", "data/train.parquet"}
    assert sorted(pq.read_table(io.BytesIO(files["data/train.parquet"]))["text"].to_pylist()) == [
        "A 0",
        "A 1",
        "A 2",
        "A 3",
    ]

    repos["us/open"] = {"private": False, "files": {}}
    with pytest.raises(PplmError, match="us/open exists and is public"):
        client.push(split["result"]["dataset"], "us/open")
    assert not repos["us/open"]["files"]
    push(client, split["result"]["dataset"], "us/open", is_public=True)
    assert len(repos["us/open"]["files"]) == 4
    with pytest.raises(PplmError, match="cannot name a repository"):
        client.push(split["result"]["dataset"], "a/b/c")
    monkeypatch.setenv("HF_TOKEN", "bad")
    with pytest.raises(PplmError, match=r"Invalid token.*hf auth login"):
        push(client, str(folder), "me/other", is_public=False)


def test_a_folder_that_was_written_before_a_review_goes_up_with_that_review(make_stack, repos, tmp_path):
    client = client_of(stack := make_stack())
    samples = [{"completion": f" {at}"} for at in range(3)]
    job = made_up_job(stack, samples, prompts=["A"], conditions=[{"name": "plain"}], samples_per_prompt=3)
    client.export_dataset(dataset := stack.build([job])["result"]["dataset"], folder := tmp_path / "set")

    def pushed():
        push(client, str(folder), "set", is_public=False)
        return sorted(pq.read_table(io.BytesIO(repos["me/set"]["files"]["data/train.parquet"]))["text"].to_pylist())

    card = (folder / "README.md").read_text()
    (folder / "README.md").write_text(f"{card}Under the MIT licence.")
    assert len(pushed()) == 3 and repos["me/set"]["files"]["README.md"].endswith(b"MIT licence.")
    client.decide(dataset, [{"row": next(client.rows(dataset, q="1")).row, "status": "rejected"}])
    with pytest.raises(PplmError, match="and its review have changed"):
        pushed()
    (folder / "README.md").write_text(card)
    assert pushed() == ["A 0", "A 2"]

    client.revise(dataset)
    stack.work()
    client.delete_dataset(dataset)
    with pytest.raises(PplmError, match="Push version 2"):
        pushed()
    about = json.loads((folder / "dataset.json").read_text()) | {"id": "0", "export": None}
    del about["report"]["giveaways"]  # which no release that old wrote
    (folder / "dataset.json").write_text(json.dumps(about))
    assert len(pushed()) == 3
    (folder / "dataset.json").write_text(json.dumps(about | {"warnings": ['own.csv: line 1 is "Dear Ada"']}))
    with pytest.raises(PplmError, match="is from an earlier release"):
        pushed()


@pytest.mark.parametrize("is_folder", [False, True])
def test_real_texts_and_their_other_columns_leave_only_when_asked(is_folder, make_stack, repos, tmp_path):
    client = client_of(stack := make_stack())
    dataset = client.label(**TASK, texts=[{"text": row["text"], "metadata": {"who": "Ann"}} for row in pile()]).id
    with word_encoder():
        stack.work()
    if is_folder:
        client.export_dataset(client.get(dataset), dataset := str(tmp_path / "labelled"))
    with pytest.raises(PplmError, match="your own texts"):
        push(client, dataset, "set", is_public=True)
    assert not repos
    for name, consent in (("plain", {}), ("whole", {"metadata": True})):
        push(client, dataset, name, is_public=True, real_texts=True, **consent)
        rows = pq.read_table(io.BytesIO(repos[f"me/{name}"]["files"]["data/train.parquet"])).to_pylist()
        assert len(rows) == 44 and ("Ann" in str(rows)) == bool(consent)
