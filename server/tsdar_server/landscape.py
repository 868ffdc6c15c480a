"""Where a campaign has been: its coordinates, a bounded sample of its frames, and its free-energy surfaces."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy.orm import Session

from tsdar.estimates import Ensemble
from tsdar.frontier import Frontier
from tsdar.surfaces import Atlas, Coordinate, Surface, surface
from tsdar_server import campaigns, ensembles
from tsdar_server.db.tables import CampaignRow
from tsdar_server.loop import rounds


@dataclass(frozen=True)
class Landscape:
    atlas: Atlas
    frontier: Frontier
    ensemble: Ensemble | None

    def surface(self, x: Coordinate, y: Coordinate, bins: int | None = None) -> Surface | None:
        """None without Boltzmann weights: a histogram of adaptively sampled frames is not a free energy."""
        if self.ensemble is None or self.ensemble.weights is None:
            return None
        points = np.column_stack([self.atlas.values(each, self.ensemble.features) for each in (x, y)])
        return surface(x, y, points, self.ensemble.weights, bins)


def landscape(session: Session, campaign: CampaignRow) -> Landscape | None:
    """None until a round has analysed the features that the campaign has now."""
    last = rounds.latest(session, campaign, finished=True)
    if last is None or last.model_version != campaign.model_version:
        return None
    frontier = rounds.analysis(session, campaign, last.number).frontier
    model, cells = frontier.model, frontier.microstates
    slow = (model.mean, model.projection) if model and model.n_states > 1 else (cells.origin, cells.axes)
    return Landscape(
        Atlas(campaigns.features_of(campaign), *slow), frontier, ensembles.ensemble(session, campaign)
    )
