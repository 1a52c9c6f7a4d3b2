"""The commands that train an attribute."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from pplm.cli.jobs.files import YAML_EXTENSIONS, read_job
from pplm.cli.jobs.flags import texts_reference, with_flags
from pplm.cli.jobs.run import run_job
from pplm.cli.options import FILE, connect, file_options, json_flag
from pplm.errors import PplmError
from pplm.spec.files import FileOptions


@click.command()
@click.argument("file", type=FILE)
@click.option("--name", help="[default: the file's]")
@click.option("-m", "--model", help="The model that the head will steer.  [default: gpt2]")
@click.option("--text-column")
@click.option("--label-column")
@file_options
@click.option("--seed", type=int)
@json_flag
def train(file: Path, text_column: str | None, label_column: str | None, as_json: bool, **flags: Any) -> None:
    """Train an attribute. FILE holds labelled examples, or is a job file."""
    job: dict[str, Any] = {}
    if file.suffix.lower() in YAML_EXTENSIONS:
        job = {} if "nlu" in (read := read_job(file)) else read  # Rasa's examples
    elif file.suffix.lower() == ".json":
        with suppress(PplmError):  # then it holds examples, and their reader says what is wrong
            job = read if "spec" in (read := read_job(file)) else {}
    job = job or {"name": file.stem, "file": {"path": file.absolute()}}
    reference = {name: flags.pop(name) for name in FileOptions.model_fields}
    reference["columns"] = {"text": text_column, "label": label_column}
    run_job(connect(), with_flags(job, "train_classifier", **flags, file=reference), file.parent, None, as_json)


@click.command("train-style")
@click.argument("texts", type=FILE)
@click.option("--name", help="[default: the file's]")
@click.option("-m", "--model", help="The model that the style will steer.  [default: gpt2]")
@click.option("--mask/--no-mask", default=None, help="Keep the texts' personal details out.  [default: mask]")
@click.option("--text-column")
@file_options
@click.option("--seed", type=int, help="[default: 0]")
@json_flag
def train_style(texts: Path, as_json: bool, **flags: Any) -> None:
    """Train an attribute that makes a model write like the texts in a file."""
    spec = {"name": texts.stem} | texts_reference(texts, flags)
    run_job(connect(), with_flags(spec, "train_style", **flags), texts.parent, None, as_json)
