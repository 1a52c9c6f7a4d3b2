"""The commands that submit, follow and download jobs and datasets."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pplm.cli.jobs.filters import Command, row_filters, sample_filters
from pplm.cli.options import FILE, OUTPUT, connect, json_flag
from pplm.errors import PplmError

if TYPE_CHECKING:
    from pplm.cli.connection import Connection
    from pplm.spec.job import Job

commands = click.Group()
_SAMPLES = click.IntRange(1, 1000)
_OUTPUTS = ".jsonl, .csv or .parquet; for a dataset also .zip, or a folder."
_DATASET_OUTPUTS = ".jsonl, .csv, .parquet, .zip, or a Hugging Face folder."
_test = click.option("--test", type=FILE, help="Real labelled rows to measure the dataset's worth on.")


def file_options(command: Command) -> Command:
    for option in (
        click.option("--delimiter", help="One mark, tab, or none for whole lines.  [default: guessed]"),
        click.option("--encoding", help="Such as utf-8 or cp1250.  [default: guessed]"),
        click.option("--header/--no-header", default=None, help="Whether the table has one.  [default: guessed]"),
        click.option("--sheet"),
    ):
        command = option(command)
    return command


@commands.command()
@click.argument("task", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help=_DATASET_OUTPUTS)
@click.option("--per-label", type=int, help="[default: 100]")
@click.option("--examples", type=FILE, help="Real labelled texts to write more like.")
@click.option(
    "--mask/--no-mask", default=None, help="Keep personal details of the examples out of the rows.  [default: mask]"
)
@_test
@click.option("-m", "--model", help="A chat model.  [default: HuggingFaceTB/SmolLM2-360M-Instruct]")
@click.option("--name")
@click.option("--splits", metavar="train=0.8,test=0.2")
@click.option("--seed", type=int, help="[default: 0]")
@json_flag
def synthesize(task: Path, output: Path | None, as_json: bool, **flags: Any) -> None:
    """Make a labelled dataset from a description, and say how much it teaches.

    TASK is a YAML or JSON file with `about`, which says what one text is, and `labels`, which says what each label
    means. Flags override its fields. After an interruption, the same command carries on.
    """
    from pplm.cli.jobs.flags import synthesis_job
    from pplm.cli.jobs.run import run_job

    job = synthesis_job(task, **flags)
    job["spec"].setdefault("name", (output or task).stem[:200] or None)
    run_job(connect(), job, task.parent, output, as_json)


@commands.command()
@click.argument("job_file", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help=f"{_OUTPUTS} A training job takes a .json for its metrics.")
@click.option("--preview", type=_SAMPLES, metavar="N", help="Only show about N samples, and the whole job's time.")
@json_flag
def run(job_file: Path, output: Path | None, preview: int | None, as_json: bool) -> None:
    """Run a job from a JSON or YAML file, and write what it makes.

    The job goes to PPLM_URL if that is set, and otherwise runs here. After an interruption, the same command
    carries on.
    """
    from pplm.cli.jobs.files import read_job
    from pplm.cli.jobs.preview import print_preview
    from pplm.cli.jobs.run import run_job

    if preview is None:
        return run_job(connect(), read_job(job_file), job_file.parent, output, as_json)
    if output:
        click.echo(f"A preview writes no file, so {output} is left alone.", err=True)
    return print_preview(connect(), job_file, preview, as_json)


@commands.command()
@click.argument("job_file", type=FILE)
@click.option("-n", "--samples", type=_SAMPLES, default=20, show_default=True, help="Shared among the conditions.")
@json_flag
def preview(job_file: Path, samples: int, as_json: bool) -> None:
    """Show a few of a job's samples, and the projected time of them all."""
    from pplm.cli.jobs.preview import print_preview

    print_preview(connect(), job_file, samples, as_json)


