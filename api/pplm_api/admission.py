"""From a submitted body to a job that can be stored. All that the API can know to be wrong is refused here."""

from collections.abc import Sequence
from typing import Any

from pplm.catalog.models import checked_base, checked_model, full_name
from pplm.catalog.resolve import resolve
from pplm.catalog.trained import TrainedModel, check_labels, chosen_model
from pplm.datasets.sources import Source, check_sources
from pplm.errors import Conflict, NotFound, invalid, quoted, suggest
from pplm.kinds.classifier import ClassifierSpec
from pplm.kinds.dataset import DatasetSpec
from pplm.kinds.embed import EmbedSpec
from pplm.kinds.training import MaskedLmSpec, VaeSpec
from pplm.spec import limits
from pplm.spec.generate import GenerateSpec
from pplm.spec.job import parse_job
from pplm.spec.narrowing import preview_of
from pplm.store.queue import jobs
from pplm.store.queue.jobs import Accepted
from pplm.store.results.attributes import StoredAttributes
from pplm.store.results.models import list_models
from pplm_api.services import services
from pplm_api.uploads import job_file_read
from pplm_api.webhooks import checked_url


def admit(body: Any, preview: int | None) -> Accepted:
    settings, attributes, trained = services().settings, {}, list_models(services().database)
    with job_file_read(body, {each.name for each in trained}) as read:
        new = parse_job(body)
        if new.webhook is not None:
            checked_url(new.webhook, settings.webhook_hosts)
        if preview and new.kind != "generate":
            raise invalid("preview", f"is for a job that generates, not for {new.kind}. Remove it.")
        match spec := new.spec:
            case GenerateSpec():
                attributes = resolve(spec, StoredAttributes(services().database), settings.models, trained)
            case ClassifierSpec():
                spec.model, spec.revision, _ = chosen_model(spec.model, spec.revision, settings.models, trained)
            case EmbedSpec():
                _check_embedding(spec, trained)
            case MaskedLmSpec() | VaeSpec():
                read.resolved |= _checked_starts(spec)
            case DatasetSpec():
                _check_build(spec)
    if preview and isinstance(spec, GenerateSpec):
        read.resolved["preview_of"] = spec.total()
        name = f"Preview: {new.name}"[:200] if new.name else "Preview"
        new = new.model_copy(update={"spec": preview_of(spec, preview), "name": name, "webhook": None})
    model = getattr(spec, "model", None) or read.resolved.get("base") or read.resolved.get("decoder")
    if model and model not in settings.models:
        own = chosen_model(model, getattr(spec, "revision", None), settings.models, trained)[2]
        model, read.resolved["model_version"] = None, own and own.version
    return Accepted(new, model, attributes, read.resolved, read.warnings)


def _check_embedding(spec: EmbedSpec, trained: Sequence[TrainedModel]) -> None:
    spec.model, spec.revision, model = chosen_model(spec.model, spec.revision, services().settings.models, trained)
    if not (model and "rewrite" in model.tasks):
        able = dict.fromkeys(each.name for each in trained if "rewrite" in each.tasks)
        fix = suggest(spec.model, able) if able else 'Make one with a job of kind "train_vae".'
        raise invalid("spec.model", f"{quoted(spec.model)} is not a VAE trained on texts, so it cannot embed. {fix}")
    check_labels(spec.model, model, spec.prompts)


def _checked_starts(spec: MaskedLmSpec | VaeSpec) -> dict[str, str]:
    """The pretrained models that it starts from, by their full names, which are written into the spec too."""
    allowed = services().settings.models
    if full_name(spec.name) != spec.name or spec.name in allowed:
        raise invalid("spec.name", f"{quoted(spec.name)} already names a pretrained model. Choose another.")
    if isinstance(spec, MaskedLmSpec):
        spec.base = checked_base(spec.base, allowed, "spec.base")
        return {"base": spec.base}
    if spec.encoder and spec.decoder:
        spec.encoder = checked_base(spec.encoder, allowed, "spec.encoder")
        spec.decoder = checked_model(spec.decoder, allowed, "spec.decoder")
        return {"encoder": spec.encoder, "decoder": spec.decoder}
    return {}


def _check_build(spec: DatasetSpec) -> None:
    database, total = services().database, 0
    for at, job_id in enumerate(spec.jobs):
        try:
            job = jobs.get_job(database, job_id)
        except NotFound as error:
            raise invalid(f"spec.jobs[{at}]", str(error)) from None
        if job.kind != "generate":
            raise invalid(f"spec.jobs[{at}]", f"is a {job.kind} job, which generates no text. Remove it.")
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
