"""The frames that the maps draw as points: the picks, and a sample of the rest."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy.orm import Session

from tsdar.lagged_data import evenly
from tsdar.pieces import Piece
from tsdar.trained_model import Scores
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow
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
    found = []
    held: dict[tuple[int, int], np.ndarray] = {}
    room = READ_BYTES
    for pick in picks:
        key = next((k for k in held if k[0] == pick.segment and 0 <= pick.frame - k[1] < len(held[k])), None)
        if key is None:
            if room < 0:
                break
            piece = Piece.unpack(pieces.holding(session, campaign.id, pick.segment, pick.frame).features)
            key, held[piece.key] = piece.key, piece.features
            room -= piece.features.nbytes
        found.append(held[key][pick.frame - key[1]])
    return found
