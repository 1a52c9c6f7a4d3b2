"""Whatever users of a release stored opens whole, on both databases."""

import csv
import io
import json
import shutil
from base64 import b64decode
from contextlib import closing
from datetime import datetime

import pyarrow.parquet as pq
import pytest
from sqlalchemy import DateTime, LargeBinary, MetaData

import pplm
from pplm.jobs.registry import kind_of
from pplm.settings import Settings
from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.known_models import KNOWN_MODELS
from pplm.store import backups, schema
from pplm.store.database import Database
from pplm.store.results.attributes import StoredAttributes
from tests.promises.mid_run import MID_RUNS
from tests.promises.stored import GENERATORS, LABELLING, MODEL, OWN_TEXTS, RELEASES, SYNTHESIS
from tests.support.encoder import pile, word_encoder
from tests.support.made_up import client_of
from tests.support.stack import Stack, expire_leases
from tests.support.synthesis import CHAT, tiny_chat_model

pytestmark = pytest.mark.slow

VERSIONS = sorted(path.parent.name for path in RELEASES.glob("*/pplm.db"))
READERS = {
    "jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
    "csv": lambda data: list(csv.DictReader(io.StringIO(data.decode(), newline=""))),
    "parquet": lambda data: pq.read_table(io.BytesIO(data)).to_pylist(),
}


def restore_first_schema(settings, tables):
    with closing(Database(settings)) as database, database.write() as connection:
        schema.upgrade(connection, "0001")
        (old := MetaData()).reflect(connection)
        for name, rows in tables.items():
            columns = old.tables[name].c
            for row in rows:
                values = {key: as_stored(columns[key], value) for key, value in row.items() if value is not None}
                connection.execute(old.tables[name].insert().values(values))


def as_stored(column, value):
    if isinstance(column.type, DateTime):
        return datetime.fromisoformat(value)
    return b64decode(value) if isinstance(column.type, LargeBinary) else value


