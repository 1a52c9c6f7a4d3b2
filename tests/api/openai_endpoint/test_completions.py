"""Models, completions and chats, through OpenAI's own client."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Literal

import openai
import pydantic
import pytest
import torch
from openai.types import Completion
from openai.types.chat.completion_create_params import CompletionCreateParamsBase as ChatParameters
from openai.types.completion_create_params import CompletionCreateParamsBase as CompletionParameters

from pplm_api.openai import completions
from pplm_api.openai.requests import ChatRequest, CompletionRequest
from pplm_api.openai.watcher import WAITING
from pplm_api.services import TURNS
from tests.support.forks import TOKEN
from tests.support.models import stock_model, tiny_tokenizer
from tests.support.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]  # as the SDK calls plain completions

HELLO = [{"role": "user", "content": "Hello"}]
SEA = {"pplm": {"attributes": [{"name": "sea", "words": ["coral", "reef", "tide"], "weight": 4}]}}


def exactly(tokens):
    return {"max_tokens": tokens, "extra_body": {"pplm": {"decoding": {"min_new_tokens": tokens}}}}


def jobs(served, status):
    return served.http.get("/v1/jobs", params={"status": status, "limit": 1000}).json()["items"]


def test_models_are_listed_and_found_by_name(client, chat_model):
    assert [model.id for model in client.models.list()] == [chat_model, "openai-community/gpt2"]
    assert client.models.retrieve("openai-community/gpt2").id == client.models.retrieve("gpt2").id
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("gpt-4o")


def test_a_completion_is_a_job_whose_spec_repeats_it(client, served, chat_model):
    reply = client.completions.create(model=chat_model, prompt=["The moon", "A"], n=2, seed=5, user="ann", **exactly(6))
    job = served.job(reply.pplm["job"])
    assert (job["status"], job["metadata"]) == ("succeeded", {"user": "ann"})
    again = served.submit({"spec": served.http.get(f"/v1/jobs/{job['id']}/spec").json()})
    wait_for(lambda: served.job(again)["status"] == "succeeded")
    texts = [
        json.loads(line)["completion"] for line in served.http.get(f"/v1/jobs/{again}/export").content.splitlines()
    ]

    assert [(each.index, each.text, each.finish_reason) for each in reply.choices] == [
        (at, text, "length") for at, text in enumerate(texts)
    ]
    assert len(set(texts)) == 4
    # Each prompt has a start token, and " moon" is one token.
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (5 + 2, 24, 31)


def test_a_seed_repeats_a_chat_and_the_field_pplm_steers_it(client, chat_model):
    def chat(seed, **more):
        messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": [text]}]
        return client.chat.completions.create(
            model=chat_model, messages=messages, max_tokens=20, seed=seed, n=4, **more
        )

    def words(reply):
        return sum(each.message.content.count(word) for each in reply.choices for word in ("coral", "reef", "tide"))

    text = {"type": "text", "text": "Hello"}
    plain, steered = chat(-1), chat(-1, extra_body=SEA)
    assert plain.choices == chat(-1).choices != chat(2).choices
    assert words(steered) > words(plain)
    assert steered.choices[0].pplm["scores"]["attributes"].keys() == {"sea"}


def test_greedy_text_and_its_logprobs_are_the_stock_model_s(client, chat_model):
    (choice,) = client.completions.create(
        model=chat_model, prompt="The lake", temperature=0, max_tokens=8, logprobs=2
    ).choices
    tokens, expected = [0, *tiny_tokenizer()("The lake")["input_ids"]], []
    for _ in range(8):
        best = stock_model("llama")(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).max(0)
        tokens, expected = [*tokens, best.indices.item()], [*expected, best.values.item()]

    assert choice.text == tiny_tokenizer().decode(tokens[-8:]).rstrip("\ufffd") == "".join(choice.logprobs.tokens)
    assert choice.logprobs.token_logprobs == pytest.approx(expected, abs=1e-3)
    assert [max(top.values()) for top in choice.logprobs.top_logprobs] == choice.logprobs.token_logprobs
    assert choice.logprobs.text_offset[0] == len("The lake")


def test_the_tokens_after_a_prompt_s_last_space_spell_the_text(client, chat_model):
    (choice,) = client.completions.create(model=chat_model, prompt="The ", seed=0, logprobs=0, **exactly(3)).choices
    assert "".join(choice.logprobs.tokens) == choice.text


def test_a_chat_s_logprobs_are_the_same_whole_and_streamed(client, chat_model):
    asked = {"model": chat_model, "messages": HELLO, "seed": 1, "logprobs": True, "top_logprobs": 3, **exactly(5)}
    whole = client.chat.completions.create(**asked).choices[0].logprobs.content
    pieces = [chunk.choices[0].logprobs for chunk in client.chat.completions.create(**asked, stream=True)]
    assert [token for piece in pieces if piece for token in piece.content] == whole
    assert [len(token.top_logprobs) for token in whole] == [3] * 5


def test_a_stream_comes_in_pieces_that_make_up_the_whole_reply(client, chat_model):
    asked = {"model": chat_model, "messages": HELLO, "seed": 3, "n": 2, **exactly(300)}
    whole = client.chat.completions.create(**asked)
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        pieces = [event for event in stream if event.type == "content.delta" and event.delta]
        streamed = stream.current_completion_snapshot
    assert len(pieces) > 4
    assert [(each.message.content, each.finish_reason) for each in streamed.choices] == [
        (each.message.content, "length") for each in whole.choices
    ]
    assert streamed.usage == whole.usage
    assert streamed.system_fingerprint == whole.system_fingerprint and whole.system_fingerprint.startswith("fp_")


def test_a_text_ends_before_a_stop_string_and_follows_an_echoed_prompt(client, served, chat_model):
    asked = {"model": chat_model, "prompt": "The lake", "seed": 2, "max_tokens": 30}
    text = client.completions.create(**asked).choices[0].text
    asked |= {"stop": text[12:15], "echo": True}
    (choice,) = client.completions.create(**asked).choices
    assert (choice.text, choice.finish_reason) == ("The lake" + text[: text.index(asked["stop"])], "stop")

    response = served.http.post("/openai/v1/completions", json=asked | {"stream": True})
    *events, done = (each.removeprefix("data: ") for each in response.text.strip().split("\n\n"))
    assert (response.headers["Content-Type"].split(";")[0], done) == ("text/event-stream", "[DONE]")
    assert "".join(json.loads(each)["choices"][0]["text"] for each in events) == choice.text
    assert Completion.model_validate_json(events[-1]).choices[0].finish_reason == "stop"


def test_a_response_format_gives_json_that_the_sdk_parses(client, chat_model):
    class Verdict(pydantic.BaseModel):
        mood: Literal["glad", "sad"]
        sure: bool

    reply = client.chat.completions.parse(model=chat_model, messages=HELLO, response_format=Verdict, seed=0)
    assert isinstance(reply.choices[0].message.parsed, Verdict)
    loose = {"response_format": {"type": "json_object"}, "max_tokens": 20, "seed": 0}
    assert (
        client.chat.completions.create(model=chat_model, messages=HELLO, **loose).choices[0].message.content[0] == "{"
    )


@pytest.mark.parametrize(("ours", "theirs"), [(ChatRequest, ChatParameters), (CompletionRequest, CompletionParameters)])
def test_every_parameter_of_the_sdk_is_honoured_or_refused_by_name(ours, theirs):
    assert theirs.__annotations__.keys() - ours.model_fields.keys() - ours.unsupported.keys() == set()


@pytest.mark.parametrize(
    ("change", "parameter", "code"),
    [
        ({"logit_bias": {"1": 5}}, "logit_bias", "unsupported_parameter"),
        ({"tools": [{"type": "function"}]}, "tools", "unsupported_parameter"),
        (
            {"messages": [{"role": "user", "content": [{"type": "file"}]}]},
            "messages[0].content",
            "unsupported_parameter",
        ),
        ({"temprature": 1}, "temprature", "unknown_parameter"),
        ({"n": 0}, "n", "invalid_value"),
        ({"stop": ["", "a"]}, "stop[0]", "invalid_value"),
        ({"messages": [{"role": "system", "content": "Hi"}]}, "messages", "invalid_value"),
        ({"model": "gpt2"}, "messages", "invalid_value"),
        ({"model": "gpt-4o"}, "model", "model_not_found"),
        ({"pplm": {"attributes": [{"name": "spaec"}]}}, "pplm.attributes[0].name", "invalid_value"),
        ({"pplm": {"decoding": {"top_k": -1}}}, "pplm.decoding.top_k", "invalid_value"),
        ({"messages": [{"role": "user", "content": "1" * 4200}]}, "messages", "context_length_exceeded"),
        (
            {"messages": [{"role": "user", "content": "1" * 4200}], "stream": True},
            "messages",
            "context_length_exceeded",
        ),
    ],
)
def test_a_bad_request_is_refused_by_its_parameter(client, chat_model, change, parameter, code):
    with pytest.raises(openai.NotFoundError if code == "model_not_found" else openai.BadRequestError) as refusal:
        client.chat.completions.create(model=chat_model, messages=HELLO, extra_body=change)
    assert (refusal.value.param, refusal.value.code, refusal.value.type) == (parameter, code, "invalid_request_error")
    assert refusal.value.body["message"].startswith(parameter)


def test_parameters_that_ask_for_nothing_are_taken(client, chat_model):
    idle = {"frequency_penalty": 0.0, "logit_bias": {}, "tools": [], "stop": None, "top_logprobs": None, "store": False}
    first = client.chat.completions.create(model=chat_model, messages=HELLO, max_completion_tokens=2, **idle)
    messages = [*HELLO, first.choices[0].message.model_dump() | {"content": "Hi"}, *HELLO]
    assert client.chat.completions.create(model=chat_model, messages=messages, max_tokens=2).usage.prompt_tokens > 20


def test_a_wrong_key_and_a_missing_route_have_openai_s_errors(client):
    with pytest.raises(openai.AuthenticationError) as refusal:
        client.with_options(api_key="wrong").models.list()
    assert refusal.value.code == "invalid_api_key"
    with pytest.raises(openai.NotFoundError, match="chat/completions"):
        client.embeddings.create(model="gpt2", input="A")


def test_concurrent_requests_get_the_texts_that_they_get_alone(client, chat_model):
    def complete(at):
        more = {"extra_body": SEA} if at % 3 == 0 else {}
        reply = client.completions.create(model=chat_model, prompt="sea" * at, seed=at, max_tokens=4 + at, **more)
        return reply.choices[0].text

    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(complete, range(12)))
    assert together[::3] + together[1::5] == [complete(at) for at in (0, 3, 6, 9, 1, 6, 11)]


def test_a_stream_that_is_closed_cancels_its_job(client, served, chat_model):
    with client.chat.completions.create(model=chat_model, messages=HELLO, stream=True, **exactly(4096)) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
    job_id = stream.response.headers["X-Request-Id"]
    wait_for(lambda: served.job(job_id)["status"] != "running", 30)
    assert served.job(job_id)["status"] == "cancelled"


def test_waiting_requests_hold_up_no_other_route_and_are_cancelled_when_their_clients_go(client, served, chat_model):
    body = b'{"model": "gpt2", "prompt": "A"}'
    headers = f"Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with ExitStack() as sockets:
        for _ in range(2 * TURNS):
            opened = sockets.enter_context(socket.create_connection(("127.0.0.1", served.port)))
            opened.sendall(
                f"POST /openai/v1/completions HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode() + body
            )
        wait_for(lambda: len(jobs(served, "queued")) == 2 * TURNS, 30)
        assert client.completions.create(model=chat_model, prompt="A", max_tokens=1).choices
    wait_for(lambda: not jobs(served, "queued"), 30)


def test_a_request_that_no_worker_can_take_says_so_and_one_too_many_is_refused(stack, monkeypatch):
    asked = {"model": "gpt2", "prompt": "A"}
    monkeypatch.setattr(completions, "NO_WORKER_SECONDS", 0)
    response = stack.http.post("/openai/v1/completions", json=asked)
    assert (response.status_code, response.json["error"]["code"]) == (503, "no_worker")

    watcher = stack.app.extensions["pplm"].watcher
    watches = [watcher.open() for _ in range(WAITING)]
    assert stack.http.post("/openai/v1/completions", json=asked).status_code == 429
    assert [job["status"] for job in stack.http.get("/v1/jobs").json["items"]] == ["cancelled"]
    list(map(watcher.close, watches))


def test_a_chat_takes_what_other_servers_take_and_has_no_limit_but_its_context(client, served, chat_model):
    def reply(**given):
        endless = {"pplm": {"decoding": {"stop_at_eos": False}}} | given.pop("extra_body", {})
        messages = [{"role": "user", "name": "ann", "content": "1" * 3600}]
        return client.chat.completions.create(model=chat_model, messages=messages, seed=1, extra_body=endless, **given)

    def text(**given):
        return reply(max_tokens=24, **given).choices[0].message.content

    assert 4195 <= reply(reasoning_effort="low").usage.total_tokens <= 4201
    assert text() == text(temperature=0.7, extra_body={"top_k": 20}) != text(temperature=1, extra_body={"top_k": 50})
    assert text(temperature=0) == text(extra_body={"top_k": 1}) != text(temperature=0, frequency_penalty=2)
