"""Ends a worker process that cannot go on, after recording why. Whatever started it starts another."""

import faulthandler
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import NoReturn

from pplm.errors import PplmError, Unavailable
from pplm.store.queue import leases, retries, workers
from pplm.store.queue.leases import LeaseLost
from pplm_workers.runtime.heartbeat import Heartbeat
from pplm_workers.worker import Worker

_TICK = 0.5
_STOP_SECONDS = 3
_LAST_WORDS_SECONDS = 3
# A download shows no progress here, and has timeouts of its own.
_LOADING_FACTOR = 12
log = logging.getLogger(__name__)


def watch(worker: Worker, stall_seconds: float) -> NoReturn:
    """End the process if its step stalls.

    Counts ticks rather than reading a clock, so that time spent frozen is not held against the work.
    """
    faulthandler.enable()
    still = stopping = 0.0
    seen = None
    while True:
        # For a hang that holds the interpreter's lock, and so stops this thread too. The lease then expires.
        faulthandler.dump_traceback_later(stall_seconds + worker.claimant.lease_seconds, exit=True)
        time.sleep(_TICK)
        step = worker.heartbeat
        progress = step and (step, step.checks, worker.backbones.passes())
        still, seen = still + _TICK if progress and progress == seen else 0, progress
        stopping += _TICK * worker.stopping.is_set()
        if worker.unfit:
            log.error("This worker exits. %s", worker.unfit)
            _hand_back(worker, step, 1)
        if step and still >= stall_seconds * (1 if step.checks else _LOADING_FACTOR):
            _give_up(worker, step, still)
        if stopping >= _STOP_SECONDS:
            _hand_back(worker, step, 0)  # The work has come to no check since the signal. It may be loading a model.


def _give_up(worker: Worker, step: Heartbeat, seconds: float) -> NoReturn:
    stack = traceback.extract_stack(sys._current_frames()[step.thread])
    about = {"job_id": step.lease.job_id, "chunk": step.lease.chunk}
    log.error(
        "No progress for %.0f s, so this worker exits. It is at:\n%s", seconds, "".join(stack.format()), extra=about
    )
    error = PplmError(
        f"Chunk {step.lease.chunk} made no progress for {seconds:.0f} s on worker {worker.claimant.name}, in "
        f"{stack[-1].name} of {Path(stack[-1].filename).name}. See its log, then resume the job. If the work is only "
        "slow, raise PPLM_STALL_SECONDS.",
        "worker_stalled",
    )
    _exit(worker, 1, lambda: retries.retry_or_fail(worker.database, step.lease, error))


def _hand_back(worker: Worker, step: Heartbeat | None, status: int) -> NoReturn:
    if step is None:
        _exit(worker, status)
    log.info("The step is handed back unfinished", extra={"job_id": step.lease.job_id, "chunk": step.lease.chunk})
    _exit(worker, status, lambda: leases.hand_back(worker.database, step.lease))


def _exit(worker: Worker, status: int, settle: Callable[[], None] = lambda: None) -> NoReturn:
    """Settle the lease and end the process.

    Waits only so long for the database. A lease that is not settled expires.
    """

    def last_words() -> None:
        with suppress(LeaseLost, Unavailable):
            settle()
        with suppress(Unavailable):
            workers.retire(worker.database, worker.claimant.name)
        worker.database.close()

    worker.stopping.set()
    (thread := Thread(target=last_words, daemon=True)).start()
    thread.join(_LAST_WORDS_SECONDS)
    os._exit(status)
