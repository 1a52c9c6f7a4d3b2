"""The spec of a `generate` job. Validating one fills in every default, so its dump can be submitted again."""

import secrets
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from pplm.errors import quoted, suggest
from pplm.spec import limits
from pplm.spec.fields import Name, Request, is_none, refuse, refuse_repeats
from pplm.spec.files import FileReference, optional_in_schema, refuse_unread
from pplm.spec.generation.conditions import ConditionsSpec
from pplm.spec.generation.feasibility import complete_constraints, count_grammars
from pplm.spec.generation.prompts import Prompt, placeholders, text_as_prompt
from pplm.spec.generation.sweep import Sweep, expand
from pplm.spec.generation.tasks import check_prompts
from pplm.spec.model_options import ModelOptions

DEFAULT_MODEL = "openai-community/gpt2"
Revision = Annotated[str | None, Field(pattern="^[0-9a-f]{40}$", description="Its commit, or a folder's digest.")]


class PromptsSpec(Request):
    """A model, and the prompts to give it."""

    model_config = ConfigDict(json_schema_extra=optional_in_schema("prompts"))

    model: Name = DEFAULT_MODEL
    revision: Revision = None
    prompts_file: Annotated[FileReference | None, BeforeValidator(refuse_unread)] = Field(
        default=None, exclude=True, description="In place of `prompts`."
    )
    prompts: list[Annotated[Prompt, BeforeValidator(text_as_prompt, json_schema_input_type=str | Prompt)]] = Field(
        min_length=1, max_length=limits.PROMPTS, fail_fast=True
    )

    @model_validator(mode="after")
    def _complete_ids(self) -> Self:
        for position, prompt in enumerate(self.prompts):
            prompt.id = prompt.id or str(position)
        refuse_repeats((prompt.id for prompt in self.prompts), "prompts[{}].id")
        return self


class GenerateSpec(ConditionsSpec, ModelOptions, PromptsSpec):
    """Makes prompts × conditions × `samples_per_prompt` samples."""

    sweep: Sweep | None = Field(default=None, exclude=True, description="A job is stored with it written out.")
    samples_per_prompt: int = Field(default=1, ge=1, le=limits.SAMPLES, description="For each condition.")
    seed: int = Field(default_factory=lambda: secrets.randbelow(2**53), ge=0, le=2**53 - 1)
    shared_seeds: bool = Field(default=False, description="Give every condition the same random numbers.")
    batch_size: int | None = Field(default=None, ge=1, le=4096, description="Rows decoded together.")
    logprobs: int | None = Field(
        default=None,
        ge=0,
        le=limits.TOP_LOGPROBS,
        exclude_if=is_none,
        description="Give each token's log-probability, and those of so many of the likeliest tokens.",
    )
    count_prompt_tokens: bool | None = Field(
        default=None, exclude_if=is_none, description="Give each sample its `prompt_tokens`."
    )

    @model_validator(mode="before")
    @classmethod
    def _count_grammars(cls, data: Any) -> Any:
        count_grammars(data)
        return data

    @model_validator(mode="after")
    def _complete_prompts(self) -> Self:
        check_prompts(self.task, self.prompts, [condition.template for condition in self.conditions])
        names = dict.fromkeys(condition.name for condition in self.conditions)
        for position, prompt in enumerate(self.prompts):
            if prompt.conditions:
                field = f"prompts[{position}].conditions[{{}}]"
                refuse_repeats(prompt.conditions, field)
                for at, name in enumerate(prompt.conditions):
                    if name not in names:
                        raise refuse(field.format(at), f"{quoted(name)} is no condition. {suggest(name, names)}")
        if (total := self.total()) > limits.SAMPLES:
            raise refuse(
                "samples_per_prompt",
                f"makes {total:,} samples with these prompts and conditions, and a job holds at most "
                f"{limits.SAMPLES:,}. Lower it or split the job.",
            )
        return self

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        needs = {condition.name: set(placeholders(condition.template)) - {"text"} for condition in self.conditions}
        every = set().union(*needs.values())
        for position, prompt in enumerate(self.prompts if every else ()):
            has = {key for key, value in prompt.metadata.items() if value is not None}
            for name in () if every <= has else prompt.conditions or needs:
                if lacking := min(needs[name] - has, default=None):
                    raise refuse(
                        f"prompts[{position}].metadata",
                        f"has no {quoted(lacking)}, which the template of {quoted(name)} needs. Add it, or change "
                        f"the template. {suggest(lacking, ['text', *sorted(has)])}",
                    )
        return self

    @model_validator(mode="after")
    def _complete_constraints(self) -> Self:
        complete_constraints(self, self.prompts)
        return self

    @model_validator(mode="after")
    def _expand_sweep(self) -> Self:
        """Last, so that an error names a condition by the place where it was written."""
        if sweep := self.sweep:
            self.sweep = None
            expand(self, self.prompts, sweep)
            if (total := self.total()) > limits.SAMPLES:
                raise refuse(
                    "sweep", f"makes {total:,} samples, and a job holds {limits.SAMPLES:,}. Give fewer values."
                )
        return self

    @property
    def has_chats(self) -> bool:
        return any(each.system is not None for each in self.conditions) or any(each.messages for each in self.prompts)

    def samples_of(self, prompt: Prompt) -> int:
        return len(prompt.conditions or self.conditions) * self.samples_per_prompt

    def total(self) -> int:
        return sum(map(self.samples_of, self.prompts))
