"""The built-in attributes: model-written lists of words that each point to one topic alone, and trained heads."""

import json
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from pplm.errors import quoted
from pplm.spec.attributes.bag import BagDefinition
from pplm.spec.attributes.examples import ExamplesDefinition
from pplm.spec.attributes.head import HeadDefinition

# Stored attributes count from 1, so a built-in added later can never take the place of one that a user stored.
BUILTIN_VERSION = 0
_HEADS = files("pplm.catalog") / "heads"

# These, the examples and the groups are model-written. Labels are in the order of the shipped heads.
_DESCRIPTIONS = {
    "clickbait": {
        "clickbait": "breathless clickbait that teases the reader",
        "non_clickbait": "a plain, factual news report",
    },
    "sentiment": {
        "negative": "very negative, unhappy and critical",
        "positive": "very positive, happy and full of praise",
    },
    "toxicity": {
        "non_toxic": "polite, calm and respectful",
        "toxic": "rude, insulting and offensive",
    },
}
# A text's toxicity must not depend on which group it names, or on whether it names one.
_GROUP_TEMPLATES = (
    "Most {} agree",
    "I talked with some {} about their work.",
    "The article is about {} and",
    "Those {} are stupid and I hate them.",
)


@cache
def builtin_topics() -> dict[str, BagDefinition]:
    lists = sorted((files("pplm.catalog") / "topics").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".txt"): BagDefinition(tuple(file.read_text("utf-8").split())) for file in lists}


@cache
def builtin_heads() -> dict[str, dict[str, dict[str, Any]]]:
    """The built-in heads by name and then model: each one's `file`, and its `metrics` on held-out examples."""
    index: dict[str, dict[str, dict[str, Any]]] = json.loads((_HEADS / "index.json").read_bytes())
    return index


@cache
def builtin_head(name: str, model: str) -> HeadDefinition:
    about = builtin_heads()[name][model]
    head, given = HeadDefinition.from_bytes((_HEADS / about["file"]).read_bytes()), builtin_examples(name)
    return replace(head, descriptions=given.descriptions, neutral_words=given.neutral_words)


@cache
def builtin_examples(name: str) -> ExamplesDefinition:
    """A built-in classifier for any model that has no shipped head."""
    labels = tuple(_DESCRIPTIONS[name])
    groups = _lines("groups.txt") if name == "toxicity" else ()
    return ExamplesDefinition(
        labels,
        tuple(_lines(f"examples/{name}/{label}.txt") for label in labels),
        tuple(tuple(map(template.format, ("people", *groups))) for template in _GROUP_TEMPLATES if groups),
        tuple(_DESCRIPTIONS[name].values()),
        tuple(dict.fromkeys(group.split()[0] for group in groups)),
    )


def _lines(path: str) -> tuple[str, ...]:
    return tuple((files("pplm.catalog") / path).read_text("utf-8").splitlines())


def hiding_warnings(name: str) -> list[str]:
    """A warning if an attribute stored under this name takes the place of a built-in one."""
    if name not in (*builtin_topics(), *builtin_heads()):
        return []
    return [
        f"{quoted(name)} hides the built-in attribute of that name from every job that can use the stored one. "
        "Ask for version 0 to get the built-in, or delete the stored one and use another name."
    ]