@commands.command()
@click.argument("job_file", type=FILE)
@click.option("--idempotency-key", help="The same key and job give the same id again.")
@click.option("--check", is_flag=True, help="Only check the job, and print its size and warnings.")
@json_flag
def submit(job_file: Path, idempotency_key: str | None, check: bool, as_json: bool) -> None:
    """Queue a job and print its id."""
    from pplm.cli.jobs.files import read_job, uploaded

    client = connect()
    asked = uploaded(client, read_job(job_file), job_file.parent)
    if not check:
        return _print_submitted(client, client.submit(asked, idempotency_key=idempotency_key), as_json)
    checked = client.check(asked)
    _warn(checked.warnings)
    return click.echo(checked.model_dump_json() if as_json else f"The job is valid: {checked.total:,} {checked.unit}.")


@commands.command()
@click.argument("job")
@json_flag
def watch(job: str, as_json: bool) -> None:
    """Show a job's progress until it ends. Fails unless it succeeds."""
    from pplm.cli.jobs import progress
    from pplm.cli.printing import print_result

    client = connect()
    found = client.get(job)
    try:
        print_result(progress.watch(client, found), as_json)
    except PplmError as error:
        if as_json and error.code != "unavailable":
            click.echo(client.get(job).model_dump_json())
        raise


@commands.command("list")
@click.argument(
    "what", type=click.Choice(["jobs", "datasets", "files", "models", "attributes"]), default="jobs", required=False
)
@click.option("--status", type=click.Choice(["queued", "running", "succeeded", "failed", "cancelled"]))
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_flag
def list_(**options: Any) -> None:
    """List jobs, datasets or files, newest first, or the models or attributes that jobs may name."""
    from pplm.cli.jobs.listing import print_list

    print_list(connect(), **options)


@commands.command()
@click.argument("job")
@json_flag
def cancel(job: str, as_json: bool) -> None:
    """Stop a job and keep its finished samples."""
    _print_status(connect().cancel(job), as_json)


@commands.command()
@click.argument("job")
@json_flag
def resume(job: str, as_json: bool) -> None:
    """Queue what a failed or cancelled job lacks."""
    client = connect()
    _print_status(resumed := client.resume(job), as_json)
    _say_why_it_waits(client, resumed)


@commands.command()
@click.argument("job")
@click.option("--set", "settings", multiple=True, metavar="PATH=VALUE", help="Such as decoding.temperature=0.7.")
@click.option("--name")
@click.option("--priority", type=int)
@click.option("-o", "--output", type=OUTPUT, help="Wait for the job, and write what it makes as `pplm run` does.")
@json_flag
def clone(job: str, output: Path | None, as_json: bool, **flags: Any) -> None:
    """Queue a job again with changes to its spec, and print the new id. Its seed stays unless you set it."""
    from pplm.cli.jobs.flags import clone_changes
    from pplm.cli.jobs.run import run_job

    client, changes = connect(), clone_changes(**flags)
    if output:
        return run_job(client, {**changes, "kind": client.get(job).kind}, Path(), output, as_json, clone_of=job)
    return _print_submitted(client, client.clone(job, changes), as_json)


@commands.command()
@click.argument("job")
@sample_filters
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True)
@json_flag
def samples(job: str, **options: Any) -> None:
    """Print a job's samples, or those that match."""
    from pplm.cli.jobs.stored import print_samples

    print_samples(connect(), job, **options)


@commands.command()
@click.argument("id")
@click.option("-o", "--output", type=OUTPUT, required=True, help=_OUTPUTS)
@click.option("--partial", is_flag=True, help="Write what there is of a job that has not succeeded.")
@click.option("--format", "form", type=click.Choice(["sft", "preference"]), help="A .jsonl for TRL's trainers.")
@click.option("--chosen", metavar="CONDITION", help="For preference pairs.")
@click.option("--rejected", metavar="CONDITION", help="For preference pairs.")
@click.option("--bom", is_flag=True, default=None, help="Mark a .csv as UTF-8, which Excel needs.")
@sample_filters
@row_filters
@json_flag
def export(id: str, output: Path, as_json: bool, **flags: Any) -> None:
    """Write a job's samples or a dataset's rows, or those that match. ID is a job's or a dataset's."""
    from pplm.cli.jobs import stored

    stored.export(connect(), id, output, **flags)
    click.echo(json.dumps({"id": id, "output": str(output)}) if as_json else f"Wrote {output}")


