"""How many candidates a sample gets, and what the one that is kept must reach."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from pplm.spec import limits
from pplm.spec.attributes.references import Attribute, key_as_attribute
from pplm.spec.fields import Request
from pplm.spec.sample import Scores

_Ranker = Annotated[Attribute, BeforeValidator(key_as_attribute, json_schema_input_type=str | Attribute)]


class Selection(Request):
    """Draws `best_of` candidates for a sample and keeps the best. One that misses a threshold is not `accepted`."""

    best_of: int = Field(default=1, ge=1, le=64)
    rank_by: list[_Ranker] | None = Field(
        default=None,
        max_length=limits.ATTRIBUTES_PER_CONDITION,
        description="Attributes, or `name:label` for short. By default the steered ones.",
    )
    min_attribute_score: float | None = Field(default=None, ge=0, le=1, description="For each attribute that ranks.")
    max_perplexity: float | None = Field(default=None, ge=1, le=1e9)
    min_distinct: float | None = Field(default=None, ge=0, le=1)
    max_attempts: int = Field(default=1, ge=1, le=16, description="Rounds of `best_of` to meet the thresholds in.")

    def missed(self, scores: Scores, pulls: Mapping[str, float]) -> Iterator[str]:
        """The thresholds that a text misses. pulls: the weights of the attributes that rank, negative for `away`."""
        if min(oriented(scores, pulls), default=1) < (self.min_attribute_score or 0):
            yield "min_attribute_score"
        if self.max_perplexity and (scores.perplexity is None or scores.perplexity > self.max_perplexity):
            yield "max_perplexity"
        if (scores.distinct or 0) < (self.min_distinct or 0):
            yield "min_distinct"


def oriented(scores: Scores, pulls: Mapping[str, float]) -> list[float]:
    return [scores.attributes[key] if pull > 0 else 1 - scores.attributes[key] for key, pull in pulls.items()]
