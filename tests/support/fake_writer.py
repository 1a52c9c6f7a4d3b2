"""A writer of readable rows that needs no model, for the tests of what surrounds the real ones.

A row is made of its label's meaning. A label that means "nothing" never gets one.
"""

from random import Random

from pplm.jobs.synthesize.pipeline import SynthesizePipeline
from pplm.privacy import recognizer
from pplm.writers.base import Draft, Writer

TASK = {
    "about": "a remark about the world",
    "labels": {"sky": "moon star comet cloud", "sea": "wave tide coral whale", "land": "field hill forest stone"},
    "per_label": 6,
    "batch_size": 2,
}
TEST = [
    {"text": text, "label": label}
    for label, texts in {
        "sky": ["the moon", "a comet", "one star", "skyward"],
        "sea": ["a whale", "the tide"],
        "land": ["a wave", "some coral", "a forest", "the hill"],
    }.items()
    for text in texts
]


class FakeWriter(Writer):
    earlier = ""

    def observe(self, earlier):
        self.earlier = str(earlier)  # so that a row depends on those before it, as a real one does

    def write(self, requests, batch_size, raise_if_cancelled):
        raise_if_cancelled()
        return list(map(self._draft, requests)), []

    def _draft(self, request):
        draw, meaning = Random(request.stream + self.earlier), request.prompt.meaning
        words = [f"{request.label}ward", *draw.choices(meaning.split(), k=3), str(draw.random())]
        return Draft(" ".join(words), is_cut_off=meaning == "nothing", token_ids=[1, 2])


def use_fake_writer(monkeypatch):
    """Only patterns find the details of examples."""
    monkeypatch.setattr(SynthesizePipeline, "writer", lambda self, backbone, task, *_: FakeWriter(task))
    monkeypatch.setattr(recognizer, "recognize", lambda texts, _: [[] for _ in texts])
