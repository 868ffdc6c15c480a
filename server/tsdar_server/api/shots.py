"""Shots from any frame."""

from collections.abc import Sequence

from fastapi import APIRouter
from sqlalchemy.orm import Session

from tsdar import verification
from tsdar.pieces import FrameId
from tsdar.schemas import Id
from tsdar.shot_schemas import NewShots, Shots
from tsdar.survey import Survey
from tsdar.verification import Trial
from tsdar_server import campaigns, conclusions, frames, systems
from tsdar_server.api.dependencies import FoundCampaign, Index, Reading, Running, changing
from tsdar_server.api.retries import Once
from tsdar_server.db.tables import CampaignRow
from tsdar_server.errors import Conflict
from tsdar_server.loop import rounds, shots, surveys

router = APIRouter(prefix="/campaigns/{campaign_id}/segments/{segment}/frames/{frame}/shots", tags=["shots"])


@router.get("")
def get_shots(campaign: FoundCampaign, segment: Index, frame: Index, session: Reading) -> Shots:
    frames.finished_segment(session, campaign, segment, frame)
    concluded = conclusions.of(session, campaign)
    return _describe(concluded.survey, (segment, frame), concluded.inherited)


@router.post("", status_code=202)
def ask_for_shots(
    campaign_id: Id, segment: Index, frame: Index, body: NewShots, controller: Running, once: Once
) -> Shots:
    """They are run even if the budget is spent: a finished campaign runs again until they are in."""
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        frames.finished_segment(session, campaign, segment, frame)
        survey = _survey_to_shoot_in(session, campaign, (segment, frame))
        if campaign.status != "paused":
            converged = campaign.stop_reason == "converged"
            campaigns.resume(campaign)
            if converged:  # or the rest of the budget would start too
                campaign.stop_reason = "converged"
        shots.launch_asked(session, campaign, survey, (segment, frame), body.count)
        surveys.save(session, campaign, survey)
        return once.remember(session, _describe(survey, (segment, frame)))


def _survey_to_shoot_in(session: Session, campaign: CampaignRow, frame: FrameId) -> Survey:
    frames.require_atoms(campaign)
    if not campaigns.spec_of(campaign).sampling.budget or campaign.equilibration is None:
        raise Conflict("This campaign has simulated nothing, so it cannot shoot. Give it a budget first.")
    if len(frames.stored_frame(session, campaign, *frame).positions) < systems.traits(campaign.system).atoms:
        raise Conflict("This frame was stored without its solvent. Shoot from a seed or a reported frame.")
    if campaign.features is None or rounds.outdated(session, campaign):
        raise Conflict("The campaign's frames are being analysed again. Ask when that round has finished.")
    survey = surveys.of_round(session, campaign, campaign.round) or surveys.begin(
        session, campaign, campaign.round
    )
    if survey is None:
        raise Conflict(
            "Shots stop at the cores of two states or more, and no round has drawn such cores yet."
        )
    return survey


def _describe(survey: Survey | None, frame: FrameId, inherited: Sequence[Trial] = ()) -> Shots:
    own = survey.trials if survey else []
    trials = own if any(trial.frame == frame for trial in own) else inherited
    trial = next((trial for trial in trials if trial.frame == frame), None)
    ends = trial.ends if trial else []
    states = survey.chart.n_states if survey else max([*ends, *trial.pair]) + 1 if trial else 0
    passed = verification.verified([each for each in trials if trial and each.pair == trial.pair])
    return Shots(
        segment=frame[0],
        frame=frame[1],
        between=trial and trial.pair,
        arrivals=[ends.count(state) for state in range(states)],
        committor=trial and trial.outcomes.committor(),
        verified=any(each.frame == frame for each in passed),
        pending=bool(survey and frame in survey.in_flight),
    )
