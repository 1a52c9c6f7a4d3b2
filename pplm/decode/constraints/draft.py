"""A text that is being drawn, and the choice of its next token."""

import codecs
from dataclasses import dataclass, field

from pplm.decode.constraints.tokens import TokenSet
from pplm.text.words import folded


class Draft:
    def __init__(self, before: str, budget: int) -> None:
        """before: the last character of what it continues. budget: its most tokens."""
        self.before, self.budget, self.step = before, budget, 0
        self.text = self.folded = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, spelling: bytes) -> None:
        self.step += 1
        self.text += self._decoder.decode(spelling)
        self.folded = folded(self.text)

    @property
    def tokens_left(self) -> int:
        return self.budget - self.step

    @property
    def begun(self) -> bytes:
        """The bytes so far of an unfinished last character."""
        return self._decoder.getstate()[0]


@dataclass
class Choice:
    allowed: TokenSet
    # Tokens to favour where they fit. One whose logit, less the best, is at its level is made as likely as the best.
    levels: dict[int, float] = field(default_factory=dict)
    ends_if_blocked: bool = False  # whether the text is to end when the best token is not allowed
    # What is ruled out, and what is favoured, only to close a grammar within the tokens that are left.
    withheld: TokenSet = 0
    urged: TokenSet = 0

    def narrow(self, tokens: TokenSet, in_haste: bool = False) -> None:
        """Allow only these, unless that leaves none. So the rules that come first prevail."""
        self.replace(self.allowed & tokens or self.allowed, in_haste)

    def replace(self, tokens: TokenSet, in_haste: bool) -> None:
        if in_haste:
            self.withheld |= self.allowed & ~tokens
        self.allowed = tokens

    def favour(self, token: int, level: float, in_haste: bool = False) -> None:
        if self.allowed >> token & 1:
            self.levels[token] = min(level, self.levels.get(token, level))
            self.urged |= in_haste << token