@commands.command()
@click.argument("dataset")
@click.argument("repo")
@click.option("--public", "is_public", is_flag=True, help="Let anyone read it.  [default: private]")
@json_flag
def push(dataset: str, repo: str, is_public: bool, as_json: bool) -> None:
    """Upload a dataset's reviewed rows to the Hugging Face Hub, with the login of `hf auth login` or HF_TOKEN.

    DATASET is its id, its job's id, or the folder that it was written to. REPO is such as your-name/reviews.
    """
    from pplm.cli.jobs import stored

    url = stored.push(connect(), dataset, repo, is_public)
    click.echo(json.dumps({"url": url}) if as_json else url)


@commands.command()
@click.argument("id")
@click.option("--force", is_flag=True, help="Even a dataset with decisions that its later versions lack.")
@json_flag
def delete(id: str, force: bool, as_json: bool) -> None:
    """Delete a job that has ended, with its samples, or a dataset with its review."""
    from pplm.cli.jobs import stored

    what = stored.delete(connect(), id, force)
    click.echo(json.dumps({"id": id, "deleted": what}) if as_json else f"Deleted {what} {id}")


@commands.command()
@click.argument("file", type=FILE)
@click.option("--text-column")
@click.option("--label-column")
@file_options
@json_flag
def upload(file: Path, as_json: bool, **options: Any) -> None:
    """Store a file of prompts, examples or words, and show how it is read. The options stay with the file."""
    from pplm.cli.jobs.listing import print_upload

    print_upload(connect(), file, as_json, **options)


@commands.command()
@click.argument("file", type=FILE)
@click.option("--name", help="[default: the file's]")
@click.option("-m", "--model", help="The model that the head will steer.  [default: gpt2]")
@click.option("--text-column")
@click.option("--label-column")
@file_options
@click.option("--seed", type=int)
@json_flag
def train(file: Path, as_json: bool, **flags: Any) -> None:
    """Train an attribute. FILE holds labelled examples, or is a job file."""
    from pplm.cli.jobs.flags import training_job
    from pplm.cli.jobs.run import run_job

    run_job(connect(), training_job(file, **flags), file.parent, None, as_json)


@commands.command()
@click.argument("sources", metavar="JOB...", nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT, help=_DATASET_OUTPUTS)
@click.option("--name")
@click.option("--label", "label_map", multiple=True, metavar="CONDITION=LABEL", help="No LABEL leaves it out.")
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
@click.option("--per-label", type=int)
@click.option("--top-up", is_flag=True, default=None, help="Generate more until each label has --per-label rows.")
@click.option("--splits", metavar="train=0.8,test=0.2")
@click.option("--split-by", type=click.Choice(["prompt", "sample"]), help="[default: prompt]")
@_test
@click.option("--seed", type=int)
@json_flag
def build(output: Path | None, as_json: bool, **flags: Any) -> None:
    """Build a dataset from the jobs with these ids. The first argument may be a job file."""
    from pplm.cli.jobs.flags import dataset_job
    from pplm.cli.jobs.run import run_job

    job = dataset_job(**flags)
    if output:
        job["spec"].setdefault("name", output.stem)
    run_job(connect(), job, Path(), output, as_json)


@commands.command()
@click.argument("job")
@json_flag
def evaluate(job: str, as_json: bool) -> None:
    """Print each condition's mean scores. JOB is the job's id."""
    from pplm.cli.jobs.evaluate import print_evaluation

    print_evaluation(connect(), job, as_json)


def _print_submitted(client: "Connection", job: "Job", as_json: bool) -> None:
    _warn(job.warnings)
    _say_why_it_waits(client, job)
    click.echo(job.model_dump_json() if as_json else job.id)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


def _print_status(job: "Job", as_json: bool) -> None:
    count = f"{job.progress.done:,} of {job.progress.total:,} {job.progress.unit}"
    click.echo(job.model_dump_json() if as_json else f"Job {job.id} is {job.status}, with {count}.")


def _say_why_it_waits(client: "Connection", job: "Job") -> None:
    if job.waiting:
        has_no_worker = client.is_embedded and not client.has_workers()
        click.echo(f"`pplm watch {job.id}` or `pplm serve` will run it." if has_no_worker else job.waiting, err=True)
