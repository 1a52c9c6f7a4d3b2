"""Requests as sequences for the engine, each steered toward its keywords and its label."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from pydantic import JsonValue, TypeAdapter

from pplm.decode import batching
from pplm.decode.constraints.applying import constrained
from pplm.decode.constraints.rules import Compiled
from pplm.decode.constraints.tokens import token_table
from pplm.decode.outputs import SequenceOutput
from pplm.decode.scheduler import Scheduler
from pplm.errors import invalid
from pplm.models.base import Backbone
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.decoding import Decoding
from pplm.steering import sequence
from pplm.writers.base import Draft, Keywords, Plan, Request, Task, Writer
from pplm.writers.local.biases import BiasWeights, TokenBiases
from pplm.writers.local.chats import EXAMPLE_TOKENS, excerpt, keywords_context, text_context
from pplm.writers.local.keywords import LIST_TOKENS, Lexicon, list_lexicons
from pplm.writers.local.processor import SHORTLIST, LabelSteering, TextLimits
from pplm.writers.local.vectors import LabelVectors

_EXAMPLES_MEASURED = 1000


class LocalWriter(Writer):
    weights = BiasWeights()

    def __init__(self, backbone: Backbone[Any], task: Task, examples: Sequence[str] = ()) -> None:
        """examples: unmasked, and read only for their lengths and the marks that they use."""
        super().__init__(task)
        self.backbone, self._examples = backbone, examples[:_EXAMPLES_MEASURED]
        self._labels = {label: at for at, label in enumerate(task.meanings)}
        self.memory_bytes = 16 * len(self._labels) * backbone.vocabulary_size

    def plan(self, longest: Sequence[Request], most: int, raise_if_cancelled: Callable[[], None]) -> Plan:
        backbone, prompt = self.backbone, 0
        for request in longest:
            raise_if_cancelled()
            prompt = max(prompt, len(self._context(request)))
            listing = len(keywords_context(backbone, self.task, request.prompt.meaning)) + LIST_TOKENS
            if listing >= backbone.context_length:
                raise self._too_long(listing + 1)
        # What all rows share is stored once. A row holds its prompt and text, after one of its label's examples.
        own = prompt + self._limits.most + (prompt + EXAMPLE_TOKENS) * bool(self._examples)
        fitting = batching.rows_that_fit(backbone, min(own, backbone.context_length), takes_gradients=False)
        # Twice the usual, since these rows hold no perturbed cache and a step's time goes to reading the weights.
        usual = min(2 * batching.usual_rows(backbone), most)
        return Plan(*batching.fitted_size(self.task.batch_size, usual, fitting))

    def prepare(self, batch_size: int, raise_if_cancelled: Callable[[], None]) -> JsonValue:
        lexicons = list_lexicons(self.backbone, self.task, batch_size, raise_if_cancelled)
        return [each.model_dump(mode="json") for each in lexicons]

    @torch.no_grad()
    def study(self, notes: JsonValue, examples: Mapping[str, Sequence[str]]) -> dict[str, Keywords]:
        lexicons, meanings = TypeAdapter(list[Lexicon]).validate_python(notes), list(self.task.meanings.values())
        listed = [each.keywords for each in lexicons]
        shown = [[excerpt(self.backbone, text) for text in examples[label]] for label in self._labels]
        self._vectors = LabelVectors(self.backbone, meanings, listed, shown)
        self.biases = TokenBiases(self.backbone, meanings, lexicons, self._vectors)
        found = {
            label: self._vectors.with_example_words(at, listed[at], shown[at]) for label, at in self._labels.items()
        }
        return {
            label: {word: weight for word, weight in own.items() if word.casefold() not in self.biases.shared_words}
            for label, own in found.items()
        }

    @torch.no_grad()
    def observe(self, label: str, text: str) -> None:
        self.biases.add(self._labels[label], text)

    def is_common_word(self, word: str) -> bool:
        return len(self.backbone.encode([f" {word}"])[0]) == 1

    @torch.no_grad()
    def write(
        self, requests: Sequence[Request], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[list[Draft], list[str]]:
        outputs, warnings = Scheduler(self.backbone, batch_size).decode(self.sequences(requests), raise_if_cancelled)
        return list(map(self._draft, requests, outputs)), warnings

    def sequences(self, requests: Sequence[Request]) -> list[sequence.Sequence]:
        backbone, limits, constraints = self.backbone, self._limits, self.task.constraints
        labels = list(dict.fromkeys(self._labels[each.label] for each in requests))
        targets = {each.stream: (labels.index(self._labels[each.label]), each.prompt.keywords) for each in requests}
        steering = partial(LabelSteering, targets, self.biases.of(labels, self.weights), self.weights.keyword, limits)
        decoding = Decoding(max_new_tokens=limits.most, top_k=SHORTLIST, repetition_penalty=1, stop=limits.stops)
        if constraints.grammar():
            decoding = decoding.allowing_repeats()
        steered = partial(sequence.Sequence, processors=[steering], is_reply=True, render=backbone.decode)
        rows = [steered(self._context(each), decoding, each.stream) for each in requests]
        if not Constraints.merged(constraints):
            return rows
        return [constrained(backbone, row, constraints, self._compiled, is_prompted=True) for row in rows]

    @cached_property
    def _limits(self) -> TextLimits:
        shown = [excerpt(self.backbone, text) for text in self._examples]
        return TextLimits(self.backbone, self.task.constraints, shown)

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(token_table(self.backbone), self.task.constraints)

    def _context(self, request: Request) -> list[int]:
        """The chat's tokens, with as many of the last demonstrations as the model has room for."""
        for first in range(len(request.demonstrations) + 1):
            tokens = text_context(self.backbone, self.task, request.demonstrations[first:], request.prompt)
            if len(tokens) + self._limits.most <= self.backbone.context_length:
                return tokens
        raise self._too_long(len(tokens) + self._limits.most)

    def _too_long(self, tokens: int) -> Exception:
        model, room = self.backbone.provenance.model, self.backbone.context_length
        cause = f"with a label's meaning and the answer it takes {tokens:,} tokens, but {model} holds {room:,}"
        return invalid("spec.about", f"{cause}. Shorten them, or use another model.")

    def _draft(self, request: Request, output: SequenceOutput) -> Draft:
        return Draft(
            output.completion,
            is_cut_off=output.finish_reason == "length",
            is_off_label=self._vectors.is_off_label(output.completion.strip(), self._labels[request.label]),
            perplexity=output.scores.perplexity,
            token_ids=output.token_ids,
        )
