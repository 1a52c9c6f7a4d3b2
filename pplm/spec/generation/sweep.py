"""A grid of strengths and temperatures, which stands for a copy of each condition at each of its points."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Self

from pydantic import Field, model_validator

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.fields import Request, refuse, refuse_repeats
from pplm.spec.generation.conditions import Condition, ConditionsSpec
from pplm.spec.generation.prompts import Prompt

_MOST_VALUES = 100
_NAME_CHARACTERS = 200


class Sweep(Request):
    """Runs each condition at every combination of these. One with no attribute is not repeated for each strength."""

    strength: list[Annotated[float, Field(ge=0, le=2)]] = Field(default=[], max_length=_MOST_VALUES)
    temperature: list[Annotated[float, Field(ge=0.01, le=100)]] = Field(default=[], max_length=_MOST_VALUES)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.strength or self.temperature):
            raise refuse("", 'is empty. Give a list of "strength" or of "temperature", or remove it.')
        refuse_repeats(map(_spelled, self.strength), "strength[{}]")
        refuse_repeats(map(_spelled, self.temperature), "temperature[{}]")
        return self


def expand(spec: ConditionsSpec, prompts: list[Prompt], sweep: Sweep) -> None:
    """Put the copies in place of the spec's conditions, and of their names in the prompts."""
    _check_settings(spec, sweep)
    counts = (len(sweep.strength) if each.attributes else 0 for each in spec.conditions)
    if (count := sum(max(1, each) for each in counts) * max(1, len(sweep.temperature))) > limits.CONDITIONS:
        raise refuse("sweep", f"makes {count:,} conditions, and a job holds {limits.CONDITIONS:,}. Give fewer values.")
    copies = {each.name: list(_copies(each, sweep)) for each in spec.conditions}
    if sum(len(copies.get(name, ())) for each in prompts for name in each.conditions or ()) > limits.VALUES:
        raise refuse("sweep", f"gives the prompts over {limits.VALUES:,} conditions in all. Split the job.")
    for position, (name, own) in enumerate(copies.items()):
        if any(len(each.name) > _NAME_CHARACTERS for each in own):
            raise refuse(f"conditions[{position}].name", f"{quoted(name)} is too long to add settings to. Shorten it.")
    spec.conditions = [each for own in copies.values() for each in own]
    refuse_repeats((each.name for each in spec.conditions), "conditions[{}].name")
    for prompt in prompts:
        if prompt.conditions:
            prompt.conditions = [each.name for name in prompt.conditions for each in copies[name]]


def _check_settings(spec: ConditionsSpec, sweep: Sweep) -> None:
    """Refuse a sweep of a setting that would make no difference."""
    steered = [each for each in spec.conditions if each.attributes]
    if sweep.strength and not steered:
        raise refuse("sweep.strength", "needs a condition that has attributes. Add one, or remove it.")
    if sweep.strength and (other := next((each for each in steered if each.steering.method != "adaptive"), None)):
        raise refuse("sweep.strength", f'belongs to method "adaptive", which {quoted(other.name)} does not use.')
    if sweep.temperature and not all(spec.decoding_of(each).is_random for each in spec.conditions):
        raise refuse("sweep.temperature", "does nothing with greedy decoding or beams. Remove one or the other.")


def _copies(condition: Condition, sweep: Sweep) -> Iterator[Condition]:
    strengths: list[float | None] = [*sweep.strength] if condition.attributes else []
    temperatures: list[float | None] = [*sweep.temperature]
    for strength, temperature in product(strengths or [None], temperatures or [None]):
        copy = condition.model_copy()
        if strength is not None:
            copy.name += f" strength={_spelled(strength)}"
            copy.steering = condition.steering.model_copy(update={"strength": strength})
        if temperature is not None:
            copy.name += f" temperature={_spelled(temperature)}"
            copy.override_decoding(temperature=temperature)
        yield copy


def _spelled(value: float) -> str:
    return f"{value:g}"
