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
from pplm.models.requests import Context, PromptRequest, Refused
from pplm.text.language import ENGLISH
from pplm.writers.base import Demonstration, Prompt, Task
from pplm.writers.forms import QUOTATION_MARKS, Form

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


def excerpt(backbone: Backbone[Any], example: str, form: Form) -> str:
    """An example as a chat shows it: its start, in the form that an answer may take."""
    most = example_tokens(form)
    text = example[: 20 * most].strip() if form.has_lines else " ".join(example[: 20 * most].split())
    text = text if form.has_quotes else re.sub(f"[{QUOTATION_MARKS}]", "'", text)
    tokens = backbone.encode([text])[0]
    return text if len(tokens) <= most else backbone.decode(tokens[:most])


def example_tokens(form: Form) -> int:
    """The most that a chat shows of an example. One that is cut would teach a text with a last line to lack it."""
    return 512 if form.has_lines else 160


def text_context(
    backbone: Backbone[Any], task: Task, shown: Iterable[Demonstration], prompt: Prompt, reasoning: str = ""
) -> Context:
    """A chat that ends where the text asked for is due."""
    answered = [(str(asked), excerpt(backbone, text, task.form)) for asked, text in shown]
    return _chat(backbone, task, [*answered, (str(prompt), None)], reasoning)


def neighbours_context(backbone: Backbone[Any], task: Task, stream: str) -> list[int]:
    """The tokens of a chat that ends where one more is due in a list of some of the labels' meanings."""
    some = Random(stream).sample(list(task.meanings.values()), min(len(task.meanings), _MEANINGS_LISTED))
    turns = [
        (f"Text: {text}\nList many different things that it may show.", f"Things: {'; '.join(meanings)}{end}")
        for text, meanings, end in ((*_MEANINGS, "."), (task.about, some, ";"))
    ]
    return _chat(backbone, task, turns).tokens


def translation_context(backbone: Backbone[Any], task: Task, text: str) -> list[int]:
    asked = f"Translate this into natural {task.language_name}. Give only the translation.\n{text}"
    return _chat(backbone, task, [(asked, None)]).tokens


def keywords_context(backbone: Backbone[Any], task: Task, meaning: str) -> list[int]:
    """The tokens of a chat that ends where the first of a label's keywords is due."""
    languages = [*["English"] * len(_LISTS), task.language_name]
    kinds = ["Words"] * len(languages) if task.language == ENGLISH else [f"{each} words" for each in languages]
    asked = "Text: {}\nIt shows this: {}\nList {} that such texts often contain."
    turns = [
        (asked.format(text, shows, kind.replace("Words", "words")), f"{kind}: {words}".rstrip())
        for (text, shows, words), kind in zip((*_LISTS, (task.about, meaning, "")), kinds, strict=True)
    ]
    return _chat(backbone, task, turns).tokens


def _chat(backbone: Backbone[Any], task: Task, turns: Sequence[tuple[str, str | None]], reasoning: str = "") -> Context:
    def tokens(messages: list[dict[str, str]]) -> Context:
        variables = task.options.template_variables()
        return backbone.build_context(
            PromptRequest("continue", ("",), messages=messages, variables=variables, reasoning=reasoning)
        )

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
