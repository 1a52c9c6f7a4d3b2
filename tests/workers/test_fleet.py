"""An uneven fleet. The workers are in this process and take turns, with the bad ones first."""

import copy
import shutil
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from unittest.mock import patch

import pytest
import torch
from click.testing import CliRunner
from sqlalchemy import text, update

from pplm.cli import main
from pplm.jobs.generate.generation import Generation
from pplm.models import loading, memory
from pplm.models.pretrained import files
from pplm.store import tables
from pplm.store.database import now
from pplm.store.queue import leases, workers
from pplm_workers.runtime import sweeper
from tests.support.models import stock_model
from tests.support.servers import wait_for

pytestmark = pytest.mark.both_databases
MODEL = "./m"


def refusing(error):
    def refuse(*_, **__):
        raise error

    return refuse


class Fleet:
    """Each worker has a folder of its own, which stands for its machine."""

    def __init__(self, stack, folder, monkeypatch):
        self.stack, self._folder, self._monkeypatch, self.members = stack, folder, monkeypatch, {}

    def add(self, name):
        shutil.copytree(self.stack.model, own := self._folder / name / "m")
        settings, patches = {}, []
        match name.rstrip("0123456789"):
            case "offline":
                patches = [(files.AutoConfig, "from_pretrained", refusing(OSError("Network is unreachable")))]
            case "lacking":
                shutil.rmtree(own)
            case "other weights":
                (model := copy.deepcopy(stock_model())).lm_head.weight.mul_(2)
                model.save_pretrained(own)
            case "small":
                patches = [(memory, "total_memory", lambda _: 1_000)]
            case "narrow":
                settings = {"dtype": "bfloat16"}
                patches = [(memory, "total_memory", lambda _: 3 * stock_model().num_parameters())]
            case "outdated":
                patches = [(Generation, "__init__", refusing(KeyError("unheard of")))]
        self._monkeypatch.chdir(own.parent)
        self.members[name] = self.stack.new_worker(name, **settings), patches
        return self.members[name][0]

    def remove(self, name):
        workers.retire(self.stack.database, self.members.pop(name)[0].claimant.name)

    @contextmanager
    def on(self, name):
        self._monkeypatch.chdir(self._folder / name)
        worker, patches = self.members[name]
        with ExitStack() as own:
            for each in patches:
                own.enter_context(patch.object(*each))
            worker.look_around()
            yield worker

    def turn(self, *names):
        for name in names or self.members:
            with self.on(name) as worker:
                worker.work()

    def finish(self, job_id):
        wait_for(lambda: self.turn() or self.stack.job(job_id)["finished_at"])
        return self.stack.job(job_id)

    def run(self, **spec):
        return self.finish(self.stack.submit(model=MODEL, **spec))

    def declined(self):
        return {each["name"]: each["declined"] for each in self.stack.http.get("/v1/workers").json["items"]}


@pytest.fixture
def fleet(make_stack, database_url, tmp_path, monkeypatch):
    return Fleet(make_stack(database_url=database_url, models=(MODEL,), dtype="float32"), tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("offline", "Network is unreachable"),
        ("lacking", "this machine has no such folder"),
        ("other weights", "has changed"),
        ("small", "its weights take"),
        ("narrow", "began in float32"),
        ("outdated", "KeyError"),
    ],
)
def test_a_bad_worker_changes_no_job_and_shows_its_cause(fleet, kind, words):
    fleet.add("good1"), fleet.add("good2")
    expected = fleet.stack.samples(fleet.run()["id"])
    fleet.add(kind)
    fleet.members = dict(reversed(fleet.members.items()))
    for job in (fleet.run(), fleet.run()):
        assert (job["status"], job["warnings"], fleet.stack.samples(job["id"])) == ("succeeded", [], expected)
    (cause,) = (declined := fleet.declined()).pop(kind)
    assert words in cause["detail"] and cause["model"] == MODEL and not any(declined.values())


@pytest.mark.parametrize(("samples", "messages"), [(2, 2), (9, 3)])
def test_a_plan_wakes_a_worker_for_each_of_its_chunks(fleet, samples, messages):
    for name in ("good1", "good2", "good3"):
        fleet.add(name)
    alone = {"prompts": ["A"], "conditions": [{"name": "plain"}], "batch_size": 1}
    fleet.stack.submit(model=MODEL, samples_per_prompt=samples, decoding={"stop_at_eos": False}, **alone)
    with patch.object(fleet.stack.broker, "wake") as wake:
        fleet.turn("good1")
    assert wake.call_count == messages


def test_a_worker_leaves_a_model_that_it_declined_to_others_for_as_long_as_there_are_any(fleet):
    bad, _ = fleet.add("offline"), fleet.add("good")
    fleet.run()
    job_id = fleet.stack.submit(model=MODEL)
    with fleet.on("offline"):
        assert leases.claimable_model(fleet.stack.database, bad.claimant) is None
    fleet.remove("good")
    assert fleet.finish(job_id)["error"]["code"] == "model_unavailable"


def test_a_job_that_no_worker_can_run_names_each_and_its_cause_and_can_be_resumed(fleet):
    for name in ("offline1", "offline2", "small"):
        fleet.add(name)
    detail = (job := fleet.run())["error"]["detail"]
    assert "unreachable (Workers offline1, offline2.)" in detail and "more free. (Worker small.)" in detail
    fleet.members["small"][1].clear()
    fleet.stack.http.post(f"/v1/jobs/{job['id']}/resume")
    assert fleet.finish(job["id"])["status"] == "succeeded"


