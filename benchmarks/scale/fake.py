"""The `pplm` command with a backbone that makes its texts in no time. Planning and storing them is real.

With --prose first, the texts are sentences of made-up words, of which a twentieth repeat and a twentieth nearly do.
"""

import random
import sys
from dataclasses import replace
from itertools import accumulate
from string import ascii_lowercase
from typing import Any
from unittest.mock import patch

import torch

from pplm.cli import main
from pplm.decode.outputs import SequenceOutput
from pplm.decode.scheduler import Check, Scheduler, Ticket
from pplm.models.base import Provenance
from pplm.models.requests import Context, PromptRequest
from pplm.spec.sample import Scores

TOKENS = 40


class FakeBackbone:
    device, context_length, vocabulary_size = torch.device("cpu"), 1024, 50_257
    weight_bytes = hidden_size = cache_bytes_per_token = passes = 0
    can_join, is_asynchronous, cache_dtype, eos_ids = False, False, torch.float32, (0,)

    def __init__(self, name: str, *_: Any) -> None:
        self.provenance = Provenance(name, "0" * 40, "cpu", "fake", "float32")

    def build_context(self, request: PromptRequest) -> Context:
        return Context([0, *request.texts[0].encode()])

    def token_bytes(self) -> list[bytes]:
        return []

    def conditioning(self, *_: Any) -> None:
        return None


def _text(seed: int) -> SequenceOutput:
    draw = random.Random(seed)
    tokens = [draw.randrange(FakeBackbone.vocabulary_size) for _ in range(TOKENS)]
    scores = Scores(perplexity=draw.uniform(5, 50), distinct=draw.random(), attributes={})
    return SequenceOutput("".join(f" {token:x}" for token in tokens), tokens, "length", scores, 0)


_TEXTS = [_text(seed) for seed in range(1000)]


def _decode(_: Scheduler, joining: list[Ticket], raise_if_cancelled: Check) -> list[Ticket]:
    for ticket in joining:
        ticket.output = random.choice(_TEXTS)
    return joining


_DRAW = random.Random(0)
_WORDS = ["".join(_DRAW.choices(ascii_lowercase, k=_DRAW.randint(2, 7))) for _ in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def _decode_prose(scheduler: Scheduler, joining: list[Ticket], raise_if_cancelled: Check) -> list[Ticket]:
    made: list[str] = []
    for ticket in joining:
        words, chance = _DRAW.choices(_WORDS, cum_weights=_ZIPF, k=32), _DRAW.random()
        fresh = f" {' '.join(words[:12])}. {' '.join(words[12:27])}. {' '.join(words[27:])}"
        made.append(fresh if chance > 0.1 or not made else f" {words[0]}" * (chance > 0.05) + _DRAW.choice(made))
        ticket.output = replace(random.choice(_TEXTS), completion=made[-1])
    return joining


if __name__ == "__main__":
    is_prose = sys.argv[1] == "--prose"
    with (
        patch("pplm.models.loading.load_backbone", FakeBackbone),
        patch.object(Scheduler, "_advance", _decode_prose if is_prose else _decode),
    ):
        main(sys.argv[1 + is_prose :])
