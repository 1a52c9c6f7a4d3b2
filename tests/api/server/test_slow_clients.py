"""A real server of the test's own, and clients that send or read slowly."""

import socket
from contextlib import ExitStack

import httpx
import pytest

from pplm.store.queue import leases, phases
from pplm_api import connections
from tests.support.forks import TOKEN, Deployment
from tests.support.servers import wait_for
from tests.support.stack import fake_sample

pytestmark = pytest.mark.slow

# Answers of some 60 MB in all, which need no token.
LARGE_ANSWERS = b"GET /docs/static/js/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 40
UNFINISHED = [b"", b"GET /v1/jo", b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"]


def little_patience_in_a_crowd():
    connections.CROWD, connections.CROWDED_SECONDS = 3, 0.5


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment, ExitStack() as sockets:

        def send(request, count):
            opened = []
            for _ in range(count):
                opened.append(sockets.enter_context(socket.create_connection(("127.0.0.1", deployment.port), 30)))
                opened[-1].sendall(request)
            return opened

        deployment.send_and_wait = send
        yield deployment


def answers(deployment, path):
    return httpx.get(deployment.http.base_url.join(path), headers=deployment.http.headers, timeout=30).is_success


def test_unfinished_requests_keep_nobody_out(deployment):
    deployment.start_api()
    for start in UNFINISHED:
        deployment.send_and_wait(start, 2 * connections.CONNECTIONS // len(UNFINISHED) + 20)
    assert all(answers(deployment, path) for path in ("/healthz", "/readyz", "/v1/jobs"))


def test_a_hundred_stalled_readers_and_writers_hold_up_neither_a_poll_nor_an_export(deployment, make_stack):
    stack = make_stack()
    job_id = stack.submit()
    stack.work(1)
    lease = leases.claim(stack.database, stack.worker.claimant)
    phases.complete_chunk(stack.database, lease, [fake_sample(at, "word " * 100_000) for at in range(4)], 1)
    export = f"/v1/jobs/{job_id}/export?partial=true"
    deployment.start_api()

    request = f"GET {export} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    readers = deployment.send_and_wait(request.encode(), 100)
    deployment.send_and_wait(LARGE_ANSWERS, 20)
    deployment.send_and_wait(UNFINISHED[-1], 100)
    assert {reader.recv(12) for reader in readers} == {b"HTTP/1.1 200"}
    assert deployment.job(job_id)["progress"]["done"] == 4
    assert len(deployment.http.get(export).raise_for_status().content.splitlines()) == 4


def test_clients_that_never_read_are_cut_off_until_they_are_no_crowd(deployment):
    deployment.start_api([little_patience_in_a_crowd])
    readers = deployment.send_and_wait(LARGE_ANSWERS, 8)
    cut_off = set()

    def count_cut_off():
        for reader in set(readers) - cut_off:
            try:
                reader.sendall(b"\r\n")
            except OSError:
                cut_off.add(reader)
        return len(cut_off)

    wait_for(lambda: count_cut_off() >= 5, 30)
    assert answers(deployment, "/v1/jobs") and count_cut_off() == 5


def test_a_client_that_closes_its_sending_side_still_gets_its_answer(deployment):
    deployment.start_api()
    (client,) = deployment.send_and_wait(b"GET /docs HTTP/1.1\r\nHost: localhost\r\n\r\n", 1)
    client.shutdown(socket.SHUT_WR)
    assert client.recv(12) == b"HTTP/1.1 200"
