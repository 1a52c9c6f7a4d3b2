"""The `generate` job. The engine runs its spec directly, so that stands in `pplm.spec`."""

from collections.abc import Mapping

from pplm.catalog.resolve import Pinned, resolve
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs, model_needs, pin_model
from pplm.spec.files import FileField
from pplm.spec.generation.expansion import check_expansion
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.narrowing import preview_of
from pplm.spec.job import NewJob

PROMPTS_FILE = FileField("prompts_file", "prompts", "prompts")


class Generate(Kind[GenerateSpec]):
    body = NewJob
    files = (PROMPTS_FILE,)
    activity = "generating"
    output = "samples"
    stores_samples = decodes = True
    # A CPU's usual batch. It takes little longer than a few rows do, so timing those alone would project far too long.
    fewest_to_time = 64

    def admit(self, spec: GenerateSpec, deployment: Deployment) -> Needs:
        check_expansion(spec)
        attributes = resolve(spec, deployment.attributes, deployment.models, deployment.trained)
        trained = pin_model(spec, deployment)
        return generation_needs(spec, trained.version if trained else None, attributes)

    def preview(self, spec: GenerateSpec, samples: int) -> GenerateSpec:
        return preview_of(spec, samples)


def generation_needs(spec: GenerateSpec, model_version: int | None, attributes: Mapping[str, Pinned]) -> Needs:
    return model_needs(spec.model, model_version, attributes, {"seed": spec.seed, "task": spec.task})
