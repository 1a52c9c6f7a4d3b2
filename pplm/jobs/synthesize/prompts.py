"""What the model is asked. A small model copies the form of earlier answers, so each chat opens with a few.

A chat runs from what all rows share, through what a label's rows share, to a row's own words. The engine reads each
shared part once. The built-in demonstrations are model-written.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pplm.errors import invalid
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.models.base import Backbone
from pplm.models.requests import PromptRequest, Refused
from pplm.spec.model_options import ModelOptions

QUOTE = '"'  # opens a text, so that no preamble can; the next one ends it
_SYSTEM = "You write realistic texts."


@dataclass(frozen=True)
class TextRequest:
    """A request for one text."""

    about: str
    meaning: str
    words: Sequence[str] = ()
    traits: Mapping[str, str] = field(default_factory=dict)  # such as its values of `vary`

    def __str__(self) -> str:
        traits = "".join(f" {name[0].upper()}{name[1:]}: {value}." for name, value in self.traits.items())
        words = f" Use the words {', '.join(self.words)}" if self.words else ""
        return f"Write {self.about.rstrip('.')}. It must show this: {self.meaning.rstrip('.')}.{traits}{words}"


Demonstration = tuple[TextRequest, str]

DEMONSTRATIONS: tuple[Demonstration, ...] = (
    (
        TextRequest(
            "a post on a gardening forum",
            "pests are eating the plants",
            ["chewed", "slugs"],
            {"style": "casual"},
        ),
        "slugs chewed through my lettuce again, what stops them?",
    ),
    (
        TextRequest(
            "a text from a tenant to their landlord",
            "their heating is broken",
            ["freezing", "boiler"],
            {"tone": "polite"},
        ),
        "My boiler won't start and it's freezing. When can you fix it?",
    ),
    (
        TextRequest("a review of a hotel", "the guest complains", ["overpriced", "damp"], {"tone": "weary"}),
        "Damp sheets, rude staff and an overpriced breakfast make for a miserable stay.",
    ),
)
# A text that holds one of these has copied it from a demonstration.
DEMONSTRATED_PHRASES = ("slugs chewed", "damp sheets", "overpriced breakfast")
_LISTS = (
    (
        "a review of a hotel",
        "the guest complains",
        "filthy, rude, noisy, cramped, overpriced, broken, smelled, worst, mold",
    ),
    (
        "a question on a forum",
        "cooking and food",
        "oven, garlic, simmer, recipe, Italian, dough, spicy, chef, leftovers",
    ),
)


def text_context(
    backbone: Backbone[Any], options: ModelOptions, shown: Iterable[Demonstration], request: TextRequest
) -> list[int]:
    """The tokens of a chat that ends just inside the opening quotation mark of the text asked for."""
    answered = [(str(asked), f"{QUOTE}{text}{QUOTE}") for asked, text in shown]
    return _chat(backbone, options, [*answered, (str(request), QUOTE)])


def keywords_context(backbone: Backbone[Any], spec: SynthesizeSpec, meaning: str) -> list[int]:
    """The tokens of a chat that ends where the first of a label's keywords is due."""
    turns = [
        (f"Text: {text}\nIt shows this: {shows}\nList words that give it away.", f"Words: {words}".rstrip())
        for text, shows, words in (*_LISTS, (spec.about, meaning, ""))
    ]
    return _chat(backbone, spec, turns)


def _chat(backbone: Backbone[Any], options: ModelOptions, turns: Sequence[tuple[str, str]]) -> list[int]:
    messages = [
        {"role": role, "content": content}
        for turn in turns
        for role, content in zip(("user", "assistant"), turn, strict=True)
    ]
    try:
        return _tokens(backbone, options, [{"role": "system", "content": _SYSTEM}, *messages])
    except Refused:
        pass  # some templates take no system message
    try:
        return _tokens(backbone, options, messages)
    except Refused as error:
        cause = f"{backbone.provenance.model} cannot take the request for a text: it {error}."
        raise invalid("spec.model", f"{cause.partition('. ')[0].rstrip('.')}. Use a chat model.") from error


def _tokens(backbone: Backbone[Any], options: ModelOptions, messages: list[dict[str, str]]) -> list[int]:
    request = PromptRequest("continue", ("",), messages=messages, variables=options.template_variables())
    return backbone.build_context(request).tokens
