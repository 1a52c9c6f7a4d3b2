"""The `pplm` command with a backbone that makes its texts in no time. Planning and storing them is real."""

import random
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch

from pplm.backbones.protocol import Provenance
from pplm.cli import main
from pplm.engine.generation import Generation
from pplm.engine.rows import Row, Text
from pplm.spec.sample import Scores

TOKENS = 40


class FakeBackbone:
    device, context_length, vocabulary_size = torch.device("cpu"), 1024, 50_257
    weight_bytes = cache_bytes_per_token = passes = 0

    def __init__(self, name: str, *_: Any) -> None:
        self.provenance = Provenance(name, "0" * 40, "cpu", "fake", "float32")

    def context(self, prompt: str) -> list[int]:
        return [0, *prompt.encode()]


def _text(seed: int) -> Text:
    draw = random.Random(seed)
    tokens = [draw.randrange(FakeBackbone.vocabulary_size) for _ in range(TOKENS)]
    scores = Scores(perplexity=draw.uniform(5, 50), distinct=draw.random(), attributes={})
    return Text("".join(f" {token:x}" for token in tokens), tokens, "length", scores, 0)


_TEXTS = [_text(seed) for seed in range(1000)]


def _decode(_: Generation, between_tokens: Callable[[], None], rows: Sequence[Row]) -> list[Text]:
    between_tokens()
    return random.choices(_TEXTS, k=len(rows))


if __name__ == "__main__":
    with patch("pplm.backbones.loading.load_backbone", FakeBackbone), patch.object(Generation, "_decode", _decode):
        main()
