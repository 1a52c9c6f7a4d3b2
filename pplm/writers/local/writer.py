"""What both local writers share: requests as sequences for the engine."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from pplm.decode import batching
from pplm.decode.constraints.applying import constrained
from pplm.decode.constraints.rules import Compiled
from pplm.decode.constraints.tokens import token_table
from pplm.decode.outputs import SequenceOutput
from pplm.decode.scheduler import Scheduler
from pplm.errors import invalid
from pplm.models.base import Backbone
from pplm.privacy.masking import CHARACTERS, is_one_token
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.decoding import Decoding
from pplm.steering import sequence
from pplm.steering.base import ProcessorFactory
from pplm.writers.base import Draft, Plan, Request, Task, Writer
from pplm.writers.local.chats import neighbours_context
from pplm.writers.local.limits import TextLimits

_TEXTS_MEASURED = 1000
_NEIGHBOURS, _NEIGHBOUR_TOKENS = 48, 16


class LocalWriter(Writer):
    shortlist: ClassVar[int]  # the likeliest tokens, which are all that may be drawn
    no_repeat_tokens: ClassVar[int]
    _perturbation: Tensor | None = None

    def __init__(self, backbone: Backbone[Any], task: Task, real: Sequence[str] = ()) -> None:
        """real: unmasked, and read only for their lengths and the marks that they use."""
        super().__init__(task)
        some = real[:: max(1, len(real) // _TEXTS_MEASURED)]
        self.backbone, self._measured = backbone, [text[:CHARACTERS].strip() for text in some if text.strip()]
        self._labels = {label: at for at, label in enumerate(task.quotas)}
        self.memory_bytes = 16 * len(self._labels) * backbone.vocabulary_size

    @abstractmethod
    def _context(self, request: Request) -> list[int]: ...

    @abstractmethod
    def _text_limits(self) -> TextLimits: ...

    @abstractmethod
    def _steering(self, requests: Sequence[Request]) -> ProcessorFactory: ...

    def _own_tokens(self, prompt: int) -> int:
        """Those that a row's cache holds for itself, given the longest prompt's."""
        return prompt + self._limits.most

    def plan(self, longest: Sequence[Request], most: int, raise_if_cancelled: Callable[[], None]) -> Plan:
        backbone, prompt = self.backbone, 0
        for request in longest:
            raise_if_cancelled()
            prompt = max(prompt, len(self._context(request)))
        own = min(self._own_tokens(prompt), backbone.context_length)
        fitting = batching.rows_that_fit(backbone, own, copies=0 if self.takes_demonstrations else 1)
        # Twice the usual, since a step's time goes to reading the weights.
        usual = min(2 * batching.usual_rows(backbone), most)
        return Plan(*batching.fitted_size(self.task.batch_size, usual, fitting))

    def is_common_word(self, word: str) -> bool:
        return is_one_token(self.backbone, word)

    @torch.no_grad()
    def neighbours(self, batch_size: int, raise_if_cancelled: Callable[[], None]) -> list[str]:
        backbone, streams = self.backbone, [f"{self.task.seed}/neighbours/{at}" for at in range(_NEIGHBOURS)]
        decoding = Decoding(max_new_tokens=_NEIGHBOUR_TOKENS, top_k=40, repetition_penalty=1, stop=[";", "\n", "."])
        rows = [
            sequence.Sequence(context, decoding, stream, is_reply=True, render=backbone.decode)
            for stream in streams
            if len(context := neighbours_context(backbone, self.task, stream)) + _NEIGHBOUR_TOKENS
            < backbone.context_length
        ]
        outputs, _ = Scheduler(backbone, batch_size).decode(rows, raise_if_cancelled)
        return [each.completion.strip() for each in outputs if each.finish_reason != "length"]

    @torch.no_grad()
    def write(
        self, requests: Sequence[Request], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[list[Draft], list[str]]:
        outputs, warnings = Scheduler(self.backbone, batch_size).decode(self.sequences(requests), raise_if_cancelled)
        return list(map(self._draft, requests, outputs)), warnings

    def sequences(self, requests: Sequence[Request]) -> list[sequence.Sequence]:
        backbone, limits, constraints = self.backbone, self._limits, self.task.constraints
        decoding = Decoding(max_new_tokens=limits.most, top_k=self.shortlist, repetition_penalty=1, stop=limits.stops)
        decoding.no_repeat_ngram_size = 0 if constraints.grammar() else self.no_repeat_tokens
        steered = partial(
            sequence.Sequence,
            processors=[self._steering(requests)],
            perturbation=self._perturbation,
            is_reply=True,
            render=backbone.decode,
        )
        rows = [steered(self._context(each), decoding, each.stream) for each in requests]
        if not Constraints.merged(constraints):
            return rows
        return [constrained(backbone, row, constraints, self._compiled, is_prompted=True) for row in rows]

    @cached_property
    def _limits(self) -> TextLimits:
        return self._text_limits()

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(token_table(self.backbone), self.task.constraints)

    def _checked(self, context: list[int], new_tokens: int | None = None) -> list[int]:
        """The context, unless the model has no room for it and its answer."""
        if (tokens := len(context) + (new_tokens or self._limits.most)) <= (room := self.backbone.context_length):
            return context
        cause = f"with a label's meaning and the answer it takes {tokens:,} tokens"
        held = f"{self.backbone.provenance.model} holds {room:,}"
        raise invalid("spec.about", f"{cause}, but {held}. Shorten them, or use another model.")

    def _draft(self, request: Request, output: SequenceOutput) -> Draft:
        is_cut_off = output.finish_reason == "length"
        return Draft(output.completion, is_cut_off, perplexity=output.scores.perplexity, token_ids=output.token_ids)
