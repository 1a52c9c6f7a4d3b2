"""A job's attribute models on its backbone, and the terms that steer each of its conditions."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from pplm.catalog.resolve import Pinned
from pplm.catalog.trained import name_and_revision, versioned_name
from pplm.errors import invalid, quoted
from pplm.jobs.generate.general_limits import general_warnings
from pplm.models.base import Backbone
from pplm.models.pretrained.adapters import Adapter
from pplm.models.pretrained.weights import weights_digest
from pplm.spec.attributes.base import AttributeModel, JobContext
from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.uses import condition_pulls, uses
from pplm.steering.sequence import Term

Load = Callable[[str, str | None, None, Adapter | None], Backbone[Any]]  # by name, revision, dtype and adapter

_SHARED_KINDS = ("bag", "head")  # whose word tables are slow to make, and whose models depend on little of a job
_in_use: WeakValueDictionary[Hashable, AttributeModel] = WeakValueDictionary()


def _loaded(pinned: Pinned, job: JobContext) -> AttributeModel:
    """The attribute's model. Jobs that hold equal ones get the same, and so share its tables."""
    model, definition = pinned.definition.load(job), pinned.definition
    if definition.kind not in _SHARED_KINDS:
        return model
    of_job = id(job.backbone), job.spec.model, job.spec.decoding.num_beams > 1
    return _in_use.setdefault((*of_job, definition.kind, definition.to_bytes(), pinned.label), model)


def _reader(own: Backbone[Any], spec: GenerateSpec, load: Load | None, key: str, head: HeadDefinition) -> Backbone[Any]:
    """The model that a head reads. Refuses one with other weights than the head was trained on."""
    reader = own
    if load and not any(
        head.suits(name, spec.adapter) for name in (spec.model, versioned_name(spec.model, spec.revision))
    ):
        reader = load(*name_and_revision(head.model), None, Adapter(head.adapter) if head.adapter else None)
    if head.weights_digest and head.weights_digest != weights_digest(reader.provenance):
        raise invalid(
            "spec.conditions",
            f"the head {quoted(key)} was trained on other weights than those of {head.model}"
            f"{f' with {head.adapter}' if head.adapter else ''} in this job, so its scores would mean nothing. Train "
            "it again, or use the files or the revision that it was trained on.",
        )
    return reader


class JobAttributes:
    def __init__(
        self, backbone: Backbone[Any], spec: GenerateSpec, attributes: Mapping[str, Pinned], load: Load | None
    ) -> None:
        """load: for attributes that read with another model than the job's."""

        self._backbone, self._spec = backbone, spec
        self.models = {
            key: _loaded(
                pinned, JobContext(backbone, spec, key, pinned.label, partial(_reader, backbone, spec, load, key))
            )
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

    def extra_cache_tokens(self, tokens: int) -> int:
        """The most that a batch's attributes cache of their own, for each text of so many tokens."""
        caches = max(sum(term.model.extra_caches for term in terms) for terms in self.terms)
        return caches * (tokens + self.extra_positions())
