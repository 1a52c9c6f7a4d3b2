"""The workers that are alive."""

from flask import Blueprint, Response
from pydantic import BaseModel

from pplm.spec.worker import LiveWorker
from pplm.store.queue import workers
from pplm_api.operations import Operation, reply
from pplm_api.services import services

blueprint = Blueprint("workers", __name__, url_prefix="/v1/workers")


class WorkerList(BaseModel):
    items: list[LiveWorker]


@blueprint.get("")
@Operation(WorkerList)
def list_workers() -> Response:
    """List the live workers, with what each serves and is doing"""
    return reply(WorkerList(items=workers.list_workers(services().database)))
