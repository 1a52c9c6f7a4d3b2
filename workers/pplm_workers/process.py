"""A worker process: Celery's wiring around one Worker."""

import logging
import warnings
from pathlib import Path
from threading import Thread
from typing import Any

import torch
from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from pplm.backbones.devices import available_devices, choose_device, usable_cores
from pplm.broker import TASK, Broker
from pplm.settings import Settings
from pplm.store.schema import open_database
from pplm_workers.machine import Seat
from pplm_workers.sweeper import sweep
from pplm_workers.worker import Worker

log = logging.getLogger(__name__)


def take_share(settings: Settings, seat: Seat) -> Settings:
    """Fixes the threads for good, since their number changes the rounding. Returns settings that name the device."""
    device = choose_device(settings.device)
    if device.type == "cuda":
        gpus = available_devices() if settings.device in ("auto", "cuda") else [settings.device]
        device = torch.device(seat.gpu(gpus))
    torch.set_num_threads(settings.threads or max(1, usable_cores() // seat.workers()))
    return settings.model_copy(update={"device": str(device)})


def run_worker(settings: Settings, seat: Seat, heartbeat_file: Path | None = None) -> int:
    """Runs until SIGTERM or SIGINT, and returns the exit status."""
    settings = take_share(settings, seat)
    threads = torch.get_num_threads()
    broker = Broker(settings)
    worker = Worker(settings, open_database(settings), broker)

    def work() -> None:
        worker.work()

    def on_ready(**_: Any) -> None:
        log.info("Worker %s is ready on %s, threads: %d", worker.claimant.name, worker.backbones.device, threads)
        Thread(target=sweep, args=(worker, heartbeat_file), name="sweeper", daemon=True).start()

    broker.app.task(name=TASK, shared=False)(work)
    signals.worker_ready.connect(on_ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: worker.stopping.set(), weak=False)
    # Any receiver keeps Celery from taking over the logging.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its warning to root and sudoers is about pickled messages, and only JSON is accepted.
    warnings.simplefilter("ignore", SecurityWarning)
    warnings.simplefilter("ignore", CPendingDeprecationWarning)
    # One thread: nothing forks once CUDA has started, and unlike the solo pool it leaves Celery free to answer.
    consumer = broker.app.Worker(
        hostname=worker.claimant.name,
        pool_cls="threads",
        concurrency=1,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    consumer.start()
    return int(consumer.exitcode or 0)
