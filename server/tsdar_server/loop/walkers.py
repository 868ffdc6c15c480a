"""Tasks of flat walkers: each moves one team on from where it last stood."""

import numpy as np
from sqlalchemy.orm import Session

from tsdar.chart import WIDE_CORE_LEVELS
from tsdar.flat_walkers import TEAMS, WALKERS_PER_TEAM, Stint
from tsdar.frontier import Frontier
from tsdar.pieces import FrameId
from tsdar.survey import MARGIN_SHOTS, ExamplePath, Survey
from tsdar_server import campaigns, frames, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, SegmentRow, TaskRow
from tsdar_server.loop import bundles, setup, surveys
from tsdar_worker.messages import Failure
from tsdar_worker.probes import Experience, Team, Walked, WalkOrder

ENSEMBLE = "ensemble"
MOST_TEAMS = 64
MOVES_PER_WALKER = 10_000  # wanted before another team is worth its burn-in
FEWEST_STINTS = 40  # in the share, so that the burn-in and the halves of the run can be cut out
SCOUTING_LENGTH = 0.25  # of the usual stint
FROM_STRUCTURES = 2  # walkers of each team
EXAMPLE_PATHS = 5  # for each pair: the latest


def launch(
    session: Session,
    campaign: CampaignRow,
    survey: Survey,
    frontier: Frontier,
    slots: int,
    share: int,
    room: int,
    usual: int,
) -> bool:
    """Send out the team that has walked least. `share`, `room` and `usual` are frame intervals."""
    assert survey.pilot is not None
    per_frame, move = campaigns.schedule_of(campaign).steps_per_frame, survey.pilot.move_steps
    if not survey.teams:
        affordable = share * per_frame // (move * MOVES_PER_WALKER * WALKERS_PER_TEAM)
        survey.teams = int(np.clip(min(slots, affordable), TEAMS, MOST_TEAMS))
        survey.idle_teams = list(range(survey.teams))
    shot_steps = survey.walkers_shots.per_shot(survey.pilot.shot_steps)
    margin = MARGIN_SHOTS * shot_steps
    fewest = max(survey.pilot.shortest_stint, per_frame)
    steps = min(usual, share * TEAMS / (FEWEST_STINTS * survey.teams)) * per_frame
    steps = max(steps * SCOUTING_LENGTH if survey.scouting else steps, fewest)
    steps = int(min(steps, room * per_frame - margin))
    if steps < fewest or not survey.idle_teams:
        return False
    team = survey.idle_teams[0]
    starts = None if team in survey.started_teams else _starts(campaign, survey, frontier, team)
    segments = [
        SegmentRow(kind="walker", reason=f"measure: flat walkers, team {team + 1}"),
        SegmentRow(kind="shot", reason=f"measure: two-way shots of team {team + 1}, and one of their paths"),
    ]
    task = surveys.launch(
        session,
        campaign,
        survey,
        "survey",
        "measure",
        int((steps + margin) // per_frame),
        segments,
        team=survey.idle_teams.pop(0),
        starts=starts,
        steps=steps,
        move_steps=move,
        shot_steps=shot_steps,
        shooting_share=0 if survey.scouting else survey.pilot.shooting_share(share * per_frame),
    )
    blobs.put(
        session,
        task.id,
        "experience",
        Experience(counts=survey.counts, passages=survey.passages, scouting=survey.scouting).pack(),
    )
    return True


def _starts(campaign: CampaignRow, survey: Survey, frontier: Frontier, team: int) -> list[FrameId | int]:
    """From every state in turn, and from as many places in each as were explored, so that a slow motion shows.

    Starting structures may differ in a way that the features hide, and sampling then keeps the line of only one.
    So a few walkers start from those, which are given by their numbers.
    """
    pool, chart = frontier.candidates, survey.chart
    assert pool is not None
    rng = np.random.default_rng([campaign.spec["sampling"]["random_seed"], team, 3])
    bins, visits = chart.locate(pool.features), frontier.microstates.visits[pool.cells]
    appeal = np.minimum(visits, np.quantile(visits, 0.75)) ** 2 * (
        1e-3 + (chart.cores(WIDE_CORE_LEVELS)[bins] >= 0)
    )
    starts: list[FrameId | int] = []
    for walker in range(team * WALKERS_PER_TEAM, (team + 1) * WALKERS_PER_TEAM):
        chances = (appeal + 1e-9) * (1e-12 + (chart.state_of_bin[bins] == walker % chart.n_states))
        starts.append(tuple(pool.ids[rng.choice(len(bins), p=chances / chances.sum())].tolist()))
    if (structures := systems.traits(campaign.system).starting_structures) > 1:
        starts[-FROM_STRUCTURES:] = [
            (team * FROM_STRUCTURES + k) % structures for k in range(FROM_STRUCTURES)
        ]
    return starts


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> WalkOrder:
    details, segment = task.details, bundles.segments_of(session, task)[0]
    if starts := details["starts"]:
        positions = [
            setup.starting_structure(session, campaign, start)
            if isinstance(start, int)
            else frames.stored_frame(session, campaign, *start)
            for start in starts
        ]
        team = Team(positions=positions, last_cores=[-1] * len(starts), passages=[0] * len(starts))
    else:
        team = Team.unpack(blobs.get(session, campaign.id, _team_blob(task)))
    return WalkOrder(
        probe=surveys.probe(session, task, campaign),
        team=team,
        first_walker=details["team"] * WALKERS_PER_TEAM,
        segment=segment.number,
        random_seed=segment.random_seed,
        experience=Experience.unpack(blobs.get(session, task.id, "experience")),
        **{name: details[name] for name in ("steps", "move_steps", "shot_steps", "shooting_share")},
    )


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    walked = Walked.unpack(result)
    walker, shot = bundles.segments_of(session, task)
    surveys.charge(task, campaign, walked.steps)
    surveys.end_segment(campaign, walker, walked.steps - walked.shooting.steps)
    spacing = task.details["check_steps"] / campaigns.schedule_of(campaign).steps_per_frame
    surveys.end_segment(
        campaign, shot, walked.shooting.steps, shots=walked.shooting.shots, pair=walked.path, spacing=spacing
    )
    for segment in (walker, shot):
        segment.frames = sum(piece.frames for piece in walked.pieces if piece.segment == segment.number)
    session.add_all(pieces.row_of(campaign.id, piece) for piece in walked.pieces)
    blobs.put(session, campaign.id, f"stint-{walker.number}", stint := walked.stint.pack())
    campaign.blob_bytes += len(stint)  # no round may count it for a long time
    blobs.replace(session, campaign.id, _team_blob(task), walked.team.pack())


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    for segment in bundles.segments_of(session, task):
        segment.status, segment.error = "failed", failure.message
        campaign.failed_segments += 1


def take(session: Session, task: TaskRow, campaign: CampaignRow, survey: Survey) -> None:
    survey.idle_teams.append(task.details["team"])
    if task.status != "finished":
        return
    walker, shot = bundles.segments_of(session, task)
    found, schedule = shot.probe or {}, campaigns.schedule_of(campaign)
    survey.started_teams = sorted({*survey.started_teams, task.details["team"]})
    if task.details["cores"] != survey.cores:
        return
    survey.absorb(_stint(session, campaign, walker.number))
    survey.walkers_shots.add(found["shots"], round(found["length_ps"] / schedule.timestep_ps))
    if found["pair"] and tuple(found["pair"]) in survey.chart.pairs:
        duration_ps = round((shot.frames - 1) * task.details["check_steps"] * schedule.timestep_ps, 9)
        path = ExamplePath(segment=shot.number, pair=found["pair"], duration_ps=duration_ps)
        outdated = [each for each in survey.paths if each.pair == path.pair][: 1 - EXAMPLE_PATHS]
        survey.paths = [each for each in survey.paths if each not in outdated] + [path]
    if survey.scouting_due and survey.scout(
        [_stint(session, campaign, segment) for segment in survey.stints]
    ):
        blobs.put(session, campaign.id, f"chart-{survey.cores}", survey.chart.pack())
    if survey.estimate_due:
        update_estimates(session, campaign, survey)


def update_estimates(session: Session, campaign: CampaignRow, survey: Survey) -> None:
    if not survey.scouting and survey.settled_stints and survey.estimated_stints < len(survey.stints):
        settled = [_stint(session, campaign, segment) for segment in survey.settled_stints]
        ensemble = survey.update_estimates(settled, campaigns.schedule_of(campaign).timestep_ps)
        assert survey.estimates is not None
        now_ps = campaigns.time_ps(campaign, campaign.planned_frames)
        survey.history.append((now_ps, survey.estimates.model_copy(update={"profiles": []})))
        blobs.replace(session, campaign.id, ENSEMBLE, ensemble.pack() if ensemble else b"")


def _stint(session: Session, campaign: CampaignRow, segment: int) -> Stint:
    return Stint.unpack(blobs.get(session, campaign.id, f"stint-{segment}"))


def _team_blob(task: TaskRow) -> str:
    return f"team-{task.details['since']}-{task.details['team']}"
