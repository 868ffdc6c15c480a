"""What must be in place before any segment: the system, the features, and equilibrated starts."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.spec import ModelSpec
from tsdar.units import TIME
from tsdar_server import campaigns
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, SegmentRow, TaskRow
from tsdar_worker.messages import (
    Equilibrated,
    EquilibrateOrder,
    Failure,
    Featurised,
    FeaturiseOrder,
    Snapshot,
)


def ready(session: Session, campaign: CampaignRow, slots: int) -> bool:
    """Whether sampling can go on. If not, the task that it needs is under way."""
    if (system := campaign.system) is None:
        return True
    if system.status == "failed":
        campaigns.fail(campaign, Failure(message=system.error or "", bad_input=system.bad_input))
    if system.status != "ready":
        return False

    if campaigns.lacks_its_features(campaign):
        # Tasks that are under way still use the old features. Imports are held back while there are none.
        pending = campaigns.pending_tasks(session, campaign)
        if all(task.kind == "import" and campaign.features is None for task in pending):
            campaigns.check_settings(campaign)
            campaign.features, campaign.round = None, 0
            campaign.model_version += 1
            session.add(TaskRow(kind="featurise", campaign=campaign, details=campaign.spec["model"]))
        return False

    if campaign.equilibration is None and campaigns.spec_of(campaign).sampling.budget != 0:
        # After any import, which may settle the frame interval.
        if not campaigns.pending_tasks(session, campaign):
            session.add(TaskRow(kind="equilibrate", campaign=campaign, details={"slots": slots}))
        return False
    return True


def featurise_order(session: Session, task: TaskRow, campaign: CampaignRow) -> FeaturiseOrder:
    segments = session.scalars(select(SegmentRow).filter_by(campaign_id=campaign.id, status="finished")).all()
    assert campaign.system_id is not None
    return FeaturiseOrder(
        campaign_id=campaign.id,
        system_id=campaign.system_id,
        model=ModelSpec.read(task.details),
        stored=[tuple(key) for key in session.execute(pieces.finished(campaign.id))],
        parents=[segment.parent for segment in segments if segment.parent],
    )


def commit_features(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    features = Featurised.unpack(result).features
    campaign.features = {"request": task.details["features"], "definition": features.model_dump(mode="json")}
    campaign.feature_count = len(features.names)


def equilibrate_order(session: Session, task: TaskRow, campaign: CampaignRow) -> EquilibrateOrder:
    features = campaigns.features_of(campaign)
    assert campaign.system_id is not None and features is not None
    return EquilibrateOrder(
        features=features,
        system_id=campaign.system_id,
        spec=campaigns.spec_of(campaign),
        frame_interval_ps=campaign.frame_interval_ps,
        slots=task.details["slots"],
    )


def commit_equilibration(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    equilibrated = Equilibrated.unpack(result)
    for index, start in enumerate(equilibrated.starts):
        blobs.put(session, campaign.id, f"start-{index}", start.pack())
    campaign.equilibration = equilibrated.summary.model_dump()
    campaign.frame_interval_ps = campaign.frame_interval_ps or equilibrated.frame_interval_ps
    if (sampling := campaign.spec["sampling"])["budget"] is None:
        campaign.spec = campaign.spec | {
            "sampling": sampling | {"budget": TIME.write(equilibrated.budget_ps)}
        }


def starting_structure(session: Session, campaign: CampaignRow, index: int) -> Snapshot:
    return Snapshot.unpack(blobs.get(session, campaign.id, f"start-{index}"))


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    campaigns.fail(campaign, failure)
