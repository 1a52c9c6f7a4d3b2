"""A team on one service: finding its jobs, and seeing and changing who goes first."""

import pytest

from pplm.errors import PplmError
from pplm.store import paging
from pplm.store.queue import leases
from tests.support.made_up import client_of
from tests.support.stack import job_body


@pytest.mark.both_databases
def test_jobs_and_datasets_are_found_by_name_kind_and_metadata(stack, monkeypatch):
    client, body = client_of(stack), job_body(stack.model)
    ours = client.submit(body | {"name": "Straße 100%", "metadata": {"team": "a=b", "week": 2}}).id
    others = [client.submit(body | {"name": "other", "metadata": {"team": "c", "week": 2}}).id for _ in range(5)]
    made = client.submit({"kind": "build_dataset", "metadata": {"week": 3}, "spec": {"name": "Set", "jobs": [ours]}})
    stack.work()
    revised = client.revise(made)
    stack.work()

    def found(listed, **filters):
        return [each.id for each in listed(**filters)]

    for filters in ({"name": "Straße 100%"}, {"q": "STRASSE %"}, {"metadata": {"team": "a=b", "week": 2}}):
        assert found(client.jobs, **filters) == [ours]
    assert found(client.jobs, kind="build_dataset") == [made.id] and not found(client.jobs, name="Straße")
    both = [client.dataset(each).id for each in (revised, made)]
    for filters in ({"name": "Set"}, {"q": "se"}, {"kind": "build_dataset"}, {"metadata": {"week": 3}}):
        assert found(client.datasets, **filters) == both
    assert not any(
        found(client.datasets, **each) for each in ({"kind": "label"}, {"metadata": {"week": 2}}, {"q": "x"})
    )
    monkeypatch.setattr(paging.limits, "PAGE", 2)
    assert found(client.jobs, metadata={"week": 2}, limit=2) == [*others[::-1], ours]
    assert 'Did you mean "generate"' in stack.http.get("/v1/jobs?kind=generat").json["detail"]
    assert "KEY=VALUE" in stack.http.get("/v1/jobs?metadata=team").json["detail"]


def test_a_sample_is_found_by_its_index_or_prompt(make_stack):
    client = client_of(stack := make_stack())
    job = stack.run()
    assert [each.index for each in client.samples(job, index=0)] == [0]
    assert [each.prompt for each in client.samples(job, prompt_id="2")] == ["A", "A"]


@pytest.mark.both_databases
def test_a_job_says_what_it_waits_behind_and_goes_first_with_a_higher_priority(stack):
    client, claimant = client_of(stack), stack.worker.claimant
    running, second, third = (stack.submit() for _ in range(3))
    assert client.get(third).waiting is None  # since a worker is free
    lease = leases.claim(stack.database, claimant)
    assert [client.get(each).behind for each in (running, second, third)] == [[], [running], [running, second]]
    assert client.get(third).waiting == f"It waits behind job {running} (priority 0) and 1 more."
    assert client.set_priority(third, 5).behind == [running] and client.get(second).behind == [running, third]
    leases.hand_back(stack.database, lease)
    assert leases.claim(stack.database, claimant).job_id == third


def test_a_priority_is_applied_or_refused_but_never_ignored(make_stack):
    client = client_of(stack := make_stack())
    path = f"/v1/jobs/{(job := stack.submit())}"
    assert stack.http.post(f"{path}/cancel", json={"priority": 1}).status_code == 422
    client.cancel(job)
    assert stack.http.post(f"{path}/resume", json={"priorty": 1}).status_code == 422
    assert stack.http.post(f"{path}/resume", json={"priority": -1}).json["priority"] == -1
    for body in ({}, {"priority": 1001}, {"priority": 1, "name": "x"}):
        assert stack.http.patch(path, json=body).status_code == 422
    stack.work()
    with pytest.raises(PplmError, match="has succeeded"):
        client.set_priority(job, 1)
