"""Which of a task's real texts a writer learns from, and under which labels."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, filterfalse, zip_longest
from random import Random

import torch
from pydantic import BaseModel

from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.labelling.guesses import guess_labels
from pplm.labelling.self_training import Labeller
from pplm.models.encoder import Encoder
from pplm.text.words import dedup_key
from pplm.training.cache_fitting import USUAL_TEXTS, texts_to_fit

FEWEST_TO_LABEL = 40  # real texts. Guesses at fewer are so often wrong that they teach less than no texts would.
NO_LABEL = ""
_SHOWN = 200  # examples of each label, that prompts draw from
_LABELLED, _LABELLED_A_LABEL, _MOST_LABELLED = 1_000, 100, 5_000
_SURE_SHARE = 0.8  # of each label's guesses, that are learnt from
_MOST_FITTED, _FITTED_A_LABEL = 1_000, 6
_FEWEST_TO_HOLD_OUT, _ONE_IN, _MOST_HELD_OUT = 50, 5, 200

Placed = tuple[int, str]  # a place in `real_texts`, and a label


class Selection(BaseModel):
    """A job stores it."""

    read: list[Placed]  # by the model, once masked
    counted: list[Placed] = []  # only for how often they use each word
    held_out: list[Placed] = []  # to compare the rows with
    labeller: Labeller | None = None
    encoder: tuple[str, str] | None = None  # the labeller's, by name and revision
    misfits: list[str] = []  # the labels that no text seems to have, which the labeller cannot judge


def first_examples(spec: SynthesizeSpec) -> Selection:
    """For a task with no labeller. Its texts keep the labels that they were given, if any."""
    real, first = spec.real_texts(), len(spec.examples)
    places = [*range(first), *(at for at in _drawn(spec)[0] if at >= first)]
    own = (
        [(at, name) for at in places if (real[at].label or NO_LABEL) == name] for name in (*spec.meanings(), NO_LABEL)
    )
    return Selection(read=[each for read in own for each in read[:_SHOWN]])


def select_labelled(
    spec: SynthesizeSpec, encoder_name: str, device: torch.device, raise_if_cancelled: Callable[[], None]
) -> tuple[Selection, list[str]]:
    """Label some of the texts, and take the surest of each label. Also returns warnings."""
    real, (places, held_out) = spec.real_texts(), _drawn(spec)
    if len(places) < len(spec.labels):
        return first_examples(spec), ["Too few different texts are left beside the test rows, so none is labelled."]
    texts, given = [real[at].text for at in places], [real[at].label for at in places]
    encoder = Encoder(encoder_name, None, device)
    task = spec.model_dump(include={"about", "labels", "other", "seed"})
    guesses = guess_labels(texts, given, encoder.embed(texts, raise_if_cancelled), task, encoder, raise_if_cancelled)
    by_label = [
        [(places[at], name) for at in _surest(name, guesses.labels, guesses.confidences, given)]
        for name in spec.meanings()
        if name not in guesses.misfits
    ]
    in_turn = list(filter(None, chain.from_iterable(zip_longest(*by_label))))
    count = texts_to_fit([real[at].text for at, _ in in_turn], usual_to_fit(spec, spec.total()))
    guessed = guesses.labeller.probabilities(encoder.embed([real[at].text for at in held_out], raise_if_cancelled))
    names = [list(spec.meanings())[at] for at in guessed.argmax(1)]
    selection = Selection(
        read=in_turn[:count],
        counted=in_turn[count:],
        held_out=[(at, real[at].label or name) for at, name in zip(held_out, names, strict=True)],
        labeller=guesses.labeller,
        encoder=(encoder.name, encoder.revision),
        misfits=list(guesses.misfits),
    )
    return selection, [f"{each} Its rows are written from its meaning alone." for each in guesses.misfits.values()]


def usual_to_fit(spec: SynthesizeSpec, rows: int) -> int:
    return min(max(USUAL_TEXTS, _FITTED_A_LABEL * len(spec.labels), rows // 2), _MOST_FITTED)


def _drawn(spec: SynthesizeSpec) -> tuple[list[int], list[int]]:
    """The places of the different texts to label, with those that have a label first, and of those to hold out."""
    real, taken, places = spec.real_texts(), {"", *(dedup_key(each.text) for each in spec.test)}, []
    for at in sorted(Random(spec.seed).sample(range(len(real)), len(real)), key=lambda at: not real[at].label):
        if (key := dedup_key(real[at].text)) not in taken:
            taken.add(key)
            places.append(at)
    spare = [at for at in places if at >= len(spec.examples)]
    held_out = spare[::-1][: min(len(spare) // _ONE_IN, _MOST_HELD_OUT)] if len(spare) >= _FEWEST_TO_HOLD_OUT else []
    most = min(max(_LABELLED, _LABELLED_A_LABEL * len(spec.labels), spec.total()), _MOST_LABELLED)
    return list(filterfalse(set(held_out).__contains__, places))[:most], held_out


def _surest(name: str, labels: Sequence[str], confidences: Sequence[float], given: Sequence[str | None]) -> list[int]:
    """The places of the texts that were given this label and of its surest guesses, in order."""
    own = [at for at, label in enumerate(labels) if label == name]
    guessed = sorted((at for at in own if not given[at]), key=lambda at: -confidences[at])
    return sorted(set(own).difference(guessed[math.ceil(_SURE_SHARE * len(guessed)) :]))
