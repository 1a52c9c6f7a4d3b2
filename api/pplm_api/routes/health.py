"""Liveness and readiness."""

from typing import Literal

from flask import Blueprint, Response
from pydantic import BaseModel

from pplm.errors import DiskFull, Unavailable
from pplm.store.room import check_room
from pplm.store.schema import check_schema
from pplm_api.operations import Operation, reply
from pplm_api.services import services

blueprint = Blueprint("health", __name__)


class Health(BaseModel):
    status: Literal["ok"]


@blueprint.get("/healthz")
@Operation(Health)
def check_alive() -> Response:
    """Check that the API is up"""
    return reply(Health(status="ok"))


@blueprint.get("/readyz")
@Operation(Health, errors=[503])
def check_ready() -> Response:
    """Check that the database and the broker answer, and that there is room to write"""
    try:
        check_schema(services().database)
        check_room(services().database)
        services().broker.check()
    except DiskFull:
        raise
    except Unavailable as error:
        # This route needs no token, and the cause names hosts.
        raise Unavailable(f"Not ready: {error.code.replace('_', ' ')}. Check that service.", error.code) from error
    return reply(Health(status="ok"))
