"""The spec of a `generate` job. Validating one fills in every default, so its dump can be submitted again."""

import secrets
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from pplm.errors import quoted, suggest
from pplm.spec import limits
from pplm.spec.attributes.references import Attribute
from pplm.spec.constraints.rules import Constraints
from pplm.spec.fields import Label, Name, Request, is_none, refuse, refuse_repeats
from pplm.spec.files import FileReference, optional_in_schema, refuse_unread
from pplm.spec.generation.decoding import ConditionDecoding, Decoding
from pplm.spec.generation.feasibility import complete_constraints, count_grammars
from pplm.spec.generation.prompts import Prompt, placeholders, text_as_prompt
from pplm.spec.generation.selection import Selection
from pplm.spec.generation.steering import Steering
from pplm.spec.generation.sweep import Sweep, expand
from pplm.spec.generation.tasks import Task, check_prompts
from pplm.spec.model_options import ModelOptions

DEFAULT_MODEL = "openai-community/gpt2"
Revision = Annotated[str | None, Field(pattern="^[0-9a-f]{40}$", description="Its commit, or a folder's digest.")]


class Condition(Request):
    """A way to steer. `steering`, `selection`, `decoding` and `constraints` override the job's, field by field."""

    name: Name
    attributes: list[Attribute] = Field(
        default=[], max_length=limits.ATTRIBUTES_PER_CONDITION, description="None gives the unsteered baseline."
    )
    template: str | None = Field(
        default=None,
        max_length=limits.PROMPT_CHARACTERS,
        description="Makes the prompt, with `{text}` and any `{key}` of the prompt's metadata filled in.",
    )
    system: str | None = Field(
        default=None, max_length=limits.PROMPT_CHARACTERS, description="A chat model's system message."
    )
    target_label: Label | None = Field(default=None, exclude_if=is_none, description="For a VAE trained with labels.")
    steering: Steering = Field(default_factory=Steering)
    selection: Selection = Field(default_factory=Selection)
    decoding: ConditionDecoding | None = Field(default=None, exclude_if=is_none)
    constraints: Constraints | None = Field(
        default=None, exclude_if=is_none, description="Its `include` and `exclude` add to the job's."
    )

    @field_validator("template")
    @classmethod
    def _count_placeholders(cls, template: str | None) -> str | None:
        if len(placeholders(template)) > limits.PLACEHOLDERS:
            raise refuse("", f"has more than {limits.PLACEHOLDERS} placeholders. Remove some.")
        return template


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


class GenerateSpec(ModelOptions, PromptsSpec):
    """Makes prompts × conditions × `samples_per_prompt` samples."""

    task: Task = Field(default="continue", description="What a prompt means. A model of pairs defaults to `respond`.")
    conditions: list[Condition] = Field(min_length=1, max_length=limits.CONDITIONS, fail_fast=True)
    sweep: Sweep | None = Field(default=None, exclude=True, description="A job is stored with it written out.")
    samples_per_prompt: int = Field(default=1, ge=1, le=limits.SAMPLES, description="For each condition.")
    seed: int = Field(default_factory=lambda: secrets.randbelow(2**53), ge=0, le=2**53 - 1)
    shared_seeds: bool = Field(default=False, description="Give every condition the same random numbers.")
    batch_size: int | None = Field(default=None, ge=1, le=4096, description="Rows decoded together.")
    decoding: Decoding = Field(default_factory=Decoding)
    constraints: Constraints | None = Field(default=None, exclude_if=is_none)
    steering: Steering = Field(default_factory=Steering)
    selection: Selection = Field(default_factory=Selection)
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
    def _complete_conditions(self) -> Self:
        refuse_repeats((condition.name for condition in self.conditions), "conditions[{}].name")
        self.steering = self.steering.completed("steering")
        for position, condition in enumerate(self.conditions):
            condition.steering = condition.steering.completed(f"conditions[{position}].steering", self.steering)
            condition.selection = self.selection.model_copy(update=condition.selection.given())
        if self.task != "continue" or any(condition.steering.method == "original" for condition in self.conditions):
            self.decoding = self.decoding.allowing_repeats()
        return self

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        check_prompts(self.task, self.prompts, [condition.template for condition in self.conditions])
        for at, condition in enumerate(self.conditions):
            decoding, own = self.decoding_of(condition), f"conditions[{at}].decoding."
            for name in ("num_beams", "length_penalty", "order"):
                if getattr(decoding, name) != getattr(self.decoding, name):
                    raise refuse(own + name, "is the same for a whole job. Move it into the job's decoding.")
            decoding.check(own)
            if decoding.stop and (self.task == "infill" or decoding.order != "forward"):
                field = "decoding.stop" if self.decoding.stop else f"{own}stop"
                raise refuse(field, "does not go with infill, or with any order but forward. Remove it.")
            if condition.attributes and self.decoding.num_beams > 1:
                raise refuse(
                    "decoding.num_beams",
                    f"beam search cannot be steered, and conditions[{at}] has attributes. Remove one or the other.",
                )
        return self

    @model_validator(mode="after")
    def _complete_rankers(self) -> Self:
        """A ranker that is also steered, or that names an inline attribute, takes what it leaves out from there."""
        inline: dict[tuple[str | None, str | None], Attribute] = {
            (a.name, a.label): Attribute.model_construct(name=a.name, **a.model_extra or {})
            for c in self.conditions
            for a in c.attributes
            if a.name and a.kind_fields()
        }
        words = 0
        for condition in self.conditions:
            if rankers := condition.selection.rank_by:
                known = inline | {(a.name, a.label): a for a in condition.attributes if a.name}
                rankers = [_completed(a, known.get((a.name, a.label), a)) for a in rankers]
                condition.selection.rank_by = rankers
                words += sum(len(v) for a in rankers for v in a.kind_fields().values() if isinstance(v, list))
        if words > limits.VALUES:
            raise refuse("selection.rank_by", f"gives the conditions over {limits.VALUES:,} words. Store the bags.")
        return self

    @model_validator(mode="after")
    def _complete_prompts(self) -> Self:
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
        complete_constraints(self)
        return self

    @model_validator(mode="after")
    def _expand_sweep(self) -> Self:
        """Last, so that an error names a condition by the place where it was written."""
        if sweep := self.sweep:
            self.sweep = None
            expand(self, sweep)
            if (total := self.total()) > limits.SAMPLES:
                raise refuse(
                    "sweep", f"makes {total:,} samples, and a job holds {limits.SAMPLES:,}. Give fewer values."
                )
        return self

    def decoding_of(self, condition: Condition) -> Decoding:
        return self.decoding.model_copy(update=condition.decoding.given()) if condition.decoding else self.decoding

    def most_new_tokens(self) -> int:
        return max(self.decoding_of(condition).max_new_tokens for condition in self.conditions)

    def constraints_of(self, condition: Condition, prompt: Prompt | None = None) -> Constraints | None:
        """What a sample must keep to; None if nothing."""
        own = Constraints.model_construct(include=prompt.include) if prompt and prompt.include else None
        return Constraints.merged(self.constraints, condition.constraints, own)

    def samples_of(self, prompt: Prompt) -> int:
        return len(prompt.conditions or self.conditions) * self.samples_per_prompt

    def total(self) -> int:
        return sum(map(self.samples_of, self.prompts))


def _completed(ranker: Attribute, known: Attribute) -> Attribute:
    own_definition = (ranker.model_extra or {}) if ranker.kind_fields() else {}
    return known.model_copy(update=ranker.given() | own_definition)
