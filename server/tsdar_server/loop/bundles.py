"""Bundles: a few segments, seeded together, that run as one task."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.frontier import Frontier
from tsdar.plan import plan_dynamics
from tsdar.policies import Seed, find_policy
from tsdar.walker import WalkerMap
from tsdar_server import campaigns, frames, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, SegmentRow, TaskRow, new_id
from tsdar_server.loop import rounds, setup
from tsdar_server.loop.frontiers import Frontiers
from tsdar_server.loop.pace import Pace
from tsdar_worker.messages import Failure, SegmentOrder, Simulated, SimulateOrder

WALKER_MAP = "walker-map"
ATTEMPTS_PER_SEED = 3
# A campaign fails when more than half of this many of its latest segments have.
RECENT_SEGMENTS = 20
RANDOM_SEEDS = 2**31 - 1  # OpenMM takes 1 up to this, which is prime


def choose_seeds(
    campaign: CampaignRow, frontier: Frontier | None, count: int, policy: str | None = None
) -> list[Seed]:
    """The seeds of the next `count` segments: fewer, if the frontier has no more."""
    sampling = campaigns.spec_of(campaign).sampling
    rng = np.random.default_rng([sampling.random_seed or 0, campaign.segments])
    return find_policy(policy or sampling.policy)(frontier, count, rng) if frontier else []


def seed(session: Session, campaign: CampaignRow, pace: Pace, frontier: Frontier | None) -> None:
    count = pace.bundle_size(campaign.segments)
    seeds = choose_seeds(campaign, frontier, count)
    starts = systems.traits(campaign.system).starting_structures
    segments = []
    for index in range(count):
        planned = campaign.planned_frames + index * pace.frames_per_segment
        if (length := min(pace.frames_per_segment, pace.budget_frames - planned)) <= 0:
            break
        segment = SegmentRow(kind="sampling", frames=length, round=campaign.round)
        turn = planned // pace.frames_per_segment
        if seeds and turn >= starts:  # every starting structure is tried before the policy has its say
            chosen = seeds[index % len(seeds)]
            segment.parent_segment, segment.parent_frame = chosen.segment, chosen.frame
            segment.ood_score, segment.reason = chosen.ood_score, chosen.reason
            segment.kind = "walker" if chosen.walker else "sampling"
        else:
            segment.starting_structure = turn % starts
            segment.reason = f"start: starting structure {segment.starting_structure + 1}"
        segments.append(segment)
    _launch(session, campaign, segments, frontier)


def retry_failures(session: Session, campaign: CampaignRow, task: TaskRow, frontiers: Frontiers) -> None:
    """Run each failed segment's seed again with a new random seed, unless failure has become the rule."""
    failed = [
        segment for segment in segments_of(session, task, status="failed") if segment.kind != "imported"
    ]
    if not failed:
        return
    ended = select(SegmentRow.status).filter_by(campaign_id=campaign.id).where(SegmentRow.kind != "imported")
    ended = ended.where(SegmentRow.number <= failed[-1].number).order_by(SegmentRow.number.desc())
    recent = session.scalars(ended.limit(RECENT_SEGMENTS)).all()
    if (failures := recent.count("failed")) > RECENT_SEGMENTS / 2:
        advice = " A shorter dynamics.timestep usually cures this." if task.status == "finished" else ""
        message = (
            f"{failures} of the last {len(recent)} segments failed. The latest: {failed[-1].error}{advice}"
        )
        campaigns.fail(campaign, Failure(message=message))

    campaign.planned_frames -= sum(segment.frames for segment in failed)
    same = (
        "kind",
        "frames",
        "round",
        "parent_segment",
        "parent_frame",
        "starting_structure",
        "ood_score",
        "reason",
    )
    retries = [
        SegmentRow(attempt=segment.attempt + 1, **{name: getattr(segment, name) for name in same})
        for segment in failed
        if segment.attempt < ATTEMPTS_PER_SEED
    ]
    if retries and campaign.status == "running":
        _launch(session, campaign, retries, frontiers.current(session, campaign))


def _launch(
    session: Session, campaign: CampaignRow, segments: Sequence[SegmentRow], frontier: Frontier | None
) -> None:
    # An arithmetic progression modulo a prime never repeats, so no two segments share a random seed.
    offset, stride = np.random.default_rng(campaign.spec["sampling"]["random_seed"]).integers(
        1, RANDOM_SEEDS, 2
    )
    task = TaskRow(id=new_id(), kind="simulate", campaign=campaign, first_segment=campaign.segments)
    task.details = {"steps_per_frame": campaigns.schedule_of(campaign).steps_per_frame}
    for segment in segments:
        segment.campaign_id, segment.task_id = campaign.id, task.id
        segment.kind = segment.kind if frontier else "sampling"  # a walker needs microstates
        segment.number = campaign.segments
        segment.random_seed = 1 + (int(offset) + int(stride) * segment.number) % RANDOM_SEEDS
        campaign.segments += 1
        campaign.planned_frames += segment.frames
    if frontier and _has_walker(segments):
        blobs.put(session, task.id, WALKER_MAP, WalkerMap.of(frontier.microstates).pack())
    session.add_all([task, *segments])


def _has_walker(segments: Sequence[SegmentRow]) -> bool:
    return any(segment.kind == "walker" for segment in segments)


def segments_of(session: Session, task: TaskRow, **filters: str) -> list[SegmentRow]:
    return list(
        session.scalars(select(SegmentRow).filter_by(task_id=task.id, **filters).order_by(SegmentRow.number))
    )


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> SimulateOrder:
    traits, features = systems.traits(campaign.system), campaigns.features_of(campaign)
    assert campaign.system_id is not None and features is not None
    segments = segments_of(session, task)
    return SimulateOrder(
        system_id=campaign.system_id,
        dynamics=plan_dynamics(campaigns.spec_of(campaign).dynamics, traits),
        steps_per_frame=task.details["steps_per_frame"],
        features=features,
        saved_model=rounds.model_for_solvent(session, campaign, segments[0].round),
        walker_map=WalkerMap.unpack(blobs.get(session, task.id, WALKER_MAP))
        if _has_walker(segments)
        else None,
        segments=[
            SegmentOrder(
                number=segment.number,
                random_seed=segment.random_seed or 0,
                frames=segment.frames,
                parent=segment.parent,
                walker=segment.kind == "walker",
                start=frames.stored_frame(session, campaign, *segment.parent)
                if segment.parent
                else setup.starting_structure(session, campaign, segment.starting_structure or 0),
            )
            for segment in segments
        ],
    )


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    simulated = Simulated.unpack(result)
    errors = dict(simulated.errors)
    for segment in segments_of(session, task):
        _end(task, campaign, segment, errors.get(segment.number))
    if sum(piece.frames for piece in simulated.pieces) != task.frames:
        raise ValueError("The result does not hold the frames that were ordered.")
    session.add_all(pieces.row_of(campaign.id, piece) for piece in simulated.pieces)


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    for segment in segments_of(session, task):
        _end(task, campaign, segment, failure.message)


def _end(task: TaskRow, campaign: CampaignRow, segment: SegmentRow, error: str | None) -> None:
    segment.status, segment.error = "failed" if error else "finished", error
    if error:
        campaign.failed_segments += 1
    else:
        task.frames += segment.frames
        campaign.frames += segment.frames
