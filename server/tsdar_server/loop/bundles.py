"""Bundles: a few segments, seeded together, that run as one task."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from tsdar.frontier import Frontier
from tsdar.plan import plan_dynamics, segment_frames
from tsdar.policies import find_policy
from tsdar.seeds import Policy, Seed
from tsdar.simple_policies import plain
from tsdar.walker import WalkerMap
from tsdar_server import campaigns, frames, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, PieceRow, SegmentRow, TaskRow, new_id
from tsdar_server.loop import checkpoints, rounds, setup, steering
from tsdar_server.loop.frontiers import Frontiers
from tsdar_server.loop.pace import Pace
from tsdar_server.steering_settings import course_of
from tsdar_worker.messages import (
    Checkpoint,
    Failure,
    Motion,
    SegmentOrder,
    Simulated,
    SimulateOrder,
    Snapshot,
)

WALKER_MAP = "walker-map"
FAILED_AT = "failed-at"  # the number of segments when too many had last failed
ATTEMPTS_PER_SEED = 3
# A campaign fails when more than half of this many of its latest segments have.
RECENT_SEGMENTS = 20
RANDOM_SEEDS = 2**31 - 1  # OpenMM takes 1 up to this, which is prime
_SHORTER_STEPS = " A shorter dynamics.timestep usually cures this."
_KEPT_IN_A_RETRY = (
    "kind",
    "frames",
    "round",
    "parent_segment",
    "parent_frame",
    "starting_structure",
    "ood_score",
    "reason",
)


def choose_seeds(
    session: Session,
    campaign: CampaignRow,
    frontier: Frontier | None,
    count: int,
    policy: Policy | None = None,
) -> list[Seed]:
    """The seeds of the next `count` segments: fewer, if the frontier has no more. Pins go with the own policy."""
    if frontier is None:
        return []
    sampling = campaigns.spec_of(campaign).sampling
    rng = np.random.default_rng([sampling.random_seed or 0, campaign.segments])
    pinned = [] if policy else steering.pinned_seeds(session, campaign, frontier, count, rng)
    steered = steering.steered(session, campaign, frontier)
    return pinned + (policy or find_policy(sampling.policy))(steered, count - len(pinned), rng)


def random_seed_of(campaign: CampaignRow, segment: int) -> int:
    """An arithmetic progression modulo a prime never repeats, so no two segments share a random seed."""
    rng = np.random.default_rng(campaign.spec["sampling"]["random_seed"])
    offset, stride = rng.integers(1, RANDOM_SEEDS, 2).tolist()
    return 1 + (offset + stride * segment) % RANDOM_SEEDS


def seed(
    session: Session,
    campaign: CampaignRow,
    pace: Pace,
    frontier: Frontier | None,
    policy: Policy | None = None,
    most_frames: int | None = None,
    frames_per_segment: int | None = None,
) -> TaskRow:
    """Launch one bundle, of at most `most_frames` and within the budget. What is left out is the campaign's own."""
    sampling = campaigns.spec_of(campaign).sampling
    adapting = frames_per_segment is None and sampling.segment_length is None and frontier is not None
    length = frames_per_segment or pace.frames_per_segment
    if adapting:
        lag = rounds.findings(rounds.adopted(session, campaign)).lag
        length = segment_frames(length, lag or 1, pace.budget_frames)
    count = max(1, pace.bundle_size(campaign.segments) * pace.frames_per_segment // length)
    room = min(pace.budget_frames - campaign.planned_frames, most_frames or pace.budget_frames)
    segments = [
        SegmentRow(kind="sampling", frames=min(length, room - first), round=campaign.round)
        for first in range(0, min(count * length, room), length)
    ]
    starts = systems.traits(campaign.system).starting_structures
    # Every starting structure is tried before the policy has its say.
    untried = starts - _starts_taken(session, campaign, most=starts)
    if (policy or find_policy(sampling.policy)) is plain:
        end = None if untried else checkpoints.idle_chain(session, campaign)
        _start_afresh(session, campaign, segments[: 0 if end else 1])
        for number, segment in enumerate(segments, campaign.segments):
            if end:
                segment.parent_segment, segment.parent_frame = end
                segment.reason = f"plain: continues segment {end[0]}, with its velocities"
            end = (number, segment.frames - 1)
        return _launch(session, campaign, segments, frontier, chained=True)

    seeds = choose_seeds(session, campaign, frontier, len(segments), policy)
    segments, seeded = segments[:untried] if seeds else segments, segments[untried:]
    _start_afresh(session, campaign, segments)
    ridges = {}
    for place, chosen in zip(seeded, cycle(seeds), strict=False):
        if chosen.ridge:
            ridges[str(campaign.segments + len(segments))] = chosen.ridge.model_dump()
        repeats = max(place.frames // chosen.enough_frames, 1) if adapting and chosen.enough_frames else 1
        segments += [
            SegmentRow(
                kind="walker" if chosen.walker else "sampling",
                frames=(place.frames + repeat) // repeats,
                round=campaign.round,
                parent_segment=chosen.segment,
                parent_frame=chosen.frame,
                ood_score=chosen.ood_score,
                reason=chosen.reason,
            )
            for repeat in range(repeats)
        ]
    return _launch(session, campaign, segments, frontier, ridges=ridges)


def _starts_taken(session: Session, campaign: CampaignRow, most: int | None = None) -> int:
    query = select(SegmentRow.number).filter_by(campaign_id=campaign.id, attempt=1)
    query = query.where(SegmentRow.starting_structure.is_not(None)).order_by(SegmentRow.number).limit(most)
    return session.scalars(select(func.count()).select_from(query.subquery())).one()


def _start_afresh(session: Session, campaign: CampaignRow, segments: Sequence[SegmentRow]) -> None:
    """From the starting structures, in turn."""
    if segments:
        starts = systems.traits(campaign.system).starting_structures
        for turn, segment in enumerate(segments, _starts_taken(session, campaign)):
            segment.starting_structure = turn % starts
            segment.reason = f"start: starting structure {turn % starts + 1}"


def retry_failures(session: Session, campaign: CampaignRow, task: TaskRow, frontiers: Frontiers) -> None:
    """Run each failed segment's seed again with a new random seed, unless failure has become the rule."""
    if task.kind != "simulate" or not campaign.failed_segments:
        return
    if not (failed := segments_of(session, task, status="failed")):
        return
    # A bundle whose process died is one failure, however many segments it held.
    crashed = task.status == "failed"
    if crashed:
        ended = select(TaskRow.status).where(TaskRow.position.is_not(None)).order_by(TaskRow.position.desc())
    else:
        ended = select(SegmentRow.status).join(TaskRow, TaskRow.id == SegmentRow.task_id)
        ended = ended.where(SegmentRow.campaign_id == campaign.id, SegmentRow.number <= failed[-1].number)
        ended = ended.where(TaskRow.status == "finished", SegmentRow.status != "cancelled")
        ended = ended.order_by(SegmentRow.number.desc())
    ended = ended.where(TaskRow.campaign_id == campaign.id, TaskRow.kind == "simulate")
    # What was launched before the campaign last failed says nothing of whether the cause has been mended.
    fresh = TaskRow.first_segment >= int(blobs.find(session, campaign.id, FAILED_AT) or 0)
    recent = session.scalars(ended.where(fresh).limit(RECENT_SEGMENTS)).all()
    if (failures := recent.count("failed")) > RECENT_SEGMENTS / 2:
        what, advice = ("bundles of segments", "") if crashed else ("segments", _SHORTER_STEPS)
        message = (
            f"{failures} of the last {len(recent)} {what} failed. The latest: {failed[-1].error}{advice}"
        )
        campaigns.fail(campaign, Failure(message=message))
        blobs.replace(session, campaign.id, FAILED_AT, str(campaign.segments).encode())

    unrun = segments_of(session, task, status="cancelled")
    campaign.planned_frames -= sum(segment.frames for segment in [*failed, *unrun])
    retries = [
        SegmentRow(attempt=segment.attempt + 1, **{name: getattr(segment, name) for name in _KEPT_IN_A_RETRY})
        for segment in failed
        # The ridge that a walker was sent to may be gone with its round.
        if segment.attempt < ATTEMPTS_PER_SEED and str(segment.number) not in _ridges(task)
    ]
    if retries and campaign.status == "running":
        _launch(session, campaign, retries, frontiers.current(session, campaign), chained=_is_chained(task))


def _launch(
    session: Session,
    campaign: CampaignRow,
    segments: Sequence[SegmentRow],
    frontier: Frontier | None,
    **details: Any,
) -> TaskRow:
    task = TaskRow(id=new_id(), kind="simulate", campaign=campaign, first_segment=campaign.segments)
    task.details = {"steps_per_frame": campaigns.schedule_of(campaign).steps_per_frame} | details
    for segment in segments:
        segment.campaign_id, segment.task_id = campaign.id, task.id
        segment.kind = segment.kind if frontier else "sampling"  # a walker needs microstates
        segment.number, segment.random_seed = campaign.segments, random_seed_of(campaign, campaign.segments)
        campaign.segments += 1
        campaign.planned_frames += segment.frames
    if frontier and _has_walker(segments):
        blobs.put(session, task.id, WALKER_MAP, WalkerMap.of(frontier.microstates).pack())
    session.add_all([task, *segments])
    return task


def _is_chained(task: TaskRow) -> bool:
    return task.details.get("chained", False)


def _ridges(task: TaskRow) -> dict[str, Any]:
    """By the number of the walker's segment."""
    return task.details.get("ridges", {})


def _has_walker(segments: Sequence[SegmentRow]) -> bool:
    return any(segment.kind == "walker" for segment in segments)


def segments_of(session: Session, task: TaskRow, **filters: str) -> list[SegmentRow]:
    return list(
        session.scalars(select(SegmentRow).filter_by(task_id=task.id, **filters).order_by(SegmentRow.number))
    )


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> SimulateOrder:
    """What is left of the bundle."""
    traits, features = systems.traits(campaign.system), campaigns.features_of(campaign)
    assert campaign.system_id is not None and features is not None
    segments = segments_of(session, task)
    find_model = rounds.saved_model if _ridges(task) else rounds.model_for_solvent
    saved = checkpoints.latest(session, task)
    resumed = {saved.motion.segment: saved.motion} if saved else {}

    def start(segment: SegmentRow) -> Snapshot | Motion | None:
        if segment.number in resumed:
            return resumed[segment.number]
        if segment.parent is None:
            return setup.starting_structure(session, campaign, segment.starting_structure or 0)
        if not _is_chained(task):
            return frames.stored_frame(session, campaign, *segment.parent)
        return checkpoints.chain_end(session, campaign, segment.parent[0]) if segment is segments[0] else None

    return SimulateOrder(
        system_id=campaign.system_id,
        dynamics=plan_dynamics(campaigns.spec_of(campaign).dynamics, traits),
        steps_per_frame=task.details["steps_per_frame"],
        features=features,
        saved_model=find_model(session, campaign, segments[0].round),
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
                ridge=_ridges(task).get(str(segment.number)),
                start=start(segment),
                first_frame=resumed[segment.number].frames if segment.number in resumed else 0,
            )
            for segment in segments
            if segment.number >= min(resumed, default=0)
        ],
        bounds=course.bounds if (course := course_of(campaign)) and course.bounds.limits else None,
        chained=_is_chained(task),
        checkpoint=saved and saved.id,
    )


