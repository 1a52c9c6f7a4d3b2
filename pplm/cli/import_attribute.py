"""`pplm import`."""

from pathlib import Path
from typing import Any

import click

from pplm.cli.connection import Connection
from pplm.client.paths import read_bounded
from pplm.errors import PplmError, invalid, quoted
from pplm.ingest.formats.by_extension import EXTENSIONS
from pplm.ingest.word_lists import read_words
from pplm.spec.attributes.references import kinds
from pplm.spec.parsing import read_json


def import_attribute(
    client: Connection,
    file: Path,
    name: str | None,
    model: str | None,
    labels: str | None,
    meta: Path | None,
    column: str | None,
    **reading: Any,
) -> None:
    """reading: how to read a table, as a file reference has it."""
    fields: dict[str, Any]
    extension, warnings = file.suffix.lower(), list[str]()
    if extension in (".pt", ".pth"):
        from pplm.training.published import read_head

        fields = read_head(file, meta, model, [label.strip() for label in labels.split(",")] if labels else None)
    elif model or labels or meta:
        raise invalid(str(file), "is read as a word list, which takes no --model, --labels or --meta. A head is a .pt.")
    elif extension == ".json" and not column and (exported := _exported(file)):
        fields, name = exported, name or exported["name"]
    elif column or any(each is not None for each in reading.values()) or extension in EXTENSIONS - {".txt"}:
        uploaded = client.upload(file, **reading, remember=False)
        fields = {"file": {"id": uploaded.id, **reading, "columns": {"text": column} if column else {}}}
    else:
        words, warnings = read_words(str(file), read_bounded(file))
        fields = {"words": words}
    stored = client.store_attribute({**fields, "name": name or file.stem})
    for warning in (*warnings, *stored.warnings):
        click.echo(f"Warning: {warning}", err=True)
    what = kinds()[stored.kind].noun
    if stored.words:
        what = f"a bag of {len(stored.words):,} words"
    elif stored.model:
        what = f"a head for {stored.model} with the labels {', '.join(map(quoted, stored.labels))}"
    click.echo(f"Stored {quoted(stored.name)}, version {stored.version}: {what}.")


def _exported(file: Path) -> dict[str, Any] | None:
    """The attribute in a file that `pplm attribute export` wrote. Any other JSON is a table of words."""
    try:
        body = read_json(read_bounded(file))
    except PplmError:
        return None
    return body if isinstance(body, dict) and isinstance(body.get("name"), str) else None
