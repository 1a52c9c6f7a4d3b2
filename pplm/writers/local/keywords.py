"""Listing each label's keywords: the words that the model expects of it and not of its rivals."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from pplm.models.base import Backbone
from pplm.steering.sequence import uniforms
from pplm.text.frequency import is_attested, rank
from pplm.text.language import ENGLISH, is_in_script
from pplm.writers.base import Keywords, Task
from pplm.writers.local.chats import keywords_context

# The model writes short lists for each label, since a long one drifts away from it.
_LISTS, _LEAST_LISTS, _LIST_WORDS = 48, 6, 4  # in all; for each label; in each list
_LIST_TOKENS = 2 * _LIST_WORDS  # with their commas
_SHARE_POWER = 4  # a word that two labels share equally keeps a sixteenth of its weight
_KEPT_WORDS = 600  # of each label, whose probabilities are stored
_LEAST_KEYWORDS, _MOST_KEYWORDS, _ALL_KEYWORDS = 32, 300, 800  # for each label; in all, since each costs a pass
_WORD_TOKENS = 3  # the most that a keyword gets after its first
_FUNCTION_WORDS = 70  # fewer than elsewhere, since "good" and "people" tell something
_BORROWED = 3  # how many times lower a word may rank in the task's language than in English
_NEVER = -1e9


class Lexicon(BaseModel):
    """What the model expects of one label."""

    keywords: Keywords  # heaviest first
    probabilities: dict[int, float]  # of the tokens that it is likeliest to list


@torch.no_grad()
def list_lexicons(
    backbone: Backbone[Any], task: Task, batch_size: int, raise_if_cancelled: Callable[[], None]
) -> list[Lexicon]:
    """A lexicon for each label, in order."""
    words, count = backbone.vocabulary.tokens.cpu(), len(task.meanings)
    if not len(words):
        return [Lexicon(keywords={}, probabilities={}) for _ in task.meanings]
    contexts = [keywords_context(backbone, task, meaning) for meaning in task.meanings.values()]
    lists = max(_LEAST_LISTS, _LISTS // count)
    size = max(1, batch_size // lists)
    groups = [(contexts[at : at + size], f"{task.seed}/keywords/{at}") for at in range(0, count, size)]
    listed = torch.cat([_listed(backbone, own, lists, stream, raise_if_cancelled) for own, stream in groups])

    shares = _shares(listed)
    weights = listed * shares**_SHARE_POWER * (shares > shares.topk(2, 0).values[1])
    most = min(_MOST_KEYWORDS, _ALL_KEYWORDS // count)
    wanted = [max(_LEAST_KEYWORDS, min(2 * task.quotas[label], most)) for label in task.meanings]
    openings = [_largest(own, words, each) for own, each in zip(weights, wanted, strict=True)]
    begun = [(context, token) for context, own in zip(contexts, openings, strict=True) for token in own]
    spelt = _whole_words(backbone, begun, 2 * batch_size, raise_if_cancelled)

    lexicons = []
    for own, probabilities in zip(openings, listed, strict=True):
        keywords: dict[str, tuple[str, float]] = {}
        for word, weight in zip(islice(spelt, len(own)), own.values(), strict=True):
            if _is_keyword(word, task.language):
                keywords.setdefault(word.casefold(), (word, weight))
        likely = _largest(probabilities, words, _KEPT_WORDS)
        lexicons.append(Lexicon(keywords=dict(keywords.values()), probabilities=likely))
    return lexicons


def _listed(
    backbone: Backbone[Any],
    contexts: Sequence[list[int]],
    lists: int,
    stream: str,
    raise_if_cancelled: Callable[[], None],
) -> Tensor:
    """Each word's mean probability over the places of some lists for each context. [contexts, words].

    The lists only lead the model on. The probabilities of the words that were not drawn cost nothing more, and give
    hundreds of keywords from a dozen passes.
    """
    words, rows = backbone.vocabulary.tokens, [context for context in contexts for _ in range(lists)]
    cache, _ = backbone.start(rows, _LIST_TOKENS)
    commas = words.new_full((len(rows),), backbone.encode(["a,"])[0][-1])
    draws = uniforms(stream, _LIST_WORDS * len(rows)).view(_LIST_WORDS, len(contexts), lists)
    total = torch.zeros(len(contexts), len(words))
    used = torch.zeros_like(total, dtype=torch.bool)
    hidden = backbone.step(cache, words.new_tensor([row[-1] for row in rows]))
    for place, numbers in enumerate(draws, 1):
        raise_if_cancelled()
        log_probs = backbone.logits(hidden)[:, words].log_softmax(-1).cpu().unflatten(0, (len(contexts), lists))
        total += log_probs.exp().mean(1)
        if place == _LIST_WORDS:
            break
        logits, chosen = log_probs + 2 * _shares(total).log()[:, None], []
        for at in range(lists):
            cumulative = logits[:, at].masked_fill(used, _NEVER).softmax(-1).cumsum(-1)
            chosen.append((cumulative < numbers[:, at, None] * cumulative[:, -1:]).sum(-1, keepdim=True))
            used.scatter_(1, chosen[-1], True)
        backbone.step(cache, words[torch.cat(chosen, 1).flatten().to(words.device)])
        hidden = backbone.step(cache, commas)
    return total / _LIST_WORDS


def _whole_words(
    backbone: Backbone[Any],
    begun: Sequence[tuple[list[int], int]],
    batch_size: int,
    raise_if_cancelled: Callable[[], None],
) -> Iterator[str]:
    """The word that each token opens after its context, as the model would finish it; empty if it never does."""
    spellings = backbone.vocabulary.spellings
    for first in range(0, len(begun), batch_size):
        batch = begun[first : first + batch_size]
        cache, _ = backbone.start([[*context, token] for context, token in batch], _WORD_TOKENS)
        tokens, rows = [token for _, token in batch], list(range(len(batch)))
        words = [spellings[token].strip() for token in tokens]
        for _ in range(_WORD_TOKENS + 1):
            raise_if_cancelled()
            hidden = backbone.step(cache, torch.tensor(tokens, device=backbone.device))
            tokens = backbone.logits(hidden)[:, : len(spellings)].argmax(-1).tolist()
            going_on = [at for at, token in enumerate(tokens) if spellings[token].isalpha()]
            rows, tokens = [rows[at] for at in going_on], [tokens[at] for at in going_on]
            if not rows:
                break
            cache.keep(going_on)
            for row, token in zip(rows, tokens, strict=True):
                words[row] += spellings[token]
        yield from ("" if row in rows else word for row, word in enumerate(words))


def _shares(probabilities: Tensor) -> Tensor:
    """Each label's share of each word. [labels, words]."""
    smoothed = probabilities + 1e-7
    return smoothed / smoothed.sum(0)


def _largest(values: Tensor, tokens: Tensor, count: int) -> dict[int, float]:
    best = values.topk(min(count, int((values > 0).sum())))
    return {int(tokens[at]): float(f"{value:.4g}") for value, at in zip(best.values, best.indices, strict=True)}


def _is_keyword(word: str, language: str) -> bool:
    """No function word. In another language than English, none that the model has borrowed from that or made up."""
    own = rank(word, language)
    is_native = language == ENGLISH or (own <= _BORROWED * rank(word) and is_attested(word, language))
    return own >= _FUNCTION_WORDS and is_native and is_in_script(word, language)
