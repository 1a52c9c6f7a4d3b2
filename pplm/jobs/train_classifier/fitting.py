"""Fits a head to labelled examples, and measures it on those held out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pplm.catalog.builtin import hiding_warnings
from pplm.errors import quoted
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.jobs.train_classifier.splits import hold_out
from pplm.models.base import Backbone
from pplm.spec.attributes.head import HeadDefinition
from pplm.text.words import dedup_key
from pplm.training import logistic
from pplm.training.cues import label_cues
from pplm.training.features import VIEWS, counterfactual_shifts, example_context, pooled_views

_CHOOSING_SHARE = 0.2
_FEW_HELD_OUT = 10
# With fewer examples of a label, the weights classify well enough but are too noisy to say which words tell for it.
_ENOUGH_FOR_WORDS = 300


@dataclass(frozen=True)
class Trained:
    head: HeadDefinition
    metrics: dict[str, Any]
    warnings: list[str]


def train(backbone: Backbone[Any], spec: ClassifierSpec, counterfactuals: Sequence[Sequence[str]] = ()) -> Trained:
    """counterfactuals: sets of texts that are to score alike."""
    contexts = [example_context(backbone, example.text) for example in spec.examples]
    views, shifts = pooled_views(backbone, contexts), counterfactual_shifts(backbone, counterfactuals)
    return fit_head(backbone, spec, contexts, views, lambda: None, shifts)


def fit_head(
    backbone: Backbone[Any],
    spec: ClassifierSpec,
    contexts: Sequence[Sequence[int]],
    views: Tensor,
    raise_if_cancelled: Callable[[], None],
    shifts: Tensor | None = None,
) -> Trained:
    """A head fitted to each example's tokens and pooled views."""
    texts, names = [example.text for example in spec.examples], [example.label for example in spec.examples]
    labels = spec.labels()
    targets = torch.tensor([labels.index(name) for name in names])

    held = torch.tensor(hold_out(texts, names, spec.held_out, spec.seed))
    kept = (~held).nonzero()[:, 0].tolist()
    choosing = hold_out([texts[at] for at in kept], [names[at] for at in kept], _CHOOSING_SHARE, f"{spec.seed}/penalty")
    weights = _label_weights(spec, labels, targets[~held])
    weight, bias = logistic.fit(
        views[~held], targets[~held], weights, torch.tensor(choosing), raise_if_cancelled, shifts
    )

    predicted = (views[held] @ weight.T + bias).argmax(-1)
    metrics = {
        **measure(targets[held], predicted[:, 0], labels),
        "half_text_accuracy": (predicted[:, VIEWS.index(0.5)] == targets[held]).double().mean().item(),
        "examples": {"train": len(kept), "held_out": len(texts) - len(kept)},
    }
    too_long = [at for at, context in enumerate(contexts) if len(context) > backbone.context_length]
    warnings = list(_warnings(spec, too_long, backbone.context_length, metrics))
    cues = None
    if targets[~held].bincount(minlength=len(labels)).min() < _ENOUGH_FOR_WORDS:
        own = [contexts[at] for at in kept]
        cues = label_cues(backbone, own, views[~held, 0], targets[~held], len(labels), raise_if_cancelled).numpy()
    return Trained(HeadDefinition(spec.model, tuple(labels), weight.numpy(), bias.numpy(), cues), metrics, warnings)


def measure(targets: Tensor, predicted: Tensor, labels: Sequence[str]) -> dict[str, Any]:
    """A head's metrics. The confusion matrix has a row for each true label and a column for each predicted one."""
    confusion = (targets * len(labels) + predicted).bincount(minlength=len(labels) ** 2).view(len(labels), -1)
    right, support, called = confusion.diagonal().double(), confusion.sum(1), confusion.sum(0)
    by_label = {
        "precision": right / called.clamp(min=1),
        "recall": right / support.clamp(min=1),
        "f1": 2 * right / (support + called).clamp(min=1),
        "support": support,
    }
    return {
        "accuracy": (right.sum() / support.sum()).item(),
        "f1": by_label["f1"].mean().item(),
        "labels": list(labels),
        "confusion_matrix": confusion.tolist(),
        "per_label": {
            label: {name: values[at].item() for name, values in by_label.items()} for at, label in enumerate(labels)
        },
    }


def _label_weights(spec: ClassifierSpec, labels: Sequence[str], targets: Tensor) -> Tensor:
    if spec.class_weights == "balanced":
        return 1 / targets.bincount(minlength=len(labels)).clamp(min=1)
    given = {} if spec.class_weights == "none" else spec.class_weights
    return torch.tensor([given.get(label, 1.0) for label in labels])


def _warnings(spec: ClassifierSpec, too_long: Sequence[int], limit: int, metrics: dict[str, Any]) -> Iterator[str]:
    yield from hiding_warnings(spec.name)
    if too_long:
        yield (
            f"{len(too_long):,} of the examples, the first being spec.examples[{too_long[0]}], are longer than the "
            f"model's context. Only their first {limit - 1:,} tokens were read."
        )
    labels_of: dict[str, set[str]] = defaultdict(set)
    for example in spec.examples:
        labels_of[dedup_key(example.text)].add(example.label)
    if conflicts := [at for at, example in enumerate(spec.examples) if len(labels_of[dedup_key(example.text)]) > 1]:
        yield (
            f"{len(conflicts):,} examples, the first being spec.examples[{conflicts[0]}], have the text of another "
            "with a different label. All were used."
        )
    for plain, count in Counter(label.casefold() for label in metrics["labels"]).items():
        if count > 1:
            alike = " and ".join(quoted(label) for label in metrics["labels"] if label.casefold() == plain)
            yield f"{alike} differ only in case, and were taken as different labels."
    if few := [label for label, measured in metrics["per_label"].items() if measured["support"] < _FEW_HELD_OUT]:
        yield (
            f"Fewer than {_FEW_HELD_OUT} examples are held out for {len(few)} of the labels, such as {quoted(few[0])}, "
            "so the metrics are rough. Add examples."
        )
