"""What a campaign keeps on disk: count it, and drop what nothing reads any more."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import BlobRow, CampaignRow, TaskRow

ANALYSIS = "analysis-"


def settle(session: Session, task: TaskRow, campaign: CampaignRow) -> None:
    """After a task has ended."""
    if task.first_segment is not None:
        campaign.piece_bytes += pieces.size(session, campaign.id, task.id)
        return
    if task.kind == "featurise":
        campaign.piece_bytes = pieces.size(session, campaign.id)
    if task.kind == "analyse" and task.status == "finished":
        _drop_old_analyses(session, campaign, task.details["round"])
    campaign.blob_bytes = blobs.size(session, campaign.id)


def _drop_old_analyses(session: Session, campaign: CampaignRow, latest: int) -> None:
    """Each round's findings and model stay. So does the round before the latest, which a request may be reading."""
    needed = [f"{ANALYSIS}{number}" for number in (campaign.round, latest - 1, latest)]
    old = delete(BlobRow).filter_by(owner=campaign.id).where(BlobRow.name.startswith(ANALYSIS))
    session.execute(old.where(BlobRow.name.not_in(needed)))
