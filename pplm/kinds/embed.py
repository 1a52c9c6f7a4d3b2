"""The spec of an `embed` job."""

from typing import Self

from pydantic import Field, model_validator

from pplm.spec import limits
from pplm.spec.fields import Name, refuse
from pplm.spec.generate import PromptsSpec
from pplm.spec.tasks import check_prompts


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
