"""How the deployment is doing: its health, its workers, and Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, get_args

from flask import Response, g, request
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from pydantic import BaseModel

from pplm.errors import DiskFull, Unavailable
from pplm.spec.job import Status
from pplm.spec.worker import LiveWorker
from pplm.store.database import Database
from pplm.store.queue import workers
from pplm.store.queue.stats import read_stats
from pplm.store.room import check_room
from pplm.store.schema import check_schema
from pplm_api.operations import Routes
from pplm_api.services import services

health, routes = Routes("health"), Routes("monitoring")


class Health(BaseModel):
    status: Literal["ok"]


class WorkerList(BaseModel):
    items: list[LiveWorker]


@health.get("/healthz")
def check_alive() -> Health:
    """Check that the API is up"""
    return Health(status="ok")


@health.get("/readyz", errors=[503])
def check_ready(database: Database) -> Health:
    """Check that the database and the broker answer, and that there is room to write"""
    try:
        check_schema(database)
        check_room(database)
        services().broker.check()
    except DiskFull:
        raise
    except Unavailable as error:
        # This route needs no token, and the cause names hosts.
        raise Unavailable(f"Not ready: {error.code.replace('_', ' ')}. Check that service.", error.code) from error
    return Health(status="ok")


@routes.get("/v1/workers")
def list_workers(database: Database) -> WorkerList:
    """List the live workers, with what each serves and is doing"""
    return WorkerList(items=workers.list_workers(database))


@routes.get("/metrics", returns=["text/plain"])
def get_metrics() -> Response:
    """Get Prometheus metrics"""
    return Response(generate_latest(_registry), content_type=CONTENT_TYPE_LATEST)


class _Deployment:
    """The gauges, which come from the database and so are the same in every process."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = "pplm_database_up", "Whether the database answered. If not, the other gauges are absent."
        try:
            stats, live = read_stats(services().database), workers.list_workers(services().database)
        except Unavailable:
            yield GaugeMetricFamily(*up, 0)
            return
        yield GaugeMetricFamily(*up, 1)
        yield GaugeMetricFamily("pplm_disk_full", "Whether the database's disk is full.", services().database.is_full())
        yield _by("status", get_args(Status), "pplm_jobs", "Stored jobs.", stats.jobs)
        yield GaugeMetricFamily("pplm_jobs_waiting", "Active jobs that no live worker can take.", stats.jobs_waiting)
        yield GaugeMetricFamily("pplm_samples_stored", "Samples of all stored jobs.", stats.samples_stored)
        yield GaugeMetricFamily("pplm_tokens_stored", "Tokens of those samples.", stats.tokens_stored)
        models = services().settings.models
        yield _by("model", models, "pplm_samples_to_make", "Samples that active jobs lack.", stats.samples_to_make)
        states = Counter("busy" if worker.step else "idle" for worker in live)
        yield _by("state", ("busy", "idle"), "pplm_workers", "Live workers.", states)
        yield _by("status", ("pending", "failed"), "pplm_webhook_calls", "Of stored jobs.", stats.webhook_calls)


def _by(label: str, always: Iterable[str], name: str, meaning: str, counts: Mapping[str, int]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for value, count in {**dict.fromkeys(always, 0), **counts}.items():
        gauge.add_metric([value], count)
    return gauge


_registry = CollectorRegistry()
_registry.register(_Deployment())
_requests = Histogram("pplm_request_seconds", "Until the answer begins.", ["operation", "status"], registry=_registry)


def start_clock() -> None:
    g.started = time.perf_counter()


def count_request(response: Response) -> Response:
    """Time the request under its route's name, since a client could make up any number of paths and methods."""
    operation = (request.endpoint or "none").rpartition(".")[2]
    _requests.labels(operation, response.status_code).observe(time.perf_counter() - g.started)
    return response
