"""What the chaos tests change in a worker process before it runs."""

import os
import re
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

from pplm.errors import WorkerFault
from pplm.jobs.embed import embedding
from pplm.jobs.embed import pipeline as embed
from pplm.jobs.generate.generation import Generation
from pplm.jobs.label import pipeline as label
from pplm.jobs.train_generator import pipeline as train_generator
from pplm.jobs.train_style import pipeline as train_style
from pplm.models import loading, memory
from pplm.models.pretrained import files, folders
from pplm.store.queue import jobs, leases, retries
from pplm.store.queue.transitions import chunk_of
from pplm.training import features
from pplm_workers import handler, worker
from pplm_workers.runtime import sweeper
from pplm_workers.runtime.heartbeat import Heartbeat
from tests.support.encoder import word_encoder
from tests.support.generators import small_vaes
from tests.support.models import stock_model
from tests.support.synthesis import tiny_chat_model

_load_backbone = loading.load_backbone
_kept = ExitStack()  # patches that last as long as the process


def _before_each_token(action):
    run = Generation.run
    Generation.run = lambda self, chunk, size, check, *rest: run(
        self, chunk, size, lambda: check() or action(self.spec), *rest
    )


def _on_poison(action):
    _before_each_token(lambda spec: spec.prompts[0].text == "poison" and action())


def slow_tokens():
    _before_each_token(lambda _: time.sleep(0.05))


def small_steps():
    """So that tiny jobs have several chunks, slices and checkpoints."""
    _kept.enter_context(small_vaes())
    _kept.enter_context(tiny_chat_model())
    _kept.enter_context(word_encoder())
    label.TEXTS_A_CHUNK = 10
    train_style.TEXTS_A_CHUNK = 3
    embedding.PROMPTS_A_CHUNK = embed.PROMPTS_A_CHUNK = 2
    embed.CHECKPOINT_SECONDS = train_generator.SLICE_SECONDS = 0
    features.BATCHES_A_SLICE, features._TOKENS_A_BATCH = 1, 64


def slow_checks():
    """So that a fault tends to find a worker in the middle of a step, whether that has few checks or many."""
    check = Heartbeat.raise_if_cancelled
    Heartbeat.raise_if_cancelled = lambda self: check(self) or time.sleep(0.2 / (4 + self.checks))


def dies_once_in_each_phase():
    """Of each kind of job, after a first chunk: at some check, or else with all done but the commit."""
    check, commit = Heartbeat.raise_if_cancelled, worker.Worker._commit

    def die(lease):
        with suppress(FileExistsError):
            if lease.chunk != 1 or lease.phase != "work":
                Path(os.environ["PPLM_HOME"], f"died in {lease.kind} {lease.phase}").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    def check_or_die(heartbeat):
        if heartbeat.checks == Random(heartbeat.lease.job_id).randrange(2, 16):
            die(heartbeat.lease)
        check(heartbeat)

    Heartbeat.raise_if_cancelled = check_or_die
    worker.Worker._commit = lambda self, step, lease, *rest: die(lease) or commit(self, step, lease, *rest)


def is_offline():
    loading.load_backbone = _refusing(
        WorkerFault("Could not load it: the network is unreachable.", "model_unavailable")
    )


def is_small():
    """It has room for no model, and for no dataset."""
    memory.total_memory, loading.load_backbone = lambda _: 1_000, _load_backbone
    handler.within_memory = _refusing(WorkerFault("The worker ran out of memory.", "out_of_memory"))


def is_narrow():
    """It has room for a model only in its own number format."""
    os.environ["PPLM_DTYPE"] = "bfloat16"
    memory.total_memory = lambda _: 3 * stock_model().num_parameters()


def is_outdated():
    worker.__version__ = "0.1.0"
    jobs.get_inputs = _refusing(KeyError("a field of a later release"))


def lacks_the_folders():
    files.checked_revision = lambda name, *rest: folders.checked_revision(f"{name}-elsewhere", *rest)


def has_other_weights():
    folders.digest_of, worker.folder_fingerprint = lambda _: b"other", lambda _: "other"


def _refusing(error):
    def refuse(*_):
        raise error

    return refuse


BAD_WORKERS = is_offline, is_small, is_narrow, is_outdated, lacks_the_folders, has_other_weights


def no_fencing():
    leases.Lease.held = lambda lease: chunk_of(lease.job_number, lease.chunk)


def no_sweeper():
    sweeper.free_expired = lambda _: 0


def few_expiries():
    retries.MAX_EXPIRIES = 2


def poison_kills():
    _on_poison(lambda: os.kill(os.getpid(), signal.SIGKILL))


def poison_hangs():
    def wait_for_ever():
        time.sleep(3600)

    _on_poison(wait_for_ever)


def poison_hangs_the_interpreter():
    """A regular expression never lets go of its lock."""
    _on_poison(lambda: re.fullmatch("(a+)+b", "a" * 99))


def poison_breaks_the_device():
    def fail():
        worker.is_usable = lambda _: False
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    _on_poison(fail)


def loading_takes_an_hour():
    loading.load_backbone = lambda *_: time.sleep(3600)
