"""A synthesizer that writes readable rows with no model, for the tests of what surrounds the real one.

A row is made of its label's meaning. The first chunk is empty, and a label that means "nothing" never gets a row.
"""

import json
from collections import Counter, defaultdict
from hashlib import sha256
from random import Random
from types import SimpleNamespace

from pplm.jobs.synthesize.dataset import Tally
from tests.support.stack import fake_sample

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


class FakeSynthesizer:
    memory_bytes = 0

    def __init__(self, writer, spec, language, device, earlier=()):
        self._spec, self._history, self._rows = spec, [], Counter()
        self.drawn, self.removed, self.stopped = Counter(), defaultdict(Counter), {}

    @property
    def is_done(self):
        return not self._wanted()

    def plan(self, check):
        return SimpleNamespace(batch_size=self._spec.batch_size or 4, warnings=[])

    def draw(self, batch_size, check):
        check()
        draw, samples, drawn = Random(str([self._spec.seed, self._history])), [], []
        for label, lacking in self._wanted().items():
            for _ in range(min(lacking, batch_size)):
                is_kept = bool(self._history) and self._spec.labels[label] != "nothing"
                drawn.append([label, is_kept])
                if is_kept:
                    words = [f"{label}ward", *draw.choices(self._spec.labels[label].split(), k=3), str(draw.random())]
                    metadata = {name: draw.choice(values) for name, values in self._spec.vary.items()}
                    index = self._rows.total() + len(samples)
                    samples.append(fake_sample(index, " ".join(words), condition=label, metadata=metadata))
        return SimpleNamespace(samples=samples, record=json.dumps(drawn).encode(), warnings=[])

    def replay(self, record):
        self._history.append(sha256(record).hexdigest())
        for label, is_kept in json.loads(record):
            self.drawn[label] += 1
            self._rows[label] += is_kept
            self.removed[label] += Counter(cut_off=not is_kept)
            if self.removed[label].total() >= 6:
                self.stopped[label] = "none of its last 6 texts was usable"

    def tally(self):
        return Tally(self.drawn, self.removed, self.stopped, masked=0)

    def _wanted(self):
        lacking = {label: quota - self._rows[label] for label, quota in self._spec.quotas().items()}
        return {label: count for label, count in lacking.items() if count and label not in self.stopped}


def use_fake_synthesizer(monkeypatch):
    monkeypatch.setattr("pplm.jobs.synthesize.pipeline.Synthesizer", FakeSynthesizer)
