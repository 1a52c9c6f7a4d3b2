"""What holds for every text of a task: its length in tokens, the tokens that end it, and those that it may not use."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.feasibility import tokens_for
from pplm.writers.local.chats import QUOTE

_BANNED = -1e4  # finite, so that a constraint that allows nothing else prevails
_LEAST_TOKENS, _USUAL_TOKENS, _MOST_TOKENS = 4, 22, 56  # where no examples give a length
# A quotation within a quoted text would end it early, and these marks open placeholders and Markdown.
_INNER_QUOTE = re.compile(r'[“”]|[\s(]"|"\w|<\|')
_MARKUP = frozenset("[]{}*\\<>")


class TextLimits:
    def __init__(
        self, backbone: Backbone[Any], constraints: Constraints, examples: Sequence[str], is_quoted: bool
    ) -> None:
        least, usual, most = map(float, (_LEAST_TOKENS, _USUAL_TOKENS, _MOST_TOKENS))
        if examples:
            shortest, usual, long = np.quantile(list(map(len, backbone.encode(examples))), [0, 0.6, 0.9])
            least, most = min(least, shortest), 1.3 * long + 16
        self.least, self.usual = math.ceil(least), math.ceil(usual)
        self.most = max(math.ceil(most), tokens_for(constraints))

        # A grammar decides the text's marks, and its end too if it needs a quotation mark or a line break.
        grammar, used = constraints.grammar(), set("".join([*examples, *constraints.include]))
        is_free = not (grammar and (grammar.is_json or re.search(b'["\n]', grammar.shortest)))
        self.stops = [*[QUOTE] * is_quoted, *{"\n"} - used] * is_free
        spellings, markup = backbone.vocabulary.spellings, _MARKUP - used

        def is_banned(text: str) -> bool:
            return not grammar and bool((is_quoted and _INNER_QUOTE.search(text)) or markup.intersection(text))

        is_end = torch.tensor([any(stop in text for stop in self.stops) for text in spellings])
        bans = _BANNED * torch.tensor(list(map(is_banned, spellings)))
        is_end[list(backbone.eos_ids)], bans[list(backbone.eos_ids)] = True, 0
        self.is_end, self._bans = is_end.to(backbone.device), bans.to(backbone.device)

    def allowed(self, logits: Tensor, step: Tensor) -> Tensor:
        """The logits without the banned tokens, and without an end that comes too soon. step: [rows]."""
        return (logits + self._bans).add_(self.is_end & (step[:, None] < self.least), alpha=_BANNED)
