"""The chats that the model goes on with. A small model copies the form of earlier answers, so each opens with a few.

A chat runs from what all rows share, through what a label's rows share, to a row's own words, and the engine reads
each shared part once. The lists of words here are model-written.
"""

import re
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from pplm.errors import invalid
from pplm.models.base import Backbone
from pplm.models.requests import PromptRequest, Refused
from pplm.writers.base import Demonstration, Prompt, Task

QUOTE = '"'  # opens a text, so that no preamble can; the next one ends it
EXAMPLE_TOKENS = 160  # of an example, that a chat shows
_SYSTEM = "You write realistic texts."
_LISTS = (
    (
        "a review of a hotel",
        "the guest complains",
        "filthy, shower, rude, noisy, mattress, overpriced, smelled, worst, mold",
    ),
    (
        "the title of a bug report",
        "a precise account of a failure",
        "crashes, login, timeout, Android, export, freezes, button, missing, null",
    ),
    (
        "a question on a forum",
        "cooking and food",
        "oven, garlic, simmer, recipe, Italian, dough, spicy, chef, leftovers",
    ),
)
_MEANINGS = (
    "a text from a tenant to their landlord",
    ("their heating is broken", "asks to keep a cat", "the rent will be late", "a lost key", "gives notice", "thanks"),
)
_MEANINGS_LISTED = 8


def excerpt(backbone: Backbone[Any], example: str) -> str:
    """An example as a chat shows it: its start, on one line, with no mark that would end it."""
    text = re.sub('["“”]', "'", " ".join(example[: 20 * EXAMPLE_TOKENS].split()))
    tokens = backbone.encode([text])[0]
    return text if len(tokens) <= EXAMPLE_TOKENS else backbone.decode(tokens[:EXAMPLE_TOKENS])


def text_context(backbone: Backbone[Any], task: Task, shown: Iterable[Demonstration], prompt: Prompt) -> list[int]:
    """The tokens of a chat that ends just inside the opening quotation mark of the text asked for."""
    answered = [(str(asked), f"{QUOTE}{excerpt(backbone, text)}{QUOTE}") for asked, text in shown]
    return _chat(backbone, task, [*answered, (str(prompt), QUOTE)])


def bare_context(backbone: Backbone[Any], task: Task, prompt: Prompt) -> list[int]:
    """The tokens of a chat that holds this request alone, and ends where its answer is due."""
    return _chat(backbone, task, [(str(prompt), None)])


def neighbours_context(backbone: Backbone[Any], task: Task, stream: str) -> list[int]:
    """The tokens of a chat that ends where one more is due in a list of some of the labels' meanings."""
    some = Random(stream).sample(list(task.meanings.values()), min(len(task.meanings), _MEANINGS_LISTED))
    turns = [
        (f"Text: {text}\nList many different things that it may show.", f"Things: {'; '.join(meanings)}{end}")
        for text, meanings, end in ((*_MEANINGS, "."), (task.about, some, ";"))
    ]
    return _chat(backbone, task, turns)


def keywords_context(backbone: Backbone[Any], task: Task, meaning: str) -> list[int]:
    """The tokens of a chat that ends where the first of a label's keywords is due."""
    turns = [
        (f"Text: {text}\nIt shows this: {shows}\nList words that such texts often contain.", f"Words: {words}".rstrip())
        for text, shows, words in (*_LISTS, (task.about, meaning, ""))
    ]
    return _chat(backbone, task, turns)


def _chat(backbone: Backbone[Any], task: Task, turns: Sequence[tuple[str, str | None]]) -> list[int]:
    def tokens(messages: list[dict[str, str]]) -> list[int]:
        request = PromptRequest("continue", ("",), messages=messages, variables=task.options.template_variables())
        return backbone.build_context(request).tokens

    messages = [
        {"role": role, "content": content}
        for turn in turns
        for role, content in zip(("user", "assistant"), turn, strict=True)
        if content is not None
    ]
    try:
        return tokens([{"role": "system", "content": _SYSTEM}, *messages])
    except Refused:
        pass  # some templates take no system message
    try:
        return tokens(messages)
    except Refused as error:
        cause = f"{backbone.provenance.model} cannot take the request for a text: it {error}."
        raise invalid("spec.model", f"{cause.partition('. ')[0].rstrip('.')}. Use a chat model.") from error
