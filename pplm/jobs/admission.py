"""From a submitted body to a job that can run. All that can be known to be wrong without a model is refused here."""

from dataclasses import replace
from typing import Any

from pplm.ingest.references import spec_files_read
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Accepted
from pplm.jobs.registry import kind_of, parse_job


def admit(body: Any, deployment: Deployment, preview: int | None = None) -> Accepted:
    """Read the body's files, check it, and have its kind say what it needs. preview: how many samples to make.

    The body must have passed `check_plain`.
    """
    given = body if isinstance(body, dict) else {}
    kind, spec = kind_of(given.get("kind")), given.get("spec")
    with spec_files_read(spec, kind.files, deployment.open_file, {each.name for each in deployment.trained}) as read:
        new = parse_job(body)
        needs = kind.admit(new.spec, deployment)
    resolved = needs.resolved | read.resolved
    if preview:
        resolved["preview_of"] = new.spec.total()
        title = f"Preview: {new.name}"[:200] if new.name else "Preview"
        new = new.model_copy(update={"spec": kind.preview(new.spec, preview), "name": title, "webhook": None})
    return Accepted(new, replace(needs, resolved=resolved, warnings=[*read.warnings, *needs.warnings]))
