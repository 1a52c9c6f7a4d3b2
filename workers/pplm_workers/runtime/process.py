"""A worker process: Celery's wiring around one Worker."""

import logging
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import torch
from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from pplm.broker import TASK, Broker
from pplm.errors import Unavailable
from pplm.models.devices import available_devices, choose_device, usable_cores
from pplm.models.memory import share_gpu, tune_process
from pplm.settings import Settings
from pplm.store.database import when_available
from pplm.store.queue.workers import retire
from pplm.store.schema import open_database
from pplm_workers.runtime.machine import WorkerSlot
from pplm_workers.runtime.sweeper import Sweeper
from pplm_workers.runtime.watchdog import watch
from pplm_workers.worker import Worker

log = logging.getLogger(__name__)


def claim_resources(settings: Settings, slot: WorkerSlot) -> Settings:
    """Take a device and a share of the cores.

    Fixes the threads for good, since their number changes the rounding. Returns settings that name the device.
    """
    device = choose_device(settings.device)
    if device.type == "cuda":
        gpus = available_devices() if settings.device in ("auto", "cuda") else [settings.device]
        by_id = {_gpu_id(each): each for each in map(torch.device, gpus)}
        device = by_id[slot.gpu(list(by_id))]
    torch.set_num_threads(settings.threads or max(1, usable_cores() // slot.workers()))
    return settings.model_copy(update={"device": str(device)})


def share_card(device: torch.device, slot: WorkerSlot) -> None:
    share_gpu(device, slot.workers(_gpu_id(device)))


def _gpu_id(device: torch.device) -> str:
    """The same in every process, which a card's number is not."""
    return f"gpu-{torch.cuda.get_device_properties(device).uuid}"


def run_worker(settings: Settings, slot: WorkerSlot, heartbeat_file: Path | None = None) -> int:
    """Runs until SIGTERM or SIGINT, and returns the exit status."""
    tune_process()
    settings = claim_resources(settings, slot)
    database, broker = when_available(partial(open_database, settings)), Broker(settings)
    worker = Worker(settings, database, broker)
    gpu = worker.backbones.device if worker.backbones.device.type == "cuda" else None
    sweeper = Sweeper(worker, heartbeat_file, partial(share_card, gpu, slot) if gpu else None)
    sweeping = Thread(target=sweeper.run, name="sweeper", daemon=True)

    def work() -> None:
        if gpu:
            torch.cuda.set_device(gpu)  # which holds for one thread. Otherwise some calls would start up card 0.
        worker.work()

    def on_ready(**_: Any) -> None:
        log.info("Worker %s is ready on %s, threads: %d", worker.profile.name, settings.device, worker.profile.threads)
        # Only now, since Celery turns it on as it starts. It would come with each lost connection to the broker.
        warnings.simplefilter("ignore", CPendingDeprecationWarning)
        if heartbeat_file:
            heartbeat_file.touch()
        sweeper.sweep()  # before the first message, so that it knows what to leave to others
        sweeping.start()

    broker.app.task(name=TASK, shared=False)(work)
    signals.worker_ready.connect(on_ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: worker.stopping.set(), weak=False)
    # Any receiver keeps Celery from taking over the logging.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its warning to root and sudoers is about pickled messages, and only JSON is accepted.
    warnings.simplefilter("ignore", SecurityWarning)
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
    Thread(target=watch, args=(worker, settings.stall_seconds), name="watchdog", daemon=True).start()
    consumer.start()
    worker.stopping.set()
    if sweeping.is_alive():
        sweeping.join()
    with suppress(Unavailable):
        retire(worker.database, worker.claimant.name)
    database.close()
    return int(consumer.exitcode or 0)
