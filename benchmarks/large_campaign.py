"""Grow a stored campaign to any size, by storing recorded frames again and again."""

import random
import time

from sqlalchemy import insert, select

from tsdar_server import campaigns
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import BlobRow, CampaignRow, PieceRow, RoundRow, SegmentRow, TaskRow, new_id
from tsdar_server.loop import rounds

BUNDLE, BUNDLES_PER_ROUND = 25, 40
RECENT = 2000  # a segment is seeded from one of this many before it


def grow(database, recording, segments):
    """Leaves it finished, with the rounds that it would have had. Each repeats the last real analysis."""
    rng = random.Random(0)
    with database.read() as session:
        campaign = session.scalars(select(CampaignRow)).one()
        last = rounds.latest(session, campaign, finished=True)
        of_round = (
            select(BlobRow.name).filter_by(owner=campaign.id).where(BlobRow.name.endswith(f"-{last.number}"))
        )
        repeated = {
            name.partition("-")[0]: blobs.get(session, campaign.id, name)
            for name in session.scalars(of_round).all()
        }
    while campaign.segments < segments:
        with database.write() as session:
            campaign = campaigns.find(session, campaign.id)
            for _ in range(BUNDLES_PER_ROUND):
                if count := min(BUNDLE, segments - campaign.segments):
                    _add_bundle(session, campaign, recording, count, rng)
            blobs.remove(session, campaign.id, f"analysis-{campaign.round}")
            campaign.round += 1
            session.add(
                RoundRow(
                    campaign_id=campaign.id,
                    number=campaign.round,
                    through=campaign.taken,
                    frames=campaign.frames,
                    simulated_ps=campaigns.time_ps(campaign, campaign.frames),
                    first_segment=campaign.segments,
                    finished_at=time.time(),
                    **{name: getattr(last, name) for name in ("model_version", "findings", "seconds")},
                )
            )
            for name, data in repeated.items():
                blobs.put(session, campaign.id, f"{name}-{campaign.round}", data)
    with database.write() as session:
        campaign = campaigns.find(session, campaign.id)
        campaign.piece_bytes = pieces.size(session, campaign.id)
        budget = f"{campaigns.time_ps(campaign, campaign.frames)} ps"
        campaign.spec = campaign.spec | {"sampling": campaign.spec["sampling"] | {"budget": budget}}


def _add_bundle(session, campaign, recording, count, rng):
    first, frames, task_id = campaign.segments, count * recording.frames, new_id()
    campaign.taken += 1
    campaign.segments += count
    for total in ("frames", "planned_frames", "taken_frames"):
        setattr(campaign, total, getattr(campaign, total) + frames)
    common = {"campaign_id": campaign.id, "status": "finished"}
    task = {
        "id": task_id,
        "kind": "simulate",
        "first_segment": first,
        "frames": frames,
        "position": campaign.taken,
    }
    session.execute(insert(TaskRow), [common | task | {"seconds": 3.0, "finished_at": time.time()}])
    parents = {
        number: (rng.randrange(max(first - RECENT, 0), first), rng.randrange(recording.frames))
        for number in range(first, first + count)
    }
    common |= {"task_id": task_id, "kind": "sampling", "round": campaign.round, "frames": recording.frames}
    common |= {"reason": "explore: a rarely visited microstate", "ood_score": 0.1}
    rows = [
        common | {"number": number, "parent_segment": segment, "parent_frame": frame, "random_seed": number}
        for number, (segment, frame) in parents.items()
    ]
    session.execute(insert(SegmentRow), rows)
    stored = [dict(recording.piece(number, parent)) for number, parent in parents.items()]
    session.execute(insert(PieceRow), [piece | {"campaign_id": campaign.id} for piece in stored])
