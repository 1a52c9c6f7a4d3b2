"""Uploaded files, datasets, and the jobs that a dataset is built from."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("filename", sa.Text(), nullable=False),
        sa.Column("about", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_files")),
        sa.UniqueConstraint("id", name=op.f("uq_files_id")),
        sqlite_autoincrement=True,
    )
    _table_of_a_job(
        "job_sources",
        ["position"],
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
    )
    op.create_index("ix_job_sources_source", "job_sources", ["source_id"])
    _table_of_a_job(
        "datasets",
        [],
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("about", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("id", name=op.f("uq_datasets_id")),
    )
    _table_of_a_job(
        "dataset_parts",
        ["number"],
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )


def _table_of_a_job(name: str, rest_of_key: list[str], *rest: Any) -> None:
    op.create_table(
        name,
        sa.Column("job_number", sa.Integer(), nullable=False),
        *rest,
        sa.ForeignKeyConstraint(
            ["job_number"], ["jobs.number"], name=op.f(f"fk_{name}_job_number"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_number", *rest_of_key, name=op.f(f"pk_{name}")),
    )
