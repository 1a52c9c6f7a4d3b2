"""The jobs that workers have declined, each worker's set-up, and a sample's reasoning."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("samples", sa.Column("reasoning", sa.Text()))
    # A worker of an earlier release reads these with every claim, so from here on it can take no step.
    op.alter_column("jobs", "setbacks", new_column_name="retries")
    op.alter_column("jobs", "setback_at", new_column_name="retried_at")
    op.add_column("workers", sa.Column("dtype", sa.Text()))
    op.add_column("workers", sa.Column("memory_bytes", sa.BigInteger()))
    op.add_column("workers", sa.Column("folders", sa.JSON()))
    op.add_column("workers", sa.Column("started_at", sa.DateTime(timezone=True)))
    op.create_table(
        "declines",
        sa.Column("job_number", sa.Integer(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("error", sa.JSON(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_number"], ["jobs.number"], name=op.f("fk_declines_job_number"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_number", "worker", name=op.f("pk_declines")),
    )
