"""The last round of a campaign that a Markov model measures looks beyond the usual sample.

Otherwise its estimates would stop improving once the campaign had outgrown that sample.
"""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tsdar.measuring_seeds import REASON
from tsdar.pieces import FrameId
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow, PieceRow, SegmentRow

RECALLED_FRAMES = 1_500_000  # what the Markov model can use of short segments


def is_measured_by_segments(session: Session, campaign: CampaignRow) -> bool:
    measuring = select(SegmentRow.number).filter_by(campaign_id=campaign.id, kind="sampling")
    return session.scalar(measuring.where(SegmentRow.reason.startswith(REASON)).limit(1)) is not None


def recalled(session: Session, campaign: CampaignRow, through: int, frames: int) -> list[FrameId]:
    """The latest pieces of dynamics that were taken in up to position `through`, with at most so many frames."""
    since = func.sum(PieceRow.frames).over(order_by=(PieceRow.segment.desc(), PieceRow.first_frame.desc()))
    dynamics = pieces.finished(campaign.id, range(through + 1)).where(SegmentRow.kind != "walker")
    counted = dynamics.add_columns(since.label("since")).subquery()
    latest = select(counted.c.segment, counted.c.first_frame).where(counted.c.since <= frames)
    return sorted((segment, first) for segment, first in session.execute(latest))
