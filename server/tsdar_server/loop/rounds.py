"""Rounds: when to retrain, on what, and from which segment on the new model seeds."""

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.findings import Analysis, TrainingSettings
from tsdar_server import campaigns, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, RoundRow, TaskRow
from tsdar_server.loop.pace import Pace
from tsdar_worker.messages import AnalyseOrder, Failure

# The training sample: small while slots wait for it, and all that fits where analysis is the only job.
SAMPLE_FRAMES, SAMPLE_BYTES = 100_000, 256 * 2**20
ANALYSIS_ONLY_BYTES = 2 * 2**30


def latest(session: Session, campaign: CampaignRow, finished: bool = False) -> RoundRow | None:
    query = select(RoundRow).filter_by(campaign_id=campaign.id).order_by(RoundRow.number.desc()).limit(1)
    return session.scalar(query.where(RoundRow.finished_at.is_not(None)) if finished else query)


def analysis(session: Session, campaign: CampaignRow, number: int) -> Analysis:
    return Analysis.unpack(blobs.get(session, campaign.id, _blob(number)))


def saved_model(session: Session, campaign: CampaignRow, number: int) -> bytes | None:
    try:
        return blobs.get(session, campaign.id, f"model-{number}")
    except LookupError:
        return None


def model_for_solvent(session: Session, campaign: CampaignRow, number: int) -> bytes | None:
    """A round's model, where a task needs it to decide which frames keep their solvent."""
    if campaign.system is None or (traits := systems.traits(campaign.system)).solute_atoms == traits.atoms:
        return None
    return saved_model(session, campaign, number)


def outdated(session: Session, campaign: CampaignRow) -> bool:
    """Whether the [model] table has changed since the latest round."""
    last = latest(session, campaign)
    return last is not None and last.finished_at is not None and last.model_version != campaign.model_version


def unanalysed_frames(session: Session, campaign: CampaignRow) -> int:
    last = latest(session, campaign)
    return campaign.taken_frames - (last.frames if last else 0)


def due(session: Session, campaign: CampaignRow, pace: Pace) -> bool:
    """Retraining is dear, so it waits for the data to grow: but by no more than a sample, to stay bounded."""
    last = latest(session, campaign)
    if last is not None and last.number != campaign.round:
        return False
    analysed = last.frames if last else 0
    gap = min(pace.frames_between_rounds(analysed), _sample_frames(campaign))
    # So near the end, a new model would seed too little to pay for itself. The last round follows anyway.
    worthwhile = pace.budget_frames - campaign.planned_frames > gap / 2
    return worthwhile and campaign.taken_frames - analysed >= gap


def start(session: Session, campaign: CampaignRow, delay: int) -> None:
    """Analyse all that has been taken in. The result seeds after `delay` more segments."""
    last = latest(session, campaign)
    new = RoundRow(
        campaign_id=campaign.id,
        number=last.number + 1 if last else 1,
        model_version=campaign.model_version,
        through=campaign.taken,
        frames=campaign.taken_frames,
        simulated_ps=campaigns.time_ps(campaign, campaign.taken_frames + campaign.skipped_frames),
        first_segment=campaign.segments + delay,
    )
    session.add_all([new, TaskRow(kind="analyse", campaign=campaign, details={"round": new.number})])


def adopt(session: Session, campaign: CampaignRow, at_once: bool = False) -> bool:
    """Switch to the latest round if its turn has come. False if it has, but its analysis is still running."""
    last = latest(session, campaign)
    if last is None or (campaign.segments < last.first_segment and not at_once):
        return True
    if last.finished_at is None or last.model_version != campaign.model_version:
        return False
    campaign.round = last.number
    return True


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> AnalyseOrder:
    this = session.get_one(RoundRow, (campaign.id, task.details["round"]))
    previous = session.get(RoundRow, (campaign.id, this.number - 1))
    if previous and previous.model_version != this.model_version:
        previous = None
    new = pieces.finished(campaign.id, range(previous.through + 1 if previous else 0, this.through + 1))
    spec = campaigns.spec_of(campaign)
    return AnalyseOrder(
        campaign_id=campaign.id,
        model_version=this.model_version,
        previous_blob=_blob(previous.number) if previous else None,
        new=[tuple(key) for key in session.execute(new)],
        settings=TrainingSettings(
            features=campaigns.features_of(campaign),
            lag=campaigns.lag_frames(campaign),
            n_states=spec.model.n_states,
            max_frames=_sample_frames(campaign),
            random_seed=int(
                np.random.default_rng([spec.sampling.random_seed or 0, this.number, 1]).integers(2**31)
            ),
            insist=spec.sampling.budget == 0 and bool(spec.model.lag or spec.model.n_states),
        ),
    )


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    this = session.get_one(RoundRow, (campaign.id, task.details["round"]))
    analysed = Analysis.unpack(result)
    this.findings = analysed.findings.model_dump(mode="json")
    this.seconds, this.finished_at = task.seconds, task.finished_at
    blobs.put(session, campaign.id, _blob(this.number), result)
    blobs.put(session, campaign.id, f"model-{this.number}", analysed.frontier.saved_model or b"")


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    session.delete(session.get_one(RoundRow, (campaign.id, task.details["round"])))
    campaigns.fail(campaign, failure)


def _sample_frames(campaign: CampaignRow) -> int:
    frame_bytes = 4 * (campaign.feature_count or 1)
    if campaigns.spec_of(campaign).sampling.budget == 0:
        return ANALYSIS_ONLY_BYTES // frame_bytes
    return min(SAMPLE_FRAMES, SAMPLE_BYTES // frame_bytes)


def _blob(number: int) -> str:
    return f"analysis-{number}"
