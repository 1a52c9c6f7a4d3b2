"""Admitting a job to this server."""

from dataclasses import replace
from typing import Any

from pplm.jobs import admission
from pplm.jobs.kind import Accepted
from pplm.jobs.lengths import length_warnings
from pplm.store.deployment import StoredDeployment
from pplm_api.services import services
from pplm_api.webhooks import checked_url


def admit(body: Any, preview: int | None) -> Accepted:
    accepted = admission.admit(body, _deployment(), preview)
    if (webhook := body.get("webhook")) is not None:
        checked_url(webhook, services().settings.webhook_hosts)
    return accepted


def check(body: Any) -> Accepted:
    """Admit a job that no worker will see, and so say too what one might refuse."""
    accepted = admit(body, None)
    unchecked = length_warnings(accepted.new.spec, accepted.needs, _deployment())
    return replace(accepted, needs=replace(accepted.needs, warnings=[*accepted.needs.warnings, *unchecked]))


def _deployment() -> StoredDeployment:
    return StoredDeployment(services().database, services().settings.models)
