"""How long a request's job is kept, a batch's refused lines and Idempotency-Key, and who decided on a row."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("retention", sa.Text()))
    op.add_column("jobs", sa.Column("in_batch", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_jobs_retention", "jobs", ["retention", "finished_at"])
    for name in ("idempotency_key", "request_digest"):
        op.add_column("batches", sa.Column(name, sa.Text()))
    op.create_index("ix_batches_idempotency_key", "batches", ["idempotency_key"], unique=True)
    op.add_column("dataset_decisions", sa.Column("decided_by", sa.Text()))
    op.create_table(
        "refused_lines",
        sa.Column("job_number", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("message", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_number"], ["jobs.number"], name=op.f("fk_refused_lines_job_number"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_number", "line", name=op.f("pk_refused_lines")),
    )
