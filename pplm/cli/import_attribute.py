"""`pplm import`."""

from pathlib import Path
from typing import Any

import click

from pplm.cli.connection import connect
from pplm.datasets.word_lists import read_words
from pplm.errors import invalid, quoted
from pplm.settings import Settings
from pplm.spec.attributes import NewAttribute
from pplm.spec.parsing import parse


def import_attribute(
    settings: Settings, file: Path, name: str | None, model: str | None, labels: str | None, meta: Path | None
) -> None:
    fields: dict[str, Any]
    if file.suffix.lower() in (".pt", ".pth"):
        from pplm.training.published import read_head

        fields = read_head(file, meta, model, [label.strip() for label in labels.split(",")] if labels else None)
    elif model or labels or meta:
        raise invalid(str(file), "is read as a word list, which takes no --model, --labels or --meta. A head is a .pt.")
    else:
        words, warnings = read_words(file)
        fields = {"words": words}
        for warning in warnings:
            click.echo(f"Warning: {warning}", err=True)
    stored = connect(settings).store_attribute(parse(NewAttribute, {"name": name or file.stem, **fields}))
    what = (
        f"a bag of {len(stored['words']):,} words"
        if stored["kind"] == "bag"
        else f"a head for {stored['model']} with the labels {', '.join(map(quoted, stored['labels']))}"
    )
    click.echo(f"Stored {quoted(stored['name'])}, version {stored['version']}: {what}.")
