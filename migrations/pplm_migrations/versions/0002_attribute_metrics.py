"""A trained head's metrics."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("attributes", sa.Column("metrics", sa.JSON(none_as_null=True), nullable=True))
