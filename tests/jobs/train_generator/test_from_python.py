"""`pplm.generate` on trained generators, by name and from a folder."""

import json
import shutil

import httpx
import pytest

import pplm
from tests.promises.stored import GENERATORS, MODEL, RELEASES
from tests.support.stack import Stack


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Of a server whose home, which is also this process's, has the database of 0.4.0."""
    monkeypatch.setenv("PPLM_HOME", str(tmp_path))
    shutil.copy(RELEASES / "0.4.0/pplm.db", tmp_path)
    stack, client = Stack(MODEL, home=tmp_path), pplm.Client("http://localhost")
    client._calls.http = httpx.Client(transport=httpx.WSGITransport(stack.app), base_url="http://localhost")
    yield client
    stack.database.engine.dispose()


@pytest.mark.slow
def test_the_models_of_0_4_0_give_the_texts_that_they_gave_then(client, tmp_path):
    answers = json.loads((RELEASES / "0.4.0/answers.json").read_text())
    jobs = [path for path, job in answers.items() if (job.get("name"), job.get("kind")) == (GENERATORS, "generate")]
    assert len(jobs) == 2
    for path in jobs:
        spec, stored = answers[f"{path}/spec"], answers[f"{path}/samples"]["items"]
        client.export_model(spec["model"], folder := tmp_path / "models" / spec["model"], version=1)
        for model in (spec["model"], str(folder)):
            made = pplm.generate(spec | {"model": model}, device="cpu")
            plain = {each.index: each.completion for each in made if each.condition == "plain"}
            assert plain == {each["index"]: each["completion"] for each in stored if each["condition"] == "plain"}


def test_a_missing_version_or_a_cut_file_says_what_to_do(client, tmp_path):
    with pytest.raises(pplm.PplmError, match='no version 2 of trained model "menu"'):
        client.export_model("menu", tmp_path / "menu", version=2)
    client.export_model("menu", tmp_path / "menu")
    (file,) = (tmp_path / "menu").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(pplm.InvalidInput, match=r"spec\.model: .* Export it again"):
        pplm.generate({"model": str(file.parent), "prompts": ["a"], "conditions": [{"name": "plain"}]})
