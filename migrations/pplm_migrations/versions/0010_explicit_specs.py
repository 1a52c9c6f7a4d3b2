"""Stored specs lose `steering_version`, and spell out the settings whose absence had a meaning of its own."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

jobs = sa.table("jobs", sa.column("number"), sa.column("kind"))
inputs = sa.table("job_inputs", sa.column("job_number"), sa.column("spec"))


def upgrade() -> None:
    connection = op.get_bind()
    # One at a time, since a spec holds all its prompts or examples.
    query = (
        sa.select(inputs.c.job_number, jobs.c.kind, inputs.c.spec)
        .join_from(inputs, jobs, inputs.c.job_number == jobs.c.number)
        .where(jobs.c.kind.in_(["generate", "train_vae", "train_masked_lm"]))
        .order_by(inputs.c.job_number)
        .limit(1)
    )
    last = 0
    # Both tables get the bound, or PostgreSQL may read one from its start for every job.
    while row := connection.execute(query.where(inputs.c.job_number > last, jobs.c.number > last)).first():
        last, spec = row.job_number, json.loads(row.spec)
        if (explicit := _explicit(row.kind, spec)) != spec:
            text = json.dumps(explicit, ensure_ascii=False, separators=(",", ":"))
            connection.execute(inputs.update().where(inputs.c.job_number == last).values(spec=text))


def _explicit(kind: str, spec: dict[str, Any]) -> dict[str, Any]:
    if kind == "train_vae":
        return _with_default(spec, "from_scratch", not spec["decoder"])
    if kind == "train_masked_lm":
        return _with_default(spec, "pointers", False)
    return {name: value for name, value in spec.items() if name != "steering_version"} | {
        "decoding": _with_default(_counting_tokens(spec["decoding"]), "token_healing", False),
        "conditions": [
            each | {"decoding": _counting_tokens(each["decoding"])} if each.get("decoding") else each
            for each in spec["conditions"]
        ],
    }


def _counting_tokens(decoding: dict[str, Any]) -> dict[str, Any]:
    return _with_default(decoding, "no_repeat_unit", "tokens") if "no_repeat_ngram_size" in decoding else decoding


def _with_default(fields: dict[str, Any], name: str, value: object) -> dict[str, Any]:
    return fields if name in fields else fields | {name: value}
