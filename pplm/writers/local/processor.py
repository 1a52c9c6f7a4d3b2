"""The logits processor that steers a text toward its keywords and its label."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.steering.base import Group, LogitsProcessor, PlainPass
from pplm.steering.softmax import likeliest
from pplm.steering.state import column, stacked
from pplm.writers.local.limits import TextLimits

SHORTLIST = 64  # the likeliest tokens, which are all that a bias can move
_TEMPERATURE = 0.8  # The keywords supply the variety, so the model can keep to what it finds likely.
_MIN_P = 0.04  # No bias can choose a token that is less likely than this share of the likeliest, so texts stay fluent.
_REPEAT_PENALTY, _RECENT_TOKENS = 2.0, 40  # on a word among the last tokens
# The share of its bonus that a keyword gets. One rarely makes a natural opening, and after one the bonus on the others
# is turned round, so that they do not come as a list. It climbs back with each token.
_AT_THE_START, _AFTER_A_KEYWORD, _RECOVERY = -0.5, -1.5, 0.8
_ENDING_BONUS = 0.3  # more for each token past the usual length, so that few texts are cut off


class LabelSteering(LogitsProcessor):
    """The keywords' bonus decides which tokens are plausible. The label's biases then only reorder those."""

    per_sequence = ("_bias_rows", "_keywords", "_bonuses", "_pressure", "_written")

    def __init__(
        self,
        targets: Mapping[str, tuple[int, Sequence[str]]],
        biases: Tensor,
        keyword_bonus: float,
        limits: TextLimits,
        is_content_word: Tensor,
        group: Group,
    ) -> None:
        """targets: each sequence's row of `biases` and its keywords, by its stream."""
        super().__init__(group)
        backbone, device = group.backbone, group.backbone.device
        bias_rows, keywords = zip(*(targets[each.stream] for each in group.sequences), strict=True)
        self._biases, self._bias_rows, self._limits = biases.to(device), column(bias_rows, device), limits
        self._is_end, self._is_content_word = limits.is_end | limits.is_break, is_content_word.to(device)
        # Each keyword's first tokens, [rows, keywords, spellings], and its bonus until it is used.
        self._keywords = stacked([_first_tokens(backbone, own) for own in keywords]).to(device)
        self._bonuses = stacked([torch.tensor([keyword_bonus] * len(own) or [0]).float() for own in keywords]).to(
            device
        )
        self._pressure = torch.full((len(keywords), 1), _AT_THE_START, device=device)
        self._written = torch.full((len(keywords), group.new_tokens + 1), -1, device=device)

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        if is_new:
            self._written.scatter_(1, plain.step[:, None], plain.tokens[:, None])
            used = (self._keywords == plain.tokens[:, None, None]).any(-1) & (self._bonuses > 0)
            self._bonuses.masked_fill_(used, 0)
            self._pressure.add_(_RECOVERY).clamp_(max=1).masked_fill_(used.any(1)[:, None], _AFTER_A_KEYWORD)

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        step, sizes = plain.step[:, None], self._bonuses[..., None].expand_as(self._keywords).flatten(1)
        bonuses = torch.zeros_like(logits).scatter_reduce_(1, self._keywords.flatten(1), sizes, "amax")
        allowed = self._limits.allowed(bonuses.mul_(self._pressure).add_(logits), plain.step, plain.tokens)

        likely, tokens = likeliest(allowed, min(SHORTLIST, allowed.shape[1]))
        floor = likely[:, :1] + math.log(_MIN_P)
        repeats = (tokens[..., None] == self._recent(step)[:, None]).any(-1) & self._is_content_word[tokens]
        steered = (
            likely / _TEMPERATURE
            + self._biases[self._bias_rows[:, None], tokens].masked_fill(repeats, -_REPEAT_PENALTY)
            + self._is_end[tokens] * (step - self._limits.usual).clamp(min=0) * _ENDING_BONUS
        )
        return allowed.fill_(-torch.inf).scatter_(1, tokens, steered.masked_fill(likely < floor, -torch.inf))

    def _recent(self, step: Tensor) -> Tensor:
        """A long text must come back to its subject."""
        return self._written.gather(1, (step - torch.arange(_RECENT_TOKENS, device=step.device)).clamp(min=0))


def _first_tokens(backbone: Backbone[Any], words: Sequence[str]) -> Tensor:
    """Of each word within a sentence and at its start, as typed and capitalised. [words, spellings].

    Any spelling but the first counts only as a single token, since a fragment opens many words.
    """
    cased = [(word, word[0].upper() + word[1:]) for word in words]
    spelt = [backbone.encode([f" {word}", word, f" {capitalised}", capitalised]) for word, capitalised in cased]
    return torch.tensor([[each[0] if len(each) == 1 else own[0][0] for each in own] for own in spelt] or [[0]])
