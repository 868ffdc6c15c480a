"""Tasks of shots: the pilot, the verification of frames, and shots that a user asks for."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sqlalchemy.orm import Session

from tsdar import verification
from tsdar.committors import HOPELESS
from tsdar.default_policy import refine
from tsdar.frontier import Frontier
from tsdar.pieces import FrameId
from tsdar.state_links import Pair
from tsdar.survey import Pilot, Survey
from tsdar.verification import FIRST_SHOTS, MOST_SHOTS, Trial
from tsdar_server import campaigns, frames
from tsdar_server.db import blobs
from tsdar_server.db.tables import CampaignRow, SegmentRow, TaskRow
from tsdar_server.loop import bundles, lineage, surveys
from tsdar_worker.messages import Failure
from tsdar_worker.probes import ShootOrder, Shot, Target, Volley

PROGRESS = "volleys"
PILOT_FRAMES, PILOT_SHOTS = 12, 2
SHOTS_PER_TRIAL = 40  # about
FEWEST_SHOTS_TO_VERIFY = 600  # for a pair. With fewer, only its ensemble is tested.
MOST_FRAMES_PER_TASK = 8
CHOICES_PER_FRAME = 6
# Of the budget for verifying, while flat walkers need the rest: before they say how much a pair matters, and after.
EARLY_SHARE, LEAST_SHARE = 0.03, 0.08


def launch_pilot(
    session: Session,
    campaign: CampaignRow,
    survey: Survey,
    frontier: Frontier,
    room: int,
    segment_frames: int,
) -> bool:
    """A few shots from the barriers, to see how long they take."""
    rng, pairs = _rng(campaign), survey.chart.pairs
    by_pair = [_from_frontier(survey, frontier, pair, PILOT_FRAMES, rng) for pair in pairs]
    trials = [each[turn] for turn in range(PILOT_FRAMES) for each in by_pair if turn < len(each)][
        :PILOT_FRAMES
    ]
    if not trials:
        return False
    longest = segment_frames * campaigns.schedule_of(campaign).steps_per_frame
    shots = math.ceil(PILOT_SHOTS * PILOT_FRAMES / len(trials))
    frames = min(room, (PILOT_SHOTS + 1) * PILOT_FRAMES * segment_frames)
    rules = [_rule(trial, shots, shots, 0) for trial in trials]
    _launch(
        session,
        campaign,
        survey,
        trials,
        rules,
        frames,
        "pilot: how long shots take",
        longest_shot=longest,
        pilot=True,
    )
    survey.piloted = True
    return True


def launch_trials(
    session: Session,
    campaign: CampaignRow,
    survey: Survey,
    frontier: Frontier,
    share: int,
    room: int,
    usual: int,
    walking: bool,
    patient: bool,
) -> bool:
    """Shots for the pair that has had least of what it deserves. `share`, `room` and `usual` are frame intervals.

    While flat walkers are `walking`, no pair gets more than it deserves; and hardly anything, if it can be
    `patient` for their frames.
    """
    assert survey.pilot is not None
    pairs = survey.pairs
    per_frame, chart = campaigns.schedule_of(campaign).steps_per_frame, survey.chart
    deserved = np.array(survey.attention or np.ones(len(chart.pairs))) ** 2 * [
        pair in pairs for pair in chart.pairs
    ]
    deserved = np.maximum(deserved / max(deserved.sum(), 1e-30), LEAST_SHARE)
    flying = Counter(trial.pair for trial in survey.trials if trial.frame in survey.in_flight)
    steps = [
        cost.steps + flying[pair] * SHOTS_PER_TRIAL * cost.per_shot(survey.pilot.shot_steps)
        for pair, cost in zip(chart.pairs, survey.costs, strict=True)
    ]
    used = np.array(steps) / (share * per_frame)
    for index in np.argsort(used / deserved, kind="stable"):
        pair, shot = chart.pairs[index], survey.costs[index].per_shot(survey.pilot.shot_steps) / per_frame
        ceiling = (
            1 if not walking else EARLY_SHARE if patient and not survey.offers(pair) else deserved[index]
        )
        if pair not in pairs or used[index] >= ceiling or room < 2 * FIRST_SHOTS * shot:
            continue
        singly = (
            share * deserved[index] >= FEWEST_SHOTS_TO_VERIFY * shot
            or share >= 10 * FEWEST_SHOTS_TO_VERIFY * shot
        )
        each = shot * (SHOTS_PER_TRIAL if singly else FIRST_SHOTS)
        count = int(
            np.clip(min(usual, room / 2, (ceiling - used[index]) * share) / each, 1, MOST_FRAMES_PER_TASK)
        )
        if trials := _next_trials(session, campaign, survey, frontier, pair, count, singly):
            enough = _enough(survey, trials[0])
            rules = [
                _rule(trial, FIRST_SHOTS, MOST_SHOTS if singly else FIRST_SHOTS, enough) for trial in trials
            ]
            reason = f"verify: shots between states {pair[0]} and {pair[1]}"
            _launch(
                session,
                campaign,
                survey,
                trials,
                rules,
                min(room, math.ceil(each * (2 * len(trials) + 2))),
                reason,
            )
            return True
    return False


def launch_asked(
    session: Session, campaign: CampaignRow, survey: Survey, frame: FrameId, count: int
) -> TaskRow:
    """All `count` shots are made, even past the budget."""
    trial = next((trial for trial in survey.trials if trial.frame == frame), None)
    if trial is None:
        features = lineage.features_of(session, campaign, frame)
        scores = survey.chart.model.score(features[None])
        trial = _trial(survey, frame, tuple(scores.pairs[0].tolist()), features).model_copy(
            update={"asked": True}
        )
        _enrol(session, campaign, survey, [trial])
    rule = _rule(trial, count, count, 0) | {"ends": []}
    task = _launch(session, campaign, survey, [trial], [rule], 0, "asked for: shots from this frame")
    task.details |= {"most_steps": count * (task.details["longest_shot"] + task.details["check_steps"])}
    return task


def _next_trials(
    session: Session,
    campaign: CampaignRow,
    survey: Survey,
    frontier: Frontier,
    pair: Pair,
    count: int,
    singly: bool,
) -> list[Trial]:
    """Frames that were left undecided, or else new ones: from flat walkers, where they offer any."""
    tried = [trial for trial in survey.tried(pair) if not trial.asked]
    weighted = bool(offered := survey.offers(pair))
    family = [trial for trial in tried if (trial.weight is not None) == weighted]
    done = len(verification.verified(family)) if singly else len(family)
    if done >= (verification.WANTED_FRAMES if singly else verification.WANTED_IN_ENSEMBLE):
        return []
    idle = [trial for trial in family if trial.frame not in survey.in_flight and not trial.failed]
    most, enough = MOST_SHOTS if singly else FIRST_SHOTS, verification.enough_evidence(family)
    # Its own threshold moves a little with each result, which is no reason to shoot from a frame again.
    unfinished = [t for t in idle if verification.keep_shooting(t.ends, pair, FIRST_SHOTS, most, enough / 2)]
    if unfinished or len(family) >= verification.MOST_TRIED:
        return unfinished[:count]

    rng = _rng(campaign)
    if not weighted:
        offered = _from_frontier(survey, frontier, pair, CHOICES_PER_FRAME * count + len(family), rng)
    enrolled = {trial.frame for trial in survey.trials}
    offered = [trial for trial in offered if trial.frame not in enrolled]
    return _enrol(session, campaign, survey, verification.choose(offered, tried, count, rng))


def _enrol(session: Session, campaign: CampaignRow, survey: Survey, trials: list[Trial]) -> list[Trial]:
    traced = [
        trial.model_copy(
            update={"crossing": lineage.last_in_a_core(session, campaign, survey.chart, trial.frame)}
        )
        if trial.weight is None
        else trial
        for trial in trials
    ]
    survey.trials += traced
    return traced


def _from_frontier(
    survey: Survey, frontier: Frontier, pair: Pair, count: int, rng: np.random.Generator
) -> list[Trial]:
    """Places that the cores or the shots have refuted are left out first, or they would rule out a higher ridge."""
    if (pool := frontier.candidates) is None:
        return []
    rows = {tuple(frame): row for row, frame in enumerate(pool.ids.tolist())}
    hopes = [
        (pool.cells[rows[trial.frame]], trial.outcomes.evidence > HOPELESS)
        for trial in survey.tried(pair)
        if trial.frame in rows
    ]
    refuted = {cell for cell, _ in hopes} - {cell for cell, hopeful in hopes if hopeful}
    outside = survey.chart.cores()[survey.chart.locate(pool.features)] < 0
    left = pool.only(np.flatnonzero(outside & ~np.isin(pool.cells, list(refuted))))
    drawn = refine(frontier.model_copy(update={"candidates": left}), pair, count, rng)
    ids = [(seed.segment, seed.frame) for seed in drawn]
    return [_trial(survey, frame, pair, pool.features[rows[frame]]) for frame in ids]


def _trial(survey: Survey, frame: FrameId, pair: Pair, features: np.ndarray) -> Trial:
    components = survey.chart.model.components(features[None])
    score = survey.chart.model.score_components(components).ood[0]
    return Trial(frame=frame, pair=pair, components=components[0], ood_score=score, crossing=frame)


def _enough(survey: Survey, like: Trial) -> float:
    return verification.enough_evidence(
        [trial for trial in survey.tried(like.pair) if trial.source == like.source]
    )


def _rule(trial: Trial, fewest: int, most: int, enough: float) -> dict[str, object]:
    return {"pair": trial.pair, "ends": trial.ends, "fewest": fewest, "most": most, "enough": enough}


def _launch(
    session: Session,
    campaign: CampaignRow,
    survey: Survey,
    trials: Sequence[Trial],
    rules: list[dict[str, object]],
    frames: int,
    reason: str,
    **details: object,
) -> TaskRow:
    segments = [
        SegmentRow(
            kind="shot",
            parent_segment=t.frame[0],
            parent_frame=t.frame[1],
            ood_score=t.ood_score,
            reason=reason,
        )
        for t in trials
    ]
    survey.in_flight += [trial.frame for trial in trials]
    return surveys.launch(
        session, campaign, survey, "shoot", "refine", frames, segments, rules=rules, **details
    )


def _rng(campaign: CampaignRow) -> np.random.Generator:
    return np.random.default_rng([campaign.spec["sampling"]["random_seed"], campaign.segments, 2])


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> ShootOrder:
    targets = [
        Target(
            start=frames.stored_frame(session, campaign, *segment.parent),
            random_seed=segment.random_seed,
            **rule,
        )
        for segment, rule in zip(bundles.segments_of(session, task), task.details["rules"], strict=True)
        if segment.parent
    ]
    probe = surveys.probe(session, task, campaign)
    return ShootOrder(probe=probe, targets=targets, pilot="pilot" in task.details, done=_done(session, task))


def save_progress(session: Session, task: TaskRow, packed: bytes) -> None:
    """A late upload, from an attempt that got less far, changes nothing."""
    new, old = (
        sum(volley.steps for volley in each) for each in (Shot.unpack(packed).volleys, _done(session, task))
    )
    if new > old:
        blobs.replace(session, task.id, PROGRESS, packed)


def _done(session: Session, task: TaskRow) -> list[Volley]:
    return Shot.unpack(packed).volleys if (packed := blobs.find(session, task.id, PROGRESS)) else []


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    volleys = Shot.unpack(result).volleys
    surveys.charge(task, campaign, sum(volley.steps for volley in volleys))
    for segment, volley in zip(bundles.segments_of(session, task), volleys, strict=True):
        found = volley.model_dump(include={"ends", "lengths", "move_steps"}, exclude_none=True)
        surveys.end_segment(campaign, segment, volley.steps, **found)
        if volley.error:
            segment.status, segment.error = "failed", volley.error
            campaign.failed_segments += 1


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    """The shots that were uploaded are kept, and only the frames that were not finished fail."""
    done = _done(session, task)
    rest = done[-1:] + [Volley()] * (len(task.details["rules"]) - len(done))
    volleys = done[:-1] + [volley.model_copy(update={"error": failure.message}) for volley in rest]
    commit(session, task, campaign, Shot(volleys=volleys).pack())


def take(session: Session, task: TaskRow, campaign: CampaignRow, survey: Survey) -> None:
    """Add a task's shots to their frames. A frame whose shots failed is given up."""
    segments = bundles.segments_of(session, task)
    for segment in segments:
        assert segment.parent is not None
        survey.in_flight.remove(segment.parent)
    found = [segment.probe or {} for segment in segments]
    if "pilot" in task.details:
        lengths = [length for each in found for length in each.get("lengths", [])]
        moves = [each["move_steps"] for each in found if "move_steps" in each]
        survey.piloted = task.status == "finished"
        survey.pilot = Pilot.of(lengths, moves, task.details["longest_shot"]) if survey.piloted else None
        return
    rows = {trial.frame: row for row, trial in enumerate(survey.trials)}
    for segment, shots in zip(segments, found, strict=True):
        assert segment.parent is not None
        trial = survey.trials[row := rows[segment.parent]]
        update = {"ends": trial.ends + shots.get("ends", []), "failed": segment.status == "failed"}
        survey.trials[row] = trial.model_copy(update=update)
        if trial.pair in survey.chart.pairs and task.details["reserved"]:
            lengths = shots.get("lengths", [])
            survey.costs[survey.chart.pairs.index(trial.pair)].add(len(lengths), sum(lengths))
