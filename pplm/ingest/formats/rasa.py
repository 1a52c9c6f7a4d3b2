"""Rasa's training data in YAML."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from pplm.ingest.formats.decoding import decode
from pplm.ingest.formats.headers import Hints
from pplm.ingest.formats.records import fill_from_items
from pplm.ingest.formats.yaml_files import fields_of, yaml_loader
from pplm.ingest.table import Table

# [Paris](city), [Paris]{"entity": "city"}, or a list of such objects
_ENTITY = re.compile(r"\[([^\[\]]++)](?:\([^()]*+\)|\{[^{}]*+}|\[\{[^\[\]]*+])")


def read_rasa(table: Table, content: bytes, hints: Hints) -> None:
    text = decode(table, content, hints.encoding)
    with yaml_loader(table, text) as loader:
        blocks = fields_of(loader.compose(text)).get("nlu")
    if blocks is None:
        raise table.error('has no "nlu", and of YAML only Rasa\'s training data is read. Save the rows as CSV or JSON.')
    fill_from_items(table, _examples(blocks))


def _examples(blocks: Node) -> Iterator[tuple[int, dict[str, Any]]]:
    for block in map(fields_of, _items(blocks)):
        if not isinstance(intent := block.get("intent"), ScalarNode):  # a synonym, a pattern or a lookup table
            continue
        if isinstance(examples := block.get("examples"), ScalarNode):
            lines = enumerate(examples.value.split("\n"), examples.start_mark.line + 2)
            texts = [(number, line.strip().removeprefix("-")) for number, line in lines]
        else:
            nodes = (fields_of(each).get("text", each) for each in _items(examples))
            texts = [(each.start_mark.line + 1, each.value) for each in nodes if isinstance(each, ScalarNode)]
        for number, text in texts:
            if text.strip():
                yield number, {"text": _ENTITY.sub(r"\1", text.strip()), "intent": intent.value}


def _items(node: Node | None) -> list[Node]:
    """A list's items, each once however many aliases it has."""
    return list(dict.fromkeys(node.value)) if isinstance(node, SequenceNode) else []
