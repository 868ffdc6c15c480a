"""Failed attempts by cause, and the bytes that a campaign stores."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("setbacks", sa.JSON(none_as_null=True), nullable=True))
    for name in ("piece_bytes", "blob_bytes"):
        op.add_column("campaigns", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(
        """
        UPDATE campaigns SET
            blob_bytes = (SELECT coalesce(sum(length(data)), 0) FROM blobs WHERE owner = campaigns.id),
            piece_bytes = (
                SELECT coalesce(sum(length(features) + coalesce(length(solute), 0) + coalesce(length(whole), 0)), 0)
                FROM pieces WHERE campaign_id = campaigns.id
            )
        """
    )
