"""A database whose workers were lost in the middle of a job of each kind.

`python -m tests.promises.mid_run` records this version's, once.
"""

import sqlite3
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pplm
from pplm.jobs.embed import pipeline as embed
from pplm.jobs.train_generator import pipeline as train_generator
from pplm.jobs.train_generator import vae_start as initialisation
from pplm.store.queue import leases
from tests.promises.stored import MODEL, RELEASES
from tests.support.generators import REVIEWS
from tests.support.models import word_examples
from tests.support.stack import Stack, job_body
from tests.support.synthesis import CHAT, CHAT_TASK, tiny_chat_model

MID_RUNS = Path(__file__).with_name("mid_runs")


def leave_in_mid_run(stack):
    priorities = iter(range(100))

    def start(kind, spec, steps=None):
        """Each job outranks those before it. After so many steps, it gets a lease that nobody settles."""
        job = stack.http.post("/v1/jobs", json={"kind": kind, "priority": next(priorities), "spec": spec}).json
        stack.work(1000 if steps is None else steps)
        assert steps is None or leases.claim(stack.database, stack.worker.claimant)
        return job["id"]

    vae = {"name": "reviews", "examples": REVIEWS[::12], "latent_size": 4, "steps": 3, "seed": 0}
    vae |= {"from_scratch": True, "flow_steps": 1}
    source = start("generate", job_body(MODEL)["spec"])
    start("train_vae", vae)
    start("generate", job_body(MODEL)["spec"], 2)
    start("train_classifier", {"name": "kind", "model": MODEL, "examples": word_examples()[::9], "seed": 0}, 2)
    start("train_vae", vae, 2)
    start("embed", {"model": "reviews", "prompts": [each["text"] for each in REVIEWS[:5]]}, 2)
    start("build_dataset", {"name": "set", "jobs": [source], "per_label": 5, "top_up": True, "seed": 0}, 4)
    start("synthesize", CHAT_TASK | {"seed": 0}, 6)


def record(file):
    with (
        TemporaryDirectory() as home,
        chdir(RELEASES),
        tiny_chat_model(),
        patch.multiple(initialisation, WIDTH=8, ENCODER_LAYERS=1, DECODER_LAYERS=1),
        patch.object(train_generator, "SLICE_SECONDS", 0),
        patch.object(embed, "PROMPTS_A_CHUNK", 2),
    ):
        leave_in_mid_run(stack := Stack(MODEL, home=Path(home), models=(MODEL, CHAT)))
        with closing(sqlite3.connect(stack.database.sqlite_file, isolation_level=None)) as database:
            database.executescript("UPDATE chunks SET worker = NULL; DELETE FROM workers")
            database.execute("VACUUM INTO ?", [str(file)])


if __name__ == "__main__":
    record(MID_RUNS / f"{pplm.__version__}.db")
