"""Following a job until it ends, with a worker of the command's own where there is no server."""

import logging
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import timedelta
from itertools import chain, islice, zip_longest

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pplm.cli.connection import Connection, call_webhooks
from pplm.cli.printing import console, print_warnings, printable
from pplm.cli.supervisor import Supervisor
from pplm.errors import PplmError
from pplm.jobs.registry import kind_of
from pplm.spec import limits
from pplm.spec.job import ACTIVE, Job

_FIRST_ROWS = 6


def announce(job: Job) -> None:
    joint = "from" if kind_of(job.kind).stores_samples else "for"
    model = f" {joint} {job.resolved['model']}" if "model" in job.resolved else ""
    console.print(f"Job {job.id}: {job.progress.total:,} {job.progress.unit}{model}")


def follow(client: Connection, job: Job, is_own: bool) -> Job:
    """Show a job's progress, and return it once it has succeeded.

    With no server, a job that this command has submitted (`is_own`) gets a worker, and is cancelled if the command
    ends early. Any other is left as it is, and gets a worker only on an embedded stack that has none.
    """
    is_local = not client.settings.url if is_own else client.is_embedded
    display, workers = _Display(client, job), None

    def on_progress(now: Job) -> None:
        nonlocal workers
        if is_local and now.status in ACTIVE:
            if not workers and (is_own or (now.waiting and not client.has_workers())):
                workers = stack.enter_context(Supervisor([client.settings.device], logging.WARNING))
            if workers:
                workers.check()
        display.show(now, has_own_worker=bool(workers))

    print_warnings(job.warnings)  # at once, so that a long job can be stopped and mended
    with ExitStack() as stack:
        if is_local and job.webhook:
            stack.callback(call_webhooks, client.settings)
        try:
            with display.bar:
                return client.wait(job, on_progress=on_progress)
        except BaseException:
            if is_local and is_own:  # Left active, the job would take its share of the next run's worker.
                with suppress(PplmError):
                    client.cancel(job)
            raise
        finally:
            print_warnings(each for each in display.job.warnings if each not in job.warnings)


class _Display:
    """A bar on a terminal, and elsewhere a line for each change."""

    def __init__(self, client: Connection, job: Job) -> None:
        text = TextColumn("{task.description}", markup=False)
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), text)
        self.bar = Progress(*columns, console=console, disable=not console.is_terminal)
        self.job, self._client, self._task = job, client, self.bar.add_task("", total=job.progress.total)
        self._last_printed: tuple[int, str] | None = None
        kind = kind_of(job.kind)
        self._owes_rows = kind.output == "dataset" and kind.stores_samples and "preview_of" not in job.resolved

    def show(self, job: Job, has_own_worker: bool) -> None:
        self.job, done, total, eta = job, job.progress.done, job.progress.total, job.progress.eta_seconds
        if self._owes_rows and done:
            self._owes_rows = False
            self._print_first_rows()
        stage = job.waiting if job.waiting and job.status in ACTIVE and not has_own_worker else _stage(job)
        description = f"{stage.removesuffix('.')}, {timedelta(seconds=round(eta))} left" if eta else stage
        self.bar.update(self._task, completed=done, total=total, description=description)
        mark = 100 * done // max(total, 1) if job.progress.unit == "steps" else done, stage
        if self.bar.disable and mark != self._last_printed:
            console.print(f"{done:,}/{total:,} {description}")
            self._last_printed = mark

    def _print_first_rows(self) -> None:
        """Print the first rows that were stored, taking the labels in turn."""
        by_label = defaultdict(list)
        for sample in islice(self._client.samples(self.job, follow=False), limits.PAGE):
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
    is_loading = "model" in job.resolved and job.resolved.keys().isdisjoint(("device", "remote_style"))
    return "loading the model" if is_loading else kind.activity
