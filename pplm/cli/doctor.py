"""`pplm doctor`: a line for each part that a job needs, with the fix for any that is broken."""

import logging
import os
import shutil
import sysconfig
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import click

from pplm.broker import Broker
from pplm.cli.connection import Connection
from pplm.cli.options import start
from pplm.errors import PplmError, quoted
from pplm.jobs.deployment import Deployment
from pplm.settings import Settings
from pplm.spec.known_models import REMOTE, can_generate, full_name, is_remote
from pplm.store.database import EMBEDDED_FILE, Database
from pplm.store.queue.workers import list_workers, of_other_releases
from pplm.store.room import check_room
from pplm.store.schema import check_schema

_JOB = {
    "prompts": ["The lake"],
    "conditions": [{"name": "space", "attributes": [{"name": "space"}]}],
    "samples_per_prompt": 2,
    "decoding": {"min_new_tokens": 12, "max_new_tokens": 12},
    "seed": 0,
}
_LEAST_FREE_BYTES = 2**30


class Note(NamedTuple):
    """Something to know, which breaks nothing."""

    text: str


Findings = Iterator[str | Note]  # A check raises at its first fault.


@click.command()
@click.option("-m", "--model", "models", multiple=True, help="May be repeated.  [default: the first allowed one]")
def doctor(models: Sequence[str]) -> None:
    """Check this installation with a tiny steered job, and say what to fix."""
    settings = start(logging.ERROR)
    passed = [has_device := _report("device", _device(settings))]
    services = {"server": _server} if settings.url else {"database": _database, "broker": _broker}
    passed += [_report(part, check(settings)) for part, check in services.items()]
    passed.append(_report("models", _folders(settings)))
    if remote := [each for each in map(full_name, models or settings.models) if is_remote(each)]:
        passed.append(_report("remote", _remote(settings, remote)))
    if has_device:
        local = [each for each in map(full_name, models or _usual_models(settings)[:1]) if not is_remote(each)]
        passed += [_report("job", _job(settings, model)) for model in local]
    failed = passed.count(False)
    click.echo(f"\n{failed} of {len(passed)} checks failed." if failed else "\nAll checks passed.")
    raise SystemExit(1 if failed else 0)


def _report(part: str, findings: Findings) -> bool:
    """Print what a check finds, and return whether it passed. One that fails does not stop the others."""

    def show(verdict: str, colour: str, text: str) -> None:
        click.echo(f"{click.style(verdict.ljust(4), colour)}  {part:<8}  {' '.join(text.split())}")

    try:
        for finding in findings:
            show("note", "yellow", finding.text) if isinstance(finding, Note) else show("ok", "green", finding)
    except Exception as error:
        show("FAIL", "red", str(error) if isinstance(error, PplmError) else f"{type(error).__name__}: {error}")
        return False
    return True


def _device(settings: Settings) -> Findings:
    # Imported here, so that a torch which cannot load is a finding like any other.
    import torch

    from pplm.models.devices import choose_device, choose_dtype, device_name, is_usable
    from pplm.models.memory import total_memory, tune_process

    tune_process()
    if settings.threads:
        torch.set_num_threads(settings.threads)
    device = choose_device(settings.device)
    dtype = str(choose_dtype(settings.dtype, device)).removeprefix("torch.")
    if not is_usable(device):
        raise PplmError(f"{device} does not compute. Check its driver, or set PPLM_DEVICE=cpu.")
    size = f"{total_memory(device) / 2**30:.0f} GiB, threads: {torch.get_num_threads()}"
    yield f"{device} ({device_name(device)}, {size}), {dtype}, torch {torch.__version__}"
    if device.type == "cuda":
        has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
        if not (has_compiler and Path(sysconfig.get_path("include"), "Python.h").exists()):
            raise PplmError("torch compiles some CUDA kernels on first use. Install gcc and Python's headers.")
    elif settings.device == "auto" and shutil.which("nvidia-smi"):
        fix = "Check the card with nvidia-smi" if torch.version.cuda else "Install a build of torch with CUDA"
        yield Note(f"This machine has NVIDIA's driver, but torch finds no card. {fix}.")


def _server(settings: Settings) -> Findings:
    has_workers = Connection(settings).has_workers()
    yield "PPLM_URL answers. The other checks are of this machine, so run them on the server's too."
    if not has_workers:
        raise PplmError("It has no live worker. Start one with `pplm worker`, on its database and broker.")


