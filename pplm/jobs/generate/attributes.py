"""A job's attribute models on its backbone, and the terms that steer each of its conditions."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from pplm.catalog.resolve import Pinned
from pplm.jobs.generate.general_limits import general_warnings
from pplm.models.base import Backbone
from pplm.spec.attributes.base import Definition
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.uses import condition_pulls, uses
from pplm.steering.attribute import AttributeModel, JobContext, Load
from pplm.steering.kinds import LOADERS, guides_of
from pplm.steering.methods import METHODS
from pplm.steering.sequence import Term

_in_use: WeakValueDictionary[Hashable, AttributeModel] = WeakValueDictionary()


def _loaded(definition: Definition, job: JobContext) -> AttributeModel:
    """The attribute's model. Jobs that hold equal ones get the same, and so share its word tables."""
    model = LOADERS[definition.kind](definition, job)
    of_job = id(job.backbone), job.spec.model, job.spec.decoding.num_beams > 1, job.label
    return _in_use.setdefault((*of_job, definition.kind, definition.to_bytes()), model)


class JobAttributes:
    def __init__(
        self, backbone: Backbone[Any], spec: GenerateSpec, attributes: Mapping[str, Pinned], load: Load | None
    ) -> None:
        self._backbone, self._spec = backbone, spec
        self.models = {
            key: _loaded(pinned.definition, JobContext(backbone, spec, key, pinned.label, load))
            for key, pinned in attributes.items()
        }
        pulls, self.ranks = condition_pulls(spec)
        steering = {key: self.models[key].for_steering(spec) for key in set().union(*pulls)}
        self.terms = [[Term(steering[key], pull) for key, pull in own.items()] for own in pulls]

    def warnings(self) -> Iterator[str]:
        """Warnings of steering that will not be done as asked. Raises if none of it can be."""
        yield from general_warnings(self._backbone, self._spec.conditions)
        for use in filter(lambda use: use.steers, uses(self._spec)):
            steering = self._spec.conditions[use.condition].steering
            if steering.decay and not steering.window_length:
                yield "decay does nothing without a window_length."
            yield from self.models[use.key].warnings(use, self._spec)

    def extra_positions(self) -> int:
        """The most room that any attribute needs in the context beside the text."""
        steered = zip(self._spec.conditions, self.terms, strict=True)
        steering = (term.model.extra_positions(each.steering) for each, terms in steered for term in terms)
        return max([0, *steering, *(model.extra_positions(None) for model in self.models.values())])

    def cache_copies(self) -> float:
        """The most that steering makes of a text's cache."""
        steered = (each.steering for each, terms in zip(self._spec.conditions, self.terms, strict=True) if terms)
        return max((METHODS[each.method].cache_copies for each in steered), default=0)

    def extra_cache_tokens(self, tokens: int) -> int:
        """The most that a batch's attributes cache of their own, for each text of so many tokens."""
        caches = max(sum(guide.extra_caches for term in terms for guide in guides_of(term)) for terms in self.terms)
        return caches * (tokens + self.extra_positions())
