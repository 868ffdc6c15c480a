"""When a campaign starts no more dynamics, and why."""

import time

from sqlalchemy.orm import Session

from tsdar_server import campaigns, conclusions
from tsdar_server.db.tables import CampaignRow
from tsdar_server.loop.pace import Pace

TICK_S = 1.0
LONGEST_TICK_S = 30.0  # a longer silence was a pause

_ticks: dict[str, float] = {}  # when each campaign's time was last counted


def keep_time(campaign: CampaignRow) -> None:
    """Count the time in which a campaign runs: not that in which it is paused, or its controller is down."""
    now = time.monotonic()
    if (passed := now - _ticks.setdefault(campaign.id, now)) >= TICK_S:
        campaign.running_s += passed if passed < LONGEST_TICK_S else 0
        _ticks[campaign.id] = now


def reason(campaign: CampaignRow, pace: Pace | None) -> str | None:
    if pace is None:
        return "analysed"
    if campaign.stop_reason == "converged":
        return "converged"
    if campaign.planned_frames >= pace.budget_frames:
        return "budget"
    if campaigns.over_disk_limit(campaign):
        return "disk_limit"
    limit = campaigns.spec_of(campaign).sampling.wall_time
    return "wall_time" if limit and campaign.running_s >= limit else None


def check_convergence(session: Session, campaign: CampaignRow) -> None:
    """Once it has converged, a campaign lets what is under way end. The last analysis may still overturn that."""
    if campaign.stop_reason is None and _converged(session, campaign):
        campaign.stop_reason = "converged"


def confirm(session: Session, campaign: CampaignRow) -> None:
    if campaign.stop_reason == "converged" and not _converged(session, campaign):
        campaign.stop_reason = None


def finish(campaign: CampaignRow, why: str) -> None:
    campaign.status, campaign.stop_reason = "finished", why
    _ticks.pop(campaign.id, None)


def _converged(session: Session, campaign: CampaignRow) -> bool:
    if not campaigns.spec_of(campaign).sampling.stop_when_converged or not campaign.round:
        return False
    return all(check.converged for check in conclusions.of(session, campaign, campaign.round).checks)
