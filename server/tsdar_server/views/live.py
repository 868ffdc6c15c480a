"""What only the live dashboard shows: the list of campaigns, and what has failed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar_server.db.tables import CampaignRow, SegmentRow, SystemRow, TaskRow

CAMPAIGNS_ON_A_PAGE = 25
LATEST_FAILURES = 10


def newest_campaigns(session: Session, before: str | None) -> tuple[list[CampaignRow], str | None]:
    """A page of them, and the `before` of the next page. The first also has all that have not ended."""
    query = select(CampaignRow).order_by(CampaignRow.id.desc())
    active = CampaignRow.status.in_(("running", "paused"))
    ended = query.where(~active, *([CampaignRow.id < before] if before else []))
    rows = session.scalars(ended.limit(CAMPAIGNS_ON_A_PAGE + 1)).all()
    first = [] if before else session.scalars(query.where(active)).all()
    return [*first, *rows[:CAMPAIGNS_ON_A_PAGE]], rows[-2].id if len(rows) > CAMPAIGNS_ON_A_PAGE else None


def failed_systems(session: Session) -> list[SystemRow]:
    query = select(SystemRow).filter_by(status="failed").order_by(SystemRow.id.desc())
    return list(session.scalars(query.limit(LATEST_FAILURES)))


def failures(session: Session, campaign: CampaignRow) -> list[tuple[str, str]]:
    """The latest tasks and segments that failed, each with its cause."""
    tasks = (
        select(TaskRow)
        .filter_by(campaign_id=campaign.id)
        .where(TaskRow.status.in_(("pending", "failed")), TaskRow.error.is_not(None))
        .order_by(TaskRow.id.desc())
    )
    found = [
        (
            f"A task to {task.kind}{', to be tried again' if task.status == 'pending' else ''}",
            task.error or "",
        )
        for task in session.scalars(tasks.limit(LATEST_FAILURES))
    ]
    if campaign.failed_segments:
        segments = select(SegmentRow).filter_by(campaign_id=campaign.id, status="failed")
        latest = segments.order_by(SegmentRow.number.desc()).limit(LATEST_FAILURES)
        found += [(f"Segment {row.number}", row.error or "") for row in session.scalars(latest)]
    return found
