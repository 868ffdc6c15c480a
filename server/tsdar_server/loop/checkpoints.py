"""Positions, velocities and box to go on from: within a long bundle, and at the end of a chain of plain dynamics."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.pieces import FrameId
from tsdar_server.db import blobs
from tsdar_server.db.tables import BlobRow, CampaignRow, SegmentRow, TaskRow
from tsdar_server.errors import Gone
from tsdar_worker.messages import Checkpoint, Motion, Simulated

CHECKPOINT = "checkpoint"
CHAIN_END = "chain-end-"  # and its segment's number


def latest(session: Session, task: TaskRow) -> Checkpoint | None:
    return Checkpoint.unpack(packed) if (packed := blobs.find(session, task.id, CHECKPOINT)) else None


def keep(session: Session, task: TaskRow, checkpoint: Checkpoint) -> None:
    blobs.replace(session, task.id, CHECKPOINT, checkpoint.pack())


def joined(saved: Checkpoint | None, new: Simulated) -> Simulated:
    """The errors and the chain's end after both, without the pieces.

    Two slots can run one task. Only one of them may continue a checkpoint, or a segment would jump.
    """
    if new.follows != (saved and saved.id):
        raise Gone("Another slot has taken this bundle further.")
    before = saved.done if saved else Simulated(pieces=[], errors=[])
    return Simulated(pieces=[], errors=before.errors + new.errors, end=new.end or before.end)


def chain_end(session: Session, campaign: CampaignRow, segment: int) -> Motion:
    return Motion.unpack(blobs.get(session, campaign.id, f"{CHAIN_END}{segment}"))


def extend_chain(session: Session, campaign: CampaignRow, old_end: int | None, end: Motion) -> None:
    blobs.remove(session, campaign.id, f"{CHAIN_END}{old_end}")
    blobs.put(session, campaign.id, f"{CHAIN_END}{end.segment}", end.pack())


def idle_chain(session: Session, campaign: CampaignRow) -> FrameId | None:
    """The last frame of the chain that has waited longest, among those that the loop has taken in."""
    names = (
        select(BlobRow.name).filter_by(owner=campaign.id, part=0).where(BlobRow.name.startswith(CHAIN_END))
    )
    for number in sorted(int(name.removeprefix(CHAIN_END)) for name in session.scalars(names)):
        segment = session.get_one(SegmentRow, (campaign.id, number))
        children = select(SegmentRow.number).filter_by(campaign_id=campaign.id, parent_segment=number)
        children = children.where(SegmentRow.number > number, SegmentRow.reason.startswith("plain:")).limit(1)
        if session.get_one(TaskRow, segment.task_id).position and session.scalar(children) is None:
            return number, segment.frames - 1
    return None
