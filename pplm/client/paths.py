"""The files on the user's own machine: those that a job names, and those that an export is written to."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from zipfile import ZipFile

from pplm.errors import invalid, quoted
from pplm.jobs.registry import kind_of
from pplm.spec import limits
from pplm.spec.files import FileOptions

Upload = Callable[[Path, dict[str, Any]], str]  # of a file and how to read it, to its id
_THIS_JOB = {"remember": False}  # how one job reads a file must not change how the next does

# By the extension of the output. One with none is a folder.
SAMPLE_FORMATS = {".jsonl": "jsonl", ".csv": "csv", ".parquet": "parquet"}
DATASET_FORMATS = {**SAMPLE_FORMATS, ".zip": "hf", "": "hf"}


def read_bounded(path: Path, most: int = limits.BODY_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise invalid(str(path), f"cannot be read: {error.strerror}. Check the path.") from None
    if len(content) > most:
        raise invalid(str(path), f"is larger than {most // 2**20} MiB. Split it.")
    return content


def with_uploads(job: Mapping[str, Any], upload: Upload, folder: Path) -> dict[str, Any]:
    """The job with the id of each file in place of its path. A path is looked for in `folder` first."""
    if not isinstance(spec := job.get("spec"), Mapping):
        return dict(job)
    named = (each.name for each in kind_of(job.get("kind")).files if spec.get(each.name))
    return {**job, "spec": {**spec, **{key: _uploaded(spec[key], upload, folder) for key in named}}}


def _uploaded(named: Any, upload: Upload, folder: Path) -> dict[str, Any]:
    """A reference to an uploaded file. The path may be the whole of `named`, its `path` or its `id`."""
    reference = dict(named) if isinstance(named, Mapping) else {"id": named}
    given = reference.pop("path") if "path" in reference and "id" not in reference else reference.get("id")
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not re.fullmatch("[0-9a-f]{32}", given)):
        path, options = Path(given).expanduser(), {name: reference.get(name) for name in FileOptions.model_fields}
        given = upload(path if path.exists() and not (folder / path).exists() else folder / path, options | _THIS_JOB)
    return {**reference, "id": given}


def checked_output(path: Path, extensions: Collection[str], field: str) -> str:
    """The path's extension, if it is one of these and the path can be written."""
    if (extension := path.suffix.lower()) not in extensions:
        or_folder = ", or give a folder with no dot in its name" if "" in extensions else ""
        raise invalid(
            field, f"{quoted(path.name)} names no format. End it with {', '.join(filter(None, extensions))}{or_folder}."
        )
    if path.is_dir() and (extension or any(path.iterdir())):
        raise invalid(field, f"{quoted(str(path))} is a folder that is in use. Choose another name.")
    if not extension and path.is_file():
        raise invalid(field, f"{quoted(str(path))} is a file, and a name with no extension is for a folder. Change it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise invalid(field, f"{quoted(str(path.parent))} cannot be written to. Choose another folder.")
    return extension


@contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the path's place once it is written.

    For a path with no extension, what is written is a zip file, which becomes that folder.
    """
    with TemporaryDirectory(prefix=".pplm-", dir=path.absolute().parent) as scratch:
        written = Path(scratch, "file")
        with written.open("wb") as file:
            yield file
        if not path.suffix:
            with ZipFile(written) as archive:
                archive.extractall(written := Path(scratch, "folder"))
        written.replace(path.absolute())
