"""The commands that make a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pplm.cli.jobs.files import YAML_EXTENSIONS, read_job
from pplm.cli.jobs.flags import pairs, texts_reference, with_flags
from pplm.cli.jobs.run import run_job
from pplm.cli.options import FILE, OUTPUT, connect, file_options, json_flag
from pplm.errors import invalid
from pplm.spec.datasets.build import Filters

_dataset_output = click.option("-o", "--output", type=OUTPUT, help=".jsonl, .csv, .parquet, .zip, or a folder.")
_test = click.option("--test", type=FILE, help="Real labelled rows to measure the dataset's worth on.")
_splits = click.option("--splits", metavar="train=0.8,test=0.2")
_extends = click.option("--extends", metavar="DATASET", help="The id of a dataset to add the new rows to.")
_other = click.option("--other", metavar="LABEL", help="One more label, for texts that fit none.")
_language = click.option("--language", metavar="CODE", help="The texts', such as de.  [default: detected]")
_text_column = click.option("--text-column", help="Of the file of texts.")
_label_column = click.option("--label-column", help='Of the labels that some texts have already. "" is none.')


@click.command()
@click.argument("task", type=FILE)
@_dataset_output
@click.option("--per-label", type=int, help="[default: 100]")
@click.option("--texts", type=FILE, help="Real texts to write more like. They need no labels.")
@_text_column
@_label_column
@file_options
@click.option("--examples", type=FILE, help="Real labelled texts to write more like.")
@click.option("--mask/--no-mask", default=None, help="Keep their personal details out.  [default: mask]")
@_other
@_language
@_test
@click.option("-m", "--model", help="A chat model.  [default: HuggingFaceTB/SmolLM2-360M-Instruct]")
@click.option("--name")
@_extends
@_splits
@click.option("--seed", type=int, help="[default: 0]")
@json_flag
def synthesize(
    task: Path, output: Path | None, texts: Path | None, examples: Path | None, as_json: bool, **flags: Any
) -> None:
    """Make a labelled dataset from a description, and say how much it teaches.

    TASK is a YAML or JSON file with `about`, which says what one text is, and `labels`, which says what each label
    means. Flags override its fields. After an interruption, the same command carries on.
    """
    job = _task_job(task, "synthesize", texts, output, flags)
    if examples:
        job["spec"] |= {"file": examples.absolute(), "examples": None}
    run_job(connect(), job, task.parent, output, as_json)


@click.command()
@click.argument("task", type=FILE)
@click.argument("texts", type=FILE, required=False)
@_dataset_output
@_other
@_language
@_text_column
@_label_column
@file_options
@_test
@click.option("--name")
@_extends
@_splits
@click.option("--seed", type=int, help="[default: 0]")
@json_flag
def label(task: Path, texts: Path | None, output: Path | None, as_json: bool, **flags: Any) -> None:
    """Give each of your own texts a label, from the labels' descriptions.

    TASK is as for `pplm synthesize`. TEXTS is a file of texts, of which some may have labels already.
    """
    job = _task_job(task, "label", texts, output, flags)
    if not job["spec"].keys() & {"texts", "texts_file"}:
        raise invalid("TEXTS", "is required. Name the file of the texts to label, after the task's.")
    run_job(connect(), job, task.parent, output, as_json)


def _task_job(task: Path, kind: str, texts: Path | None, output: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    named = texts_reference(texts, flags)
    job: dict[str, Any] = {"name": task.stem[:200]} | with_flags(read_job(task, kind), kind, **flags)
    job["spec"] |= named
    if not job["spec"].get("extends"):
        job["spec"].setdefault("name", (output or task).stem[:200] or None)
    return job


@click.command()
@click.argument("sources", metavar="JOB...", nargs=-1, required=True)
@_dataset_output
@click.option("--name")
@click.option("--extends", metavar="DATASET", help="Its id.  [default: the newest of this name with no other jobs]")
@click.option("--afresh", is_flag=True, help="Extend no dataset.")
@click.option("--partial", is_flag=True, default=None, help="Take what a cancelled or failed job has made.")
@click.option("--label", "labels", multiple=True, metavar="CONDITION=LABEL", help="No LABEL leaves it out.")
@click.option("--text-from", type=click.Choice(["full", "completion"]))
@click.option("--trim-to-sentence", is_flag=True, default=None)
@click.option("--no-rescore", "rescore", flag_value=False, default=None, help="Keep the scores from before trimming.")
@click.option("--min-attribute-score", type=float)
@click.option("--max-perplexity", type=float)
@click.option("--min-distinct", type=float)
@click.option("--min-words", type=int)
@click.option("--max-words", type=int)
@click.option("--dedupe", type=click.Choice(["none", "exact", "near"]), help="[default: exact]")
@click.option("--balance", is_flag=True, default=None, help="Cut every label to the smallest.")
@click.option("--balance-by", metavar="KEY", help="Of the prompts' metadata. Its values get equal shares of a label.")
@click.option("--per-label", type=int)
@click.option("--top-up", is_flag=True, default=None, help="Generate more until each label has --per-label rows.")
@_splits
@click.option("--split-by", type=click.Choice(["prompt", "sample"]), help="[default: prompt]")
@_test
@click.option("--seed", type=int)
@json_flag
def build(sources: Sequence[str], output: Path | None, labels: Sequence[str], as_json: bool, **flags: Any) -> None:
    """Build a dataset from the jobs with these ids. The first argument may be a job file."""
    is_file = Path(sources[0]).suffix.lower() in (".json", *YAML_EXTENSIONS)
    flags["jobs"] = list(sources[is_file:]) or None
    if flags.pop("afresh"):
        if flags["extends"]:
            raise invalid("--afresh", "does not go with --extends. Remove one.")
        flags["extends"] = False
    flags["filters"] = {name: flags.pop(name) for name in Filters.model_fields}
    job = with_flags(read_job(Path(sources[0])) if is_file else {}, "build_dataset", **flags)
    if labels:
        job["spec"]["label_map"] = {condition: label or None for condition, label in pairs("--label", labels)}
    if output:
        job["spec"].setdefault("name", output.stem)
    run_job(connect(), job, Path(), output, as_json)
