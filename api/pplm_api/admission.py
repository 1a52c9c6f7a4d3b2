"""From a submitted body to a job that can be stored. All that the API can know to be wrong is refused here."""

from typing import Any

from pplm.catalog.models import checked_model
from pplm.catalog.resolve import resolve
from pplm.datasets.sources import Source, check_sources
from pplm.errors import Conflict, NotFound, invalid
from pplm.spec import limits
from pplm.spec.dataset import DatasetSpec
from pplm.spec.job import NewClassifierJob, NewJob, parse_job
from pplm.spec.narrowing import preview_of
from pplm.store import jobs
from pplm.store.attributes import StoredAttributes
from pplm.store.jobs import Accepted
from pplm_api.services import services
from pplm_api.uploads import job_file_read
from pplm_api.webhooks import checked_url


def admit(body: Any, preview: int | None) -> Accepted:
    settings, attributes = services().settings, {}
    with job_file_read(body) as read:
        new = parse_job(body)
        if new.webhook is not None:
            checked_url(new.webhook, settings.webhook_hosts)
        if isinstance(new, NewJob):
            attributes = resolve(new.spec, StoredAttributes(services().database), settings.models)
        elif preview:
            raise invalid("preview", f"is for a job that generates, not for {new.kind}. Remove it.")
        elif isinstance(new, NewClassifierJob):
            new.spec.model = checked_model(new.spec.model, settings.models, "spec.model")
        else:
            _check_build(new.spec)
    if preview and isinstance(new, NewJob):
        read.resolved["preview_of"] = new.spec.total_samples()
        name = f"Preview: {new.name}"[:200] if new.name else "Preview"
        new = new.model_copy(update={"spec": preview_of(new.spec, preview), "name": name, "webhook": None})
    return Accepted(new, attributes, read.resolved, read.warnings)


def _check_build(spec: DatasetSpec) -> None:
    database, total = services().database, 0
    for at, job_id in enumerate(spec.jobs):
        try:
            job = jobs.get_job(database, job_id)
        except NotFound as error:
            raise invalid(f"spec.jobs[{at}]", str(error)) from None
        if job.kind != "generate":
            raise invalid(f"spec.jobs[{at}]", f"is a {job.kind} job, which makes no samples. Remove it.")
        if job.status in ("failed", "cancelled"):
            raise Conflict(
                f"spec.jobs[{at}]: the status of job {job_id} is {job.status}. Resume it first.", "job_not_succeeded"
            )
        total += job.progress.total
    if total > limits.DATASET_SAMPLES:
        raise invalid(
            "spec.jobs", f"make {total:,} samples, and a build reads at most {limits.DATASET_SAMPLES:,}. Name fewer."
        )
    check_sources(spec, [Source(job_id, jobs.get_inputs(database, job_id)[0]) for job_id in spec.jobs])
