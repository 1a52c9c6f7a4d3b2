"""What both local writers share: requests as sequences for the engine."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any, ClassVar

import torch
from torch import Tensor

from pplm.decode import batching
from pplm.decode.constraints.applying import constrained
from pplm.decode.constraints.rules import Compiled
from pplm.decode.constraints.tokens import token_table
from pplm.decode.outputs import SequenceOutput
from pplm.decode.reasoning import reasoning_of, thought_sequence
from pplm.decode.scheduler import Scheduler
from pplm.errors import invalid
from pplm.models.base import Backbone
from pplm.models.requests import Context
from pplm.privacy.masking import CHARACTERS, is_common_word
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.decoding import Decoding
from pplm.spec.resolved import Resolved
from pplm.steering import sequence
from pplm.steering.base import ProcessorFactory
from pplm.writers.base import Draft, Plan, Request, Task, Writer
from pplm.writers.local.chats import neighbours_context
from pplm.writers.local.limits import TextLimits

_TEXTS_MEASURED = 1000
_LONG_TOKENS = 50  # for each of which a text may repeat a longer run
_THINKING, _CLOSING_TOKENS = Decoding(temperature=0.6, top_k=20), 16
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
    def _context(self, request: Request, reasoning: str = "") -> Context: ...

    @abstractmethod
    def _text_limits(self) -> TextLimits: ...

    @abstractmethod
    def _steering(self, requests: Sequence[Request]) -> ProcessorFactory: ...

    def _own_tokens(self, prompt: int) -> int:
        """Those that a row's cache holds for itself, given the longest prompt's."""
        return prompt + self._limits.most

    def plan(self, longest: Sequence[Request], raise_if_cancelled: Callable[[], None]) -> Plan:
        backbone, prompt = self.backbone, 0
        for request in longest:
            raise_if_cancelled()
            prompt = max(prompt, len(self._context(request).tokens))
        own = min(self._own_tokens(prompt) + self._reasoning_tokens, backbone.context_length)
        fitting = batching.rows_that_fit(backbone, own, copies := int(not self.takes_demonstrations))
        # Twice the usual, since a step's time goes to reading the weights.
        size, warnings = batching.fitted_size(self.task.batch_size, 2 * batching.usual_rows(backbone), fitting)
        resolved: Resolved = {"batch_size": size, "batch_bytes": int(size * batching.row_bytes(backbone, own, copies))}
        return Plan(resolved | ({"thinks": True} if self._reasoning_tokens else {}), warnings)

    def is_common_word(self, word: str) -> bool:
        return is_common_word(self.backbone, word, self.task.language)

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
        scheduler, thoughts, most = Scheduler(self.backbone, batch_size), None, self._reasoning_tokens
        if most and self._context(requests[0]).thought:
            rows = [thought_sequence(self.backbone, self._context(e), _THINKING, most, e.stream) for e in requests]
            thoughts = [
                reasoning_of(self.backbone, each, most) for each in scheduler.decode(rows, raise_if_cancelled)[0]
            ]
        outputs, warnings = scheduler.decode(self.sequences(requests, thoughts), raise_if_cancelled)
        drafts = list(map(self._draft, requests, outputs))
        return [
            replace(e, reasoning=own) for e, own in zip(drafts, thoughts, strict=True)
        ] if thoughts else drafts, warnings

    def sequences(self, requests: Sequence[Request], thoughts: Sequence[str] | None = None) -> list[sequence.Sequence]:
        backbone, limits, constraints = self.backbone, self._limits, self._enforced
        decoding = Decoding(max_new_tokens=limits.most, top_k=self.shortlist, repetition_penalty=1, stop=limits.stops)
        decoding.no_repeat_ngram_size = (
            0 if constraints.grammar() else self.no_repeat_tokens + limits.usual // _LONG_TOKENS
        )
        steered = partial(
            sequence.Sequence,
            processors=[self._steering(requests)],
            perturbation=self._perturbation,
            is_reply=True,
            render=backbone.decode,
        )
        contexts = map(self._context, requests, thoughts or repeat(""))
        rows = [
            steered(context.tokens, decoding, each.stream) for each, context in zip(requests, contexts, strict=True)
        ]
        if not Constraints.merged(constraints):
            return rows
        return [constrained(backbone, row, constraints, self._compiled, is_prompted=True) for row in rows]

    @cached_property
    def _limits(self) -> TextLimits:
        return self._text_limits()

    @cached_property
    def _enforced(self) -> Constraints:
        """A letter that is forced to a length loses its signature, or goes on after it. Its limits pace it instead."""
        rules = self.task.constraints
        return rules.model_copy(update={"min_words": None, "max_words": None}) if self.task.form.is_signed else rules

    @property
    def _reasoning_tokens(self) -> int:
        return self.task.options.reasoning_tokens * self.task.options.asks_to_think

    def _room(self, context: Context) -> int:
        """The tokens that the model holds beyond this context, its thought and its answer."""
        own = (
            context.thought.start + self._reasoning_tokens + _CLOSING_TOKENS if context.thought else len(context.tokens)
        )
        return self.backbone.context_length - own - self._limits.most

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(token_table(self.backbone), self._enforced)

    def _checked(self, context: Context) -> Context:
        """The context, unless the model has no room for it and its answer."""
        if (left := self._room(context)) >= 0:
            return context
        cause = (
            f"with a label's meaning and the answer it takes {(room := self.backbone.context_length) - left:,} tokens"
        )
        held = f"{self.backbone.provenance.model} holds {room:,}"
        raise invalid("spec.about", f"{cause}, but {held}. Shorten them, or use another model.")

    def _draft(self, request: Request, output: SequenceOutput) -> Draft:
        is_cut_off = output.finish_reason == "length"
        return Draft(output.completion, is_cut_off, perplexity=output.scores.perplexity, token_ids=output.token_ids)
