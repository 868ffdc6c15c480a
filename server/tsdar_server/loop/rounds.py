"""Rounds: when to retrain, on what, and from which segment on the new model seeds."""

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.chart import Chart
from tsdar.findings import Analysis, Findings, TrainingSettings
from tsdar.frontier import Frontier
from tsdar.shares import Allowances, Shares
from tsdar.trained_model import TrainedModel
from tsdar_server import campaigns, storage, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, RoundRow, TaskRow
from tsdar_server.loop import lineage, recall
from tsdar_server.loop.ancestry import ancestry
from tsdar_server.loop.pace import Pace
from tsdar_worker.messages import AnalyseOrder, Failure

# The training sample: small while slots wait for it, and all that fits where analysis is the only job.
SAMPLE_FRAMES, SAMPLE_BYTES = 100_000, 256 * 2**20
ANALYSIS_ONLY_BYTES = 2 * 2**30
SURPRISING_VISITS, SURPRISING_GROWTH = 40, 5  # the growth is beyond that of all the data
LEAST_GROWTH = 0.1


def latest(session: Session, campaign: CampaignRow, finished: bool = False) -> RoundRow | None:
    query = select(RoundRow).filter_by(campaign_id=campaign.id).order_by(RoundRow.number.desc()).limit(1)
    return session.scalar(query.where(RoundRow.finished_at.is_not(None)) if finished else query)


def analysis(session: Session, campaign: CampaignRow, number: int) -> Analysis:
    return Analysis.unpack(blobs.get(session, campaign.id, _blob(number)))


def saved_model(session: Session, campaign: CampaignRow, number: int) -> bytes | None:
    return blobs.find(session, campaign.id, f"model-{number}")


def adopted(session: Session, campaign: CampaignRow) -> RoundRow:
    return session.get_one(RoundRow, (campaign.id, campaign.round))


def findings(row: RoundRow) -> Findings:
    return Findings.model_validate(row.findings)


def model(session: Session, campaign: CampaignRow, number: int) -> TrainedModel | None:
    saved = saved_model(session, campaign, number)
    return TrainedModel.from_bytes(saved) if saved else None


def chart(session: Session, campaign: CampaignRow, name: int | str) -> Chart | None:
    """That of a round, by its number, or one that flat walkers trimmed."""
    return Chart.unpack(packed) if (packed := blobs.find(session, campaign.id, f"chart-{name}")) else None


def allowances_of(campaign: CampaignRow) -> Allowances:
    """Plain dynamics is a baseline, so it measures only if it is told to."""
    sampling = campaigns.spec_of(campaign).sampling
    shares = sampling.shares
    if sampling.policy == "plain" and shares == Shares():
        shares = Shares(measure=0.0, explore=0.8)
    return shares.allowances(campaigns.schedule_of(campaign).budget_frames)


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


def due(session: Session, campaign: CampaignRow, pace: Pace, frontier: Frontier | None) -> bool:
    """Retraining is dear, so it waits for the data to grow: but by no more than a sample, to stay bounded."""
    last = latest(session, campaign)
    if last is not None and last.number != campaign.round:
        return False
    analysed = last.frames if last else 0
    gap = min(pace.frames_between_rounds(analysed), _sample_frames(campaign))
    if _ends_head_start(campaign, analysed):
        gap = 0
    elif frontier and _surprised(session, campaign, frontier):
        gap = min(gap, analysed * LEAST_GROWTH)
    # So near the end, a new model would seed too little to pay for itself. The last round follows anyway.
    worthwhile = pace.budget_frames - campaign.planned_frames > gap / 2
    return worthwhile and campaign.taken_frames - analysed >= gap


def ends_head_start(session: Session, campaign: CampaignRow) -> bool:
    """Whether shots and flat walkers are waiting for the next round's chart."""
    return _ends_head_start(campaign, campaign.taken_frames - unanalysed_frames(session, campaign))


def _ends_head_start(campaign: CampaignRow, analysed_frames: int) -> bool:
    return analysed_frames < allowances_of(campaign).head_start <= campaign.taken_frames


