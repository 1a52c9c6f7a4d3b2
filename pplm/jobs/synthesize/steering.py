"""The logits processor that steers a row toward its keywords and its label, and brings it to an end."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplm.jobs.synthesize import recipe
from pplm.jobs.synthesize.examples import shown
from pplm.jobs.synthesize.prompts import QUOTE
from pplm.jobs.synthesize.recipe import Recipe
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.models.base import Backbone
from pplm.spec.generation.feasibility import tokens_for
from pplm.steering.base import Group, LogitsProcessor, PlainPass
from pplm.steering.softmax import likeliest
from pplm.steering.state import column, stacked

STOPS = (QUOTE, "\n")
# A quotation within the text would end it early, and these marks open placeholders and Markdown.
_INNER_QUOTE = re.compile(r'[“”]|[\s(]"|"\w|<\|')
_MARKUP = frozenset("[]{}*\\<>")
_LENGTHS_READ = 1000
_BANNED = -1e4


class Form:
    """What holds for every text of a task: its length in tokens, the tokens that end it, and those it may not use."""

    def __init__(self, backbone: Backbone[Any], spec: SynthesizeSpec) -> None:
        rules, examples = spec.constraints, [shown(backbone, each.text) for each in spec.examples[:_LENGTHS_READ]]
        least, usual, most = map(float, (recipe.LEAST_TOKENS, recipe.USUAL_TOKENS, recipe.MOST_TOKENS))
        if examples:
            shortest, usual, long = np.quantile(list(map(len, backbone.encode(examples))), [0, 0.6, 0.9])
            least, most = min(least, shortest), 1.3 * long + 16
        if rules.max_words:
            longest = rules.max_words * recipe.TOKENS_A_WORD
            least, usual, most = min(least, rules.max_words), min(usual, 0.6 * longest), min(most, 1.2 * longest + 4)
        least = max(least, (rules.min_words or 0) * recipe.TOKENS_A_WORD)
        usual = max(usual, least, sum(map(len, backbone.encode(rules.include))) if rules.include else 0)
        self.least, self.usual, self.most = math.ceil(least), math.ceil(usual), math.ceil(max(most, 1.3 * usual + 12))

        # A grammar decides the text's marks, and its end too if it needs a quotation mark or a line break.
        self.has_grammar = (grammar := rules.grammar()) is not None
        self.stops = [] if grammar and (grammar.is_json or re.search(b'["\n]', grammar.shortest)) else [*STOPS]
        self.most = max(self.most, tokens_for(rules)) if grammar else self.most
        spellings, markup = backbone.vocabulary.spellings, _MARKUP - set("".join([*examples, *rules.include]))
        self.is_end = torch.zeros(backbone.vocabulary_size, dtype=torch.bool)
        self.is_end[[at for at, text in enumerate(spellings) if any(stop in text for stop in self.stops)]] = True
        self.is_banned = torch.ones_like(self.is_end)
        self.is_banned[: len(spellings)] = torch.tensor(
            [not grammar and bool(_INNER_QUOTE.search(text) or markup.intersection(text)) for text in spellings]
        )
        for word in rules.exclude:
            self.is_banned[[tokens[0] for tokens in spellings_of(backbone, word) if len(tokens) == 1]] = True
        self.is_end[list(backbone.eos_ids)], self.is_banned[list(backbone.eos_ids)] = True, False


@dataclass(frozen=True)
class Aim:
    """What one sequence is steered toward."""

    bias: int  # its row of the token biases
    bonuses: Mapping[str, float]  # by word


class RowSteering(LogitsProcessor):
    """Bonuses decide which tokens are plausible. The label's bias then only reorders those."""

    per_sequence = ("_bias_rows", "_forms", "_bonuses", "_pressure", "_written")

    def __init__(self, aims: Mapping[str, Aim], biases: Tensor, form: Form, settings: Recipe, group: Group) -> None:
        """aims: by each sequence's stream."""
        super().__init__(group)
        device, own = group.backbone.device, [aims[each.stream] for each in group.sequences]
        self._biases, self._form, self._recipe = biases.to(device), form, settings
        self._is_end, self._bans = form.is_end.to(device), _BANNED * form.is_banned.to(device)
        self._is_content_word = torch.zeros_like(self._is_end).index_fill_(0, group.backbone.vocabulary.tokens, True)
        self._is_content_word[: recipe.FUNCTION_TOKENS] = False
        self._bias_rows = column((aim.bias for aim in own), device)
        # Each word's first tokens, [rows, words, spellings], and its bonus until it is used.
        self._forms = stacked([_first_tokens(group.backbone, list(aim.bonuses)) for aim in own]).to(device)
        self._bonuses = stacked([torch.tensor([*aim.bonuses.values()] or [0]).float() for aim in own]).to(device)
        self._pressure = torch.full((len(own), 1), -0.5, device=device)  # a keyword rarely makes a natural opening
        self._written = torch.full((len(own), group.new_tokens + 1), -1, device=device)

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        if is_new:
            self._written.scatter_(1, plain.step[:, None], plain.tokens[:, None])
            used = (self._forms == plain.tokens[:, None, None]).any(-1) & (self._bonuses > 0)
            self._bonuses.masked_fill_(used, 0)
            self._pressure.add_(recipe.RECOVERY).clamp_(max=1).masked_fill_(used.any(1)[:, None], recipe.AFTER_KEYWORD)

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        settings, step = self._recipe, plain.step[:, None]
        sizes = self._bonuses[..., None].expand_as(self._forms).flatten(1)
        bonuses = torch.zeros_like(logits).scatter_reduce_(1, self._forms.flatten(1), sizes, "amax")
        allowed = bonuses.mul_(self._pressure).add_(logits).add_(self._bans)
        lacks_a_word = (self._bonuses >= recipe.INCLUDE_BONUS).any(1, keepdim=True)
        too_early = self._is_end & ((step < self._form.least) | lacks_a_word)
        allowed.masked_fill_(too_early & allowed.isfinite() if self._form.has_grammar else too_early, _BANNED)

        likely, tokens = likeliest(allowed, min(recipe.SHORTLIST, allowed.shape[1]))
        is_opening = step < recipe.OPENING_TOKENS
        floor = likely[:, :1] + torch.where(is_opening, math.log(settings.opening_min_p), math.log(settings.min_p))
        repeats = (tokens[..., None] == self._written[:, None]).any(-1) & self._is_content_word[tokens]
        steered = (
            likely / torch.where(is_opening, settings.opening_temperature, settings.temperature)
            + self._biases[self._bias_rows[:, None], tokens].masked_fill(repeats, -recipe.REPEAT_PENALTY)
            + self._is_end[tokens] * (step - self._form.usual).clamp(min=0) * recipe.ENDING_BONUS
        )
        return allowed.fill_(-torch.inf).scatter_(1, tokens, steered.masked_fill(likely < floor, -torch.inf))


def spellings_of(backbone: Backbone[Any], word: str) -> list[list[int]]:
    """A word's tokens within a sentence and at its start, as typed and capitalised."""
    capitalised = word[0].upper() + word[1:]
    return backbone.encode([f" {word}", word, f" {capitalised}", capitalised])


def _first_tokens(backbone: Backbone[Any], words: Sequence[str]) -> Tensor:
    """[words, spellings]. Another spelling counts only as a single token, since a fragment opens many words."""
    spelt = [spellings_of(backbone, word) for word in words]
    return torch.tensor([[each[0] if len(each) == 1 else own[0][0] for each in own] for own in spelt] or [[0]])
