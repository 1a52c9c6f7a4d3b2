"""A build has no chunks. It either starts top-up jobs and runs again after them, or makes the dataset."""

from functools import partial

from pplm.datasets.building import build
from pplm.datasets.pool import Pool
from pplm.datasets.sources import Source
from pplm.errors import NotFound, PplmError
from pplm.jobs.build_dataset.rescoring import Rescorer
from pplm.jobs.build_dataset.top_up import plan_top_up
from pplm.jobs.generate.spec import generation_needs
from pplm.jobs.kind import Accepted
from pplm.jobs.pipeline import Pipeline, Postponed, Result, Step
from pplm.jobs.products import NewDataset
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.job import ACTIVE, Job, NewJob


class BuildPipeline(Pipeline[DatasetSpec]):
    long_phases = ("finish",)

    def finish(self, step: Step) -> Result:
        rounds = step.deployment.sources(step.job_id)
        jobs = {job_id: _source_job(step, job_id, number) for job_id, number in rounds.items()}
        if any(job.status in ACTIVE for job in jobs.values()):  # resumed since the claim
            raise Postponed
        sources, pins = [], {}
        for job_id, job in jobs.items():
            spec, pins[job_id] = step.deployment.inputs(job_id)
            sources.append(Source(job_id, spec, rounds[job_id], "model_version" in job.resolved))
        pool = Pool(self.spec, sources)
        with Rescorer(step) as rescorer:
            for source in sources:
                for page in step.deployment.samples(jobs[source.id]):
                    step.raise_if_cancelled()
                    pool.add(source, page, partial(rescorer.scores, source, jobs[source.id].resolved, pins[source.id]))
        pool.dedupe(step.raise_if_cancelled)

        top_up, accepted = plan_top_up(pool), []
        for source, spec in top_up.jobs:
            # Each keeps the model's revision and the attributes' versions of the job that it continues.
            resolved = jobs[source.id].resolved
            spec.revision, spec.adapter_revision = resolved["model_revision"], resolved.get("adapter_revision")
            new = NewJob.model_construct(
                spec=spec,
                name=f"{self.spec.name[:180]}: top-up {max(rounds.values()) + 1}",
                metadata={"top_up_of": step.job_id},
            )
            accepted.append(Accepted(new, generation_needs(spec, resolved.get("model_version"), pins[source.id])))
        if accepted:
            raise Postponed(accepted)

        built = build(pool, top_up.stopped, step.raise_if_cancelled)
        built.warnings.extend(rescorer.warnings())
        about = built.about(self.spec, {job_id: job.resolved for job_id, job in jobs.items()})
        return Result(product=NewDataset(built, about))


def _source_job(step: Step, job_id: str, top_up_round: int) -> Job:
    try:
        job = step.deployment.job(job_id)
    except NotFound:
        raise PplmError(f"Job {job_id} has been deleted. Submit a new build.", "source_failed") from None
    if job.status in ("failed", "cancelled"):
        cause = f"failed ({job.error.detail})" if job.error else "was cancelled"
        fix = "Resume this build, which resumes it too." if top_up_round else "Resume it, and then this build."
        raise PplmError(f"Job {job_id} {cause}. {fix}", "source_failed")
    return job
