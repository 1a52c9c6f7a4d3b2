"""Warnings of a spec that can run, but is unlikely to do what was meant."""

import re
from collections.abc import Callable, Iterator

from pplm.errors import quoted
from pplm.spec.generation.conditions import Condition
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.prompts import placeholders

_CHAT_MARKUP = re.compile(
    r"<[|｜][\w▁ ]{1,40}[|｜]>|\[/?INST\]|<</?SYS>>|<(?:start|end)_of_turn>|\[/?SYSTEM_PROMPT\]|<\|turn>|<turn\|>"
)
# Placeholders as other template languages write them. The first kinds mean nothing else.
_JINJA = re.compile(r"\{\{-?\s*[A-Za-z_][\w.]*+\s*(?:\|[^{}]{1,60})?-?\}\}|\{%-?\s*[a-z]+[^{}]{0,80}%\}")
_NAMED = re.compile(r"\{\{?\s*(\w++)\s*(?:[!:][^{}]{0,20})?\}\}?|\$(\w+)|%\((\w+)\)s")
_SCHEMA_KEYWORDS = frozenset(("type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"))


def spec_warnings(spec: GenerateSpec, is_trained: bool, raise_if_cancelled: Callable[[], None]) -> Iterator[str]:
    """is_trained: whether the model is a trained generator, which may draw a latent or a length."""
    names = {"text", *(key for prompt in spec.prompts for key in prompt.metadata)}
    found: dict[str, list[str]] = {}
    for condition in spec.conditions:
        for warning in _of_condition(spec, condition, names, is_trained):
            found.setdefault(warning, []).append(condition.name)
    for warning, own in found.items():
        yield f"In {_first_of('condition', own)}, {warning}"

    marked: dict[str, str] = {}
    unfilled: dict[str, str] = {}
    for prompt in spec.prompts:
        raise_if_cancelled()
        for text in (prompt.text or "", *(prompt.texts or ()), *(each.content for each in prompt.messages or ())):
            if markup := _CHAT_MARKUP.search(text):
                marked[prompt.id] = markup[0]
            if placeholder := _unfilled(text, set(prompt.metadata)):
                unfilled[prompt.id] = placeholder
    if marked:
        yield f"In {_first_of('prompt', list(marked))}, the text {_is_markup(next(iter(marked.values())))}"
    if unfilled:
        yield f"In {_first_of('prompt', list(unfilled))}, the text {_is_unfilled(next(iter(unfilled.values())))}"


def _of_condition(spec: GenerateSpec, condition: Condition, names: set[str], is_trained: bool) -> Iterator[str]:
    template, system = condition.template or "", condition.system or ""
    for field, text in (("template", template), ("system message", system)):
        if markup := _CHAT_MARKUP.search(text):
            yield f"the {field} {_is_markup(markup[0])}"
    if foreign := _foreign_placeholder(template, names):
        yield f"the template holds {quoted(foreign)}, which is not filled in. Write a placeholder as {{name}} alone."
    if placeholder := _unfilled(system, names):
        yield f"the system message {_is_unfilled(placeholder)}"
    draws = spec.samples_per_prompt * condition.selection.best_of
    if draws > 1 and not (is_trained or spec.decoding_of(condition).is_random):
        yield (
            f"decoding is greedy or a beam search, so all {draws:,} texts for a prompt are likely to be the same. "
            "Sample, with top_k above 1, or ask for one text of each prompt."
        )
    schema = (rules := spec.constraints_of(condition)) and rules.json_schema
    if schema and _SCHEMA_KEYWORDS.isdisjoint(schema):
        yield 'json_schema has no "type", so it may accept any JSON. Give a JSON Schema, not an example or a wrapper.'


def _foreign_placeholder(template: str, names: set[str]) -> str | None:
    """`{{name}}` is the way to write "{name}", so it is doubtful only if a prompt has such a value."""
    for found in _JINJA.finditer(template):
        if not re.fullmatch(r"\{\{\w+\}\}", found[0]):
            return found[0]
    for found in _NAMED.finditer(template):
        if found[found.lastindex or 0] in names and not placeholders(found[0]):
            return found[0]
    return None


def _unfilled(text: str, names: set[str]) -> str | None:
    if found := _JINJA.search(text):
        return found[0]
    return next((each[0] for each in _NAMED.finditer(text) if each[each.lastindex or 0] in names), None)


def _is_markup(markup: str) -> str:
    return (
        f"holds {quoted(markup)}, which the model reads as ordinary text. It looks like a chat template's markup: "
        'give the turns as "messages", and the template is applied for you.'
    )


def _is_unfilled(placeholder: str) -> str:
    return f'holds {quoted(placeholder)}, which is not filled in. Only a condition\'s "template" is, at each {{name}}.'


def _first_of(noun: str, names: list[str]) -> str:
    return f"{noun} {quoted(names[0])}" + (f" and {len(names) - 1:,} more" if names[1:] else "")
