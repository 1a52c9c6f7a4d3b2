"""Writers to compare with the one that the product would choose."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from pydantic import JsonValue
from torch import Tensor

from pplm.decode.outputs import SequenceOutput
from pplm.steering import sequence
from pplm.steering.base import LogitsProcessor, PlainPass
from pplm.writers.base import ByLabel, Draft, Keywords, Request
from pplm.writers.local.fitted import FittedWriter
from pplm.writers.local.prompted import PromptedWriter
from pplm.writers.local.writer import LocalWriter

_MIN_P, _PLAIN_TOKENS = 0.02, 32


class _MinP(LogitsProcessor):
    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        return logits.masked_fill(logits < logits.amax(1, keepdim=True) + math.log(_MIN_P), -torch.inf)


class PlainPrompting(PromptedWriter):
    """The same chats with no keywords, sampled with nothing but `min_p`."""

    shortlist, no_repeat_tokens = 256, 0

    def study(self, notes: JsonValue, examples: ByLabel, counted: ByLabel) -> dict[str, Keywords]:
        return {label: {} for label in super().study(notes, examples, counted)}

    def sequences(self, requests: Sequence[Request], thoughts: Sequence[str] | None = None) -> list[sequence.Sequence]:
        rows = super().sequences(requests, thoughts)
        decoding = rows[0].decoding.model_copy(update={"max_new_tokens": _PLAIN_TOKENS})
        return [replace(each, decoding=decoding, processors=[_MinP]) for each in rows]

    def _draft(self, request: Request, output: SequenceOutput) -> Draft:
        return Draft(output.completion)


class FittedAlone(FittedWriter):
    matches_words = False


VARIANTS: dict[str, type[LocalWriter] | None] = {
    "default": None,
    "plain": PlainPrompting,
    "shown": PromptedWriter,
    "fitted": FittedWriter,
    "fitted-alone": FittedAlone,
}
