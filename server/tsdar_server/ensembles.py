"""The frames that averages and free-energy surfaces are taken over."""

from sqlalchemy.orm import Session

from tsdar.estimates import Ensemble
from tsdar_server.db.tables import CampaignRow
from tsdar_server.loop import rounds


def ensemble(session: Session, campaign: CampaignRow) -> Ensemble | None:
    """Weighted by whichever method the results rest on, if any. None before there are states."""
    last = rounds.latest(session, campaign, finished=True)
    return rounds.analysis(session, campaign, last.number).ensemble if last else None
