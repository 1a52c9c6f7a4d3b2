"""The real synthesizer, with a writer that has no model or with the tiny chat model."""

from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import torch

from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, writer_task
from pplm.labelling.languages import task_language
from pplm.models import loading
from pplm.privacy import recognizer
from pplm.writers.base import Draft, Writer
from pplm.writers.local import prompted
from pplm.writers.local.keywords import Lexicon
from tests.support.chat_model import chat_backbone
from tests.support.models import WORDS

CHAT = "tiny-chat"
CHAT_TASK = {
    "about": "a note",
    "labels": {"sky": "moon star", "sea": "sea tide"},
    "per_label": 6,
    "vary": {"tone": ["calm", "wild"]},
    "model": CHAT,
    "batch_size": 8,
}


@contextmanager
def tiny_chat_model():
    """Its keywords are given, since random weights know none. Only patterns find the details of examples."""
    backbone, load = chat_backbone(), loading.load_backbone

    def lexicon(words):
        tokens = [each[0] for each in backbone.encode([f" {word}" for word in words])]
        return Lexicon(keywords=dict.fromkeys(words, 1.0), probabilities=dict.fromkeys(tokens, 0.2))

    with (
        patch.object(loading, "load_backbone", lambda name, *rest: backbone if name == CHAT else load(name, *rest)),
        patch.object(prompted, "list_lexicons", lambda *_: [lexicon(WORDS[:5]), lexicon(WORDS[8:])]),
        patch.object(recognizer, "recognize", lambda texts, _: [[] for _ in texts]),
    ):
        yield


class PlainWriter(Writer):
    """The least that a writer can be. It gives the first label its `scripted` texts, and then random ones."""

    def __init__(self, task, scripted=()):
        super().__init__(task)
        self.scripted, self.requests = iter(scripted), []

    def write(self, requests, batch_size, raise_if_cancelled):
        self.requests += requests
        return [Draft(self._text(each)) for each in requests], []

    def _text(self, request):
        made_up = f"{request.label} {Random(f'{request.stream}/{request.prompt}').random()}"
        return next(self.scripted, made_up) if request.label == next(iter(self.task.meanings)) else made_up


def begun(make_writer, **fields):
    """A synthesizer and its writer."""
    spec = SynthesizeSpec.model_validate(CHAT_TASK | {"vary": {}} | fields)
    language = task_language(spec)
    writer = make_writer(writer_task(spec, language.code))
    return Synthesizer(writer, spec, language, torch.device("cpu")), writer


def finished(synthesizer):
    """Its chunks."""
    size, chunks = synthesizer.plan(lambda: None).batch_size, []
    while not synthesizer.is_done:
        chunks.append(synthesizer.draw(size, lambda: None))
        synthesizer.replay(chunks[-1].record)
    return chunks


def samples_of(synthesizer):
    return [sample for chunk in finished(synthesizer) for sample in chunk.samples]
