"""Showing, downloading and deleting attributes, over HTTP and from the client and the command line."""

import json
import signal
from dataclasses import replace

import pytest
from click.testing import CliRunner

from pplm.cli import main, options
from pplm.cli.connection import Connection
from pplm.errors import InvalidInput
from pplm.spec.attributes.references import key_as_attribute
from pplm.store.results.attributes import StoredAttributes
from tests.support.models import random_head, word_examples
from tests.support.stack import job_body

PATH = "/v1/attributes"


def store(stack, name, *words):
    return stack.http.post(PATH, json={"name": name, "words": words}).json


@pytest.mark.both_databases
def test_deleting_breaks_no_job_whether_queued_running_or_cancelled(stack):
    StoredAttributes(stack.database).add("mood", replace(random_head(), model=stack.model))
    conditions = [{"name": "c", "attributes": [{"name": "mood", "label": "yes"}]}]
    expected = stack.samples(stack.run(conditions=conditions))
    running = stack.submit(conditions=conditions)
    stack.work(2)
    queued, cancelled = stack.submit(conditions=conditions), stack.submit(conditions=conditions)
    stack.http.post(f"/v1/jobs/{cancelled}/cancel")
    assert stack.job(running)["status"] == "running"

    assert stack.http.delete(f"{PATH}/mood").status_code == 204
    assert stack.http.post("/v1/jobs", json=job_body(stack.model, conditions=conditions)).status_code == 422
    assert store(stack, "mood", "sea")["versions"] == [2]
    stack.http.post(f"/v1/jobs/{cancelled}/resume")
    stack.work()
    assert [stack.samples(job) for job in (running, queued, cancelled)] == [expected] * 3


@pytest.mark.both_databases
def test_a_version_can_be_shown_and_deleted_alone(stack):
    for word in ("sea", "tide", "reef"):
        store(stack, "water", word)
    first = stack.http.get(f"{PATH}/water?version=1").json
    assert (first["words"], first["version"], first["versions"]) == (["sea"], 1, [1, 2, 3])
    assert [stack.http.delete(f"{PATH}/water?version=3").status_code for _ in range(2)] == [204, 404]
    assert stack.http.get(f"{PATH}/water").json["words"] == ["tide"]
    assert "Its newest is 2" in stack.http.get(f"{PATH}/water/export?version=3").json["detail"]
    stack.http.delete(f"{PATH}/water")
    assert stack.http.get(f"{PATH}/water").status_code == stack.http.delete(f"{PATH}/a%00").status_code == 404


def test_hiding_a_built_in_is_warned_of_and_deleting_brings_it_back(make_stack):
    stack = make_stack()
    assert store(stack, "rooms", "room")["warnings"] == []
    assert "hides the built-in" in store(stack, "space", "room")["warnings"][0]
    spec = {"name": "toxicity", "model": stack.model, "examples": word_examples()[::4]}
    training = stack.http.post("/v1/jobs", json={"kind": "train_classifier", "spec": spec}).json["id"]
    stack.work()
    assert "hides the built-in" in stack.job(training)["warnings"][0]

    assert stack.http.delete(f"{PATH}/space?version=0").json["code"] == "builtin_attribute"
    assert [stack.http.delete(f"{PATH}/space").status_code for _ in range(2)] == [204, 409]
    shown = stack.http.get(f"{PATH}/space").json
    assert "planet" in shown["words"] and shown["warnings"] == []


def test_every_kind_is_the_same_once_downloaded_and_imported(make_stack, monkeypatch, tmp_path):
    stack, head = make_stack(), random_head()
    monkeypatch.setattr(options, "start", lambda _: stack.settings)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def pplm(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False).output

    stored = StoredAttributes(stack.database)
    stored.add("mood", replace(head, model=stack.model, cues=head.weight * 2))
    store(stack, "morze żółte", "fala", "coral\nreef")
    Connection(stack.settings).store_attribute({"name": "dry", "description": "a dry remark", "against": ["a joke"]})
    for name in ("mood", "morze żółte", "dry"):
        pplm("attribute", "export", name, "-o", "saved.json")
        assert f'Stored "{name}", version 1' in pplm("import", "saved.json")
        stored.delete(name, 1)
        assert f'Stored "{name}", version 2' in pplm("import", "saved.json")
        assert stored.definition(name, 1).to_bytes() == stored.definition(name, 2).to_bytes()

    pplm("attribute", "export", "morze żółte", "-o", "words.txt")
    assert (tmp_path / "words.txt").read_text() == "fala\ncoral reef\n"
    assert "is for a bag of words" in pplm("attribute", "export", "dry", "-o", "dry.txt")
    assert "a dry remark" in pplm("attribute", "show", "dry") and "planet" in pplm("attribute", "show", "space")
    Connection(stack.settings).store_attribute({"name": "dry", "description": "a drier remark"})
    assert pplm("attribute", "delete", "dry", "--version", "2") == 'Deleted version 2 of "dry".\n'
    assert json.loads(pplm("attribute", "show", "dry", "--json"))["versions"] == [3]
    assert ["space", "bag", "0"] in map(str.split, pplm("list", "attributes").splitlines())
    with pytest.raises(InvalidInput, match="no valid name"):
        Connection(stack.settings).delete_attribute("../models/x")


def test_a_key_may_choose_a_version():
    assert key_as_attribute("mood@2:a@3") == {"name": "mood", "version": 2, "label": "a@3"}
    assert key_as_attribute("sea@0") == {"name": "sea", "version": 0}