def save_progress(session: Session, task: TaskRow, packed: bytes) -> None:
    """Store what a long bundle has done so far, so that any slot can go on from there."""
    assert task.campaign_id is not None
    new, last = Checkpoint.unpack(packed), checkpoints.latest(session, task)
    if last and last.id == new.id:  # the answer was lost, and the slot asks again
        return
    checkpoints.keep(session, task, new.model_copy(update={"done": checkpoints.joined(last, new.done)}))
    session.add_all(pieces.row_of(task.campaign_id, piece) for piece in new.done.pieces)


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    simulated, saved = Simulated.unpack(result), checkpoints.latest(session, task)
    in_all = checkpoints.joined(saved, simulated)
    segments = segments_of(session, task)
    _end(session, task, campaign, segments, dict(in_all.errors))
    sound = [segment.number for segment in segments if segment.status == "finished"]
    stored = select(func.sum(PieceRow.frames)).filter_by(campaign_id=campaign.id)
    earlier = (saved and session.scalar(stored.where(PieceRow.segment.in_(sound)))) or 0
    if earlier + sum(piece.frames for piece in simulated.pieces) != task.frames:
        raise ValueError("The result does not hold the frames that were ordered.")
    session.add_all(pieces.row_of(campaign.id, piece) for piece in simulated.pieces)
    if in_all.end:
        checkpoints.extend_chain(session, campaign, segments[0].parent_segment, in_all.end)


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    """The segments that a checkpoint holds whole are kept."""
    segments, saved = segments_of(session, task), checkpoints.latest(session, task)
    done = saved.done if saved else Simulated(pieces=[], errors=[])
    unfinished = [row.number for row in segments if not saved or (row.number, row.frames) > saved.reached]
    _end(session, task, campaign, segments, dict.fromkeys(unfinished, failure.message) | dict(done.errors))
    if done.end:
        checkpoints.extend_chain(session, campaign, segments[0].parent_segment, done.end)


def _end(
    session: Session,
    task: TaskRow,
    campaign: CampaignRow,
    segments: Sequence[SegmentRow],
    errors: dict[int, str],
) -> None:
    for segment in segments:
        if _is_chained(task) and errors and segment.number > min(errors):
            segment.status = "cancelled"  # it had nothing to continue
        elif segment.number in errors:
            segment.status, segment.error = "failed", errors[segment.number]
            campaign.failed_segments += 1
        else:
            segment.status = "finished"
            task.frames += segment.frames
            campaign.frames += segment.frames
    if lost := [segment.number for segment in segments if segment.status != "finished"]:
        session.execute(delete(PieceRow).filter_by(campaign_id=campaign.id).where(PieceRow.segment.in_(lost)))
