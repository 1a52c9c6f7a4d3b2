"""`pplm predict`."""

import json
from pathlib import Path
from typing import Any

import click
import pyarrow as pa
from pydantic import BaseModel

from pplm.cli.options import FILE, OUTPUT, file_options, given, json_flag
from pplm.cli.printing import console, print_warnings, printable
from pplm.client import paths
from pplm.datasets.export.formats import FORMATS
from pplm.ingest.columns import errors_by_line
from pplm.ingest.reading import Reader
from pplm.library.classifier import load_classifier
from pplm.spec.datasets.examples import OwnText
from pplm.spec.fields import Request
from pplm.spec.files import FileUse, StoredFile
from pplm.spec.parsing import validate

_COLUMNS = pa.schema({"text": pa.string(), "label": pa.string(), "confidence": pa.float64(), "metadata": pa.string()})


class _Texts(Request):
    texts: list[OwnText]


class Prediction(BaseModel):
    text: str
    label: str | None
    confidence: float | None
    metadata: dict[str, Any]


@click.command()
@click.argument("classifier", type=click.Path(exists=True, path_type=Path))
@click.argument("file", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help=".jsonl, .csv or .parquet.  [default: print them]")
@click.option("--text-column")
@file_options
@json_flag
def predict(
    classifier: Path, file: Path, output: Path | None, text_column: str | None, as_json: bool, **flags: Any
) -> None:
    """Label the texts in FILE, with no server.

    CLASSIFIER is a dataset's folder, or the zip file that `pplm export --format classifier` wrote.
    """
    form = output and paths.SAMPLE_FORMATS[paths.checked_output(output, paths.SAMPLE_FORMATS, "--output")]
    model = load_classifier(classifier)
    use = validate(FileUse, given(flags) | {"columns": {"label": None} | given({"text": text_column})})
    reader = Reader("texts", StoredFile(file.name, paths.read_bounded(file)), use, "--text-column")
    with errors_by_line(reader.columns.table, "texts"):
        texts = validate(_Texts, {"texts": reader.rows()}).texts
    print_warnings(reader.columns.table.warnings)

    rows = [
        Prediction(
            text=own.text,
            label=model.labels[odds.argmax()] if own.text.strip() else None,
            confidence=round(float(odds.max()), 3) if own.text.strip() else None,
            metadata=own.metadata,
        )
        for own, odds in zip(texts, model.predict_proba(each.text for each in texts), strict=True)
    ]
    if output and form:
        with paths.whole_or_not_at_all(output) as written:
            written.writelines(FORMATS[form].write([rows], _COLUMNS))
        console.print(f"Wrote {len(rows):,} rows to {output}")
    if as_json:
        click.echo(json.dumps([row.model_dump() for row in rows]))
    elif not output:
        width = max(len(printable(label)) for label in model.labels)
        for row in filter(lambda row: row.label, rows):
            click.echo(
                f"{printable(str(row.label)):{width}}  {row.confidence:.2f}  {printable(' '.join(row.text.split()))}"
            )
