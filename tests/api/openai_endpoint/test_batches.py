"""Files and batches, through OpenAI's own client."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import openai
import pytest
from openai.types import Batch
from openai.types.chat import ChatCompletion

from pplm.store.results import batches
from pplm_api.openai import batch_input
from pplm_api.openai import batches as openai_batches
from tests.support.servers import wait_for

CHAT = "/v1/chat/completions"


def line(custom_id, model, text="Hello", url=CHAT, **more):
    asked = {"messages": [{"role": "user", "content": text}]} if url == CHAT else {"prompt": text}
    body = {"model": model, "max_tokens": 4, **asked, **more}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def jsonl(lines):
    return "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in lines).encode()


def run(client, lines):
    file = client.files.create(file=jsonl(lines), purpose="batch")
    batch = client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h", metadata={"a": "b"})
    return wait_for(lambda: (now := client.batches.retrieve(batch.id)).status != "in_progress" and now)


def read(client, file_id):
    return {each["custom_id"]: each for each in map(json.loads, client.files.content(file_id).content.splitlines())}


@pytest.mark.slow
def test_a_file_is_stored_listed_read_and_deleted(client):
    content = jsonl([line("a", "gpt2")])
    first, second = (client.files.create(file=(name, content), purpose="batch") for name in ("a.jsonl", "b.jsonl"))
    assert (first.filename, first.bytes, first.purpose) == ("a.jsonl", len(content), "batch")
    assert list(client.files.list(limit=1))[:2] == [second, first]
    assert (client.files.retrieve(first.id), client.files.content(first.id).content) == (first, content)
    assert client.files.delete(first.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.retrieve(first.id)
    with pytest.raises(openai.BadRequestError, match="purpose"):
        client.files.create(file=content, purpose="fine-tune")


@pytest.mark.slow
def test_a_batch_answers_each_line_as_a_request_would_and_lists_the_refused(client, chat_model):
    good = [line("a", chat_model, seed=1), line("b", chat_model, "Bye", seed=2), line("c", chat_model, seed=3, n=2)]
    bad = [line("d", chat_model, logit_bias={"1": 1}), line("e", "gpt-4o"), line("f", chat_model, stream=True)]
    batch = run(client, [*good, "", *bad])
    assert (batch.status, batch.metadata, len(batch.pplm["jobs"])) == ("completed", {"a": "b"}, 2)
    assert batch.request_counts.model_dump() == {"total": 6, "completed": 3, "failed": 3}

    answers, errors = read(client, batch.output_file_id), read(client, batch.error_file_id)
    for each in good:
        answer = ChatCompletion.model_validate(answers[each["custom_id"]]["response"]["body"])
        alone = client.chat.completions.create(**each["body"])
        assert [choice.message for choice in answer.choices] == [choice.message for choice in alone.choices]
        assert answer.usage == alone.usage
        assert answer.system_fingerprint == alone.system_fingerprint
    refusals = {
        name: (e["response"]["status_code"], e["response"]["body"]["error"]["param"]) for name, e in errors.items()
    }
    assert refusals == {"d": (400, "logit_bias"), "e": (404, "model"), "f": (400, "stream")}

    assert client.files.retrieve(batch.output_file_id).bytes == len(client.files.content(batch.output_file_id).content)
    client.files.delete(batch.output_file_id)
    with pytest.raises(openai.NotFoundError):
        client.files.content(batch.output_file_id)
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(batch.id)


@pytest.mark.slow
def test_a_file_with_a_repeated_id_or_no_line_that_can_run_fails_its_batch_by_line(client, chat_model):
    good = line("a", chat_model)
    batch = run(client, [good, "{", good, good | {"custom_id": "b", "url": "/v1/embeddings"}, {"custom_id": "c"}])
    assert (batch.status, batch.pplm["jobs"]) == ("failed", [])
    assert [(each.line, each.code) for each in batch.errors.data] == [
        (2, "invalid_json_line"),
        (3, "duplicate_custom_id"),
        (4, "mismatched_endpoint"),
        (5, "invalid_request"),
    ]
    too_long = run(client, ["", line("b", chat_model, "1" * 5000)])
    assert (too_long.status, [each.line for each in too_long.errors.data]) == ("failed", [2])
    assert [each.id for each in client.batches.list(limit=1)][:2] == [too_long.id, batch.id]


def new_batch(stack, lines):
    form = {"purpose": "batch", "file": (io.BytesIO(jsonl(lines)), "a.jsonl")}
    file = stack.http.post("/openai/v1/files", data=form).json
    return {"input_file_id": file["id"], "endpoint": "/v1/completions", "completion_window": "24h"}


def create(stack, lines):
    return Batch.model_validate(stack.http.post("/openai/v1/batches", json=new_batch(stack, lines)).json)


def results(stack, lines):
    """The batch once it has ended, and the responses of its output and error files by `custom_id`."""
    url = f"/openai/v1/batches/{create(stack, lines).id}"
    stack.work()
    batch = Batch.model_validate(stack.http.get(url).json)
    files = (
        stack.http.get(f"/openai/v1/files/{each}/content", buffered=True).data if each else b""
        for each in (batch.output_file_id, batch.error_file_id)
    )
    return batch, *({each["custom_id"]: each["response"] for each in map(json.loads, f.splitlines())} for f in files)


@pytest.mark.both_databases
def test_a_fault_of_one_line_fails_that_line_alone(stack):
    def own(name, text, **more):
        return line(name, stack.model, text, "/v1/completions", **{"n": 2, "seed": 3, "echo": True, **more})

    def texts(answers):
        return {name: [choice["text"] for choice in each["body"]["choices"]] for name, each in answers.items()}

    twice = {"pplm": {"template": "{text}" * 60}}
    good = [own("a", "The lake"), own("b", ["A", "The moon"]), own("c", "Sea"), own("d", "", **twice)]
    bad = {
        "long": (own("long", "1" * 5000), "context_length_exceeded"),
        "half": (own("half", ["A", "1" * 5000]), "context_length_exceeded"),
        "alone": (own("alone", "1" * 5000, n=1), "context_length_exceeded"),
        "template": (own("template", "1" * 5000, **twice), "invalid_value"),
        "nul": (own("nul", "a\0b"), "invalid_value"),
        "surrogate": (own("surrogate", "a\ud83d"), "invalid_value"),
        "nan": (own("nan", "A", temperature=float("nan")), "invalid_value"),
        "raw": (json.dumps(own("raw", "a~b")).replace("~", "\0"), "invalid_json_line"),
        "id\0\ud83d": (own("id\0\ud83d", "A"), "invalid_request"),
        "url": (own("url", "A") | {"url": "/v1/embeddings"}, "mismatched_endpoint"),
        None: ("[1]", "invalid_request"),
    }
    faulty = [each for each, _ in bad.values()]
    batch, answers, errors = results(stack, [faulty[0], *good[:2], *faulty[1:], *good[2:]])
    assert batch.status == "completed"
    assert batch.request_counts.model_dump() == {"total": 15, "completed": 4, "failed": 11}
    assert {name: each["body"]["error"]["code"] for name, each in errors.items()} == {
        name: code for name, (_, code) in bad.items()
    }
    assert texts(answers) == texts(results(stack, good)[1])
    stack.http.delete(f"/openai/v1/files/{batch.error_file_id}")
    assert batches.refused_requests(stack.database, batch.id.removeprefix("batch_")) == []


@pytest.mark.both_databases
def test_a_repeated_idempotency_key_gives_one_batch(stack, monkeypatch):
    def post(body, key="one"):
        return stack.app.test_client().post("/openai/v1/batches", json=body, headers={"Idempotency-Key": key})

    new, both = new_batch(stack, [line("a", "gpt2", "A", "/v1/completions")]), Barrier(2)
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(openai_batches, "read_batch", lambda *given: (both.wait(30), batch_input.read_batch(*given))[1])
        first, second = (each.json["id"] for each in pool.map(post, [new, new]))
    assert first == second and len(stack.http.get("/v1/jobs").json["items"]) == 1
    assert post(new, "two").json["id"] != first
    assert [each["id"] for each in stack.http.get("/openai/v1/batches").json["data"]][1:] == [first]
    stack.http.delete(f"/openai/v1/files/{new['input_file_id']}")
    assert post(new).json["id"] == first
    changed = post(new | {"metadata": {"a": "b"}})
    assert (changed.status_code, changed.json["error"]["code"]) == (409, "idempotency_conflict")


@pytest.mark.slow
def test_the_fingerprint_follows_the_weights_and_not_their_folder(make_stack, tiny_model, tmp_path):
    copy = str(shutil.copytree(tiny_model, tmp_path / "copy"))
    stack = make_stack(extra_models=(copy,))

    def fingerprint(model):
        return results(stack, [line("a", model, "A", "/v1/completions")])[1]["a"]["body"]["system_fingerprint"]

    assert fingerprint(copy) == (before := fingerprint(tiny_model))
    weights = Path(copy, "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert fingerprint(copy) != before


@pytest.mark.both_databases
def test_a_cancelled_batch_keeps_its_answers_and_lists_the_rest(stack):
    lines = [
        line(name, model, "A", "/v1/completions", echo=True) for name, model in (("a", stack.model), ("b", "gpt2"))
    ]
    url = f"/openai/v1/batches/{create(stack, lines).id}"
    stack.work(1)
    batch = Batch.model_validate(stack.http.post(f"{url}/cancel").json)
    assert (batch.status, batch.request_counts.completed, batch.request_counts.failed) == ("cancelled", 1, 1)
    answer, error = (
        json.loads(stack.http.get(f"/openai/v1/files/{each}/content", buffered=True).data)
        for each in (batch.output_file_id, batch.error_file_id)
    )
    assert (answer["custom_id"], answer["response"]["body"]["choices"][0]["text"][0]) == ("a", "A")
    assert (error["custom_id"], error["error"]["code"]) == ("b", "batch_cancelled")
    stack.http.delete(f"/v1/jobs/{batch.pplm['jobs'][0]}")
    assert stack.http.get(url).json["status"] == "expired"


@pytest.mark.parametrize("limit", ["JOBS", "REQUESTS"])
def test_a_batch_is_taken_at_a_limit_and_fails_past_it(stack, monkeypatch, limit):
    monkeypatch.setattr(batch_input, limit, 2)
    lines = [line(str(at), "gpt2", "A", "/v1/completions", max_tokens=at) for at in (1, 2, 3)]
    assert create(stack, lines[:2]).status == "in_progress"
    assert [(each.code, each.line) for each in create(stack, lines).errors.data] == [("limit_exceeded", 3)]
