"""YAML 1.2, in which `no` and `off` are words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner, ScannerError

from pplm.errors import PplmError, invalid
from pplm.ingest.table import Table
from pplm.spec import limits
from pplm.spec.fields import ODD_SPACE, odd_space

# An odd space where YAML needs a plain one: in an indent, after a dash, or after a key's colon.
_MISPLACED_SPACE = re.compile(rf"(?:-?|[^:#\n]*:)({ODD_SPACE.pattern})")
TAG = "tag:yaml.org,2002:"


class _Scanner(Scanner):
    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        """Refuses brackets that are nested too deep, which take time by the square of their depth."""
        if self.flow_level > limits.NESTING:
            raise ScannerError(
                None, None, f"it is nested more than {limits.NESTING} levels deep", self.reader.get_mark()
            )
        super().fetch_flow_collection_start(*args, **kwargs)

    def fetch_plain(self) -> None:
        """Refuses a key with an odd space, which would silently make the key and its value one text."""
        ahead = self.reader.prefix(200) if self.allow_simple_key else ""
        if found := _MISPLACED_SPACE.match(re.split(r"[,\]}]", ahead)[0] if self.flow_level else ahead):
            cause = f"has {odd_space(found[1])} where YAML needs a plain space or none"
            raise ScannerError("space", None, cause, self.reader.get_mark())
        super().fetch_plain()


@contextmanager
def yaml_loader(table: Table, text: str) -> Iterator[YAML]:
    """A loader for the text. Within this, its errors name the place in the file."""
    if len(text) > limits.YAML_BYTES:
        raise table.error(
            f"is larger than {limits.YAML_BYTES // 2**20} MiB, the limit for YAML. Write the job as JSON, or move its "
            "prompts or examples to a CSV or JSON file."
        )
    loader = YAML(typ="safe", pure=True)
    loader.Scanner = _Scanner
    loader.composer.warn_double_anchors = False  # YAML allows them
    try:
        yield loader
    except PplmError:
        raise
    except Exception as error:  # ruamel.yaml lets through whatever a tag's constructor raises
        mark = getattr(error, "problem_mark", None)
        place = f"{table.place(mark.line + 1)}, column {mark.column + 1}" if mark else table.place()
        cause = " ".join(str(getattr(error, "problem", error)).split())[:200]
        if getattr(error, "context", None) == "space":
            raise invalid(place, f"{cause}. Type it again, or put the text in quotes.") from None
        fix = "Mend it; a text with a colon or a brace needs quotes"
        raise invalid(place, f"is not valid YAML: {cause}. {fix}.") from None


def check_aliases(table: Table, root: Node) -> None:
    """Refuse a document that would be too large with its aliases and merge keys written out."""
    merged = 0

    @cache
    def size(node: Node) -> tuple[int, int, int]:
        """A node's values, their characters, and the keys that merging it would copy."""
        nonlocal merged
        if isinstance(node, ScalarNode):
            return 0, len(node.value), 0
        below = list(map(size, children_of(node)))
        values, characters = len(node.value) + sum(each[0] for each in below), sum(each[1] for each in below)
        merged += (copied := sum(size(value)[2] for key, value in pairs_of(node) if key.tag == f"{TAG}merge"))
        if merged > limits.YAML_MERGED:
            raise table.error(f"copies more than {limits.YAML_MERGED:,} keys by `<<`. Use fewer aliases.")
        if values > limits.VALUES or characters > limits.BODY_BYTES:
            most = f"{limits.VALUES:,} values or {limits.BODY_BYTES // 2**20} MiB of text"
            raise table.error(f"holds more than {most} once its aliases are written out. Use fewer aliases.")
        own = sum(key.tag != f"{TAG}merge" for key, _ in pairs_of(node))
        return values, characters, own + copied if isinstance(node, MappingNode) else sum(each[2] for each in below)

    try:
        size(root)
    except RecursionError:
        raise table.error("is nested without end, by an alias within its own anchor. Remove that alias.") from None


def children_of(node: Node) -> list[Node]:
    return node.value if isinstance(node, SequenceNode) else [each for pair in pairs_of(node) for each in pair]


def pairs_of(node: Node | None) -> list[tuple[Node, Node]]:
    return node.value if isinstance(node, MappingNode) else []


def fields_of(node: Node | None) -> dict[str, Node]:
    return {key.value: value for key, value in pairs_of(node) if isinstance(key, ScalarNode)}
