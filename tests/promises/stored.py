"""What users of a version have stored. `python -m tests.promises.stored` records this version's, once."""

import json
import shutil
import sqlite3
from contextlib import chdir, closing
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pplm
from pplm.datasets.export.formats import FORMATS
from pplm.jobs.synthesize import pipeline as synthesize
from pplm.jobs.train_generator import pipeline as train_generator
from pplm.jobs.train_generator import vae_start as initialisation
from pplm.store.results.attributes import StoredAttributes
from tests.support.encoder import TASK, pile, word_encoder
from tests.support.generators import PAIRS, REVIEWS, causal_base, masked_base
from tests.support.models import WORDS, word_examples
from tests.support.stack import Stack, job_body
from tests.support.synthesis import CHAT, CHAT_TASK, tiny_chat_model

RELEASES = Path(__file__).with_name("releases")
MODEL = "tiny"  # a folder there, kept because jobs pin its files
GENERATORS = "generators"  # the name of the jobs that train or use one
SYNTHESIS = "synthesis"  # likewise, of those that make a dataset from a description
LABELLING = "labelling"  # and of those that label texts
OWN_TEXTS = "own texts"  # and of those that fit the cache to texts
_BASE, _DECODER = "tiny-masked", "tiny-causal"


def fill(stack):
    """A bag, a trained head, a job that both steered, its dataset, a file, and jobs cancelled part of the way."""

    def submit(body, steps=1000):
        job_id = stack.http.post("/v1/jobs", json=body).json["id"]
        stack.work(steps)
        stack.http.post(f"/v1/jobs/{job_id}/cancel")
        return job_id

    stack.http.post("/v1/attributes", json={"name": "sea", "words": ["sea", "coral reef"]})
    spec = {"name": "kind", "model": MODEL, "examples": word_examples()[::6], "seed": 0}
    training = {"kind": "train_classifier", "spec": spec}
    attributes = [{"name": "sea"}, {"name": "kind", "label": "sky"}, {"name": "space"}]
    prompts = ["=1+1", {"id": "é", "text": "A", "metadata": {"set": ["b", 2]}}]
    steered = job_body(
        MODEL, prompts=prompts, conditions=[{"name": "plain"}, {"name": "mix", "attributes": attributes}]
    )
    hooked = {**steered, "webhook": "https://hooks.test/"} if stack.settings.webhook_hosts else steered
    submit(training), submit(training, 2), submit(hooked, 2)
    finished = submit({**steered, "name": "finished", "metadata": {"team": "data"}})
    stack.upload(
        "prompts.csv", "Text;Shop\nThe café was déjà vu, and cost £5;north\nA naïve façade;south".encode("cp1252")
    )
    return finished, stack.build([finished], dedupe="none", splits={"train": 0.5, "test": 0.5})["result"]["dataset"]


def fill_generators(stack):
    """Two VAEs and a masked model with their samples, embeddings, and a VAE cancelled after a step."""

    def submit(kind, spec, steps=1000):
        job_id = stack.http.post("/v1/jobs", json={"kind": kind, "name": GENERATORS, "spec": spec}).json["id"]
        stack.work(steps)
        stack.http.post(f"/v1/jobs/{job_id}/cancel")

    vae = {"name": "reviews", "examples": REVIEWS[::6], "latent_size": 4, "steps": 20, "seed": 0}
    small = vae | {"from_scratch": True, "flow_steps": 1}
    masked = {"name": "menu", "base": _BASE, "examples": PAIRS[::3], "keep_tokens": True, "steps": 20, "seed": 0}
    with patch.multiple(initialisation, WIDTH=8, ENCODER_LAYERS=1, DECODER_LAYERS=1):
        submit("train_vae", small), submit("train_masked_lm", masked)
        with patch.object(train_generator, "SLICE_SECONDS", 0):
            submit("train_vae", small | {"steps": 3}, 2)
    submit("train_vae", vae | {"name": "tuned", "decoder": _DECODER})
    for model in ("reviews", "tuned"):
        submit("embed", {"model": model, "prompts": ["The soup", "The wine", ""]})
    for model, task in (("reviews", "rewrite"), ("tuned", "rewrite"), ("menu", "respond")):
        submit("generate", job_body(model, task=task)["spec"])


