"""The spec of a `generate` job. Validating one fills in every default, so its dump can be submitted again."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pplm.errors import quoted, suggest
from pplm.spec import limits
from pplm.spec.attributes import Attribute
from pplm.spec.decoding import Decoding
from pplm.spec.fields import Metadata, Name, Request, refuse, refuse_repeats
from pplm.spec.steering import Steering

DEFAULT_MODEL = "openai-community/gpt2"


class Prompt(Request):
    text: str = Field(max_length=limits.PROMPT_CHARACTERS, description="The start of the text. It may be empty.")
    id: Name = Field(default_factory=str, description="Unique in the job; by default the prompt's position.")
    metadata: Metadata = Field(default_factory=dict, description="Copied to each of the prompt's samples.")
    conditions: list[Name] | None = Field(
        default=None, min_length=1, max_length=limits.CONDITIONS, description="Run it under these conditions only."
    )

    @field_validator("id", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _number_as_text(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value


def _text_as_prompt(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise refuse("", 'must be a string, or an object with a "text".')
    return {"text": value} if isinstance(value, str) else value


class Selection(Request):
    """Draws `best_of` candidates for a sample and keeps the best. One that misses a threshold is not `accepted`."""

    best_of: int = Field(default=1, ge=1, le=64)
    min_attribute_score: float | None = Field(default=None, ge=0, le=1, description="For each steered attribute.")
    max_perplexity: float | None = Field(default=None, ge=1, le=1e9)
    min_distinct: float | None = Field(default=None, ge=0, le=1)
    max_attempts: int = Field(default=1, ge=1, le=16, description="Rounds of `best_of` to meet the thresholds in.")


class Condition(Request):
    """A way to steer. `steering` and `selection` override the job's, field by field."""

    name: Name
    attributes: list[Attribute] = Field(
        default=[], max_length=limits.ATTRIBUTES_PER_CONDITION, description="None gives the unsteered baseline."
    )
    steering: Steering = Field(default_factory=Steering)
    selection: Selection = Field(default_factory=Selection)


class GenerateSpec(Request):
    """Makes prompts × conditions × `samples_per_prompt` samples."""

    model: Name = DEFAULT_MODEL
    revision: str | None = Field(default=None, pattern="^[0-9a-f]{40}$", description="The model's commit on the Hub.")
    task: Literal["continue"] = "continue"
    prompts: list[Annotated[Prompt, BeforeValidator(_text_as_prompt, json_schema_input_type=str | Prompt)]] = Field(
        min_length=1, max_length=limits.PROMPTS, fail_fast=True
    )
    conditions: list[Condition] = Field(min_length=1, max_length=limits.CONDITIONS, fail_fast=True)
    samples_per_prompt: int = Field(default=1, ge=1, le=limits.SAMPLES, description="For each condition.")
    seed: int = Field(default_factory=lambda: secrets.randbelow(2**53), ge=0, le=2**53 - 1)
    shared_seeds: bool = Field(default=False, description="Give every condition the same random numbers.")
    batch_size: int | None = Field(default=None, ge=1, le=4096, description="Rows decoded together.")
    decoding: Decoding = Field(default_factory=Decoding)
    steering: Steering = Field(default_factory=Steering)
    selection: Selection = Field(default_factory=Selection)

    @model_validator(mode="after")
    def _complete_conditions(self) -> Self:
        refuse_repeats((condition.name for condition in self.conditions), "conditions[{}].name")
        self.steering = self.steering.completed("steering")
        for position, condition in enumerate(self.conditions):
            condition.steering = condition.steering.completed(f"conditions[{position}].steering", self.steering)
            condition.selection = self.selection.model_copy(update=condition.selection.model_dump(exclude_unset=True))
        if any(condition.steering.method == "original" for condition in self.conditions):
            self.decoding = self.decoding.for_original()
        return self

    @model_validator(mode="after")
    def _complete_prompts(self) -> Self:
        names = dict.fromkeys(condition.name for condition in self.conditions)
        for position, prompt in enumerate(self.prompts):
            prompt.id = prompt.id or str(position)
            if prompt.conditions:
                field = f"prompts[{position}].conditions[{{}}]"
                refuse_repeats(prompt.conditions, field)
                for at, name in enumerate(prompt.conditions):
                    if name not in names:
                        raise refuse(field.format(at), f"{quoted(name)} is no condition. {suggest(name, names)}")
        refuse_repeats((prompt.id for prompt in self.prompts), "prompts[{}].id")
        if (total := self.total_samples()) > limits.SAMPLES:
            raise refuse(
                "samples_per_prompt",
                f"makes {total:,} samples with these prompts and conditions, and a job holds at most "
                f"{limits.SAMPLES:,}. Lower it or split the job.",
            )
        return self

    def samples_of(self, prompt: Prompt) -> int:
        return len(prompt.conditions or self.conditions) * self.samples_per_prompt

    def total_samples(self) -> int:
        return sum(map(self.samples_of, self.prompts))
