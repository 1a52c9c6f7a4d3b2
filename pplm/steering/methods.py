"""The registry of steering methods, and the processors that a sequence gets."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from pplm.steering.adaptive import Adaptive
from pplm.steering.base import Method, ProcessorFactory
from pplm.steering.original import Original
from pplm.steering.sequence import Sequence

METHODS: dict[str, type[Method]] = {"adaptive": Adaptive, "original": Original}


class Stage(NamedTuple):
    """One of a sequence's processors. Sequences with an equal stage share it."""

    order: int
    factory: ProcessorFactory
    variant: Hashable = None


def stages(sequence: Sequence) -> Iterator[Stage]:
    """Its steering method, if that has anything to do, and then its own processors."""
    method = METHODS[sequence.steering.method]
    if any(term.pull for term in sequence.terms) and (variant := method.variant(sequence)) is not None:
        yield Stage(0, method, variant)
    for order, factory in enumerate(sequence.processors, 1):
        yield Stage(order, factory)
