"""Shots, flat walkers and the wall-clock limit."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("campaigns", sa.Column("probe_frames", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("campaigns", sa.Column("running_s", sa.Double(), nullable=False, server_default="0"))
    op.add_column("segments", sa.Column("probe", sa.JSON(none_as_null=True), nullable=True))
