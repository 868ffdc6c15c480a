"""Where a round's segments came from, which decides which of them are independent, and which unbiased."""

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.lineages import Ancestry
from tsdar_server.db.tables import CampaignRow, SegmentRow

TRACED_SEGMENTS = 50_000  # a sample keeps so few of any older ones that they are seldom close kin


def ancestry(session: Session, campaign: CampaignRow, last_segment: int) -> Ancestry:
    """Of the latest segments up to `last_segment`, and the origins of all imports."""
    first = max(last_segment + 1 - TRACED_SEGMENTS, 0)
    own = (SegmentRow.campaign_id == campaign.id, SegmentRow.number <= last_segment)
    seeded = select(SegmentRow.number, SegmentRow.parent_segment, SegmentRow.parent_frame).where(
        *own, SegmentRow.number >= first, SegmentRow.parent_segment.is_not(None)
    )
    rows = np.array(list(map(tuple, session.execute(seeded))), np.int64).reshape(-1, 3)
    parents = np.full((last_segment + 1 - first, 2), -1)
    parents[rows[:, 0] - first] = rows[:, 1:]

    def declared(origin: str) -> list[int]:
        query = select(SegmentRow.number).where(*own, SegmentRow.kind == "imported")
        query = query.where(SegmentRow.source["origin"].as_string() == origin)
        return list(session.scalars(query.order_by(SegmentRow.number)))

    return Ancestry(
        first_segment=first, parents=parents, biased=declared("biased"), seeded_elsewhere=declared("seeded")
    )
