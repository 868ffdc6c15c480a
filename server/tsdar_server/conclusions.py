"""Gather what a round and the survey say of a campaign."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.conclusions import MORE, MORE_AFTER, ROUNDS_TO_SETTLE, Conclusions
from tsdar.findings import Findings
from tsdar_server import campaigns
from tsdar_server.db.tables import CampaignRow, RoundRow
from tsdar_server.loop import rounds, surveys


def of(session: Session, campaign: CampaignRow, number: int | None = None) -> Conclusions:
    """By this round, or the latest that has finished."""
    row = (
        session.get_one(RoundRow, (campaign.id, number))
        if number
        else rounds.latest(session, campaign, finished=True)
    )
    sampling = campaigns.spec_of(campaign).sampling
    schedule = campaigns.schedule_of(campaign) if sampling.budget and campaign.equilibration else None
    allowances = rounds.allowances_of(campaign) if schedule else None
    more = MORE_AFTER.get(campaign.stop_reason or "", MORE)
    if row is None:
        return Conclusions(
            Findings(notes=["No round has finished yet."]), None, [], schedule, allowances, more=more
        )
    earlier = select(RoundRow.frames, RoundRow.findings).filter_by(
        campaign_id=campaign.id, model_version=row.model_version
    )
    earlier = (
        earlier.where(RoundRow.number <= row.number).order_by(RoundRow.number.desc()).limit(ROUNDS_TO_SETTLE)
    )
    history = [(frames, len(found["states"])) for frames, found in session.execute(earlier) if found][::-1]
    survey = surveys.of_round(session, campaign, row.number)
    stored = survey or surveys.stored(session, campaign)
    superseded = stored is not None and (survey is None or stored.spent_before["refine"] > 0)
    inherited = survey.inherited if survey else []
    if stored and not survey:
        inherited = stored.bequest(rounds.model(session, campaign, row.number))
    return Conclusions(
        rounds.findings(row), survey, history, schedule, allowances, superseded, inherited, more
    )
