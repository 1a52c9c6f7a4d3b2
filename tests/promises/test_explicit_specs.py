"""Migration 0010, which rewrites stored specs."""

import json
import shutil
import sqlite3
from contextlib import closing

from sqlalchemy import select

from pplm.settings import Settings
from pplm.store import backups, schema, tables
from pplm.store.database import Database
from tests.promises.stored import RELEASES

TEXT = 'é "steering_version":2, \\ \u2028 🙂'
PROMPTS = [{"text": TEXT, "metadata": {"steering_version": 1, "decoding": {"no_repeat_ngram_size": 2}, "n": 1e-7}}]
SIZED, CURRENT = {"no_repeat_ngram_size": 2}, {"no_repeat_ngram_size": 3, "no_repeat_unit": "words"}
IN_TOKENS = SIZED | {"no_repeat_unit": "tokens"}


def generate(decoding, *own, **fields):
    conditions = [{"name": "plain"}, *({"name": "own", "decoding": each} for each in own)]
    return {"prompts": PROMPTS, "conditions": conditions, "decoding": decoding, **fields}


# A kind, its spec as it was stored, and what changes in it.
SPECS = [
    (
        "generate",
        generate(SIZED, SIZED, {"top_k": 1}),
        generate(IN_TOKENS | {"token_healing": False}, IN_TOKENS, {"top_k": 1}),
    ),
    ("generate", generate(CURRENT | {"token_healing": True}, CURRENT, steering_version=2), {}),
    ("train_vae", {"examples": [TEXT], "decoder": None}, {"from_scratch": True}),
    ("train_vae", {"decoder": "gpt2"}, {"from_scratch": False}),
    ("train_masked_lm", {}, {"pointers": False}),
    ("train_masked_lm", {"pointers": True}, {}),
    ("synthesize", {"about": TEXT}, {}),
]


def test_the_specs_of_a_restored_backup_keep_their_meaning_and_their_texts(database_url, tmp_path):
    backup = shutil.copy(RELEASES / "0.7.0" / "pplm.db", tmp_path / "backup.db")
    with closing(sqlite3.connect(backup)) as old, old:
        for number, (kind, spec, _) in enumerate(SPECS, 1):
            old.execute("UPDATE jobs SET kind = ? WHERE number = ?", [kind, number])
            old.execute("UPDATE job_inputs SET spec = ? WHERE job_number = ?", [json.dumps(spec), number])
    backups.restore(settings := Settings(home=tmp_path / "home", database_url=database_url), backup)
    with closing(Database(settings)) as database:
        schema.migrate(database)
        with database.read() as connection:
            stored = connection.scalars(select(tables.job_inputs.c.spec).order_by("job_number")).all()
    for (_, spec, changes), text in zip(SPECS, stored, strict=False):
        assert json.loads(text) == {key: value for key, value in spec.items() if key != "steering_version"} | changes
