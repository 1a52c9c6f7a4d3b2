"""A job as a file of JSON or YAML. A task file is the spec of a `synthesize` or `label` job alone."""

from pathlib import Path
from typing import Any

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import Node, ScalarNode

from pplm.client.paths import read_bounded
from pplm.errors import invalid
from pplm.ingest.formats.decoding import decode
from pplm.ingest.formats.yaml_files import TAG, check_aliases, children_of, fields_of, pairs_of, yaml_loader
from pplm.ingest.table import Table
from pplm.spec.fields import text_as_number
from pplm.spec.parsing import check_plain, read_json

YAML_EXTENSIONS = (".yaml", ".yml")
# In these fields of a task, `1.0`, `true` and `null` are names and texts, as they would be in a spreadsheet.
_TEXT_FIELDS = ("about", "name", "labels", "examples", "test", "vary", "texts", "other")
# And in these, a number in quotes is a number.
_NUMBER_FIELDS = ("per_label", "splits", "seed", "batch_size", "min_words", "max_words")


class _Constructor(SafeConstructor):
    """Reads a date as it was typed."""


_Constructor.add_constructor(f"{TAG}timestamp", SafeConstructor.construct_yaml_str)


def read_job(path: Path, task_kind: str = "synthesize") -> dict[str, Any]:
    """task_kind: of the job that a task file stands for."""
    text = decode(table := Table(str(path)), read_bounded(path))
    job = _read_yaml(table, text) if path.suffix.lower() in YAML_EXTENSIONS else read_json(text)
    if not isinstance(job, dict):
        raise invalid(str(path), 'must hold one job: an object with a "spec", or a task with "about" and "labels".')
    check_plain(job)
    if job.keys() & {"about", "labels"} and "spec" not in job:
        job = {"kind": task_kind, "spec": job}
    if job.get("kind") in ("synthesize", "label") and isinstance(task := job.get("spec"), dict):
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
        if (root := loader.compose(text)) is None:
            return None
        check_aliases(table, root)
        if "about" in (fields := fields_of(fields_of(root).get("spec", root))):
            _tag_texts(fields)
        return loader.constructor.construct_document(root)


def _tag_texts(task: dict[str, Node]) -> None:
    """Have every scalar in a task's names and texts read as it was typed, but for empty ones."""
    phrases = fields_of(task.get("constraints"))
    given = [*map(task.get, _TEXT_FIELDS), phrases.get("include"), phrases.get("exclude")]
    nodes = {each for each in given if each and each.tag != f"{TAG}null"}
    nodes |= {label for label, _ in pairs_of(task.get("per_label"))}
    while nodes:  # a set, since aliases share nodes
        for node in nodes:
            if isinstance(node, ScalarNode) and node.value and node.tag != f"{TAG}merge":
                node.tag = f"{TAG}str"
        nodes = {child for node in nodes for child in children_of(node)}