def fill_synthesis(stack):
    """A dataset from a description with its worth, and the same job cancelled after its first rows."""
    test = [{"text": "the moon", "label": "sky"}, {"text": "the tide", "label": "sea"}]
    body = {"kind": "synthesize", "name": SYNTHESIS, "spec": CHAT_TASK | {"test": test}}
    for steps in (1000, 6):
        job_id = stack.http.post("/v1/jobs", json=body).json["id"]
        with tiny_chat_model():
            stack.work(steps)
        stack.http.post(f"/v1/jobs/{job_id}/cancel")


def fill_labelling(stack, folder):
    """Labelled texts with their classifier, and the same job cancelled after its chunk."""
    body = {"kind": "label", "name": LABELLING, "spec": TASK | {"texts": [row["text"] for row in pile((5, 4, 3))]}}
    for steps in (2, 1000):
        job_id = stack.http.post("/v1/jobs", json=body).json["id"]
        with word_encoder():
            stack.work(steps)
        stack.http.post(f"/v1/jobs/{job_id}/cancel")
    export = f"/v1/datasets/{stack.job(job_id)['result']['dataset']}/export?format=classifier"
    (folder / "classifier.zip").write_bytes(stack.http.get(export).data)


def fill_fitted(stack):
    """A style, samples that it steered, and a synthesis from texts that was cancelled after its first rows."""
    texts = [f" {' '.join(words)}" for own in (WORDS[:5], WORDS[8:]) for words in permutations(own, 2)]
    styled = job_body(MODEL, conditions=[{"name": "styled", "attributes": [{"name": "manner"}]}])["spec"]
    for kind, spec, steps in (
        ("train_style", {"name": "manner", "model": MODEL, "texts": texts}, 1000),
        ("generate", styled, 1000),
        ("synthesize", CHAT_TASK | {"texts": texts, "constraints": {"max_words": 6}}, 6),
    ):
        job_id = stack.http.post("/v1/jobs", json={"kind": kind, "name": OWN_TEXTS, "spec": spec}).json["id"]
        with tiny_chat_model(), word_encoder(), patch.object(synthesize, "FEWEST_TO_FIT", len(texts) // 2):
            stack.work(steps)
        stack.http.post(f"/v1/jobs/{job_id}/cancel")


def answers(stack):
    jobs = [f"/v1/jobs/{job['id']}" for job in stack.http.get("/v1/jobs").json["items"]]
    paths = [
        "/v1/attributes/sea",
        "/v1/attributes/kind",
        *(job + rest for job in jobs for rest in ("", "/spec", "/samples")),
        *(
            f"/v1/{kind}/{each['id']}"
            for kind in ("files", "datasets")
            for each in stack.http.get(f"/v1/{kind}").json["items"]
        ),
    ]
    return {path: reply.json for path in paths if (reply := stack.http.get(path)).status_code == 200}


def record(folder):
    folder.mkdir()
    with TemporaryDirectory() as home, chdir(RELEASES):
        hooks = {"webhook_hosts": "hooks.test", "webhook_secret": "A" * 32}
        bases = shutil.copytree(masked_base(), _BASE), shutil.copytree(causal_base(), _DECODER)
        stack = Stack(MODEL, home=Path(home), models=(MODEL, CHAT, *bases), **hooks)
        fill_generators(stack)
        for base in bases:
            shutil.rmtree(base)  # a trained model needs its base no more
        fill_synthesis(stack)
        fill_labelling(stack, folder)
        fill_fitted(stack)
        finished, dataset = fill(stack)
        (folder / "answers.json").write_text(json.dumps(answers(stack)) + "\n")
        (folder / "head.safetensors").write_bytes(StoredAttributes(stack.database).definition("kind", 1).to_bytes())
        for form in FORMATS:
            (folder / f"export.{form}").write_bytes(stack.http.get(f"/v1/jobs/{finished}/export?format={form}").data)
            (folder / f"dataset.{form}").write_bytes(
                stack.http.get(f"/v1/datasets/{dataset}/export?format={form}").data
            )
        stack.database.engine.dispose()
        with closing(sqlite3.connect(stack.database.sqlite_file, isolation_level=None)) as database:
            database.executescript("UPDATE chunks SET worker = NULL; PRAGMA journal_mode = DELETE; VACUUM")
        shutil.copy(stack.database.sqlite_file, folder)


if __name__ == "__main__":
    record(RELEASES / pplm.__version__)
