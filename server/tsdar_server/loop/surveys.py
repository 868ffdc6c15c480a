"""A campaign's survey: where it is kept, when a new one begins, and what its two kinds of task share."""

import math
from collections.abc import Sequence

from sqlalchemy.orm import Session

from tsdar.plan import plan_dynamics
from tsdar.survey import Survey
from tsdar_server import campaigns, systems
from tsdar_server.db import blobs
from tsdar_server.db.tables import CampaignRow, SegmentRow, TaskRow, new_id
from tsdar_server.loop import bundles, rounds
from tsdar_worker.probes import Probe

SURVEY = "survey"
LONGEST_SHOT = 25  # times the usual
LONGEST_UNPILOTED_SHOT = 20  # segments
MOST_FAILED_TASKS = 5
REST = 0.05  # of the budget


def stored(session: Session, campaign: CampaignRow) -> Survey | None:
    """The latest, even if the states have changed since."""
    return Survey.unpack(packed) if (packed := blobs.find(session, campaign.id, SURVEY)) else None


def save(session: Session, campaign: CampaignRow, survey: Survey) -> None:
    blobs.replace(session, campaign.id, SURVEY, survey.pack())


def of_round(session: Session, campaign: CampaignRow, number: int) -> Survey | None:
    """The survey, if it is of this round's states."""
    survey = stored(session, campaign)
    if survey is None or survey.chart.model.features != campaigns.features_of(campaign):
        return None
    holds = survey.round == number or survey.chart.has_the_states_of(rounds.model(session, campaign, number))
    return survey if holds else None


def begin(session: Session, campaign: CampaignRow, number: int) -> Survey | None:
    """With this round's chart, if it has one. Every shot names its chart, which is kept for good."""
    if (chart := rounds.chart(session, campaign, number)) is None:
        return None
    earlier = stored(session, campaign)
    spent = earlier.spent if earlier else {"refine": 0, "measure": 0}
    survey = Survey.begin(chart, number, campaign.segments, spent)
    survey.inherited = earlier.bequest(chart.model) if earlier else []
    return survey


def launch(
    session: Session,
    campaign: CampaignRow,
    survey: Survey,
    kind: str,
    job: str,
    frames: int,
    segments: Sequence[SegmentRow],
    **details: object,
) -> TaskRow:
    """Set `frames` of the budget aside for a task. What it does not use comes back when it is taken in."""
    schedule, pilot = campaigns.schedule_of(campaign), survey.pilot
    segment_steps = schedule.frames_per_segment * schedule.steps_per_frame
    limits = {
        "check_steps": pilot.check_steps if pilot else math.ceil(schedule.steps_per_frame / 8),
        "longest_shot": round(LONGEST_SHOT * pilot.shot_steps)
        if pilot
        else LONGEST_UNPILOTED_SHOT * segment_steps,
        "most_steps": frames * schedule.steps_per_frame,
    }
    task = TaskRow(id=new_id(), kind=kind, campaign=campaign, first_segment=campaign.segments)
    task.details = (
        {"cores": survey.cores, "since": survey.first_segment, "job": job, "reserved": frames}
        | limits
        | details
    )
    for segment in segments:
        segment.campaign_id, segment.task_id, segment.round = campaign.id, task.id, campaign.round
        segment.number, segment.frames, segment.probe = campaign.segments, 0, {"cores": survey.cores}
        segment.random_seed = bundles.random_seed_of(campaign, segment.number)
        campaign.segments += 1
    campaign.planned_frames += frames
    survey.spent[job] += frames
    session.add_all([task, *segments])
    return task


def probe(session: Session, task: TaskRow, campaign: CampaignRow) -> Probe:
    chart, features = rounds.chart(session, campaign, task.details["cores"]), campaigns.features_of(campaign)
    assert campaign.system_id and chart and features
    return Probe(
        system_id=campaign.system_id,
        dynamics=plan_dynamics(campaigns.spec_of(campaign).dynamics, systems.traits(campaign.system)),
        features=features,
        chart=chart,
        **{name: task.details[name] for name in ("check_steps", "longest_shot", "most_steps")},
    )


def charge(task: TaskRow, campaign: CampaignRow, steps: int) -> None:
    if not 0 <= steps <= task.details["most_steps"]:
        raise ValueError("The result holds more steps than were ordered.")
    task.frames = math.ceil(steps / campaigns.schedule_of(campaign).steps_per_frame)
    campaign.probe_frames += task.frames


def end_segment(campaign: CampaignRow, segment: SegmentRow, steps: int, **found: object) -> None:
    length_ps = round(steps * campaigns.schedule_of(campaign).timestep_ps, 9)
    segment.status, segment.probe = "finished", (segment.probe or {}) | {"length_ps": length_ps} | found


def settle(campaign: CampaignRow, survey: Survey, task: TaskRow) -> bool:
    """Give back what a task did not use. False if its result is of an earlier survey, and so of no use."""
    unused = task.details["reserved"] - task.frames
    campaign.planned_frames -= unused
    survey.spent[task.details["job"]] -= unused
    survey.failed_tasks = survey.failed_tasks + 1 if task.status == "failed" else 0
    if survey.failed_tasks >= MOST_FAILED_TASKS:
        rest = math.ceil(REST * campaigns.schedule_of(campaign).budget_frames)
        survey.resting_until = campaign.planned_frames + rest
    return task.first_segment is not None and task.first_segment >= survey.first_segment
