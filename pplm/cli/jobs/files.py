"""A job as a file of JSON or YAML. A task file is the spec of a `synthesize` job alone."""

from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from pplm.client.paths import read_bounded
from pplm.errors import invalid
from pplm.ingest.formats.decoding import decode
from pplm.ingest.formats.markdown import unfenced
from pplm.ingest.formats.yaml_files import fields_of, pairs_of, yaml_loader
from pplm.ingest.table import Table
from pplm.spec import limits
from pplm.spec.fields import text_as_number
from pplm.spec.parsing import check_plain, read_json

YAML_EXTENSIONS = (".yaml", ".yml")


# In these fields of a task, `1.0`, `true` and `null` are names and texts, as they would be in a spreadsheet.
_TEXT_FIELDS = ("about", "name", "labels", "examples", "test", "vary")
# And in these, a number in quotes is a number.
_NUMBER_FIELDS = ("per_label", "splits", "seed", "batch_size", "min_words", "max_words")
_TAG = "tag:yaml.org,2002:"
_NULL = f"{_TAG}null"


class _TooLarge(Exception):
    pass


class _Expansion:
    """Measures a document as it would be with its aliases and merge keys written out, visiting each node once."""

    def __init__(self) -> None:
        self._sizes: dict[int, tuple[int, int, int] | None] = {}
        self._merged = 0

    def measure(self, node: Node) -> tuple[int, int, int]:
        """A node's values, their characters, and its own keys. Raises _TooLarge."""
        if id(node) in self._sizes:
            if (known := self._sizes[id(node)]) is None:
                raise _TooLarge("is nested without end, by an alias within its own anchor")
            return known
        self._sizes[id(node)] = None
        values, characters, keys = 0, len(node.value) if isinstance(node, ScalarNode) else 0, 0
        for key, item in [(None, each) for each in node.value] if isinstance(node, SequenceNode) else pairs_of(node):
            below, name = self.measure(item), self.measure(key) if key else (0, 0, 0)
            values, characters = values + 1 + below[0] + name[0], characters + below[1] + name[1]
            is_merge = key is not None and key.tag == f"{_TAG}merge"
            keys += below[2] if is_merge or key is None else 1
            self._merged += below[2] * is_merge
        if self._merged > limits.YAML_MERGED:
            raise _TooLarge(f"copies more than {limits.YAML_MERGED:,} keys by `<<`")
        if values > limits.VALUES or characters > limits.BODY_BYTES:
            most = f"{limits.VALUES:,} values or {limits.BODY_BYTES // 2**20} MiB of text"
            raise _TooLarge(f"holds more than {most} once its aliases are written out")
        self._sizes[id(node)] = values, characters, keys
        return values, characters, keys


class _Constructor(SafeConstructor):
    """Reads dates, and a task's names and texts, as they were typed."""

    def construct_document(self, node: Any) -> Any:
        _Expansion().measure(node)
        fields = fields_of(fields_of(node).get("spec", node))
        if "about" in fields:
            phrases = fields_of(fields.get("constraints"))
            given = [*map(fields.get, _TEXT_FIELDS), phrases.get("include"), phrases.get("exclude")]
            texts = [each for each in given if each and each.tag != _NULL]
            _tag_as_text([*texts, *(label for label, _ in pairs_of(fields.get("per_label")))])
        return super().construct_document(node)


_Constructor.add_constructor(f"{_TAG}timestamp", SafeConstructor.construct_yaml_str)


def _tag_as_text(nodes: list[Node]) -> None:
    """Have every scalar in and below these nodes read as text, but for empty ones."""
    seen = set()  # aliases share nodes
    while nodes:
        if id(node := nodes.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, ScalarNode) and node.value and node.tag != f"{_TAG}merge":
            node.tag = f"{_TAG}str"
        nodes += node.value if isinstance(node, SequenceNode) else chain.from_iterable(pairs_of(node))


def read_job(path: Path) -> dict[str, Any]:
    text = unfenced(decode(table := Table(str(path)), read_bounded(path)))
    job = _read_yaml(table, text) if path.suffix.lower() in YAML_EXTENSIONS else read_json(text)
    if not isinstance(job, dict):
        raise invalid(str(path), 'must hold one job: an object with a "spec", or a task with "about" and "labels".')
    check_plain(job)
    if job.keys() & {"about", "labels"} and "spec" not in job:
        job = {"kind": "synthesize", "spec": job}
    if job.get("kind") == "synthesize" and isinstance(task := job.get("spec"), dict):
        _read_numbers(task)
        _read_numbers(task.get("constraints"))
    return job


def _read_numbers(fields: Any) -> None:
    for name in fields.keys() & _NUMBER_FIELDS if isinstance(fields, dict) else ():
        given = fields[name]
        is_object = isinstance(given, dict)
        fields[name] = {key: text_as_number(given[key]) for key in given} if is_object else text_as_number(given)


def _read_yaml(table: Table, text: str) -> Any:
    with yaml_loader(table, text) as loader:
        loader.Constructor = _Constructor
        try:
            return loader.load(text)
        except _TooLarge as error:
            raise table.error(f"{error}. Use fewer aliases.") from None
