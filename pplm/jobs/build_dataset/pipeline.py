"""A build has no chunks. It either starts top-up jobs and runs again after them, or makes the dataset."""

from functools import partial

from pplm.datasets.building import build
from pplm.datasets.pool import Pool
from pplm.datasets.sources import Source
from pplm.errors import NotFound, PplmError
from pplm.jobs.build_dataset.extension import carry_over
from pplm.jobs.build_dataset.rescoring import Rescorer
from pplm.jobs.build_dataset.top_up import plan_top_up
from pplm.jobs.generate.spec import generation_needs
from pplm.jobs.kind import Accepted
from pplm.jobs.pipeline import Pipeline, Postponed, Result, Step
from pplm.jobs.versions import Parent, new_version
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.job import ACTIVE, Job, NewJob


class BuildPipeline(Pipeline[DatasetSpec]):
    long_phases = ("finish",)

    def finish(self, step: Step) -> Result:
        rounds = step.deployment.sources(step.job_id)
        jobs = {job_id: _source_job(step, job_id, number, self.spec.partial) for job_id, number in rounds.items()}
        if any(job.status in ACTIVE for job in jobs.values()):  # resumed since the claim
            raise Postponed
        sources, pins = [], {}
        for job_id, job in jobs.items():
            spec, pins[job_id] = step.deployment.inputs(job_id)
            sources.append(Source(job_id, spec, rounds[job_id], "model_version" in job.resolved))
        parent = Parent.extended_by(step.deployment, step.resolved)
        old_jobs = parent.dataset.sources if parent else {}
        earlier = [Source(each, step.deployment.inputs(each)[0]) for each in old_jobs if each not in jobs]
        pool = Pool(self.spec, sources, earlier)
        if parent:
            carry_over(parent, pool, {each.id: each for each in (*earlier, *sources)}, step)
        # Without a record of the rejected samples, none of those jobs' others can be told from them.
        spent = old_jobs if parent and not parent.dataset.knows_left_out else ()
        with Rescorer(step) as rescorer:
            for source in (each for each in sources if each.id not in spent):
                for page in step.deployment.samples(jobs[source.id]):
                    step.raise_if_cancelled()
                    pool.add(source, page, partial(rescorer.scores, source, jobs[source.id].resolved, pins[source.id]))
        pool.dedupe(step.raise_if_cancelled)

        top_up, accepted = plan_top_up(pool), []
        for source, spec in top_up.jobs:
            # Each keeps the model's revision and the attributes' versions of the job that it continues.
            resolved = jobs[source.id].resolved
            spec.revision = resolved.get("model_revision", spec.revision)
            spec.adapter_revision = resolved.get("adapter_revision", spec.adapter_revision)
            new = NewJob.model_construct(
                spec=spec,
                name=f"{self.spec.name[:180]}: top-up {max(rounds.values()) + 1}",
                metadata=jobs[source.id].metadata | {"top_up_of": step.job_id},
            )
            accepted.append(Accepted(new, generation_needs(spec, resolved.get("model_version"), pins[source.id])))
        if accepted:
            raise Postponed(accepted)

        built = build(pool, top_up.stopped, step.raise_if_cancelled)
        built.warnings.extend(rescorer.warnings())
        every_job = dict.fromkeys([*(parent.dataset.spec["jobs"] if parent else ()), *self.spec.jobs])
        whole, pinned = (
            self.spec.model_copy(update={"jobs": list(every_job)}),
            {at: job.resolved for at, job in jobs.items()},
        )
        return Result(product=new_version(parent, built, whole, pinned))


def _source_job(step: Step, job_id: str, top_up_round: int, is_partial: bool) -> Job:
    try:
        job = step.deployment.job(job_id)
    except NotFound:
        raise PplmError(f"Job {job_id} has been deleted. Submit a new build.", "source_failed") from None
    if job.status in ("failed", "cancelled") and (top_up_round or not is_partial):
        cause = f"failed ({job.error.detail})" if job.error else "was cancelled"
        fix = 'Resume it and then this build, or build again with "partial": true.'
        fix = "Resume this build, which resumes it too." if top_up_round else fix
        raise PplmError(f"Job {job_id} {cause}. {fix}", "source_failed")
    return job