def test_a_job_outlasts_the_restart_of_its_only_good_worker_but_not_its_loss(fleet, monkeypatch):
    fleet.add("good"), (sweeps := sweeper.Sweeper(fleet.add("offline")))
    job_id = fleet.stack.submit(model=MODEL)
    fleet.turn("good"), fleet.remove("good"), fleet.turn(), sweeps.sweep(), sweeps.sweep()
    assert (job := fleet.stack.job(job_id))["status"] == "running" and "unreachable" in job["waiting"]
    monkeypatch.setattr(sweeper, "RESTART_LEASES", 0)
    sweeps.sweep()
    assert "(Worker offline.)" in fleet.stack.job(job_id)["error"]["detail"]


@pytest.mark.parametrize("better", [{"device": "cuda:0"}, {"version": "99.0.0"}])
def test_a_job_begins_on_a_gpu_and_on_the_newest_release_while_one_is_alive(fleet, better):
    profile = fleet.add("good").profile.model_copy(update={"name": "better", **better})
    workers.announce(fleet.stack.database, profile, 60)
    job_id = fleet.stack.submit(model=MODEL)
    fleet.turn()
    assert fleet.stack.job(job_id)["status"] == "queued"
    workers.retire(fleet.stack.database, "better")
    assert fleet.finish(job_id)["status"] == "succeeded"


def test_a_job_does_not_begin_on_other_weights_while_the_usual_workers_may_be_restarting(fleet):
    def fall_silent(seconds):
        with fleet.stack.database.write() as connection:
            ended = now(connection) - timedelta(seconds=seconds)
            life = {
                "started_at": ended - timedelta(hours=1),
                "seen_at": ended - timedelta(seconds=30),
                "expires_at": ended,
            }
            connection.execute(update(tables.workers).where(tables.workers.c.name.startswith("good")).values(life))
        fleet.turn("other weights")
        return fleet.stack.job(job_id)["status"]

    fleet.add("other weights"), fleet.add("good1"), fleet.add("good2")
    job_id = fleet.stack.submit(model=MODEL)
    assert [fall_silent(seconds) for seconds in (1, 121)] == ["queued", "running"]


def test_a_worker_that_cannot_rescore_hands_a_build_on(fleet, monkeypatch):
    def rows():
        build = fleet.finish(fleet.stack.submit_build([job_id], trim_to_sentence=True, extends=False).json["id"])
        return build["warnings"], [(row["text"], row["scores"]) for row in fleet.stack.rows(build)]

    fleet.add("good")
    monkeypatch.setattr("pplm.datasets.pool.whole_sentences", lambda text, _: text[:-1])
    job_id = fleet.run()["id"]
    expected = rows()
    fleet.add("offline1"), fleet.add("offline2")
    fleet.members = dict(reversed(fleet.members.items()))
    assert rows() == expected and any(fleet.declined().values())
    fleet.remove("good")
    assert any("could not be run" in each for each in rows()[0])


def test_work_that_a_worker_stored_with_other_threads_is_reported_even_if_it_then_dies(fleet, monkeypatch):
    worker, stack = fleet.add("good"), fleet.stack
    job_id = stack.submit(model=MODEL)
    fleet.turn()
    monkeypatch.setattr("pplm_workers.step._SECONDS_BETWEEN_STORES", 0)
    step = worker.handler.step(lease := leases.claim(stack.database, worker.claimant), lambda: None)
    with patch.object(torch, "get_num_threads", lambda: 999):
        worker.handler.take(lease).run(lease.ranges, step), step.raise_if_cancelled()
    assert stack.samples(job_id)
    leases.hand_back(stack.database, lease)
    assert "threads 999" in fleet.finish(job_id)["warnings"][0]


def test_workers_of_other_releases_are_named_and_one_exits_when_the_schema_moves(fleet):
    worker, database = fleet.add("good"), fleet.stack.database
    with database.write() as connection:
        connection.execute(update(tables.workers).values(version="0.6.0", started_at=None))
    assert "earlier release take no jobs" in fleet.stack.job(fleet.stack.submit(model=MODEL))["waiting"]
    environment = {"PPLM_HOME": str(fleet.stack.settings.home), "PPLM_DATABASE_URL": fleet.stack.settings.database_url}
    for command, status in ((["migrate"], 0), (["doctor", "-m", MODEL], 1)):
        result = CliRunner().invoke(main, command, env=environment)
        assert "good (0.6.0)" in result.output and result.exit_code == status
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    sweeper.Sweeper(worker).sweep()
    assert "Upgrade pplm" in worker.unfit


def test_a_model_that_a_paused_step_still_holds_is_not_loaded_again(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_MAX_IDLE_MODEL_SHARE", 0)
    backbones, other = loading.LoadedBackbones("cpu"), str(shutil.copytree(tiny_model, tmp_path / "other"))
    pins = [backbones.get(name).provenance.resolved() for name in (other, tiny_model)]
    backbones = loading.LoadedBackbones("cpu")
    held = backbones.pinned(pins[0])
    backbones.pinned(pins[1])
    assert backbones.names() == [tiny_model] and backbones.pinned(pins[0]) is held


@pytest.mark.parametrize(("batch", "kept"), [(20, 2), (70, 1)])
def test_two_models_stay_on_a_gpu_while_they_and_the_batch_fit(tiny_model, tmp_path, monkeypatch, batch, kept):
    backbones, other = loading.LoadedBackbones("cpu"), str(shutil.copytree(tiny_model, tmp_path / "other"))
    pins = [backbones.get(name).provenance.resolved() | {"batch_bytes": batch} for name in (other, tiny_model)]
    backbones.device = torch.device("cuda")
    for name, value in {"total_memory": 80, "resident_bytes": 17, "release_memory": None}.items():
        monkeypatch.setattr(loading, name, lambda *_, value=value: value)
    backbones.pinned(pins[0])
    assert len(backbones.names()) == kept
