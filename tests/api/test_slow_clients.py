"""A real server of the test's own, and clients that send or read slowly."""

import socket
from contextlib import ExitStack

import httpx
import pytest

from pplm_api import connections
from pplm_api.services import THREADS
from tests.support.forks import Deployment
from tests.support.servers import wait_for

# Answers of some 60 MB in all, which need no token.
LARGE_ANSWERS = b"GET /docs/static/js/swagger-ui-bundle.js HTTP/1.1\r\n\r\n" * 40


def little_patience():
    connections.SILENT_SECONDS = 4


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment, ExitStack() as sockets:

        def send(request, count):
            for _ in range(count):
                sockets.enter_context(socket.create_connection(("127.0.0.1", deployment.port), 30)).sendall(request)

        deployment.send_and_wait = send
        yield deployment


def answers(deployment, path, seconds=30):
    try:
        return httpx.get(
            deployment.http.base_url.join(path), headers=deployment.http.headers, timeout=seconds
        ).is_success
    except httpx.TimeoutException:
        return False


@pytest.mark.parametrize("start", [b"", b"GET /v1/jo", b"POST /v1/jobs HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"])
def test_unfinished_requests_keep_nobody_out(deployment, start):
    deployment.start_api()
    deployment.send_and_wait(start, 2 * connections.CONNECTIONS + 50)
    assert all(answers(deployment, path) for path in ("/healthz", "/readyz", "/v1/jobs"))


def test_clients_that_never_read_can_hold_every_usual_thread_but_not_the_health_checks(deployment):
    deployment.start_api()
    deployment.send_and_wait(LARGE_ANSWERS + b"GET /healthz HTTP/1.1\r\n\r\n" * 9, THREADS + 4)
    wait_for(lambda: not answers(deployment, "/v1/jobs", 2), 30)
    assert answers(deployment, "/healthz") and answers(deployment, "/readyz")


def test_a_client_that_never_reads_is_cut_off(deployment):
    deployment.start_api([little_patience])
    deployment.send_and_wait(LARGE_ANSWERS, THREADS)
    wait_for(lambda: not answers(deployment, "/v1/jobs", 1), 30)
    assert answers(deployment, "/v1/jobs")
