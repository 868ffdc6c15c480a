"""A campaign's life: start, change, pause, resume, cancel, fail, delete."""

import json
import secrets
from functools import lru_cache
from typing import Any

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session, object_session

from tsdar.errors import InputError
from tsdar.features import FeatureSet
from tsdar.plan import Schedule, SystemTraits, plan_dynamics, plan_schedule
from tsdar.policies import find_policy
from tsdar.schemas import CampaignChange
from tsdar.spec import CampaignSpec, whole_multiple
from tsdar_server import mechanism_settings, steering_settings, systems
from tsdar_server.db import blobs
from tsdar_server.db.tables import CampaignRow, RoundRow, SegmentRow, SystemRow, TaskRow
from tsdar_server.errors import Conflict, NotFound
from tsdar_worker.messages import Failure

# Kinds of task that stand outside the loop, and run whatever the campaign's status.
ON_REQUEST = ("mechanism",)


def start(session: Session, system: SystemRow | None, given: CampaignSpec) -> CampaignRow:
    """A campaign on a system that is still being prepared waits for it."""
    if system is not None and system.status == "failed":
        raise Conflict(f"System {system.id} could not be prepared: {system.error}")
    spec = given.model_dump(mode="json", include=set(CampaignSpec.model_fields))
    if given.sampling.random_seed is None:
        spec["sampling"]["random_seed"] = secrets.randbelow(2**31)
    campaign = CampaignRow(system=system, spec=spec, frame_interval_ps=given.sampling.frame_interval)
    check_settings(campaign)
    session.add(campaign)
    session.flush()
    return campaign


def check_settings(campaign: CampaignRow) -> None:
    """Refuse settings that do not suit the system, or the frames already stored."""
    spec = spec_of(campaign)
    find_policy(spec.sampling.policy)
    lag_frames(campaign)
    mechanism_settings.check(campaign)
    steering_settings.course_of(campaign)
    if spec.model.lag and campaign.skipped_frames and (session := object_session(campaign)):
        for spacing in {segment.spacing for segment in session.scalars(finished_imports(campaign))}:
            whole_multiple(
                "model.lag", spec.model.lag, "the imported frames' interval", time_ps(campaign, spacing)
            )
    if campaign.system and lacks_its_features(campaign):
        _check_features_can_change(campaign)
    if spec.sampling.budget == 0:
        return
    if campaign.system is None:
        raise InputError("A campaign of feature arrays has no system to simulate, so its budget stays 0.")
    if campaign.system.status == "ready":
        plan_dynamics(spec.dynamics, systems.traits(campaign.system))
        if spec.sampling.budget:
            schedule_of(campaign)


def lacks_its_features(campaign: CampaignRow) -> bool:
    return campaign.features is None or campaign.features["request"] != campaign.spec["model"]["features"]


def _check_features_can_change(campaign: CampaignRow) -> None:
    session = object_session(campaign)
    imports = session.scalars(finished_imports(campaign)).all() if session else []
    if any(segment.source and segment.source["file"]["path"] for segment in imports):
        raise InputError("These trajectories were read in place. Run tsdar analyze again, with --features.")


def find(session: Session, campaign_id: str) -> CampaignRow:
    if (campaign := session.get(CampaignRow, campaign_id)) is None:
        raise NotFound(f"There is no campaign {campaign_id}.")
    return campaign


def spec_of(campaign: CampaignRow) -> CampaignSpec:
    return _read_spec(json.dumps(campaign.spec))


@lru_cache(maxsize=256)
def _read_spec(text: str) -> CampaignSpec:
    """The loop asks a dozen times for each segment."""
    return CampaignSpec.read(json.loads(text))


def schedule_of(campaign: CampaignRow) -> Schedule:
    assert campaign.system is not None
    return _schedule(
        json.dumps(campaign.spec), json.dumps(campaign.system.traits), campaign.frame_interval_ps
    )


@lru_cache(maxsize=256)
def _schedule(spec_text: str, traits_text: str, frame_interval_ps: float | None) -> Schedule:
    spec, traits = _read_spec(spec_text), SystemTraits.model_validate_json(traits_text)
    assert spec.sampling.budget
    return plan_schedule(spec, traits, spec.sampling.budget, frame_interval_ps)


def features_of(campaign: CampaignRow) -> FeatureSet | None:
    return FeatureSet.model_validate(campaign.features["definition"]) if campaign.features else None


