"""A command's flags, laid over the job in its file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pplm.cli.options import given
from pplm.errors import invalid, quoted
from pplm.spec.files import FileOptions


def with_flags(
    job: dict[str, Any], kind: str, test: Path | None = None, splits: str | None = None, **flags: Any
) -> dict[str, Any]:
    """A job of this kind, from a whole job or only its spec, with the flags laid over that spec."""
    if (job.get("kind") or kind) != kind:
        raise invalid("kind", f"is {quoted(str(job['kind']))}, and this command runs {quoted(kind)}. Use `pplm run`.")
    job = job if isinstance(job.get("spec"), dict) else {"spec": job}
    spec = _merged(job["spec"], flags)
    if test:
        spec |= {"test_file": test.absolute(), "test": None}
    if splits:
        try:
            spec["splits"] = {name.strip(): float(share) for name, share in pairs("--splits", splits.split(","))}
        except ValueError:
            raise invalid("--splits", f"{quoted(splits)} gives no shares. Write such as train=0.8,test=0.2.") from None
    return job | {"spec": spec, "kind": kind}


def _merged(fields: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """The fields with the flags laid over them. A flag that was not given is None."""
    merged = dict(fields)
    for name, value in flags.items():
        if isinstance(value, dict):
            below = fields.get(name) or {}
            value = _merged(below if isinstance(below, dict) else {"id": below}, value) or None
        if value is not None:
            merged[name] = value
    return merged


def pairs(flag: str, given: Sequence[str]) -> list[tuple[str, str]]:
    if wrong := [each for each in given if "=" not in each]:
        raise invalid(flag, f'{quoted(wrong[0])} has no "=". Write NAME=VALUE.')
    return [each.rpartition("=")[::2] for each in given]


def texts_reference(texts: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The fields of a spec that name a file of texts. It takes the flags that say how to read one out of `flags`."""
    reference = given({name: flags.pop(name) for name in FileOptions.model_fields})
    columns = given({role: flags.pop(f"{role}_column", None) for role in ("text", "label")})
    if not texts:
        if flag := next(iter([*reference, *(f"{role}-column" for role in columns)]), None):
            raise invalid(f"--{flag}", "says how to read a file of texts, and none is named. Name one, or remove this.")
        return {}
    reference |= {"path": texts.absolute(), "columns": {role: name or None for role, name in columns.items()}}
    return {"texts_file": reference, "texts": None}
