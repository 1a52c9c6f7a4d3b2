"""The real synthesizer on the tiny chat model, wherever a worker or the library would load CHAT."""

from contextlib import contextmanager
from unittest.mock import patch

from pplm.jobs.synthesize import synthesizer
from pplm.jobs.synthesize.keywords import Lexicon
from pplm.models import loading
from pplm.privacy import recognizer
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
        patch.object(synthesizer, "plan_lexicons", lambda *_: [lexicon(WORDS[:5]), lexicon(WORDS[8:])]),
        patch.object(recognizer, "recognize", lambda texts, _: [[] for _ in texts]),
    ):
        yield
