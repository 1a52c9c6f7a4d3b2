"""The writer for a task with few real texts or none. It shows answered requests, and steers toward keywords."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from pydantic import JsonValue, TypeAdapter

from pplm.decode.outputs import SequenceOutput
from pplm.decode.scheduler import Scheduler
from pplm.models.requests import Context
from pplm.spec.generation.decoding import Decoding
from pplm.steering import sequence
from pplm.steering.base import ProcessorFactory
from pplm.text.language import ENGLISH
from pplm.writers.base import MOST_DEMONSTRATIONS, ByLabel, Draft, Keywords, Plan, Request
from pplm.writers.local.biases import GENTLE, BiasWeights, TokenBiases
from pplm.writers.local.chats import example_tokens, excerpt, keywords_context, text_context, translation_context
from pplm.writers.local.keywords import Lexicon, list_lexicons
from pplm.writers.local.limits import TextLimits
from pplm.writers.local.processor import SHORTLIST, LabelSteering
from pplm.writers.local.vectors import LabelVectors
from pplm.writers.local.writer import LocalWriter

_TRANSLATION_TOKENS = 96


class PromptedWriter(LocalWriter):
    shortlist, no_repeat_tokens = SHORTLIST, 3

    @cached_property
    def weights(self) -> BiasWeights:
        return BiasWeights() if self.task.language == ENGLISH else GENTLE

    def plan(self, longest: Sequence[Request], raise_if_cancelled: Callable[[], None]) -> Plan:
        for request in longest:
            raise_if_cancelled()
            self._checked(Context(keywords_context(self.backbone, self.task, request.prompt.meaning)))
        return super().plan(longest, raise_if_cancelled)

    def prepare(
        self, examples: Sequence[tuple[str, str]], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> JsonValue:
        lexicons = list_lexicons(self.backbone, self.task, batch_size, raise_if_cancelled)
        return [each.model_dump(mode="json") for each in lexicons]

    @torch.no_grad()
    def translations(self, texts: Sequence[str], batch_size: int, raise_if_cancelled: Callable[[], None]) -> list[str]:
        """After English answers, a small model writes as if it were translating word for word."""
        backbone = self.backbone
        decoding = Decoding(greedy=True, max_new_tokens=_TRANSLATION_TOKENS, repetition_penalty=1, stop=["\n"])
        contexts = [translation_context(backbone, self.task, text) for text in texts]
        if max(map(len, contexts)) + _TRANSLATION_TOKENS >= backbone.context_length:
            return []
        rows = [sequence.Sequence(each, decoding, "", is_reply=True, render=backbone.decode) for each in contexts]
        outputs, _ = Scheduler(backbone, batch_size).decode(rows, raise_if_cancelled)
        return ["" if each.finish_reason == "length" else each.completion.strip() for each in outputs]

    @torch.no_grad()
    def study(self, notes: JsonValue, examples: ByLabel, counted: ByLabel) -> dict[str, Keywords]:
        lexicons, meanings = TypeAdapter(list[Lexicon]).validate_python(notes), list(self.task.meanings.values())
        if len(self._labels) > len(meanings):  # `other` has no words of its own
            lexicons, meanings = [*lexicons, Lexicon(keywords={}, probabilities={})], [*meanings, ""]
        listed = [each.keywords for each in lexicons]
        shown = [[excerpt(self.backbone, text, self.task.form) for text in examples[label]] for label in self._labels]
        self._vectors = LabelVectors(self.backbone, meanings, listed, shown, self.task.language)
        self.biases = TokenBiases(self.backbone, lexicons, self._vectors)
        return dict(zip(self._labels, listed, strict=True))

    @torch.no_grad()
    def observe(self, earlier: ByLabel) -> None:
        self.biases.observe([earlier[label] for label in self._labels])

    def _context(self, request: Request, reasoning: str = "") -> Context:
        """The chat, with as many of the last demonstrations as the model has room for."""
        for first in range(len(request.demonstrations) + 1):
            context = text_context(self.backbone, self.task, request.demonstrations[first:], request.prompt, reasoning)
            if self._room(context) >= 0:
                break
        return self._checked(context)

    def _text_limits(self) -> TextLimits:
        shown = [excerpt(self.backbone, text, self.task.form) for text in self._measured]
        return TextLimits(self.backbone, self.task, shown)

    def _steering(self, requests: Sequence[Request]) -> ProcessorFactory:
        labels = list(dict.fromkeys(self._labels[each.label] for each in requests))
        targets = {each.stream: (labels.index(self._labels[each.label]), each.prompt.keywords) for each in requests}
        return partial(
            LabelSteering,
            targets,
            self.biases.of(labels, self.weights),
            self.weights.keyword,
            self._limits,
            self._vectors.is_content_word,
        )

    def _own_tokens(self, prompt: int) -> int:
        """A row holds its prompt and text, after one of its label's examples. A CPU stores what all share once."""
        shown = MOST_DEMONSTRATIONS if self.backbone.device.type == "cuda" else bool(self._measured)
        return super()._own_tokens(prompt) + shown * (
            prompt + min(example_tokens(self.task.form), self._limits.most) * bool(self._measured)
        )

    def _draft(self, request: Request, output: SequenceOutput) -> Draft:
        is_off_label = self._vectors.is_off_label(output.completion.strip(), self._labels[request.label])
        return replace(super()._draft(request, output), is_off_label=is_off_label)
