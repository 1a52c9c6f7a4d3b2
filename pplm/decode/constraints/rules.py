"""One sequence's constraints together: what each of its tokens may be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from llguidance import LLMatcher

from pplm.decode.constraints.draft import Choice, Draft
from pplm.decode.constraints.exclusion import Exclusion, stopping
from pplm.decode.constraints.grammar import CLOSERS_OFFERED, GrammarState, start_matcher
from pplm.decode.constraints.inclusion import SPELLINGS, Inclusion
from pplm.decode.constraints.length import STOPS_OFFERED, Length
from pplm.decode.constraints.tokens import TokenTable
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.decoding import Decoding


class Compiled:
    """What sequences with the same `exclude` and grammar share."""

    def __init__(self, table: TokenTable, constraints: Constraints) -> None:
        self.table, self._constraints, self.grammar = table, constraints, constraints.grammar()
        self._matchers: dict[str, LLMatcher] = {}

    @cached_property
    def exclusion(self) -> Exclusion | None:
        own = self._constraints
        return Exclusion(self.table, own.exclude, own.include) if own.exclude else None

    def start_grammar(self, lead: str) -> GrammarState | None:
        if not self.grammar:
            return None
        if lead not in self._matchers:
            self._matchers[lead] = start_matcher(self.table, self.grammar, lead)
        return GrammarState(self.table, self.grammar, self._matchers[lead], lead)


@dataclass(frozen=True)
class Rules:
    """What a sequence must keep to."""

    compiled: Compiled
    constraints: Constraints | None = None
    decoding: Decoding = field(default_factory=Decoding)  # as it was asked for
    lead: str = ""  # white space that the first token must start with, and that is no part of the completion
    before: str = ""  # the last characters of the text that the completion continues
    is_reply: bool = False
    is_prompted: bool = False  # whether its prompt asks for the included phrases

    @property
    def most_favoured(self) -> int:
        phrases = len(self.constraints.include) if self.constraints else 0
        return 2 * SPELLINGS * phrases + max(STOPS_OFFERED, CLOSERS_OFFERED)


class Progress:
    """A sequence's state under its rules."""

    def __init__(self, rules: Rules) -> None:
        table, own = rules.compiled.table, rules.constraints or Constraints()
        self._rules, self._table, self._draft = rules, table, Draft(rules.before, rules.decoding.max_new_tokens)
        self._grammar = rules.compiled.start_grammar(rules.lead)
        self._inclusion = Inclusion(table, own.include, rules.is_reply, rules.is_prompted)
        self._length = Length(table, own.min_words, own.max_words) if own.min_words or own.max_words else None
        self._has_ended = False

    def add(self, token: int, fits: Mapping[int, float], was_favoured: bool) -> None:
        self._has_ended |= not (self._rules.constraints and self._table.bytes[token])
        if self._has_ended:
            return
        self._draft.add(self._table.bytes[token])
        self._inclusion.add(token, self._draft, fits, was_favoured)
        if self._grammar:
            self._grammar.add(token)
        if self._length:
            self._length.add(self._draft)

    def overrules(self, choice: Choice, drawn: int, gain: float, wanted: int) -> bool:
        """Whether the lack of tokens put `drawn` in the place of the model's own best. gain: of its logit."""
        if self._grammar and choice.withheld >> wanted & 1:
            return not self._grammar.is_on_the_way(wanted, drawn)
        return bool(gain > 0 and choice.urged >> drawn & 1 and not choice.urged >> wanted & 1)

    def choice(self) -> Choice | None:
        """What the next token may be; None if anything."""
        rules, table, draft, grammar, length = self._rules, self._table, self._draft, self._grammar, self._length
        if self._has_ended or draft.tokens_left <= 0:
            return None
        choice = Choice(grammar.allowed() if grammar else table.spelling)
        if not choice.allowed:
            return Choice(table.ends)
        if rules.lead and not draft.step:
            choice.narrow(table.starting(rules.lead))
            if not rules.constraints:
                may_end = rules.decoding.stop_at_eos and not rules.decoding.min_new_tokens
                return Choice(choice.allowed | table.ends * may_end)
        choice.narrow(table.within_a_character if draft.begun else table.opening_a_character)
        if exclusion := rules.compiled.exclusion:
            choice.narrow(~exclusion.banned(draft))

        is_lacking = bool(self._inclusion.lacking or (length and length.words_needed(draft)))
        is_complete = not (is_lacking or draft.begun or draft.step < rules.decoding.min_new_tokens)
        if is_complete and (not grammar or grammar.is_whole):
            choice.allowed |= table.ends
        else:
            choice.narrow(~stopping(table, rules.decoding.stop, draft.text))

        words_left = length.words_left if length else math.inf
        spare = grammar.spare(draft, words_left) if grammar else draft.tokens_left - 2 * bool(length)
        spare = min(spare - self._inclusion.tokens_needed, 1.2 * (words_left - self._inclusion.words_needed))
        self._inclusion.shape(choice, draft, spare, grammar.is_possible if grammar else bool)
        if grammar:
            grammar.shape(choice, draft, words_left, is_lacking)
        if length:
            length.bound(choice, draft)
            if not grammar:
                length.end_a_sentence(choice, draft, is_complete)
            if words_left <= 0 and not (is_complete or grammar or draft.begun):
                return Choice(table.ends)  # it can no longer be met
        if not (rules.decoding.stop_at_eos or choice.ends_if_blocked):
            choice.narrow(~table.ends)
        choice.ends_if_blocked &= bool(choice.allowed & table.ends)
        return choice
