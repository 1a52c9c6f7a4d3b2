"""What holds for every text of a task: its length in tokens, the tokens that end it, and those that it may not use."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.spec.generation.feasibility import tokens_for
from pplm.text.frequency import FUNCTION_WORDS, tokens_a_word
from pplm.text.language import ENGLISH
from pplm.writers.base import Task
from pplm.writers.forms import QUOTATION_MARKS

_BANNED = -1e4  # finite, so that a constraint that allows nothing else prevails
_LEAST_TOKENS, _USUAL_TOKENS, _MOST_TOKENS = 4, 22, 56  # in English, where nothing gives a length
_TOKENS_A_WORD = 1.25  # in English, with its punctuation
_TOKENS_BEFORE_CLOSING = 1.1  # of a letter, for each word that it must have
_MARKUP = frozenset("[]{}*\\<>")  # which opens placeholders and Markdown
# A model may sign off at any line break. So a paragraph that is under way between these shares of the usual length
# goes on until the second, unless `min_words` is still further.
_LAST_PARAGRAPH = 0.4, 0.7
_CLOSING = 0.4  # for each token after that, against a line that opens as a sentence does and a sign-off seldom does


class TextLimits:
    def __init__(self, backbone: Backbone[Any], task: Task, examples: Sequence[str]) -> None:
        constraints, form, scale = task.constraints, task.form, _against_english(backbone, task.language)
        least, usual, most = float(_LEAST_TOKENS), _USUAL_TOKENS * scale, _MOST_TOKENS * scale
        if examples:
            shortest, usual, long = np.quantile(list(map(len, backbone.encode(examples))), [0, 0.6, 0.9])
            least, most = min(least, shortest), 1.3 * long + 16
        self._unbroken = range(0)  # the steps at which no line may end
        if form.words and not examples:
            usual = form.words * _TOKENS_A_WORD * scale
            least, most = usual / 2, 1.6 * usual + 16
            if form.is_signed:
                most, fewest = 1.25 * most, (constraints.min_words or 0) * _TOKENS_BEFORE_CLOSING * scale
                self._unbroken = range(int(_LAST_PARAGRAPH[0] * usual), int(max(_LAST_PARAGRAPH[1] * usual, fewest)))
                usual, ranks = self._unbroken.stop, backbone.vocabulary.ranks(task.language)
                self._goes_on = ((ranks > 0) & (ranks < FUNCTION_WORDS)).to(backbone.device)
        self.least, self.usual = math.ceil(least), math.ceil(usual)
        self.most = math.ceil(max(most, tokens_for(constraints) * scale))

        # A grammar decides the text's marks, and its end too if it needs a line break.
        grammar, used = constraints.grammar(), set("".join([*examples, *constraints.include]))
        has_lines = form.has_lines or bool(grammar and (grammar.is_json or re.search(b"\n", grammar.shortest)))
        self.stops = [] if has_lines else ["\n"]
        spellings = backbone.vocabulary.spellings
        banned = set() if grammar else (_MARKUP - used) | set("" if form.has_quotes else QUOTATION_MARKS)
        self.is_break = torch.tensor(["\n" in text for text in spellings], device=backbone.device)
        self.is_end = self.is_break & (not has_lines)
        self._bans = _BANNED * torch.tensor([not banned.isdisjoint(text) for text in spellings], device=backbone.device)
        self.is_end[list(backbone.eos_ids)], self._bans[list(backbone.eos_ids)] = True, 0

    def allowed(self, logits: Tensor, step: Tensor, last: Tensor) -> Tensor:
        """The logits without the banned tokens, and without an end that comes too soon. step, last token: [rows]."""
        allowed = (logits + self._bans).add_(self.is_end & (step[:, None] < self.least), alpha=_BANNED)
        if self._unbroken:
            is_within = (step >= self._unbroken.start) & (step < self._unbroken.stop)
            # After a line break, or where the model knows nothing else, the line ends all the same.
            is_open = logits.masked_fill(self.is_break | self.is_end, -torch.inf).amax(1) > logits.amax(1) - 7
            allowed.add_((self.is_break | self.is_end) & (is_within & is_open)[:, None], alpha=_BANNED)
            overdue = (step - self._unbroken.stop).clamp(min=0) * self.is_break[last]
            allowed.sub_(overdue[:, None] * self._goes_on, alpha=_CLOSING)
        return allowed


def _against_english(backbone: Backbone[Any], language: str) -> float:
    """How many times as many tokens a word of the language takes."""
    if language == ENGLISH:
        return 1
    own, english = (
        tokens_a_word(lambda word: len(backbone.encode([f" {word}"])[0]), each) for each in (language, ENGLISH)
    )
    return max(1, own / english)
