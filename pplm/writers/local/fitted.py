"""The writer for a task with many real texts. Its model's cache is fitted to them, so a chat needs no example."""

import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import safetensors.torch
import torch
from pydantic import JsonValue
from torch import Tensor

from pplm.models.base import Backbone
from pplm.models.requests import Context
from pplm.steering.base import Group, LogitsProcessor, PlainPass, ProcessorFactory
from pplm.steering.state import column
from pplm.training.cache_fitting import TEXT_TOKENS, fit_cache, whole_text
from pplm.writers.base import ByLabel, Keywords, Request
from pplm.writers.local.biases import token_counts
from pplm.writers.local.chats import text_context
from pplm.writers.local.limits import TextLimits
from pplm.writers.local.writer import LocalWriter

_TEMPERATURE, _MIN_P = 0.9, 0.05
_LEAST_TEXTS = 2  # that have a token, for it to be favoured


class FittedWriter(LocalWriter):
    takes_demonstrations = False
    shortlist, no_repeat_tokens = 256, 4
    matches_words = True  # The worth benchmark turns it off.

    def prepare(
        self, examples: Sequence[tuple[str, str]], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> JsonValue:
        """`other` has no meaning to ask for, so its texts teach the style under that of some label."""
        task, backbone = self.task, self.backbone
        prompts = {label: task.prompt(meaning) for label, meaning in task.meanings.items()}
        contexts = {label: text_context(backbone, task, (), prompt).tokens for label, prompt in prompts.items()}
        unasked = text_context(backbone, task, (), task.prompt("any subject")).tokens
        pairs = [whole_text(backbone, contexts.get(label, unasked), text) for text, label in examples]
        delta = fit_cache(backbone, pairs or [(unasked, backbone.eos_ids[:1])], raise_if_cancelled)
        return b64encode(safetensors.torch.save({"delta": delta.half().cpu()})).decode()

    def study(self, notes: JsonValue, examples: ByLabel, counted: ByLabel) -> dict[str, Keywords]:
        self._perturbation = safetensors.torch.load(b64decode(str(notes)))["delta"].float().to(self.backbone.device)
        self._words = _WordRates(self.backbone, list(examples.values()), list(counted.values()))
        return super().study(notes, examples, counted)

    def observe(self, earlier: ByLabel) -> None:
        self._words.observe([earlier[label] for label in self._labels])

    def _context(self, request: Request, reasoning: str = "") -> Context:
        return self._checked(text_context(self.backbone, self.task, (), request.prompt, reasoning))

    def _text_limits(self) -> TextLimits:
        read = [self.backbone.decode(each[:TEXT_TOKENS]) for each in self.backbone.encode(self._measured)]
        return TextLimits(self.backbone, self.task, read)

    def _steering(self, requests: Sequence[Request]) -> ProcessorFactory:
        labels = {each.stream: self._labels[each.label] for each in requests}
        return partial(_WordSteering, labels, self._words.biases() * self.matches_words, self._limits)


class _WordRates:
    """The share of each label's real texts that have each token, and the same of its rows so far."""

    def __init__(
        self, backbone: Backbone[Any], read: Sequence[Sequence[str]], counted: Sequence[Sequence[str]]
    ) -> None:
        self._backbone = backbone
        sure, more = (torch.stack([token_counts(backbone, texts) for texts in each]) for each in (read, counted))
        # No recognizer has read the counted texts, so they bring in no token that could be of a name or a number.
        spellings = backbone.vocabulary.spellings
        is_plain = torch.tensor([not any(mark.isupper() or mark.isdigit() for mark in each) for each in spellings])
        counts = sure + more * (is_plain | sure.any(0))
        counts *= counts.sum(0) >= _LEAST_TEXTS
        texts = torch.tensor([[len(first) + len(second)] for first, second in zip(read, counted, strict=True)])
        self._rates, self._is_known = counts / texts.clamp(min=1), texts > 0
        usual = self._rates.sum(0) / self._is_known.sum().clamp(min=1)
        self._telling = ((counts + 1) / (texts * usual + 1)).log()  # pointwise mutual information with the label
        self.observe([()] * len(read))

    def observe(self, earlier: Sequence[Sequence[str]]) -> None:
        self._rows = torch.tensor([[len(texts)] for texts in earlier])
        self._written = torch.stack([token_counts(self._backbone, texts) for texts in earlier])

    def biases(self) -> Tensor:
        """Toward the tokens that tell for a label, and those that its rows use less than its real texts do."""
        lacking = ((self._rows * self._rates + 1) / (self._written + 1)).log()
        return (self._telling + lacking) * self._is_known


class _WordSteering(LogitsProcessor):
    """A label's biases reorder the plausible tokens. None helps a token that the text has already."""

    per_sequence = ("_biases",)

    def __init__(self, labels: Mapping[str, int], biases: Tensor, limits: TextLimits, group: Group) -> None:
        super().__init__(group)
        device = group.backbone.device
        self._biases = biases.to(device)[column((labels[each.stream] for each in group.sequences), device)]
        self._limits = limits

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        if is_new:
            self._biases.scatter_(1, plain.tokens[:, None], self._biases.gather(1, plain.tokens[:, None]).clamp(max=0))

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        allowed = self._limits.allowed(logits, plain.step, plain.tokens)
        is_implausible = allowed < allowed.amax(1, keepdim=True) + math.log(_MIN_P)
        return (allowed / _TEMPERATURE + self._biases).masked_fill_(is_implausible, -torch.inf)
