"""Jobs whose samples a test writes itself, and a client of a stack in the test's own process."""

import httpx

from pplm.cli.connection import Connection
from pplm.client.calls import Calls
from pplm.spec.sample import Scores
from pplm.store.queue import leases, phases
from tests.support.stack import fake_sample


def made_up_job(stack, samples, **spec):
    """A job that has succeeded with these samples, each the fields that set it apart. They are stored in reverse."""
    job_id = stack.submit(**spec)

    def claim():
        return leases.claim(stack.database, stack.worker.claimant)

    phases.complete_prepare(stack.database, claim(), {"device": "cpu"}, [[(0, len(samples))]], [])
    made = [fake_sample(at, **fields) for at, fields in enumerate(samples)]
    phases.complete_chunk(stack.database, claim(), made[::-1], 1)
    phases.complete_job(stack.database, claim(), {"conditions": {each.condition: {} for each in made}})
    return job_id


def scores(perplexity=None, **attributes):
    return Scores(perplexity=perplexity, distinct=1, attributes=attributes)


def client_of(stack):
    client = Connection.__new__(Connection)
    client.settings, client.is_embedded = stack.settings, False
    client._calls = Calls("http://localhost", stack.settings.api_token, httpx.WSGITransport(stack.app))
    return client
