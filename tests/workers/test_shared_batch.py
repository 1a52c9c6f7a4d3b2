"""A worker that runs several requests' jobs in one batch."""

import pytest

from pplm.decode.scheduler import Scheduler
from pplm.store.queue import leases, requests
from pplm_api.admission import admit
from pplm_workers import shared_batch
from tests.support.servers import wait_for
from tests.support.stack import job_body


def request(stack, prompt="A", tokens=5, streams=False, **spec):
    decoding = {"max_new_tokens": tokens, "min_new_tokens": tokens}
    usual = {"prompts": [prompt], "conditions": [{"name": "plain"}], "decoding": decoding, "batch_size": None}
    with stack.app.app_context():
        accepted = admit(job_body(stack.model, **usual | spec), None)
    return requests.create_request(stack.database, accepted, streams)[0]


def statuses(stack, *job_ids):
    return [stack.job(each)["status"] for each in job_ids]


@pytest.fixture
def steps(monkeypatch):
    """The rows at each token step. `steps.before[n]` is called before step n."""

    class Steps(list):
        def __init__(self):
            self.before = {}

    seen, step = Steps(), Scheduler.step

    def watched(scheduler, check):
        seen.before.pop(len(seen), lambda: None)()
        seen.append(scheduler.batch_size - scheduler.room)
        step(scheduler, check)

    monkeypatch.setattr(Scheduler, "step", watched)
    monkeypatch.setattr(shared_batch, "_CLAIM_SECONDS", 0)
    monkeypatch.setattr(shared_batch, "_QUIET_SECONDS", 0.01)
    return seen


@pytest.mark.both_databases
def test_waiting_jobs_share_each_token_step_and_one_that_fails_fails_alone(stack, steps):
    good, bad = [request(stack, "sea" * at) for at in range(6)], request(stack, "1" * 200)
    stack.work(1)
    assert statuses(stack, bad, *good) == ["failed"] + ["succeeded"] * 6
    assert steps == [6] * 5


def test_a_job_joins_a_running_batch_and_ends_before_it(make_stack, steps):
    stack, late, seen = make_stack(), [], []
    first = request(stack, tokens=40)
    steps.before = {3: lambda: late.append(request(stack)), 35: lambda: seen.extend(statuses(stack, first, *late))}
    stack.work(1)
    assert (seen, len(steps), max(steps)) == (["running", "succeeded"], 40, 2)


def test_no_batch_is_larger_than_any_of_its_jobs_allows(make_stack, steps):
    stack = make_stack()
    made = [request(stack, batch_size=size) for size in (None, 2, None, None, None)]
    stack.work(1)
    assert (statuses(stack, *made), steps) == (["succeeded"] * 5, [2] * 5 + [3] * 5)


@pytest.mark.slow
def test_leases_are_renewed_text_is_stored_and_a_cancelled_job_leaves(make_stack, database_url, steps):
    stack = make_stack(database_url=database_url, lease_seconds=2)
    kept, cancelled = request(stack, tokens=20, streams=True), request(stack, tokens=20)
    begun = []

    def cancel():
        stack.http.post(f"/v1/jobs/{cancelled}/cancel")
        begun.append(wait_for(lambda: requests.read_states(stack.database, [kept])[kept].texts, 10)[0])
        wait_for(lambda: stack.worker.heartbeat.lost, 10)

    steps.before = {10: cancel}
    stack.work(1)
    assert (statuses(stack, kept, cancelled), steps) == (["succeeded", "cancelled"], [2] * 11 + [1] * 9)
    assert stack.samples(kept)[0]["completion"].startswith(begun[0])


def test_a_flow_of_requests_lets_a_paused_step_go_on_in_time(make_stack, steps, monkeypatch):
    monkeypatch.setattr(shared_batch, "TURN_SECONDS", 0)
    monkeypatch.setattr(shared_batch, "_LOOK_SECONDS", 0)
    stack, made = make_stack(), []
    request(stack)
    stack.worker._paused, steps.before = 1, {1: lambda: made.append(request(stack))}
    stack.work(1)
    assert statuses(stack, *made) == ["queued"]


def test_a_stopping_worker_hands_every_chunk_back(make_stack, steps):
    stack = make_stack()
    made = {request(stack) for _ in range(3)}
    steps.before = {2: stack.worker.stopping.set}
    stack.work(1)
    again = [leases.claim(stack.database, stack.worker.claimant) for _ in made]
    assert {(each.job_id, each.phase, each.attempts) for each in again} == {(each, "work", 0) for each in made}


@pytest.mark.slow
def test_a_job_that_breaks_its_batch_takes_no_other_down(make_stack, monkeypatch):
    stack, advance = make_stack(), Scheduler._advance

    def break_on_long_prompts(scheduler, joining, check):
        assert all(len(each.sequence.context) < 9 for each in joining)
        return advance(scheduler, joining, check)

    monkeypatch.setattr(Scheduler, "_advance", break_on_long_prompts)
    made = request(stack), request(stack, "1" * 9)
    wait_for(lambda: stack.work() or not {"queued", "running"} & set(statuses(stack, *made)), 30)
    assert statuses(stack, *made) == ["succeeded", "failed"]


@pytest.mark.parametrize(
    ("priority", "turn", "gives_way"), [(1, 99, True), (0, 0, True), (0, 99, False), (-1, 0, False)]
)
def test_a_flow_of_requests_gives_way_to_an_urgent_job_and_in_time_to_an_equal(
    make_stack, steps, monkeypatch, priority, turn, gives_way
):
    monkeypatch.setattr(shared_batch, "TURN_SECONDS", turn)
    monkeypatch.setattr(shared_batch, "_LOOK_SECONDS", 0)
    stack, made = make_stack(), []
    request(stack, tokens=20)
    steps.before = {1: lambda: made.append(request(stack)) or made.append(stack.submit(priority))}
    stack.work(1)
    assert statuses(stack, made[0]) == ["queued" if gives_way else "succeeded"]
    stack.work(1)
    assert statuses(stack, made[1]) == ["running"]