def _database(settings: Settings) -> Findings:
    if not settings.database_url:
        folder = next(each for each in (settings.home, *settings.home.parents) if each.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise PplmError(f"{folder} is no folder that you can write to. Set PPLM_HOME to one.")
        if (free := shutil.disk_usage(folder).free) < _LEAST_FREE_BYTES:
            yield Note(f"The disk of PPLM_HOME has only {free / 2**20:.0f} MiB free.")
        if not (settings.home / EMBEDDED_FILE).exists():
            yield f"SQLite in {settings.home}, to be made on first use"
            return
    with closing(Database(settings)) as database:
        try:
            check_schema(database)
        except PplmError as error:
            if not (database.sqlite_file and error.code == "not_migrated"):
                raise
            yield f"SQLite in {database.sqlite_file}, to be migrated on first use"
            return
        check_room(database)
        workers, others = list_workers(database), of_other_releases(database)
    place = f"SQLite in {database.sqlite_file}" if database.sqlite_file else "PostgreSQL"
    yield f"{place}, live workers: {len(workers)}"
    yield from (
        Note(f"Worker {each.name} has declined a job. {own.detail}") for each in workers for own in each.declined
    )
    if others:
        raise PplmError(others)
    if settings.database_url and not workers:
        yield Note("Submitted jobs wait for a worker. Start one with `pplm worker`.")


def _broker(settings: Settings) -> Findings:
    try:
        Broker(settings).check()
    except OSError as error:
        raise PplmError(f"The embedded queue could not be made ({error}). Check PPLM_HOME.") from error
    except PplmError as error:
        if not settings.broker_url:
            raise
        raise PplmError(f"{error} Its address is PPLM_BROKER_URL.") from error
    yield "Redis" if settings.broker_url else f"SQLite in {settings.home}"
    if settings.database_url.startswith("postgres") and not settings.broker_url:
        yield Note("This queue reaches no other machine. To share jobs, set PPLM_BROKER_URL to a Redis.")


def _folders(settings: Settings) -> Findings:
    for model in settings.models:
        if model.startswith(("/", ".", "~")) and not Path(model).is_dir():
            raise PplmError(f"{quoted(model)} is no folder here. Correct it in PPLM_MODELS or PPLM_EXTRA_MODELS.")
    yield f"{len(settings.models)} allowed. To try any of them, pass --model."


def _remote(settings: Settings, models: Sequence[str]) -> Findings:
    from pplm.writers.remote.server import RemoteServer

    for model in models:
        body = {"model": model.removeprefix(REMOTE), "messages": [{"role": "user", "content": "Say hello."}]}
        for come in RemoteServer.of(settings).replies({model: body}, lambda: None):
            if refusal := come[model].refusal:
                raise PplmError(f"The server of PPLM_REMOTE_URL refuses {model}: {refusal}")
            yield f"{model} answers: {quoted(come[model].text)}"


def _usual_models(settings: Settings) -> list[str]:
    from pplm.models.pretrained.adapters import CONFIG_FILE

    return [each for each in settings.models if can_generate(each) and not (Path(each) / CONFIG_FILE).exists()]


def _job(settings: Settings, model: str) -> Findings:
    from pplm.jobs.generate.pipeline import GeneratePipeline
    from pplm.library.driver import admit_here, run_here
    from pplm.models.loading import LoadedBackbones

    backbones = LoadedBackbones(settings.device, settings.dtype)
    job = admit_here("generate", {**_JOB, "model": model}, Deployment())
    backbone, began = backbones.for_spec(job.new.spec), time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as noted:
        first, again = (run_here(GeneratePipeline, job, backbones).samples for _ in range(2))
    if [each.token_ids for each in first] != [each.token_ids for each in again]:
        raise PplmError(f"{model} gave other text for the same seed. Try PPLM_DTYPE=float32.")
    kind = "general" if backbone.provenance.general_backbone else "fast"
    text = quoted(first[0].prompt + first[0].completion)
    yield f"{model}, {kind} backbone, steered toward space twice alike in {time.perf_counter() - began:.1f} s: {text}"
    yield from map(Note, dict.fromkeys(str(each.message) for each in noted if each.category is UserWarning))
    if model not in settings.models:
        yield Note(f"Jobs cannot name it until you set PPLM_EXTRA_MODELS={model}.")
