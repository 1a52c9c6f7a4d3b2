"""An encoder with no model, under which texts are close if they share words, and a pile of texts for it."""

from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from pplm.models.encoder import Encoder

WORDS = {
    "sky": ["moon", "star", "comet", "cloud", "orbit", "dawn"],
    "sea": ["wave", "tide", "coral", "whale", "kelp", "reef"],
    "land": ["field", "hill", "forest", "stone", "path", "barn"],
}
# A meaning has only some of its label's words, so the others must be learnt from the texts.
TASK = {"about": "a remark about the world", "labels": {label: " ".join(own[:2]) for label, own in WORDS.items()}}


def pile(sizes=(20, 14, 10), seed=0):
    """Texts with their right labels."""
    draw = Random(seed)
    rows = [
        {"text": "This is the {} and that is the {} with the {}".format(*draw.sample(own, 3)), "label": label}
        for (label, own), size in zip(WORDS.items(), sizes, strict=True)
        for _ in range(size)
    ]
    return draw.sample(rows, len(rows))


@contextmanager
def word_encoder():
    def load(encoder, name, revision, device):
        encoder.name, encoder.revision = name, "0" * 40

    def embed(encoder, texts, raise_if_cancelled=lambda: None):
        raise_if_cancelled()
        hashed = HashingVectorizer(n_features=256).transform([*texts, ""])
        return hashed.toarray().astype(np.float16)[:-1]

    with patch.multiple(Encoder, __init__=load, embed=embed):
        yield
