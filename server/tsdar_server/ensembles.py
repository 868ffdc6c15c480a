"""The frames that averages and free-energy surfaces are taken over."""

from sqlalchemy.orm import Session

from tsdar.estimates import Ensemble
from tsdar_server import conclusions
from tsdar_server.db import blobs
from tsdar_server.db.tables import CampaignRow
from tsdar_server.loop import rounds, walkers


def ensemble(session: Session, campaign: CampaignRow) -> Ensemble | None:
    """Weighted by whichever method the results rest on, if any. None before there are states."""
    if (last := rounds.latest(session, campaign, finished=True)) is None:
        return None
    concluded = conclusions.of(session, campaign, last.number)
    if concluded.by_walkers and (packed := blobs.find(session, campaign.id, walkers.ENSEMBLE)):
        return Ensemble.unpack(packed)
    sampled = rounds.analysis(session, campaign, last.number).ensemble
    if sampled and concluded.estimates.hidden_motion:  # which the Markov model's weights leave out
        return sampled.model_copy(update={"weights": None})
    return sampled
