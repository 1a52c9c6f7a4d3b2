"""Trained generators and their checkpoints, training curves, and the samples of an `embed` job."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("curve", sa.JSON(none_as_null=True)))
    for name in ("embedding", "neighbours"):
        op.add_column("samples", sa.Column(name, sa.JSON(none_as_null=True)))
    op.create_table(
        "blobs",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("job_number", sa.Integer()),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_number"], ["jobs.number"], name=op.f("fk_blobs_job_number"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_blobs")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_blobs_job", "blobs", ["job_number"])
    op.create_table(
        "blob_parts",
        sa.Column("blob_number", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["blob_number"], ["blobs.number"], name=op.f("fk_blob_parts_blob_number"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("blob_number", "number", name=op.f("pk_blob_parts")),
    )
    op.create_table(
        "models",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("blob_number", sa.Integer(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["blob_number"], ["blobs.number"], name=op.f("fk_models_blob_number")),
        sa.PrimaryKeyConstraint("name", "version", name=op.f("pk_models")),
    )
