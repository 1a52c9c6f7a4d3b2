"""The conditions of a `generate` job, and the settings that they inherit from it."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from pplm.spec import limits
from pplm.spec.attributes.references import Attribute
from pplm.spec.constraints.rules import Constraints
from pplm.spec.fields import Label, Name, Request, is_none, refuse, refuse_repeats
from pplm.spec.generation.decoding import ConditionDecoding, Decoding
from pplm.spec.generation.prompts import Prompt, placeholders
from pplm.spec.generation.selection import Selection
from pplm.spec.generation.steering import Steering
from pplm.spec.generation.tasks import Task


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

    def override_decoding(self, **fields: Any) -> None:
        self.decoding = (self.decoding or ConditionDecoding()).model_copy(update=fields)


class ConditionsSpec(Request):
    """How to write, whatever the model and the prompts."""

    task: Task = Field(default="continue", description="What a prompt means. A model of pairs defaults to `respond`.")
    conditions: list[Condition] = Field(min_length=1, max_length=limits.CONDITIONS, fail_fast=True)
    decoding: Decoding = Field(default_factory=Decoding)
    constraints: Constraints | None = Field(default=None, exclude_if=is_none)
    steering: Steering = Field(default_factory=Steering)
    selection: Selection = Field(default_factory=Selection)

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
    def _check_decodings(self) -> Self:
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

    def decoding_of(self, condition: Condition) -> Decoding:
        return self.decoding.model_copy(update=condition.decoding.given()) if condition.decoding else self.decoding

    def most_new_tokens(self) -> int:
        return max(self.decoding_of(condition).max_new_tokens for condition in self.conditions)

    def constraints_of(self, condition: Condition, prompt: Prompt | None = None) -> Constraints | None:
        """What a sample must keep to; None if nothing."""
        own = Constraints.model_construct(include=prompt.include) if prompt and prompt.include else None
        return Constraints.merged(self.constraints, condition.constraints, own)


def _completed(ranker: Attribute, known: Attribute) -> Attribute:
    own_definition = (ranker.model_extra or {}) if ranker.kind_fields() else {}
    return known.model_copy(update=ranker.given() | own_definition)
