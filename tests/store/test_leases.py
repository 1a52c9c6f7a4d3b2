"""Claims, fencing and the state changes of a job, on both databases."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from pplm.spec.datasets.filters import SampleFilter
from pplm.store import tables
from pplm.store.queue import jobs, leases, phases, retries
from pplm.store.queue.leases import Claimant, LeaseLost
from pplm.store.results import samples
from pplm.store.results.sample_search import find_samples
from tests.support.stack import fake_sample

pytestmark = pytest.mark.both_databases

PINNED = {"device": "cpu", "batch_size": 2, "model_revision": None}
LONG_AGO = datetime.now(UTC) - timedelta(hours=1)


@pytest.fixture
def me(stack):
    return Claimant("me", stack.settings.models, "cpu", 60)


@pytest.fixture
def prepared(stack, me):
    """Makes a job whose chunks have two samples each."""

    def make(chunks=3, **spec):
        job_id = stack.submit(prompts=["A"], samples_per_prompt=chunks, **spec)
        lease = leases.claim(stack.database, me)
        assert (lease.job_id, lease.phase) == (job_id, "prepare")
        phases.complete_prepare(stack.database, lease, PINNED, [[(2 * at, 2 * at + 2)] for at in range(chunks)], [])
        return job_id

    return make


def complete(stack, lease, text=" text"):
    phases.complete_chunk(stack.database, lease, [fake_sample(index, text) for index in range(*lease.ranges[0])], 1.0)


def pass_time(stack):
    """Every lease has expired, and every delay is over."""
    chunks = tables.chunks
    with stack.database.write() as connection:
        connection.execute(update(chunks).where(chunks.c.state == "leased").values(expires_at=LONG_AGO))
        connection.execute(update(chunks).values(not_before=None))


def test_a_frozen_worker_cannot_overwrite_its_successor(stack, me, prepared):
    job_id = prepared(1)
    frozen = leases.claim(stack.database, me)
    assert leases.claim(stack.database, me) is None
    assert retries.free_expired(stack.database) == 0
    pass_time(stack)
    assert retries.free_expired(stack.database) == 1
    successor = leases.claim(stack.database, me)

    assert not leases.renew(stack.database, frozen, 60)
    with pytest.raises(LeaseLost):
        complete(stack, frozen, "stale")
    complete(stack, successor, "fresh")
    with pytest.raises(LeaseLost):
        complete(stack, successor, "twice")
    assert [sample["completion"] for sample in stack.samples(job_id)] == ["fresh", "fresh"]


def test_a_renewed_lease_is_not_freed(stack, me, prepared):
    prepared(1)
    lease = leases.claim(stack.database, me)
    pass_time(stack)
    assert leases.renew(stack.database, lease, 60)
    assert retries.free_expired(stack.database) == 0


def test_an_expired_chunk_goes_last(stack, me, prepared):
    prepared(3)
    assert leases.claim(stack.database, me).chunk == 1
    pass_time(stack)
    retries.free_expired(stack.database)
    assert [leases.claim(stack.database, me).chunk for _ in range(3)] == [2, 3, 1]


def test_ten_expiries_fail_the_job_and_resume_starts_afresh(stack, me, prepared):
    job_id = prepared(1)
    for _ in range(20):
        leases.hand_back(stack.database, leases.claim(stack.database, me))
    for _ in range(retries.MAX_EXPIRIES):
        pass_time(stack)
        assert leases.claim(stack.database, me)
        pass_time(stack)
        retries.free_expired(stack.database)
        assert leases.claim(stack.database, replace(me, models=[])) is None
    assert stack.job(job_id)["error"]["code"] == "worker_lost"
    assert jobs.resume_job(stack.database, job_id).error is None
    assert leases.claim(stack.database, me).chunk == 1


def test_a_job_whose_every_chunk_kills_its_worker_fails_after_ten_in_a_row(stack, me, prepared):
    job_id = prepared(50)

    def lose_workers(count):
        for _ in range(count):
            assert leases.claim(stack.database, me)
            pass_time(stack)
            retries.free_expired(stack.database)

    lose_workers(9)
    complete(stack, leases.claim(stack.database, me))
    lose_workers(10)
    assert stack.job(job_id)["error"]["code"] == "worker_lost"
    jobs.resume_job(stack.database, job_id)
    lose_workers(9)
    assert stack.job(job_id)["status"] == "running"


def test_losing_a_whole_fleet_at_once_fails_no_job(stack, me, prepared):
    job_id = prepared(30)
    assert all(leases.claim(stack.database, me) for _ in range(30))
    time.sleep(0.002)  # SQLite's clock counts milliseconds
    pass_time(stack)
    assert retries.free_expired(stack.database) == 30
    assert stack.job(job_id)["status"] == "running"


def test_cancel_revokes_leases_and_resume_makes_only_what_is_lacking(stack, me, prepared):
    job_id = prepared(3)
    complete(stack, leases.claim(stack.database, me))
    revoked = leases.claim(stack.database, me)
    jobs.cancel_job(stack.database, job_id)
    assert leases.claim(stack.database, me) is None
    jobs.resume_job(stack.database, job_id)
    with pytest.raises(LeaseLost):
        complete(stack, revoked)
    assert [leases.claim(stack.database, me).chunk for _ in range(2)] == [2, 3]
    assert len(stack.samples(job_id)) == 2


def test_a_worker_takes_only_its_models_and_device_type(stack, me, prepared):
    prepared()
    for other in (replace(me, models=["other"]), replace(me, device_type="cuda")):
        assert leases.claim(stack.database, other) is leases.claimable_model(stack.database, other) is None
    assert leases.claimable_model(stack.database, me) == stack.model


def test_jobs_take_turns_and_priority_goes_first(stack, me, prepared):
    huge = prepared(9)
    leases.claim(stack.database, me)
    small = prepared(1)
    assert [leases.claim(stack.database, me).job_id for _ in range(2)] == [small, huge]
    urgent = prepared(2, priority=1)
    assert [leases.claim(stack.database, me).job_id for _ in range(3)] == [urgent, urgent, huge]


@pytest.mark.parametrize(("came", "first"), [(30, "new"), (90, "long")])
def test_a_stream_of_new_jobs_does_not_starve_a_long_one(stack, me, prepared, came, first):
    ids = {"long": prepared(9), "new": stack.submit()}
    times = {"long": {"served_at": LONG_AGO}, "new": {"created_at": LONG_AGO + timedelta(seconds=came)}}
    with stack.database.write() as connection:
        for name, job_id in ids.items():
            connection.execute(update(tables.jobs).where(tables.jobs.c.id == job_id).values(times[name]))
    assert leases.claim(stack.database, me).job_id == ids[first]


def test_a_loaded_model_is_preferred_until_another_job_has_waited_a_minute(stack, me, prepared):
    loaded, other = prepared(), stack.submit(model="gpt2")
    assert leases.claim(stack.database, me, [stack.model]).job_id == loaded
    with stack.database.write() as connection:
        connection.execute(update(tables.jobs).where(tables.jobs.c.id == other).values(created_at=LONG_AGO))
    assert leases.claim(stack.database, me, [stack.model]).job_id == other


def test_racing_workers_store_each_sample_once_and_a_live_reader_sees_each_once(stack, me, prepared):
    job_id = prepared(60)

    def work():
        while lease := leases.claim(stack.database, me):
            if lease.phase == "finish":
                phases.complete_job(stack.database, lease, {})
            else:
                complete(stack, lease)

    seen, cursor, done = [], 0, False
    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work) for _ in range(4)]
        while not done and not any(worker.done() and worker.exception() for worker in workers):
            found = find_samples(stack.database, job_id, SampleFilter(), cursor, 7)
            page, cursor, done = found.items, int(found.next), found.done
            seen += [sample.index for sample in page]
    assert [worker.result() for worker in workers] == [None] * 4
    assert sorted(seen) == list(range(120))


@pytest.mark.parametrize("text", ["a\0b", "", "12", "null", "😀\u2028'\"; DROP TABLE jobs"])
def test_whatever_a_model_writes_is_stored_exactly(stack, me, prepared, text):
    job_id = prepared(1)
    complete(stack, leases.claim(stack.database, me), text)
    assert samples.read_by_index(stack.database, job_id, [0]) == [fake_sample(0, text)]


def test_an_export_is_in_index_order_and_leaves_out_what_came_after_it_began(stack, me, prepared, monkeypatch):
    monkeypatch.setattr(samples.limits, "PAGE", 2)
    job_id = prepared(3)
    first, second, third = (leases.claim(stack.database, me) for _ in range(3))
    for lease in (third, first, second):
        complete(stack, lease)
    assert [sample.index for page in samples.read_in_order(stack.database, job_id, 4) for sample in page] == [
        0,
        1,
        4,
        5,
    ]