def lag_frames(campaign: CampaignRow) -> int | None:
    lag = spec_of(campaign).model.lag
    if lag is None or campaign.frame_interval_ps is None:
        return None
    return whole_multiple("model.lag", lag, "the frame interval", campaign.frame_interval_ps)


def time_ps(campaign: CampaignRow, frames: int) -> float:
    return round(frames * (campaign.frame_interval_ps or 0), 9)


def totals(campaign: CampaignRow) -> dict[str, Any]:
    return {
        "frames": campaign.frames,
        "simulated_ps": time_ps(campaign, campaign.frames + campaign.skipped_frames + campaign.probe_frames),
        "imported_ps": time_ps(campaign, campaign.imported_frames + campaign.skipped_frames),
    }


def over_disk_limit(campaign: CampaignRow) -> bool:
    limit = campaign.spec["sampling"].get("disk_limit")
    return limit is not None and campaign.stored_bytes >= limit


def finished_rounds(campaign: CampaignRow) -> Select:
    return select(RoundRow).filter_by(campaign_id=campaign.id).where(RoundRow.finished_at.is_not(None))


def finished_imports(campaign: CampaignRow) -> Select:
    return select(SegmentRow).filter_by(campaign_id=campaign.id, kind="imported", status="finished")


def pending_tasks(session: Session, campaign: CampaignRow) -> list[TaskRow]:
    """Those of the loop."""
    return list(session.scalars(_pending(campaign).where(TaskRow.kind.not_in(ON_REQUEST))))


def _pending(campaign: CampaignRow) -> Select:
    return select(TaskRow).filter_by(campaign_id=campaign.id, status="pending", position=None)


def change(campaign: CampaignRow, change: CampaignChange) -> None:
    _require(campaign, "changed", "running", "paused", "finished", "failed")
    before = spec_of(campaign).model_dump(mode="json")  # with the settings that are newer than the campaign
    given = change.model_dump(mode="json", exclude_unset=True)
    sampling = {key: value for key, value in (given.get("sampling") or {}).items() if value is not None}
    after = before | {
        "name": given.get("name") or before["name"],
        "sampling": before["sampling"] | sampling,
        "model": before["model"] | (given.get("model") or {}),
    }
    after |= {table: given[table] for table in ("mechanism", "steering") if given.get(table) is not None}
    spec = CampaignSpec.read(after)
    if spec.sampling.budget == 0 and campaign.equilibration and spec_of(campaign).sampling.budget:
        raise InputError(
            "sampling.budget: 0 means that nothing is simulated, and this campaign has begun to. "
            "To stop it, pause it or give a budget that it has spent."
        )
    campaign.spec = spec.model_dump(mode="json")
    check_settings(campaign)
    if campaign.spec["model"] != before["model"]:
        campaign.model_version += 1
    if campaign.status in ("finished", "failed") and campaign.spec | {"name": ""} != before | {"name": ""}:
        resume(campaign)


def pause(campaign: CampaignRow) -> None:
    _require(campaign, "paused", "running", "paused")
    campaign.status = "paused"


def resume(campaign: CampaignRow) -> None:
    _require(campaign, "resumed", "running", "paused", "finished", "failed")
    campaign.status, campaign.stop_reason, campaign.error, campaign.bad_input = "running", None, None, False
    if campaign.system and (session := object_session(campaign)):
        systems.retry(session, campaign.system)


def cancel(campaign: CampaignRow) -> None:
    _require(campaign, "cancelled", "running", "paused", "cancelled")
    campaign.status = campaign.stop_reason = "cancelled"
    if session := object_session(campaign):
        for task in pending_tasks(session, campaign):
            task.status = "cancelled"
            blobs.remove(session, task.id)
        unfinished = update(SegmentRow).filter_by(campaign_id=campaign.id, status="pending")
        session.execute(unfinished.values(status="cancelled"))


def fail(campaign: CampaignRow, failure: Failure) -> None:
    if campaign.status != "cancelled":
        campaign.status = campaign.stop_reason = "failed"
        campaign.error, campaign.bad_input = failure.message, failure.bad_input


def remove(session: Session, campaign: CampaignRow) -> None:
    for owner in (campaign.id, *(task.id for task in session.scalars(_pending(campaign)))):
        blobs.remove(session, owner)
    session.execute(delete(CampaignRow).filter_by(id=campaign.id))


def _require(campaign: CampaignRow, action: str, *statuses: str) -> None:
    if campaign.status not in statuses:
        raise Conflict(f"The campaign is {campaign.status}, so it cannot be {action}.")
