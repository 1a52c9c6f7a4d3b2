"""What a job loses on the general backbone."""

from collections.abc import Iterator, Sequence
from typing import Any

from pplm.errors import invalid
from pplm.models.base import Backbone
from pplm.spec.generation.conditions import Condition


def general_warnings(backbone: Backbone[Any], conditions: Sequence[Condition] = ()) -> Iterator[str]:
    """Warnings of what is missing. Raises for a condition that nothing would be left of."""
    if not backbone.provenance.general_backbone:
        return
    own = f"{backbone.provenance.model} runs on its own cache here"
    for at, condition in enumerate(conditions):
        if condition.attributes and condition.steering.method == "original":
            cause = f'{own}, which no gradient reaches, and "original" steers by the gradient alone'
            raise invalid(f"spec.conditions[{at}].steering.method", f'{cause}. Use "adaptive".')
    yield f"{own}, so it is slower: rows do not share the reading of a common beginning, and wait for their batch."
    if any(condition.attributes for condition in conditions):
        yield (
            f"{own}, so steering lacks PPLM's gradient step. Bags and heads steer by bonuses on words alone, which "
            "can be weaker. Described attributes, scores and selection work in full."
        )