def is_within(old, new):
    """A later version may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.fixture
def open_stack(database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASES)
    opened, settings = [], {"home": tmp_path, "database_url": database_url, "models": (*KNOWN_MODELS, MODEL, CHAT)}
    yield lambda **more: opened.append(Stack(MODEL, **settings, **more)) or opened[0]
    for stack in opened:
        stack.database.engine.dispose()


def test_this_version_is_recorded():
    assert pplm.__version__ in VERSIONS, "run `python -m tests.promises.stored`"


def answers_of(version):
    answers = json.loads((RELEASES / version / "answers.json").read_text())
    for answer in answers.values():
        answer.pop("steering_version", None)  # the one field that a migration has removed
    return answers


def first_jobs(jobs):
    """The ids of what `stored.fill` made, newest first."""
    return [job["id"] for job in jobs if job["name"] not in (GENERATORS, SYNTHESIS, LABELLING, OWN_TEXTS)]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_release_s_database_gives_the_answers_and_exports_that_it_gave(version, database_url, tmp_path, open_stack):
    folder = RELEASES / version
    backups.restore(Settings(home=tmp_path, database_url=database_url), folder / "pplm.db")
    stack, answers = open_stack(), answers_of(version)
    for path, answer in answers.items():
        assert is_within(answer, stack.http.get(path).json), path

    *builds, finished, _, _, _ = first_jobs(stack.http.get("/v1/jobs").json["items"])
    for form, read in READERS.items():
        again = stack.http.get(f"/v1/jobs/{finished}/export?format={form}").data
        assert is_within(read((folder / f"export.{form}").read_bytes()), read(again)), form
        for build in map(stack.job, builds):
            again = stack.http.get(f"/v1/datasets/{build['result']['dataset']}/export?format={form}").data
            assert is_within(read((folder / f"dataset.{form}").read_bytes()), read(again)), form
    for file in stack.http.get("/v1/files").json["items"]:
        read_again = stack.http.get(f"/v1/files/{file['id']}?header=true").json
        # A later version may say more about its guesses.
        assert is_within(answers[f"/v1/files/{file['id']}"] | {"warnings": read_again["warnings"]}, read_again)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_release_s_jobs_carry_on_and_its_head_and_generators_give_what_they_gave(version, tmp_path, open_stack):
    shutil.copy(RELEASES / version / "pplm.db", tmp_path)
    stack, answers = open_stack(), answers_of(version)
    *_, finished, half_made, half_trained, _ = first_jobs(jobs := stack.http.get("/v1/jobs").json["items"])
    head = HeadDefinition.from_bytes((RELEASES / version / "head.safetensors").read_bytes())

    before = stack.samples(half_made)
    for job_id in (half_made, half_trained):
        stack.http.post(f"/v1/jobs/{job_id}/resume")
    again = stack.http.post("/v1/jobs", json={"spec": answers[f"/v1/jobs/{finished}/spec"]}).json["id"]
    stack.work()
    assert [stack.job(job_id)["status"] for job_id in (half_made, half_trained, again)] == ["succeeded"] * 3
    assert len(before) == 2 and len(after := stack.samples(half_made)) == 4 and all(each in after for each in before)
    assert StoredAttributes(stack.database).definition("kind", 1).weight.tolist() == head.weight.tolist()
    assert stack.job(half_trained)["result"]["labels"] == list(head.labels)

    for job in (job for job in jobs if job["name"] == GENERATORS):
        path = f"/v1/jobs/{job['id']}"
        if job["status"] == "cancelled":
            stack.http.post(f"{path}/resume")
            stack.work()
            assert stack.job(job["id"])["curve"][:1] == job["curve"] and stack.job(job["id"])["result"]["version"] == 2
        elif f"{path}/samples" in answers:
            body = {"kind": job["kind"], "spec": stack.http.get(f"{path}/spec").json}
            again = stack.http.post("/v1/jobs", json=body).json["id"]
            stack.work()
            for old, new in zip(stack.samples(job["id"]), stack.samples(again), strict=True):
                assert new.get("embedding") == pytest.approx(old.get("embedding"), abs=1e-4)
                assert old["condition"] == "sky" or new["completion"] == old["completion"]

    for job in (job for job in jobs if job["name"] == SYNTHESIS):
        before = {sample["completion"] for sample in stack.samples(job["id"])}
        stack.http.post(f"/v1/jobs/{job['id']}/resume")
        with tiny_chat_model():
            stack.work()
        texts = {row["text"] for row in stack.rows(stack.job(job["id"]))}
        assert before and before <= texts and len(texts) == job["progress"]["total"]


@pytest.mark.parametrize("file", sorted(RELEASES.glob("*/classifier.zip")), ids=lambda file: file.parent.name)
def test_a_release_s_classifier_predicts_and_its_labelling_carries_on(file, tmp_path, open_stack):
    shutil.copy(file.with_name("pplm.db"), tmp_path)
    client, rows = client_of(stack := open_stack()), pile((5, 4, 3))
    finished, cancelled = (job for job in client.jobs() if job.name == LABELLING)
    jobs, right = [client.resume(cancelled), client.revise(finished)], [row["label"] for row in rows]
    with word_encoder():
        stack.work()
        assert pplm.load_classifier(file).predict(row["text"] for row in rows) == right
    assert [[row.label for row in client.rows(client.wait(job))] for job in jobs] == [right, right]


@pytest.mark.parametrize("version", VERSIONS[VERSIONS.index("0.8.0") :])
def test_a_release_s_style_steers_as_it_did_and_its_fitted_synthesis_carries_on(version, tmp_path, open_stack):
    shutil.copy(RELEASES / version / "pplm.db", tmp_path)
    client = client_of(stack := open_stack(dtype="float32"))
    cancelled, styled, _ = (job for job in client.jobs() if job.name == OWN_TEXTS)
    before = {each["completion"] for each in stack.samples(cancelled.id)}
    again = stack.http.post("/v1/jobs", json={"spec": stack.http.get(f"/v1/jobs/{styled.id}/spec").json}).json["id"]
    client.resume(cancelled)
    with tiny_chat_model(), word_encoder():
        stack.work()
    for old, new in zip(stack.samples(styled.id), stack.samples(again), strict=True):
        assert new["scores"]["attributes"] == pytest.approx(old["scores"]["attributes"], abs=1e-3)
    texts = {row["text"] for row in stack.rows(stack.job(cancelled.id))}
    assert cancelled.resolved["fitted_cache"] and before and before < texts


@pytest.mark.parametrize("file", sorted(MID_RUNS.glob("*.db")), ids=lambda file: file.stem)
def test_the_jobs_that_a_release_left_in_mid_run_finish(file, tmp_path, open_stack):
    backups.restore(Settings(home=tmp_path), file)
    stack = open_stack()
    jobs = stack.http.get("/v1/jobs").json["items"][::-1]
    before = {job["id"]: stack.samples(job["id"]) for job in jobs if kind_of(job["kind"]).stores_samples}
    assert expire_leases(stack) >= 5
    with tiny_chat_model():
        stack.work()

    _, whole_vae, _, _, vae, _, *datasets = ended = [stack.job(job["id"]) for job in jobs]
    assert {job["status"] for job in ended} == {"succeeded"}
    for job_id, old in before.items():
        new = stack.samples(job_id)
        assert old and all(each in new for each in old)
        assert [each["index"] for each in new] == list(range(stack.job(job_id)["progress"]["total"]))
    # The VAE has a twin that the release itself finished.
    assert vae["curve"][-1] == pytest.approx(whole_vae["curve"][-1], rel=0.05, abs=0.1)
    rows = [len(stack.rows(job)) for job in datasets if job["kind"] != "generate"]
    assert rows == ([10] if file.stem == "0.4.0" else [10, 12])


def test_schema_0001_opens_whole_and_its_unfinished_job_carries_on(tmp_path, open_stack):
    released = json.loads((RELEASES / "schema_0001.json").read_bytes())
    restore_first_schema(Settings(home=tmp_path), released["tables"])
    stack = open_stack()
    assert {job_id: stack.samples(job_id) for job_id in released["samples"]} == released["samples"]
    assert stack.http.get("/v1/attributes/sea").json["words"] == ["sea", "coral reef"]
    assert stack.http.get("/v1/attributes/mood").json["metrics"] == {}
    stack.work()
    for job_id, before in released["samples"].items():
        job = stack.job(job_id)
        assert (job["status"], len(stack.samples(job_id))) == ("succeeded", 4)
        assert stack.samples(job_id)[: len(before)] == before
        assert any("no record of its model's files" in warning for warning in job["warnings"]) == (len(before) < 4)
