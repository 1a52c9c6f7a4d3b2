"""Showing a job's progress until it ends, with a worker of the command's own where there is no server."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from itertools import chain, islice, zip_longest

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pplm.cli.connection import Connection, call_webhooks
from pplm.cli.printing import console, printable
from pplm.cli.supervisor import Supervisor
from pplm.errors import PplmError
from pplm.jobs.registry import kind_of
from pplm.spec import limits
from pplm.spec.job import ACTIVE, Job

_FIRST_ROWS = 6


def run_to_end(client: Connection, job: Job) -> Job:
    """Follow a job that this command has submitted, on its own worker if there is no server. Raises on failure."""
    if client.settings.url:
        return _follow(client, job, lambda _: False)
    with Supervisor([client.settings.device] if job.status in ACTIVE else [], logging.WARNING) as workers:

        def has_own_worker(_: Job) -> bool:
            workers.check()
            return True

        try:
            return _follow(client, job, has_own_worker)
        except BaseException:
            # Left active, the job would take its share of the next run's worker.
            with suppress(PplmError):
                client.cancel(job)
            raise
        finally:
            if job.webhook:
                call_webhooks(client.settings)


def watch(client: Connection, job: Job) -> Job:
    """Follow a job without changing it. On the embedded stack it starts a worker if there is none."""
    with ExitStack() as stack:
        own: list[Supervisor] = []

        def has_own_worker(job: Job) -> bool:
            if client.is_embedded and job.waiting and not own and not client.has_workers():
                own.append(stack.enter_context(Supervisor([client.settings.device], logging.WARNING)))
            for workers in own:
                workers.check()
            return bool(own)

        if client.is_embedded and job.webhook:
            stack.callback(call_webhooks, client.settings)
        return _follow(client, job, has_own_worker)


def _follow(client: Connection, job: Job, has_own_worker: Callable[[Job], bool]) -> Job:
    """Show a job's progress until it ends: a bar on a terminal, and elsewhere a line for each change."""
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=console, disable=not console.is_terminal)
    task, last = bar.add_task("", total=job.progress.total), None
    kind, warned = kind_of(job.kind), set[str]()
    owes_rows = kind.output == "dataset" and kind.stores_samples and "preview_of" not in job.resolved

    def warn() -> None:
        for warning in job.warnings:
            if warning not in warned:
                console.print(f"Warning: {warning}")
        warned.update(job.warnings)

    def show(now: Job) -> None:
        nonlocal job, last, owes_rows
        if owes_rows and now.progress.done:
            owes_rows = False
            _print_first_rows(client, now)
        job, done, total, eta = now, now.progress.done, now.progress.total, now.progress.eta_seconds
        stage = _stage(now) if now.status not in ACTIVE or has_own_worker(now) else now.waiting or _stage(now)
        description = f"{stage}, {timedelta(seconds=round(eta))} left" if eta else stage
        bar.update(task, completed=done, total=total, description=description)
        if (
            bar.disable
            and (mark := (100 * done // max(total, 1) if now.progress.unit == "steps" else done, stage)) != last
        ):
            console.print(f"{done:,}/{total:,} {description}")
            last = mark

    warn()  # at once, so that a long job can be stopped and mended
    try:
        with bar:
            return client.wait(job, on_progress=show)
    finally:
        warn()


def _print_first_rows(client: Connection, job: Job) -> None:
    """Print the first rows that were stored, taking the labels in turn."""
    by_label = defaultdict(list)
    for sample in islice(client.samples(job, follow=False), limits.PAGE):
        by_label[sample.condition].append(sample)
    console.print("The first rows:")
    for sample in islice(filter(None, chain.from_iterable(zip_longest(*by_label.values()))), _FIRST_ROWS):
        console.print(f"  {printable(sample.condition)}: {printable(' '.join(sample.completion.split()))}")


def _stage(job: Job) -> str:
    if job.status not in ACTIVE:
        return job.status
    kind = kind_of(job.kind)
    if kind.reads_jobs and job.progress.done < job.progress.total:
        return "generating"
    if job.status == "queued":
        return "waiting for a worker"
    return "loading the model" if "model" in job.resolved and "device" not in job.resolved else kind.activity
