"""What a build does on a worker: scoring trimmed texts, giving way, and running out of memory."""

import resource
from pathlib import Path

import pytest

from pplm.datasets import pool
from pplm.jobs.build_dataset import pipeline as build_dataset
from pplm.jobs.build_dataset import rescoring
from pplm.store.queue import workers
from pplm_workers import worker
from pplm_workers.runtime import headroom
from tests.support.made_up import made_up_job, scores
from tests.support.models import tiny_tokenizer, word_examples

PLAIN = {"prompts": ["A"], "conditions": [{"name": "plain"}]}


def two_samples(stack, **spec):
    return made_up_job(stack, [{"completion": " a"}, {"completion": " b"}], **PLAIN | {"samples_per_prompt": 2} | spec)


@pytest.fixture
def shorter(make_stack, monkeypatch):
    """A stack, a job, and the same job cut to fewer tokens. Trimming is made to give the shorter job's texts."""
    stack = make_stack()
    head = {"name": "kind", "model": stack.model, "examples": word_examples()}
    stack.http.post("/v1/jobs", json={"kind": "train_classifier", "spec": head})
    stack.work()
    rankers = [{"name": "kind", "label": word_examples()[0]["label"]}, {"name": "d", "description": "a sky"}]
    spec = {
        "conditions": [{"name": "plain", "selection": {"rank_by": rankers}}],
        "prompts": ["The lake", "A"],
        "batch_size": 4,
        "seed": 1,
    }
    decoding = {"stop_at_eos": False, "top_k": 0}
    whole, cut = (stack.run(**spec, samples_per_prompt=12, decoding=decoding | {"max_new_tokens": n}) for n in (9, 4))
    pairs = [(a["completion"], b) for a, b in zip(stack.samples(whole), stack.samples(cut), strict=True)]
    # A token may hold part of a character, and then the text does not show where the shorter sample ends.
    short = {text: each for text, each in pairs if tiny_tokenizer().decode(each["token_ids"][-1]).isalnum()}
    monkeypatch.setattr(pool, "whole_sentences", lambda text, _: short[text]["completion"] if text in short else "")
    assert len(short) >= 2
    return stack, whole, {each["index"]: each["scores"] for each in short.values()}


def flat(scores):
    return {"perplexity": scores["perplexity"], "distinct": scores["distinct"], **scores["attributes"]}


@pytest.mark.slow
def test_trimmed_rows_are_scored_and_filtered_as_they_stand_and_only_once(shorter, monkeypatch):
    stack, job, expected = shorter
    rows = stack.rows(stack.build([job], trim_to_sentence=True, dedupe="none"))
    assert {row["index"]: flat(row["scores"]) for row in rows} == {
        index: pytest.approx(flat(scores), rel=1e-3) for index, scores in expected.items()
    }
    best, second, *_ = sorted(expected, key=lambda index: expected[index]["perplexity"])
    bound = (expected[best]["perplexity"] + expected[second]["perplexity"]) / 2
    with monkeypatch.context() as patch:
        patch.setattr(build_dataset, "build", lambda *_: bytearray(2**60))
        failed = stack.build([job], trim_to_sentence=True, filters={"max_perplexity": bound}, extends=False)
    assert failed["error"]["code"] == "out_of_memory" and "more memory and resume" in failed["error"]["detail"]
    with monkeypatch.context() as patch:
        patch.setattr(rescoring, "rescored", None)  # the checkpoints have them
        stack.http.post(f"/v1/jobs/{failed['id']}/resume")
        stack.work()
    assert [row["index"] for row in stack.rows(stack.job(failed["id"]))] == [best]

    other = worker.Worker(stack.settings.model_copy(update={"models": ("gpt2",)}), stack.database, stack.broker)
    passed = stack.submit_build([job], trim_to_sentence=True, dedupe="none", extends=False).json["id"]
    other.work(), other.work()
    assert stack.job(passed)["status"] == "running"
    stack.work()
    assert stack.rows(stack.job(passed)) == rows
    workers.retire(stack.database, stack.worker.profile.name)
    alone = stack.submit_build([job], trim_to_sentence=True, extends=False).json["id"]
    other.work(), other.work()
    assert "keep the scores of their whole samples. No live worker serves" in stack.job(alone)["warnings"][0]


@pytest.mark.both_databases
def test_a_long_build_gives_way_to_a_more_urgent_job_but_not_to_a_lesser(stack, monkeypatch):
    source, seen = two_samples(stack), {}
    monkeypatch.setattr(worker, "TURN_SECONDS", 0)
    real = build_dataset.build

    def build(pool, stopped, check):
        jobs = {priority: stack.submit(priority, **PLAIN) for priority in (1, -1)}
        check()
        seen.update({priority: stack.job(each)["status"] for priority, each in jobs.items()})
        return real(pool, stopped, check)

    monkeypatch.setattr(build_dataset, "build", build)
    assert len(stack.rows(stack.build([source]))) == 2 and seen == {1: "succeeded", -1: "queued"}


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="only Linux tells what a process has taken")
def test_a_build_stops_short_of_the_worker_s_memory_limit_and_says_so(make_stack, monkeypatch):
    source = two_samples(stack := make_stack())
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    monkeypatch.setattr(headroom, "_SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(resource, "getrlimit", lambda limit: (size if limit == resource.RLIMIT_AS else -1, -1))
    assert stack.build([source])["error"]["code"] == "out_of_memory"


def test_a_build_warns_of_labels_and_prompts_that_would_mislead(make_stack):
    stack = make_stack()
    away = [{"name": "space", "attributes": [{"name": "space", "direction": "away"}]}, {"name": "cafe\u0301"}]
    job = made_up_job(
        stack,
        [{"condition": "space", "scores": scores(space=0)}, {"condition": "cafe\u0301", "completion": "b"}],
        prompts=["A"],
        conditions=away,
    )
    build = stack.build([job], test=[{"text": "x", "label": "caf\xe9"}])
    assert {row["label"] for row in stack.rows(build)} == {"not space", "cafe\u0301"} and "steers away" in build[
        "warnings"
    ][0]
    assert not stack.submit_build([job], label_map={"space": "space"}).json["warnings"]
    stack.work()
    for prompt, warns in [
        ("Q: a\nA: b\nQ: c\nA:", True),
        ("Tweet: hi. Tweet:", True),
        ("Dear Sir,\n\nI write:", False),
    ]:
        job = stack.submit(prompts=[prompt])
        assert any("text_from" in each for each in stack.submit_build([job]).json["warnings"]) == warns
        assert not stack.submit_build([job], text_from="full").json["warnings"]
