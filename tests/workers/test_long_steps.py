"""Embedding and training give way to a more urgent job, and come out the same."""

from itertools import count

import pytest
import torch
from sqlalchemy import select

from pplm.jobs.embed import embedding
from pplm.jobs.embed import pipeline as embed
from pplm.jobs.generate import pipeline as generate
from pplm.jobs.train_generator import pipeline as train_generator
from pplm.models.trained.vae.backbone import LatentBackbone
from pplm.store import tables
from pplm_workers import worker
from pplm_workers.runtime.heartbeat import Heartbeat, Stopping
from tests.support.generators import REVIEWS, small_vaes
from tests.support.models import word_examples

VAE = {"name": "vae", "examples": REVIEWS[::4], "from_scratch": True, "latent_size": 4, "steps": 3, "seed": 0}
EMBED = {"model": "vae", "prompts": [f"The soup {'here ' * (at * 3 % 7)}" for at in range(7)]}
PLAIN = {"prompts": ["A"], "conditions": [{"name": "plain"}]}


@pytest.fixture
def stack(stack):
    with small_vaes():
        yield stack


def submit(stack, kind, spec):
    return stack.http.post("/v1/jobs", json={"kind": kind, "spec": spec}).json["id"]


def outcome(stack, job_id):
    stack.work()
    job = stack.job(job_id)
    return {**job["result"], "version": None}, stack.samples(job_id) if job["kind"] == "embed" else job["curve"]


@pytest.mark.both_databases
def test_embedding_goes_on_from_its_checkpoint(stack, monkeypatch):
    monkeypatch.setattr(embedding, "PROMPTS_A_CHUNK", 2)
    outcome(stack, submit(stack, "train_vae", VAE))
    expected, real, batches = outcome(stack, submit(stack, "embed", EMBED)), LatentBackbone.embeddings, []

    def stopped_once(backbone, requests):
        batches.append(len(requests))
        if len(batches) == 3:
            raise Stopping
        return real(backbone, requests)

    monkeypatch.setattr(embed, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(LatentBackbone, "embeddings", stopped_once)
    assert outcome(stack, submit(stack, "embed", EMBED)) == expected and batches == [2, 2, 2, 2, 1]
    with stack.database.read() as connection:
        assert not connection.execute(select(tables.checkpoints)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "phase"),
    [("embed", "prepare"), ("train_vae", "finish"), ("train_classifier", "work"), ("train_classifier", "finish")],
)
def test_a_long_step_pauses_for_a_more_urgent_job(stack, monkeypatch, kind, phase):
    if kind == "embed":
        outcome(stack, submit(stack, "train_vae", VAE))
    head = {"name": "kind", "model": stack.model, "examples": word_examples()[::9], "seed": 0}
    spec = {"embed": EMBED, "train_vae": VAE, "train_classifier": head}[kind]
    expected, urgent, seen, checks = outcome(stack, submit(stack, kind, spec)), [], [], count()
    check, finish = Heartbeat.raise_if_cancelled, generate.GeneratePipeline.finish

    def check_and_submit(heartbeat):
        if (heartbeat.lease.kind, heartbeat.lease.phase) == (kind, phase):
            seen.extend(stack.job(each)["status"] for each in urgent)
            if next(checks) == 4:
                urgent.append(stack.submit(1, **PLAIN))
        check(heartbeat)

    monkeypatch.setattr(worker, "TURN_SECONDS", 0)
    monkeypatch.setattr(Heartbeat, "raise_if_cancelled", check_and_submit)
    # Loading a model may draw from torch's own generator too.
    monkeypatch.setattr(generate.GeneratePipeline, "finish", lambda *step: (torch.rand(9), finish(*step))[1])
    assert outcome(stack, submit(stack, kind, spec)) == expected and "succeeded" in seen


@pytest.mark.parametrize(("priority", "steps"), [(1, 1), (0, 3)])
def test_a_large_model_s_slice_ends_early_for_a_more_urgent_job_only(stack, monkeypatch, priority, steps):
    monkeypatch.setattr(train_generator, "SLICE_SECONDS", 1e-6)
    monkeypatch.setattr(train_generator, "_SLICE_BYTES", 1e-6)
    monkeypatch.setattr(train_generator, "_PROGRESS_SECONDS", 0)
    job_id, resumed = submit(stack, "train_vae", VAE), train_generator.TrainingPipeline._resumed
    monkeypatch.setattr(
        train_generator.TrainingPipeline, "_resumed", lambda *step: stack.submit(priority, **PLAIN) and resumed(*step)
    )
    stack.work(2)
    assert stack.job(job_id)["progress"]["done"] == steps


@pytest.mark.parametrize(("priority", "status"), [(1, "succeeded"), (0, "queued")])
def test_a_slow_chunk_of_text_pauses_for_a_more_urgent_job_only(stack, monkeypatch, priority, status):
    spec, waiting, seen, check = {**PLAIN, "samples_per_prompt": 2}, [], [], Heartbeat.raise_if_cancelled
    expected, slow = stack.samples(stack.run(**spec)), stack.submit(**spec)

    def check_and_submit(heartbeat):
        if (heartbeat.lease.job_id, heartbeat.lease.phase) == (slow, "work"):
            seen.extend(stack.job(each)["status"] for each in waiting)
            waiting[:] = waiting or [stack.submit(priority, **PLAIN)]
        check(heartbeat)

    monkeypatch.setattr(worker, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(worker, "TURN_SECONDS", 0)
    monkeypatch.setattr(Heartbeat, "raise_if_cancelled", check_and_submit)
    stack.work()
    assert seen[-1] == status and stack.samples(slow) == expected
