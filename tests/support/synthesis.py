"""The real synthesizer, with a writer that has no model or with the tiny chat model."""

from collections import deque
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from pplm.jobs.pipeline import Result
from pplm.jobs.synthesize.merging import Ledger
from pplm.jobs.synthesize.pipeline import SynthesizePipeline
from pplm.jobs.synthesize.records import Setup
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import writer_task
from pplm.labelling.languages import task_language
from pplm.library.driver import _LocalStep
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


class Job:
    """A job that is driven step by step, in memory. The pipeline takes it to have a remote model, so none is loaded."""

    def __init__(self, spec, writer):
        self.spec, self.writer, self.warnings, self.result = spec, writer, [], None
        self.step = _LocalStep("job", {"model": spec.model}, loading.LoadedBackbones("cpu"))
        self.pending, self._last = deque(), None
        self.restart()

    def restart(self, writer=None):
        """As if another worker took the next step."""
        self.pipeline, self.writer = SynthesizePipeline(self.spec, {}), writer or self.writer
        self.pipeline.writer = lambda *_: self.writer

    def advance(self, at=0):
        """Run the plan, or one of the chunks that are due. If there is none at that place, run `finish`."""
        step = self.step
        if self._last is None:
            made, self._last = self.pipeline.plan(step), 0
            step.resolved |= made.resolved
        elif at < len(self.pending):
            step.number, chunk = self.pending[at]
            del self.pending[at]
            made = self._keep(self.pipeline.run(chunk, step))
        else:
            step.number = self._last = self._last + 1
            if isinstance(made := self.pipeline.finish(step), Result):
                self.result = made
                return
            self._keep(made)
        self.warnings += made.warnings
        self.pending += enumerate(made.chunks, self._last + 1)
        self._last += len(made.chunks)

    @property
    def is_written(self):
        return bool((ledger := Ledger.of(self.step)) and ledger.is_done)

    def tally(self):
        return self.pipeline._tally(Ledger.of(self.step), Setup.of(self.step))

    def _keep(self, made):
        self.step.made += made.samples
        self.step.stored = made.state or self.step.stored
        if made.checkpoint is not None:
            self.step.records = dict(sorted((self.step.records | {self.step.number: made.checkpoint}).items()))
        return made


def begun(make_writer, **fields):
    """A job and its writer."""
    spec = SynthesizeSpec.model_validate(CHAT_TASK | {"vary": {}, "model": "remote:none"} | fields)
    writer = make_writer(writer_task(spec, task_language(spec).code))
    return Job(spec, writer), writer


def samples_of(job):
    """Once all are written."""
    while not job.is_written:
        job.advance()
    return list(job.step.samples())
