"""A `build_dataset` job is one step. It either starts top-up jobs and runs again after them, or stores the dataset."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from pplm.catalog.resolve import Pinned
from pplm.datasets.building import Built, build
from pplm.datasets.doubt import LabelJudge
from pplm.datasets.pool import Pool
from pplm.datasets.sources import Source
from pplm.errors import NotFound, PplmError
from pplm.jobs.build_dataset.top_up import TopUp, plan_top_up
from pplm.jobs.generate.spec import generation_needs
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.job import ACTIVE, Job, NewJob
from pplm.spec.resolved import Resolved
from pplm.store.database import Database
from pplm.store.queue import jobs, leases
from pplm.store.queue.leases import Lease
from pplm.store.queue.sources import list_sources
from pplm.store.results import datasets, samples
from pplm_workers.handlers.base import Commit, Handler
from pplm_workers.handlers.rescoring import Rescorer, ServedElsewhere
from pplm_workers.runtime.headroom import within_memory


class DatasetHandler(Handler):
    long_phases = ("prepare",)

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        try:
            return within_memory(partial(self._build, lease), raise_if_cancelled)
        except ServedElsewhere as needed:
            return partial(datasets.pass_on, self._database, lease, needed.model)

    def _build(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec = DatasetSpec.model_validate(jobs.get_spec(self._database, lease.job_id))
        rounds = {row.source_id: row.round for row in list_sources(self._database, lease.job_number)}
        made = {job_id: self._source_job(job_id, number) for job_id, number in rounds.items()}
        if any(job.status in ACTIVE for job in made.values()):  # resumed since the claim
            return partial(leases.hand_back, self._database, lease)
        inputs = {job_id: jobs.get_inputs(self._database, job_id) for job_id in rounds}
        pool = Pool(
            spec,
            [Source(each, inputs[each][0], rounds[each], "model_version" in made[each].resolved) for each in rounds],
        )
        with Rescorer(self._database, self._backbones, self._settings.models, lease, raise_if_cancelled) as rescorer:
            for source in pool.sources:
                rescore = partial(rescorer.scores, source, made[source.id].resolved, inputs[source.id][1])
                for page in samples.read_in_order(self._database, source.id, made[source.id].progress.total):
                    raise_if_cancelled()
                    pool.add(source, page, rescore)
        pool.dedupe(raise_if_cancelled)
        if (top_up := plan_top_up(pool)).jobs:
            pins = {job_id: attributes for job_id, (_, attributes) in inputs.items()}
            return self._top_up(lease, spec.name, top_up, made, pins, max(rounds.values()) + 1)

        built = build(pool, top_up.stopped, raise_if_cancelled)
        built.warnings.extend(rescorer.warnings())
        sources = {job_id: job.resolved for job_id, job in made.items()}
        return store_dataset(self._database, lease, built, spec, sources, raise_if_cancelled)

    def _source_job(self, job_id: str, top_up_round: int) -> Job:
        try:
            job = jobs.get_job(self._database, job_id)
        except NotFound:
            raise PplmError(f"Job {job_id} has been deleted. Submit a new build.", "source_failed") from None
        if job.status in ("failed", "cancelled"):
            cause = f"failed ({job.error.detail})" if job.error else "was cancelled"
            fix = "Resume this build, which resumes it too." if top_up_round else "Resume it, and then this build."
            raise PplmError(f"Job {job_id} {cause}. {fix}", "source_failed")
        return job

    def _top_up(
        self,
        lease: Lease,
        name: str,
        top_up: TopUp,
        made: dict[str, Job],
        pins: dict[str, dict[str, Pinned]],
        number: int,
    ) -> Commit:
        """Start top-up jobs. Each keeps the model's revision and the attributes' versions of the one it continues."""
        priority = jobs.get_job(self._database, lease.job_id).priority
        about: dict[str, Any] = {
            "name": f"{name[:180]}: top-up {number}",
            "metadata": {"top_up_of": lease.job_id},
            "priority": priority,
        }
        accepted = []
        for source, spec in top_up.jobs:
            resolved = made[source.id].resolved
            spec.adapter_revision = resolved.get("adapter_revision")
            spec.revision, new = resolved["model_revision"], NewJob.model_construct(spec=spec, **about)
            accepted.append(jobs.Accepted(new, generation_needs(spec, resolved.get("model_version"), pins[source.id])))
        return partial(datasets.start_top_up, self._database, lease, accepted, number)


def store_dataset(
    database: Database,
    lease: Lease,
    built: Built,
    spec: DatasetSpec | SynthesizeSpec,
    sources: Mapping[str, Resolved],
    raise_if_cancelled: Callable[[], None],
) -> Commit:
    """Write the rows, which nobody sees until the commit makes the dataset and ends the job."""
    write_rows(database, lease, built, raise_if_cancelled)
    return partial(datasets.complete_dataset, database, lease, built.about(spec, sources))


def write_rows(database: Database, lease: Lease, built: Built, raise_if_cancelled: Callable[[], None]) -> None:
    judge = LabelJudge([label for label, each in built.report["labels"].items() if each["rows"]])
    for rows in built.pages():
        if judge.has_learned_enough:
            break
        raise_if_cancelled()
        judge.learn(rows)
    ids = iter(built.ids or range(built.report["rows"]))
    for rows in built.pages():
        raise_if_cancelled()
        datasets.write_rows(database, lease, list(islice(ids, len(rows))), rows, judge.judge(rows))
