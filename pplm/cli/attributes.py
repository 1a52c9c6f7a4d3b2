"""`pplm import` and `pplm attribute`, which store, show, download and delete attributes."""

import json
from pathlib import Path
from typing import Any

import click

from pplm.cli.options import FILE, OUTPUT, connect, file_options, given, json_flag
from pplm.cli.printing import print_warnings, table
from pplm.client.paths import read_bounded
from pplm.errors import PplmError, invalid, quoted
from pplm.ingest.formats.by_extension import EXTENSIONS
from pplm.ingest.word_lists import read_words
from pplm.spec.attributes.references import kinds
from pplm.spec.parsing import read_json

_version = click.option("--version", type=click.IntRange(0), help="A built-in is version 0.  [default: the newest]")


@click.command("import")
@click.argument("file", type=FILE)
@click.option("--name", help="[default: the file's]")
@click.option("--model", help="The model that a head reads.")
@click.option("--labels", metavar="LABEL,LABEL", help="A head's labels, in the order of its rows.")
@click.option("--meta", type=FILE, help="The JSON file with a head's model and labels.  [default: the one beside it]")
@click.option("--column", help="Of a table, the one with the words.")
@file_options
def import_(
    file: Path,
    name: str | None,
    model: str | None,
    labels: str | None,
    meta: Path | None,
    column: str | None,
    **how: Any,
) -> None:
    """Store a word list, an exported attribute, or a .pt head of the published PPLM script."""
    client = connect()
    fields: dict[str, Any]
    extension, warnings = file.suffix.lower(), list[str]()
    if extension in (".pt", ".pth"):
        from pplm.training.published import read_head

        fields = read_head(file, meta, model, [label.strip() for label in labels.split(",")] if labels else None)
    elif model or labels or meta:
        raise invalid(str(file), "is read as a word list, which takes no --model, --labels or --meta. A head is a .pt.")
    elif extension == ".json" and not column and (exported := _exported(file)):
        fields, name = exported, name or exported["name"]
    elif column or given(how) or extension in EXTENSIONS - {".txt"}:
        uploaded = client.upload(file, **how, remember=False)
        fields = {"file": {"id": uploaded.id, **how, "columns": {"text": column} if column else {}}}
    else:
        words, warnings = read_words(str(file), read_bounded(file))
        fields = {"words": words}
    stored = client.store_attribute({**fields, "name": name or file.stem})
    print_warnings([*warnings, *stored.warnings])
    what = kinds()[stored.kind].noun
    if stored.words:
        what = f"a bag of {len(stored.words):,} words"
    elif stored.kind == "style":
        what = f"a style for {stored.model}"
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


@click.group()
def attribute() -> None:
    """Show, download or delete an attribute. `pplm list attributes` lists them."""


@attribute.command()
@click.argument("name")
@_version
@json_flag
def show(name: str, version: int | None, as_json: bool) -> None:
    """Print an attribute's versions, and its words, description or labels."""
    found = connect().attribute(name, version=version)
    print_warnings(found.warnings)
    if as_json:
        click.echo(found.model_dump_json())
        return
    fields = found.model_dump(mode="json", exclude={"warnings", "metrics", "builtin", "model"})
    fields["accuracy"] = "accuracy" in found.metrics and f"{found.metrics['accuracy']:.3f}"
    shown = {key: ", ".join(map(str, value)) if isinstance(value, list) else value for key, value in fields.items()}
    click.echo(table(((key, value) for key, value in shown.items() if value or key == "version"), left=2, indent=""))


@attribute.command()
@click.argument("name")
@click.option("-o", "--output", type=OUTPUT, required=True, help=".json for `pplm import`, or .txt for a bag's words.")
@_version
@json_flag
def export(name: str, output: Path, version: int | None, as_json: bool) -> None:
    """Write an attribute to a file."""
    connect().export_attribute(name, output, version=version)
    click.echo(json.dumps({"name": name, "output": str(output)}) if as_json else f"Wrote {output}")


@attribute.command()
@click.argument("name")
@click.option("--version", type=click.IntRange(0), help="[default: every version]")
def delete(name: str, version: int | None) -> None:
    """Delete a stored attribute. Jobs that were submitted with it keep it."""
    connect().delete_attribute(name, version=version)
    click.echo(f'Deleted {"every version" if version is None else f"version {version}"} of "{name}".')
