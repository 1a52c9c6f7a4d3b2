"""A job as a file of JSON or YAML. A task file is the spec of a `synthesize` job alone."""

from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from pplm.client import Client
from pplm.client.paths import read_bounded, with_uploads
from pplm.errors import invalid
from pplm.spec import limits
from pplm.spec.parsing import check_plain, read_json

YAML_EXTENSIONS = (".yaml", ".yml")


# In these fields of a task, `1.0`, `true` and `null` are names and texts, as they would be in a spreadsheet.
_TEXT_FIELDS = ("about", "name", "labels", "examples", "test", "vary")
_TAG = "tag:yaml.org,2002:"
_NULL = f"{_TAG}null"


class _Constructor(SafeConstructor):
    """Reads dates, and a task's names and texts, as they were typed."""

    def construct_document(self, node: Any) -> Any:
        fields = _fields(_fields(node).get("spec", node))
        if "about" in fields:
            phrases = _fields(fields.get("constraints"))
            given = [*map(fields.get, _TEXT_FIELDS), phrases.get("include"), phrases.get("exclude")]
            texts = [each for each in given if each and each.tag != _NULL]
            _tag_as_text([*texts, *(label for label, _ in _pairs(fields.get("per_label")))])
        return super().construct_document(node)


_Constructor.add_constructor(f"{_TAG}timestamp", SafeConstructor.construct_yaml_str)


def _pairs(node: Node | None) -> list[tuple[Node, Node]]:
    return node.value if isinstance(node, MappingNode) else []


def _fields(node: Node | None) -> dict[str, Node]:
    return {key.value: value for key, value in _pairs(node) if isinstance(key, ScalarNode)}


def _tag_as_text(nodes: list[Node]) -> None:
    """Have every scalar in and below these nodes read as text, but for empty ones."""
    seen = set()  # an alias may lead back
    while nodes:
        if id(node := nodes.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, ScalarNode) and node.value and node.tag != f"{_TAG}merge":
            node.tag = f"{_TAG}str"
        nodes += node.value if isinstance(node, SequenceNode) else chain.from_iterable(_pairs(node))


def read_job(path: Path) -> dict[str, Any]:
    job = _read_yaml(path) if path.suffix.lower() in YAML_EXTENSIONS else read_json(read_bounded(path))
    if not isinstance(job, dict):
        raise invalid(str(path), 'must hold one job: an object with a "spec", or a task with "about" and "labels".')
    check_plain(job)
    return {"kind": "synthesize", "spec": job} if job.keys() & {"about", "labels"} and "spec" not in job else job


def uploaded(client: Client, job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The job with its files uploaded. A path is looked for in the job's folder, and then in the current one."""
    return with_uploads(job, lambda path: client.upload(path).id, folder)


def _read_yaml(path: Path) -> Any:
    """A file's content as YAML 1.2, in which `no` and `off` are words."""
    loader = YAML(typ="safe", pure=True)
    loader.Constructor = _Constructor
    try:
        return loader.load(read_bounded(path, limits.YAML_BYTES))
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}, column {mark.column + 1}" if mark else str(path)
        cause = " ".join(str(getattr(error, "problem", error)).split())[:200]
        raise invalid(
            place, f"is not valid YAML: {cause}. Mend it; a text with a colon or a brace needs quotes."
        ) from None
