"""From a submitted body to a job that can be stored. All that the API can know to be wrong is refused here."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pplm.catalog.resolve import Pinned, resolve
from pplm.ingest.references import spec_files_read
from pplm.jobs.generate.lengths import length_warnings
from pplm.jobs.registry import kind_of, parse_job
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.review import Decision
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.job import Job
from pplm.store.queue import jobs
from pplm.store.queue.jobs import Accepted
from pplm.store.results import datasets, files, review
from pplm.store.results.attributes import StoredAttributes
from pplm.store.results.models import list_models
from pplm_api.services import services
from pplm_api.webhooks import checked_url


class _ThisDeployment:
    def __init__(self) -> None:
        self._database = services().database
        self.models, self.trained = services().settings.models, list_models(self._database)

    def pin_attributes(self, spec: GenerateSpec) -> Mapping[str, Pinned]:
        return resolve(spec, StoredAttributes(self._database), self.models, self.trained)

    def job(self, job_id: str) -> Job:
        return jobs.get_job(self._database, job_id)

    def generate_spec(self, job_id: str) -> GenerateSpec:
        return jobs.get_inputs(self._database, job_id)[0]

    def spec(self, job_id: str) -> dict[str, Any]:
        return jobs.get_spec(self._database, job_id)

    def dataset(self, dataset_id: str) -> Dataset:
        return datasets.get_dataset(self._database, dataset_id)

    def decisions(self, dataset_id: str) -> list[Decision]:
        return review.list_decisions(self._database, dataset_id)


def check(body: Any) -> Accepted:
    """Admit a job that no worker will see, and so say too what one might refuse."""
    accepted = admit(body, None)
    unchecked = length_warnings(accepted.new.spec, accepted.needs, _ThisDeployment())
    return replace(accepted, needs=replace(accepted.needs, warnings=[*accepted.needs.warnings, *unchecked]))


def admit(body: Any, preview: int | None) -> Accepted:
    """Read the body's files, check it, and have its kind say what it needs. preview: how many samples to make."""
    deployment, given = _ThisDeployment(), body if isinstance(body, dict) else {}
    kind, open_file = kind_of(given.get("kind")), partial(files.open_file, services().database)
    with spec_files_read(given.get("spec"), kind.files, open_file, {each.name for each in deployment.trained}) as read:
        new = parse_job(body)
        if new.webhook is not None:
            checked_url(new.webhook, services().settings.webhook_hosts)
        needs = kind.admit(new.spec, deployment)
    resolved = needs.resolved | read.resolved
    if preview:
        resolved["preview_of"] = new.spec.total()
        name = f"Preview: {new.name}"[:200] if new.name else "Preview"
        new = new.model_copy(update={"spec": kind.preview(new.spec, preview), "name": name, "webhook": None})
    return Accepted(new, replace(needs, resolved=resolved, warnings=[*read.warnings, *needs.warnings]))
