"""The commands that make a job and see it through. `run_job` submits, follows and downloads it."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import click

from pplm.cli.connection import Connection
from pplm.cli.jobs.files import YAML_EXTENSIONS, read_job
from pplm.cli.jobs.preview import preview
from pplm.cli.jobs.progress import announce, follow
from pplm.cli.options import FILE, OUTPUT, OUTPUT_HELP, connect, file_options, given, json_flag
from pplm.cli.printing import console, print_result
from pplm.client.paths import DATASET_FORMATS, SAMPLE_FORMATS, checked_output
from pplm.errors import PplmError, invalid, quoted
from pplm.jobs.registry import KINDS, kind_of
from pplm.spec.datasets.build import Filters
from pplm.spec.files import FileOptions
from pplm.spec.job import Job

_EXTENSIONS: dict[str, Collection[str]] = {
    "samples": SAMPLE_FORMATS,
    "embeddings": SAMPLE_FORMATS,
    "dataset": DATASET_FORMATS,
    "metrics": (".json", ".jsonl"),
}
_dataset_output = click.option("-o", "--output", type=OUTPUT, help=".jsonl, .csv, .parquet, .zip, or a folder.")
_test = click.option("--test", type=FILE, help="Real labelled rows to measure the dataset's worth on.")
_splits = click.option("--splits", metavar="train=0.8,test=0.2")


@click.command()
@click.argument("task", type=FILE)
@_dataset_output
@click.option("--per-label", type=int, help="[default: 100]")
@click.option("--examples", type=FILE, help="Real labelled texts to write more like.")
@click.option("--mask/--no-mask", default=None, help="Keep the examples' personal details out.  [default: mask]")
@_test
@click.option("-m", "--model", help="A chat model.  [default: HuggingFaceTB/SmolLM2-360M-Instruct]")
@click.option("--name")
@_splits
@click.option("--seed", type=int, help="[default: 0]")
@json_flag
def synthesize(task: Path, output: Path | None, examples: Path | None, as_json: bool, **flags: Any) -> None:
    """Make a labelled dataset from a description, and say how much it teaches.

    TASK is a YAML or JSON file with `about`, which says what one text is, and `labels`, which says what each label
    means. Flags override its fields. After an interruption, the same command carries on.
    """
    job: dict[str, Any] = {"name": task.stem[:200]} | _with_flags(read_job(task), "synthesize", **flags)
    if examples:
        job["spec"] |= {"file": examples.absolute(), "examples": None}
    job["spec"].setdefault("name", (output or task).stem[:200] or None)
    run_job(connect(), job, task.parent, output, as_json)


@click.command()
@click.argument("task", type=FILE)
@click.argument("texts", type=FILE, required=False)
@_dataset_output
@click.option("--other", metavar="LABEL", help="One more label, for texts that fit none.")
@click.option("--language", metavar="CODE", help="The texts', such as de.  [default: detected]")
@click.option("--text-column")
@click.option("--label-column", help='Of the labels that some texts have already. "" is none.')
@file_options
@_test
@click.option("--name")
@_splits
@click.option("--seed", type=int, help="[default: 0]")
@json_flag
def label(task: Path, texts: Path | None, output: Path | None, as_json: bool, **flags: Any) -> None:
    """Give each of your own texts a label, from the labels' descriptions.

    TASK is as for `pplm synthesize`. TEXTS is a file of texts, of which some may have labels already.
    """
    reference = given({name: flags.pop(name) for name in FileOptions.model_fields})
    columns = given({role: flags.pop(f"{role}_column") for role in ("text", "label")})
    job: dict[str, Any] = {"name": task.stem[:200]} | _with_flags(read_job(task, "label"), "label", **flags)
    if texts:
        reference |= {"path": texts.absolute(), "columns": {role: name or None for role, name in columns.items()}}
        job["spec"] |= {"texts_file": reference, "texts": None}
    elif reference or columns or not job["spec"].keys() & {"texts", "texts_file"}:
        raise invalid("TEXTS", "is required. Name the file of the texts to label, after the task's.")
    job["spec"].setdefault("name", (output or task).stem[:200] or None)
    run_job(connect(), job, task.parent, output, as_json)


def run_job(
    client: Connection,
    asked: dict[str, Any],
    folder: Path,
    output: Path | None,
    as_json: bool,
    clone_of: str | None = None,
) -> None:
    """Submit a job, follow it to its end, and write what it made.

    folder: where the files that it names are looked for. clone_of: the job to which `asked` holds the changes.
    """
    settings, kind = client.settings, kind_of(asked.get("kind"))
    if output is None and kind.output in ("samples", "embeddings"):
        raise invalid("--output", "is required. Name the file for the samples, such as -o samples.jsonl.")
    if output and kind in KINDS.values():  # else the server says what is wrong with the kind
        checked_output(output, _EXTENSIONS[kind.output], "--output")
    asked = client.with_uploads(asked, folder)

    # An unfinished run leaves its idempotency key behind, so that the same command finds the same job.
    command = json.dumps([settings.url, output and str(output.resolve()), asked, *filter(None, [clone_of])])
    key_file = settings.in_home(f"runs/{sha256(command.encode()).hexdigest()}")
    key = (key_file.read_text() if key_file.exists() else "") or uuid4().hex
    key_file.write_text(key)

    if clone_of:
        job = client.clone(clone_of, {name: asked[name] for name in asked if name != "kind"}, idempotency_key=key)
    else:
        job = client.submit(asked, idempotency_key=key)
    if job.status in ("failed", "cancelled"):
        job = client.resume(job)
    announce(job)
    try:
        job = follow(client, job, is_own=True)
    except KeyboardInterrupt:
        console.print(f"Interrupted{'; the server goes on' if settings.url else ''}. The same command carries on.")
        raise
    if output:
        try:
            _write(client, job, output)
        except OSError as error:
            fix = "Mend that; the same command then only downloads it"
            raise PplmError(f"Could not write {output}: {error.strerror}. {fix}.") from error
    print_result(job, as_json)
    key_file.unlink(missing_ok=True)


def _write(client: Connection, job: Job, output: Path) -> None:
    made = kind_of(job.kind).output
    if made == "dataset":
        client.export_dataset(job, output)
        console.print(f"Wrote the dataset to {output}")
    elif made == "metrics":
        output.write_text(json.dumps(job.result) + "\n")
    else:
        client.export(job, output)
        speed = job.resolved.get("tokens_per_second") if made == "samples" else None
        facts = "" if speed is None else f" ({speed:,.0f} tokens/s, seed {job.resolved.get('seed')})"
        console.print(f"Wrote {job.progress.done:,} {made} to {output}{facts}")


@click.command()
@click.argument("job_file", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help=f"{OUTPUT_HELP} A training job takes a .json for its metrics.")
@click.option("--preview", "samples", type=click.IntRange(1, 1000), metavar="N", help="Only show about N samples.")
@json_flag
def run(job_file: Path, output: Path | None, samples: int | None, as_json: bool) -> None:
    """Run a job from a JSON or YAML file, and write what it makes.

    The job goes to PPLM_URL if that is set, and otherwise runs here. After an interruption, the same command
    carries on.
    """
    if samples is None:
        run_job(connect(), read_job(job_file), job_file.parent, output, as_json)
        return
    if output:
        console.print(f"A preview writes no file, so {output} is left alone.")
    click.get_current_context().invoke(preview, job_file=job_file, samples=samples, as_json=as_json)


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
    run_job(connect(), _with_flags(job, "train_classifier", **flags, file=reference), file.parent, None, as_json)


@click.command()
@click.argument("sources", metavar="JOB...", nargs=-1, required=True)
@_dataset_output
@click.option("--name")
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
    flags["filters"] = {name: flags.pop(name) for name in Filters.model_fields}
    job = _with_flags(read_job(Path(sources[0])) if is_file else {}, "build_dataset", **flags)
    if labels:
        job["spec"]["label_map"] = {condition: label or None for condition, label in _pairs("--label", labels)}
    if output:
        job["spec"].setdefault("name", output.stem)
    run_job(connect(), job, Path(), output, as_json)


def _with_flags(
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
            spec["splits"] = {name.strip(): float(share) for name, share in _pairs("--splits", splits.split(","))}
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


def _pairs(flag: str, given: Sequence[str]) -> list[tuple[str, str]]:
    if wrong := [each for each in given if "=" not in each]:
        raise invalid(flag, f'{quoted(wrong[0])} has no "=". Write NAME=VALUE.')
    return [each.rpartition("=")[::2] for each in given]
