"""The `embed` job, which places texts in a trained VAE's latent space."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pplm.catalog.trained import check_labels
from pplm.errors import invalid, quoted, suggest
from pplm.jobs.deployment import Deployment
from pplm.jobs.generate.spec import PROMPTS_FILE
from pplm.jobs.kind import Kind, Needs, model_needs, pin_model
from pplm.spec import limits
from pplm.spec.fields import Name, refuse
from pplm.spec.generation.generate import PromptsSpec
from pplm.spec.generation.tasks import check_prompts
from pplm.spec.job import Submitted


class EmbedSpec(PromptsSpec):
    """Makes a sample for each prompt, with its `embedding` and its nearest `neighbours` among the others."""

    model: Name = Field(description="A trained VAE.")
    neighbours: int = Field(default=5, ge=0, le=limits.NEIGHBOURS, description="For each prompt.")

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        check_prompts("embed", self.prompts)
        for at, prompt in enumerate(self.prompts):
            if prompt.messages or prompt.conditions:
                field = "messages" if prompt.messages else "conditions"
                raise refuse(f"prompts[{at}].{field}", "means nothing to a job that embeds. Remove it.")
        return self

    def total(self) -> int:
        return len(self.prompts)


class NewEmbedJob(Submitted):
    kind: Literal["embed"]
    spec: EmbedSpec


class Embed(Kind[EmbedSpec]):
    body = NewEmbedJob
    files = (PROMPTS_FILE,)
    activity = "embedding"
    output = "embeddings"
    stores_samples = True

    def admit(self, spec: EmbedSpec, deployment: Deployment) -> Needs:
        model = pin_model(spec, deployment)
        if not (model and "rewrite" in model.tasks):
            able = dict.fromkeys(each.name for each in deployment.trained if "rewrite" in each.tasks)
            fix = suggest(spec.model, able) if able else 'Make one with a job of kind "train_vae".'
            raise invalid(
                "spec.model", f"{quoted(spec.model)} is not a VAE trained on texts, so it cannot embed. {fix}"
            )
        check_labels(spec.model, model, spec.prompts)
        return model_needs(spec.model, model.version, {}, {})
