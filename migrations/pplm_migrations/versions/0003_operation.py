"""Live workers, webhooks, training checkpoints, and each job's run of setbacks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("webhook", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("setbacks", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("setback_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column("chunks", sa.Column("claimed_at", sa.DateTime(timezone=True), nullable=True))
    op.create_table(
        "checkpoints",
        sa.Column("job_number", sa.Integer(), nullable=False),
        sa.Column("chunk", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        _of_a_job("checkpoints"),
        sa.PrimaryKeyConstraint("job_number", "chunk", name=op.f("pk_checkpoints")),
    )
    op.create_table(
        "webhook_calls",
        sa.Column("job_number", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        _of_a_job("webhook_calls"),
        sa.PrimaryKeyConstraint("job_number", "number", name=op.f("pk_webhook_calls")),
    )
    op.create_index("ix_webhook_calls_due", "webhook_calls", ["due_at"])
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("models", sa.JSON(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("device_name", sa.Text(), nullable=False),
        sa.Column("threads", sa.Integer(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_workers")),
    )
    _plan_unfinished_training_again()


def _of_a_job(table: str) -> sa.ForeignKeyConstraint:
    name = op.f(f"fk_{table}_job_number")
    return sa.ForeignKeyConstraint(["job_number"], ["jobs.number"], name=name, ondelete="CASCADE")


def _plan_unfinished_training_again() -> None:
    """Under 0002 it is one chunk, which stores nothing until it ends."""
    unfinished = "kind = 'train_classifier' AND status <> 'succeeded'"
    of_those = f"job_number IN (SELECT number FROM jobs WHERE {unfinished})"
    op.execute(f"DELETE FROM chunks WHERE phase = 'work' AND {of_those}")
    op.execute(f"UPDATE chunks SET state = 'pending' WHERE state = 'done' AND {of_those}")
    op.execute(f"UPDATE jobs SET done = 0, expected_at = NULL WHERE {unfinished}")
