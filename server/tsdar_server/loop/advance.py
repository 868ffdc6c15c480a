"""Move a campaign as far forward as its stored results allow. Safe to repeat, and to cut short at any point.

Results are taken in one at a time, in the order in which they were asked for, and every decision follows
from those taken so far. So a random seed repeats a run, whichever slot finishes first.
"""

import math
import time
from dataclasses import dataclass

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from tsdar_server import mechanisms
from tsdar_server.db.tables import CampaignRow, TaskRow
from tsdar_server.loop import bundles, jobs, rounds, setup, stopping
from tsdar_server.loop.frontiers import Frontiers
from tsdar_server.loop.pace import Pace, pace_of
from tsdar_worker.messages import DYNAMICS

OVERDUE_S = 30
OVERDUE_SLOT_S = 1000  # in a large cluster, waiting costs more than repeating a run is worth


@dataclass(frozen=True)
class Capacity:
    slots: int
    since: float  # when this controller started
    until: float = (
        math.inf
    )  # on the monotonic clock: the rest is left for the next call, so that uploads get a turn


def advance(session: Session, campaign: CampaignRow, capacity: Capacity, frontiers: Frontiers) -> None:
    stopping.keep_time(campaign)
    if not setup.ready(session, campaign, capacity.slots):
        return
    pace = pace_of(campaign, capacity.slots)
    if rounds.outdated(session, campaign):
        rounds.start(session, campaign, delay=0)

    while _keep_slots_fed(session, campaign, pace, frontiers, capacity.until):
        if session.scalar(_awaited(campaign).limit(1)) is None:
            if _conclude(session, campaign, pace):
                return
            continue
        if (result := _next_result(session, campaign, capacity)) is None:
            return
        campaign.taken += 1
        result.position = campaign.taken
        if result.kind in ("shoot", "survey"):
            jobs.take(session, campaign, result)
        else:
            campaign.taken_frames += result.frames
            bundles.retry_failures(session, campaign, result, frontiers)
        if campaign.status != "running":
            return
        stopping.check_convergence(session, campaign)
        if pace and rounds.due(session, campaign, pace, frontiers.current(session, campaign)):
            awaited = rounds.ends_head_start(session, campaign)
            rounds.start(session, campaign, delay=0 if awaited else pace.analysis_delay(campaign.segments))
        if time.monotonic() > capacity.until:
            return


def _keep_slots_fed(
    session: Session, campaign: CampaignRow, pace: Pace | None, frontiers: Frontiers, until: float
) -> bool:
    """Launch tasks until enough are under way. False if time is up, or the next must wait for its round's analysis."""
    if pace is None:
        return True
    counted = (
        _awaited(campaign).where(TaskRow.kind.in_(DYNAMICS)).with_only_columns(func.count()).order_by(None)
    )
    under_way = session.scalars(counted).one()
    while under_way < pace.bundles_under_way and stopping.reason(campaign, pace) is None:
        if not rounds.adopt(session, campaign):
            return False
        if not jobs.launch_next(
            session, campaign, pace, frontiers.current(session, campaign), idle=not under_way
        ):
            break
        under_way += 1
        if time.monotonic() > until:
            return False
    return True


def _awaited(campaign: CampaignRow) -> Select:
    """The dynamics and imports that have not been taken in yet, in order."""
    query = select(TaskRow).filter_by(campaign_id=campaign.id, position=None)
    return query.where(TaskRow.first_segment.is_not(None)).order_by(TaskRow.first_segment)


def _next_result(session: Session, campaign: CampaignRow, capacity: Capacity) -> TaskRow | None:
    """The oldest task, if it has ended. One that is overdue is passed over, and no one waits for an import."""
    awaited = _awaited(campaign).limit(1)
    if (ended := session.scalar(awaited.where(TaskRow.finished_at.is_not(None)))) is None:
        return None
    before_it = awaited.where(TaskRow.kind.in_(DYNAMICS), TaskRow.first_segment < ended.first_segment)
    patience_s = min(OVERDUE_S, OVERDUE_SLOT_S / capacity.slots)
    overdue = time.time() > max(ended.finished_at, capacity.since) + patience_s
    return ended if overdue or session.scalar(before_it) is None else None


def _conclude(session: Session, campaign: CampaignRow, pace: Pace | None) -> bool:
    """With every result in, analyse all of it once, then finish. False if that shows that there is more to do."""
    if not rounds.adopt(session, campaign, at_once=True):
        return True
    if rounds.unanalysed_frames(session, campaign):
        rounds.start(session, campaign, delay=0)
        return True
    jobs.conclude(session, campaign)
    stopping.confirm(session, campaign)
    if (why := stopping.reason(campaign, pace)) and mechanisms.settled(session, campaign):
        stopping.finish(campaign, why)
    return why is not None