def _surprised(session: Session, campaign: CampaignRow, frontier: Frontier) -> bool:
    """Whether frames have piled up in a microstate that was empty, or nearly, at the last round: a new basin."""
    if (packed := blobs.find(session, campaign.id, "visits")) is None:
        return False
    now, before = frontier.microstates.trained_visits, np.ones(len(frontier.microstates.visits))
    seen = np.frombuffer(packed)
    before[: len(seen)] += seen
    expected = before * now.sum() / seen.sum()
    return bool((now >= np.maximum(SURPRISING_VISITS, SURPRISING_GROWTH * expected)).any())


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
    details = {"round": new.number, "measured_from": _measured_from(session, campaign)}
    # Where no slot goes on simulating meanwhile, the round is the last, or follows a change of the model.
    details["recalling"] = delay == 0 and recall.is_measured_by_segments(session, campaign)
    session.add_all([new, TaskRow(kind="analyse", campaign=campaign, details=details)])


def _measured_from(session: Session, campaign: CampaignRow) -> int | None:
    """The segment at which measuring began, if it has: from then on the states are held."""
    walking = select(TaskRow.details).filter_by(campaign_id=campaign.id, kind="survey")
    details = session.scalar(walking.order_by(TaskRow.first_segment.desc()).limit(1))
    return details["since"] if details else None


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
    recalling = task.details.get("recalling", False)
    max_frames = _sample_frames(campaign, recalling)
    return AnalyseOrder(
        campaign_id=campaign.id,
        model_version=this.model_version,
        previous_blob=_blob(previous.number) if previous else None,
        new=[tuple(key) for key in session.execute(new)],
        recalled=recall.recalled(session, campaign, previous.through, max_frames)
        if recalling and previous
        else [],
        settings=TrainingSettings(
            features=campaigns.features_of(campaign),
            lag=campaigns.lag_frames(campaign),
            n_states=spec.model.n_states,
            max_frames=max_frames,
            random_seed=int(
                np.random.default_rng([spec.sampling.random_seed or 0, this.number, 1]).integers(2**31)
            ),
            frame_interval_ps=campaigns.time_ps(campaign, 1),
            ancestry=ancestry(session, campaign, this.first_segment),
            measured_from=task.details.get("measured_from"),
            insist=spec.sampling.budget == 0 and bool(spec.model.lag or spec.model.n_states),
        ),
    )


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    this = session.get_one(RoundRow, (campaign.id, task.details["round"]))
    analysed = Analysis.unpack(result)
    found = analysed.findings
    if analysed.chart:
        blobs.put(session, campaign.id, f"chart-{this.number}", analysed.chart.pack())
        for barrier in found.transition_states:
            origins = (
                lineage.last_in_a_core(session, campaign, analysed.chart, (f.segment, f.frame))
                for f in barrier.frames
            )
            barrier.crossings = len(set(origins))
    this.findings = found.model_dump(mode="json")
    blobs.replace(
        session, campaign.id, "visits", analysed.frontier.microstates.trained_visits.astype(float).tobytes()
    )
    this.seconds, this.finished_at = task.seconds, task.finished_at
    blobs.put(session, campaign.id, _blob(this.number), result)
    blobs.put(session, campaign.id, f"model-{this.number}", analysed.frontier.saved_model or b"")


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    session.delete(session.get_one(RoundRow, (campaign.id, task.details["round"])))
    campaigns.fail(campaign, failure)


def _sample_frames(campaign: CampaignRow, recalling: bool = False) -> int:
    frame_bytes = 4 * (campaign.feature_count or 1)
    if campaigns.spec_of(campaign).sampling.budget == 0:
        return ANALYSIS_ONLY_BYTES // frame_bytes
    if recalling:
        return min(recall.RECALLED_FRAMES, ANALYSIS_ONLY_BYTES // frame_bytes)
    return min(SAMPLE_FRAMES, SAMPLE_BYTES // frame_bytes)


def _blob(number: int) -> str:
    return f"{storage.ANALYSIS}{number}"
