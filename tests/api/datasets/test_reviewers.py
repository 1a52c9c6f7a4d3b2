"""Several reviewers and several versions of one dataset."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from pplm.errors import InvalidInput, PplmError
from pplm.store.queue import leases
from tests.support.fake_writer import TASK, TEST, use_fake_writer
from tests.support.made_up import client_of, made_up_job


@pytest.fixture
def dataset(stack):
    samples = [{"completion": f"note {at}", "condition": "ab"[at // 3]} for at in range(6)]
    job = made_up_job(stack, samples, prompts=[""], conditions=[{"name": "a"}, {"name": "b"}], samples_per_prompt=3)
    return stack.build([job])["result"]["dataset"]


def test_a_client_changes_only_the_decisions_that_it_has_made_or_read(stack, dataset):
    ada, ben = client_of(stack), client_of(stack)
    list(ben.rows(dataset))
    ada.decide(dataset, [{"row": 0, "status": "rejected"}, {"row": 1, "text": "mended"}])
    before = list(ada.rows(dataset))
    ben.decide(dataset, [{"row": 1, "status": "kept"}])  # which changes nothing, and shows him nothing
    for late in ({"row": 0, "label": "a"}, {"row": 1, "status": "undecided"}, {"row": 1, "text": "mine"}):
        with pytest.raises(PplmError, match=f"Row {late['row']} is now") as refusal:
            ben.decide(dataset, [{"row": 2, "status": "kept"}, late])
        assert (refusal.value.status, refusal.value.code) == (409, "review_conflict")
    assert list(ada.rows(dataset)) == before

    ada.decide(dataset, [{"row": 0, "label": "a"}, {"row": 0, "status": "undecided"}])
    ben.decide(dataset, [{"row": row.row, "status": "undecided"} for row in ben.rows(dataset, status="kept")])
    assert {row.status for row in ada.rows(dataset)} == {"undecided"}


def test_a_caller_with_no_etag_changes_only_its_own_decisions(stack, dataset):
    def decide(address, **decision):
        body, caller = {"rows": [{"row": 0, **decision}]}, {"REMOTE_ADDR": address}
        return stack.http.patch(f"/v1/datasets/{dataset}/rows", json=body, environ_base=caller).status_code

    assert decide("ada", text="mended") == 200
    assert (decide("ben", status="undecided"), decide("ben", text="mine")) == (409, 409)
    assert (decide("ada", status="rejected"), decide("ada", label="a")) == (200, 409)
    (row,) = client_of(stack).rows(dataset, row=0)
    assert (row.status, row.text) == ("rejected", "mended")
    assert [decide("ben", text="mine", etag=row.etag) for _ in range(2)] == [200, 200]
    assert decide("ben", status="undecided") == 200


@pytest.mark.both_databases
def test_a_decision_made_while_a_version_is_saved_goes_along_and_a_later_one_stops_a_deletion(stack, dataset):
    client = client_of(stack)
    texts = [row.text for row in client.rows(dataset)]
    client.decide(
        dataset, [{"row": 0, "status": "rejected"}, {"row": 1, "text": "early"}, {"row": 4, "status": "kept"}]
    )
    job = client.revise(dataset)
    late = [{"row": 1, "status": "undecided"}, {"row": 2, "status": "rejected"}, {"row": 3, "text": "late"}]
    client.decide(dataset, late)
    stack.work()
    assert [row["text"] for row in stack.rows(stack.job(job.id))] == [texts[1], "late", *texts[4:]]
    client_of(stack).decide(job, [{"row": 4, "status": "rejected"}])  # over a mark that was only carried over

    client.decide(dataset, [{"row": 5, "status": "rejected"}])
    with pytest.raises(PplmError, match="decisions that no later version has"):
        client.delete_dataset(dataset)
    client.decide(dataset, [{"row": 5, "status": "undecided"}])
    client.delete_dataset(dataset)

    client.revise(job)
    client.decide(job, [{"row": next(client.rows(job, row=2)).row, "status": "kept"}])  # which the new one lacks
    stack.work()
    with pytest.raises(PplmError, match="decisions that no later version has"):
        client.delete_dataset(job)
    client.delete_dataset(job, force=True)
    assert [each.version for each in client.datasets()] == [3]


@pytest.mark.slow
@pytest.mark.both_databases
def test_versions_get_numbers_that_differ_even_if_they_are_saved_at_once(stack, dataset):
    client, together = client_of(stack), Barrier(3)
    jobs = [client.revise(dataset) for _ in range(3)]

    def run_each():
        claimed = [leases.claim(stack.database, stack.worker.claimant) for _ in jobs]
        return [stack.worker.handler.run(lease, lambda: None) for lease in claimed]

    for store_plan in run_each():
        store_plan()
    commits = run_each()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda commit: (together.wait(), commit()), commits))
    versions = {client.dataset(job).version: job for job in jobs}
    assert sorted(versions) == [2, 3, 4]
    client.delete_dataset(dataset)
    job = client.revise(versions[2])
    stack.work()
    assert client.dataset(job).version == 5


@pytest.mark.slow
def test_a_dataset_is_not_measured_on_its_examples_or_its_own_rows(stack, monkeypatch):
    use_fake_writer(monkeypatch)
    client = client_of(stack)
    made = client.synthesize(**TASK, model=stack.model, examples=TEST[:7])
    stack.work()
    with pytest.raises(InvalidInput, match="holds only the examples"):
        client.revise(made, test=TEST[:5])
    own = [{"text": row.text.upper(), "label": row.label} for row in client.rows(made)]
    jobs = [client.revise(made, test=test) for test in (TEST + own[:2], own)]
    stack.work()
    partly, wholly = map(client.dataset, jobs)
    assert partly.report["worth"]["rows"] == 3 and sum("so they are not measured on" in w for w in partly.warnings) == 2
    assert "worth" not in wholly.report and "the worth is not measured" in wholly.warnings[-1]
    assert wholly.report.get("privacy") == client.dataset(made).report.get("privacy")
