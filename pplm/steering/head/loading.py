"""Makes a job's head from a stored one, or fits it to a built-in classifier's examples."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pplm.catalog.trained import name_and_revision, versioned_name
from pplm.errors import invalid, quoted
from pplm.models.base import Backbone
from pplm.models.pretrained.adapters import Adapter
from pplm.models.pretrained.weights import weights_digest
from pplm.spec.attributes.examples import ExamplesDefinition
from pplm.spec.attributes.head import HeadDefinition
from pplm.steering.attribute import JobContext
from pplm.steering.head.model import Head
from pplm.training.few_shot import fit_few

_fitted: WeakKeyDictionary[Backbone[Any], dict[ExamplesDefinition, HeadDefinition]] = WeakKeyDictionary()


def load_head(head: HeadDefinition, job: JobContext) -> Head:
    if head.weight.shape[1] != (width := _reader(head, job).hidden_size):
        raise invalid(
            "spec.conditions",
            f"the head {quoted(job.key)} has rows of {head.weight.shape[1]} numbers, but the hidden size of "
            f"{head.model} is {width}. Store a head made for that model.",
        )
    # Only a stock model's states while it samples are those of the text alone, with no latent, source or order.
    reads_again = not head.suits(job.spec.model, job.spec.adapter) or job.spec.decoding.num_beams > 1
    return Head(job.backbone, head, str(job.label), partial(_reader, head, job) if reads_again else None)


def load_fitted_head(examples: ExamplesDefinition, job: JobContext) -> Head:
    """The head is fitted on first use, and kept for as long as the model stays loaded."""
    heads = _fitted.setdefault(job.backbone, {})
    if examples not in heads:
        heads[examples] = fit_few(job.backbone, examples, job.spec.model)
    return load_head(heads[examples], job)


def _reader(head: HeadDefinition, job: JobContext) -> Backbone[Any]:
    """The model that a head reads. Refuses one with other weights than the head was trained on."""
    reader, spec = job.backbone, job.spec
    is_own = any(head.suits(name, spec.adapter) for name in (spec.model, versioned_name(spec.model, spec.revision)))
    if job.load and not is_own:
        reader = job.load(*name_and_revision(head.model), None, Adapter(head.adapter) if head.adapter else None)
    if head.weights_digest and head.weights_digest != weights_digest(reader.provenance):
        raise invalid(
            "spec.conditions",
            f"the head {quoted(job.key)} was trained on other weights than those of {head.model}"
            f"{f' with {head.adapter}' if head.adapter else ''} in this job, so its scores would mean nothing. Train "
            "it again, or use the files or the revision that it was trained on.",
        )
    return reader
