"""Where a frame on a barrier came from. Frames that left a core at the same moment are one observation."""

import numpy as np
from sqlalchemy.orm import Session

from tsdar.chart import WIDE_CORE_LEVELS, Chart
from tsdar.pieces import FrameId, Piece
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow, SegmentRow

FARTHEST_BACK = 200  # pieces. Whatever has been out of every core for longer counts as one arrival.


def features_of(session: Session, campaign: CampaignRow, frame: FrameId) -> np.ndarray:
    return _up_to(session, campaign, frame)[-1]


def last_in_a_core(session: Session, campaign: CampaignRow, chart: Chart, frame: FrameId) -> FrameId:
    """The latest frame of its ancestry that lay in a core; or the start of that ancestry, as frame −1."""
    cores = chart.cores(WIDE_CORE_LEVELS)
    for _ in range(FARTHEST_BACK):
        segment, last = frame
        features = _up_to(session, campaign, frame)
        first = last + 1 - len(features)
        if len(inside := np.flatnonzero(cores[chart.locate(features)] >= 0)):
            return segment, first + int(inside[-1])
        earlier = (
            (segment, first - 1) if first else session.get_one(SegmentRow, (campaign.id, segment)).parent
        )
        if earlier is None:
            return segment, -1
        frame = earlier
    return 0, -1


def _up_to(session: Session, campaign: CampaignRow, frame: FrameId) -> np.ndarray:
    piece = Piece.unpack(pieces.holding(session, campaign.id, *frame).features)
    return piece.features[: frame[1] - piece.first_frame + 1]
