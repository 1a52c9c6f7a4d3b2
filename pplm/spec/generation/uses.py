"""Where a spec names attributes, and the key that each one's score goes under."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from pplm.spec.attributes.references import Attribute
from pplm.spec.generation.generate import GenerateSpec

Pulls = dict[str, float]  # weights by key, negative for `away`


@dataclass(frozen=True)
class Use:
    condition: int
    field: str
    key: str
    attribute: Attribute
    steers: bool  # or else it is in `rank_by`


def uses(spec: GenerateSpec) -> Iterator[Use]:
    unnamed: dict[Hashable, str] = {}
    for steers in (True, False):
        path, short_path = ("attributes", "") if steers else ("selection.rank_by", ".rank_by")
        for at, condition in enumerate(spec.conditions):
            for position, attribute in enumerate(condition.attributes if steers else condition.selection.rank_by or ()):
                if attribute.name is None:
                    key = unnamed.setdefault(attribute.definition(), f"{condition.name}{short_path}[{position}]")
                else:
                    key = attribute.name if attribute.label is None else f"{attribute.name}:{attribute.label}"
                yield Use(at, f"spec.conditions[{at}].{path}[{position}]", key, attribute, steers)


def condition_pulls(spec: GenerateSpec) -> tuple[list[Pulls], list[Pulls]]:
    """For each condition, the attributes that steer, and those that rank."""
    steering: list[Pulls] = [{} for _ in spec.conditions]
    ranking = [own if c.selection.rank_by is None else {} for c, own in zip(spec.conditions, steering, strict=True)]
    for use in uses(spec):
        pulls = (steering if use.steers else ranking)[use.condition]
        sign = 1 if use.attribute.direction == "toward" else -1
        pulls[use.key] = pulls.get(use.key, 0) + sign * use.attribute.weight
    return steering, ranking
