"""A job as a file of JSON or YAML."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from pplm.client import Client
from pplm.client.paths import read_bounded, with_uploads
from pplm.errors import invalid
from pplm.spec import limits
from pplm.spec.parsing import check_plain, read_json

YAML_EXTENSIONS = (".yaml", ".yml")


class _DatesAsText(SafeConstructor):
    pass


_DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_job(path: Path) -> dict[str, Any]:
    job = _read_yaml(path) if path.suffix.lower() in YAML_EXTENSIONS else read_json(read_bounded(path))
    if not isinstance(job, dict):
        raise invalid(str(path), 'must hold one job: an object with a "spec".')
    check_plain(job)
    return job


def uploaded(client: Client, job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A path in a job is looked for in the job's folder, and then in the current one."""
    return with_uploads(job, lambda path: client.upload(path).id, folder)


def _read_yaml(path: Path) -> Any:
    """As YAML 1.2, in which `no` and `off` are words."""
    loader = YAML(typ="safe", pure=True)
    loader.Constructor = _DatesAsText
    try:
        return loader.load(read_bounded(path, limits.YAML_BYTES))
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}, column {mark.column + 1}" if mark else str(path)
        cause = " ".join(str(getattr(error, "problem", error)).split())[:200]
        raise invalid(
            place, f"is not valid YAML: {cause}. Mend it; a text with a colon or a brace needs quotes."
        ) from None
