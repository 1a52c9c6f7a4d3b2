"""The built-in topics: model-written lists of words that each point to one topic alone."""

from functools import cache
from importlib.resources import files

from pplm.catalog.definitions import BagDefinition

# Stored attributes count from 1, so a built-in added later can never take the place of one that a user stored.
BUILTIN_VERSION = 0


@cache
def builtin_attributes() -> dict[str, BagDefinition]:
    lists = sorted((files("pplm.catalog") / "topics").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".txt"): BagDefinition(tuple(file.read_text("utf-8").split())) for file in lists}
