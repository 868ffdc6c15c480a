"""Move a campaign as far forward as its stored results allow. Safe to repeat, and to cut short at any point.

Results are taken in one at a time, in the order in which they were asked for, and every decision follows
from those taken so far. So a random seed repeats a run, whichever slot finishes first.
"""

import time
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar_server import campaigns
from tsdar_server.db.tables import CampaignRow, TaskRow
from tsdar_server.loop import bundles, rounds, setup
from tsdar_server.loop.frontiers import Frontiers
from tsdar_server.loop.pace import Pace, pace_of

OVERDUE_S = 30


@dataclass(frozen=True)
class Capacity:
    slots: int
    since: float  # when this controller started


def advance(session: Session, campaign: CampaignRow, capacity: Capacity, frontiers: Frontiers) -> None:
    if not setup.ready(session, campaign, capacity.slots):
        return
    pace = pace_of(campaign, capacity.slots)
    if rounds.outdated(session, campaign):
        rounds.start(session, campaign, delay=0)

    while _keep_slots_fed(session, campaign, pace, frontiers):
        awaited = _awaited(session, campaign)
        if not awaited:
            _conclude(session, campaign)
            return
        if (result := _next_result(awaited, capacity.since)) is None:
            return
        campaign.taken += 1
        campaign.taken_frames += result.frames
        result.position = campaign.taken
        bundles.retry_failures(session, campaign, result, frontiers)
        if campaign.status != "running":
            return
        if pace and rounds.due(session, campaign, pace):
            rounds.start(session, campaign, pace.analysis_delay(campaign.segments))


def _keep_slots_fed(session: Session, campaign: CampaignRow, pace: Pace | None, frontiers: Frontiers) -> bool:
    """Seed bundles until enough are under way. False if the next must wait for its round's analysis."""
    if pace is None:
        return True
    under_way = sum(task.kind == "simulate" for task in _awaited(session, campaign))
    while under_way < pace.bundles_under_way and campaign.planned_frames < pace.budget_frames:
        if not rounds.adopt(session, campaign):
            return False
        bundles.seed(session, campaign, pace, frontiers.current(session, campaign))
        under_way += 1
    return True


def _awaited(session: Session, campaign: CampaignRow) -> list[TaskRow]:
    """The bundles and imports that have not been taken in yet, in order."""
    query = select(TaskRow).filter_by(campaign_id=campaign.id, position=None)
    return list(
        session.scalars(query.where(TaskRow.first_segment.is_not(None)).order_by(TaskRow.first_segment))
    )


def _next_result(awaited: list[TaskRow], since: float) -> TaskRow | None:
    """The oldest bundle, if it has ended. One that is overdue is passed over, and no one waits for an import."""
    behind_a_bundle = False
    for task in awaited:
        if task.finished_at is None:
            behind_a_bundle |= task.kind == "simulate"
        elif not behind_a_bundle or time.time() > max(task.finished_at, since) + OVERDUE_S:
            return task
    return None


def _conclude(session: Session, campaign: CampaignRow) -> None:
    """With the budget spent and every result in, analyse all of it once, then finish."""
    if not rounds.adopt(session, campaign, at_once=True):
        return
    if rounds.unanalysed_frames(session, campaign):
        rounds.start(session, campaign, delay=0)
    else:
        campaign.status = "finished"
        campaign.stop_reason = "budget" if campaigns.spec_of(campaign).sampling.budget else "analysed"
