"""The frames that the maps draw as points: the picks, and a sample of the rest."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.lagged_data import evenly
from tsdar.pieces import FrameId, Piece
from tsdar.trained_model import Scores
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow, PieceRow
from tsdar_server.errors import NotFound
from tsdar_server.landscape import Landscape
from tsdar_server.views.picks import Pick

SAMPLED_FRAMES = 2000
READ_BYTES = 128 * 2**20  # of pieces, to find the picks' features in


@dataclass(frozen=True)
class Points:
    """Row i is pick i, as far as `picks` goes. The rows after those are the sample."""

    picks: list[Pick]
    features: np.ndarray
    scores: Scores | None  # where there are two states or more

    @property
    def sample(self) -> np.ndarray:
        """Its rows, with the highest scores last so that they are drawn on top."""
        rows = np.arange(len(self.picks), len(self.features))
        return rows[np.argsort(self.scores.ood[rows])] if self.scores else rows

    def rows(self, kind: str) -> list[int]:
        return [row for row, pick in enumerate(self.picks) if pick.kind == kind]


def points(session: Session, campaign: CampaignRow, landscape: Landscape, picks: list[Pick]) -> Points:
    frontier = landscape.frontier
    # The candidates reach every microstate and barrier. The ensemble fills in the basins.
    pools = [each.features for each in (frontier.candidates, landscape.ensemble) if each is not None]
    pools = pools or [frontier.microstates.centres]
    picked = _features_of(session, campaign, picks)
    features = np.vstack(
        [*picked, *(pool[evenly(len(pool), SAMPLED_FRAMES // len(pools))] for pool in pools)]
    )
    scores = frontier.model.score(features) if frontier.model and frontier.model.n_states > 1 else None
    return Points(picks[: len(picked)], features, scores)


def _features_of(session: Session, campaign: CampaignRow, picks: list[Pick]) -> list[np.ndarray]:
    """Of as many of the picks, in order, as can be read quickly."""
    spans = defaultdict(list)
    query = select(PieceRow.segment, PieceRow.first_frame, PieceRow.frames).filter_by(campaign_id=campaign.id)
    for segment, first, frames in session.execute(
        query.where(PieceRow.segment.in_({p.segment for p in picks}))
    ):
        spans[segment].append(range(first, first + frames))

    wanted: dict[FrameId, list[int]] = defaultdict(list)  # the picks that each piece holds
    room = READ_BYTES
    for row, pick in enumerate(picks):
        span = next(span for span in spans[pick.segment] if pick.frame in span)
        if (pick.segment, span.start) not in wanted:
            if room < 0:
                break
            room -= 4 * len(span) * (campaign.feature_count or 0)
        wanted[pick.segment, span.start].append(row)

    found = {}
    while wanted:
        if not (batch := list(pieces.packed_features(session, campaign.id, list(wanted)))):
            raise NotFound("The campaign has just been deleted.")
        for packed in batch:
            piece = Piece.unpack(packed)
            for row in wanted.pop(piece.key):
                found[row] = piece.features[picks[row].frame - piece.first_frame].copy()
    return [found[row] for row in sorted(found)]
