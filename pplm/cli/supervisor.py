"""`pplm worker`, and the parent that restarts such a process when it dies and is never outlived by it."""

import gc
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Self

import click

from pplm.cli.options import start
from pplm.errors import PplmError

_GRACE_SECONDS = 10
_FAILED_STARTS = 5
log = logging.getLogger(__name__)


devices_option = click.option(
    "--devices",
    metavar="cuda:0,cuda:1",
    help="One worker for each. `cuda` is every GPU, and `auto` that or else the CPU.",
)


def chosen_devices(listed: str) -> list[str]:
    if (chosen := [device.strip() for device in listed.split(",")]) not in (["auto"], ["cuda"]):
        return chosen
    from pplm.models.devices import available_devices, choose_device

    choose_device(chosen[0])
    return available_devices()


@click.command()
@devices_option
@click.option("--heartbeat-file", type=click.Path(path_type=Path), help="Touched every second while it is healthy.")
@click.option("--supervised", type=int, hidden=True, help="Log at this level, and stop when standard input closes.")
def worker(devices: str | None, heartbeat_file: Path | None, supervised: int | None) -> None:
    """Run one worker, or one on each of several devices."""
    from pplm_workers.runtime.machine import WorkerSlot

    if devices:
        return _supervise(devices, heartbeat_file)
    if supervised:
        Thread(target=_stop_with_parent, name="parent", daemon=True).start()
    settings = start(supervised or logging.INFO)
    slot = WorkerSlot(settings)  # before torch is imported

    gc.disable()  # What these imports make lives to the end, and walking it again and again takes seconds.
    from pplm_workers.runtime.process import run_worker

    gc.freeze()
    gc.enable()
    raise SystemExit(run_worker(settings, slot, heartbeat_file))


def _supervise(devices: str, heartbeat_file: Path | None) -> None:
    start()
    stopping = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with Supervisor(chosen_devices(devices), logging.INFO, on_failure=stopping.set) as workers:
        while not stopping.wait(1):
            if heartbeat_file and workers.are_healthy():
                heartbeat_file.touch()
        workers.check()


def _stop_with_parent() -> None:
    """Stop this worker when its standard input closes, as it does however its parent ends, even by SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


class Supervisor:
    """Runs a worker on each device. If one cannot be kept running, it calls `on_failure` and `check` raises."""

    def __init__(self, devices: Sequence[str], log_level: int, on_failure: Callable[[], None] = lambda: None) -> None:
        self._command = [sys.executable, "-P", "-m", "pplm", "worker", "--supervised", str(log_level)]
        self._on_failure = on_failure
        self._failure: PplmError | None = None
        self._stopping = Event()
        self._keepers = [Thread(target=self._keep, args=each, daemon=True) for each in enumerate(devices)]
        self._heartbeats: dict[int, Path] = {}

    def __enter__(self) -> Self:
        for keeper in self._keepers:
            keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for keeper in self._keepers:
            keeper.join()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def are_healthy(self) -> bool:
        try:
            oldest = min(self._heartbeats[at].stat().st_mtime for at in range(len(self._keepers)))
        except (KeyError, FileNotFoundError):
            return False
        return time.time() - oldest < _GRACE_SECONDS

    def _keep(self, at: int, device: str) -> None:
        failed_starts = 0
        while True:
            # A worker that came up may have been killed by a job, which fails in time and must not end the others.
            with TemporaryDirectory(prefix="pplm-") as folder:
                self._heartbeats[at] = heartbeat = Path(folder, "heartbeat")
                status = self._run_once(device, heartbeat)
                failed_starts = 0 if heartbeat.exists() else failed_starts + 1
            if self._stopping.is_set():
                return
            # Status 2 is a bad setting, which a restart would not mend.
            if status == 2 or failed_starts >= _FAILED_STARTS:
                self._failure = PplmError(f"The worker on device {device} cannot run. Its error is above.")
                self._on_failure()
                return
            log.warning("The worker on device %s ended with status %d; starting another", device, status)
            if self._stopping.wait(1):
                return

    def _run_once(self, device: str, heartbeat: Path) -> int:
        # In a session of its own, so that Ctrl-C reaches the parent alone and the worker is asked to stop only once.
        environment = {**os.environ, "PPLM_DEVICE": device}
        command = [*self._command, "--heartbeat-file", str(heartbeat)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment, start_new_session=True
        ) as process:
            while process.poll() is None and not self._stopping.wait(0.2):
                pass
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            process.kill()
        return process.returncode
