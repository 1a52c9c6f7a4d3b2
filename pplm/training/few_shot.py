"""Fits a head to a built-in classifier's few examples, none of which can be spared for measuring."""

from typing import Any

import torch

from pplm.models.base import Backbone
from pplm.spec.attributes.examples import ExamplesDefinition
from pplm.spec.attributes.head import HeadDefinition
from pplm.training import logistic
from pplm.training.cues import label_cues
from pplm.training.features import counterfactual_shifts, example_context, pooled_views


def fit_few(backbone: Backbone[Any], given: ExamplesDefinition, model: str) -> HeadDefinition:
    contexts = [example_context(backbone, text) for own in given.examples for text in own]
    counts = torch.tensor(list(map(len, given.examples)))
    views, targets = pooled_views(backbone, contexts), torch.arange(len(counts)).repeat_interleave(counts)
    shifts = counterfactual_shifts(backbone, given.counterfactuals)
    none = torch.zeros(len(targets), dtype=torch.bool)
    weight, bias = logistic.fit(views, targets, 1 / counts, none, lambda: None, shifts)
    cues = label_cues(backbone, contexts, views[:, 0], targets, len(counts), lambda: None)
    layer = weight.numpy(), bias.numpy(), cues.numpy()
    return HeadDefinition(model, given.labels, *layer, given.descriptions, given.neutral_words)
