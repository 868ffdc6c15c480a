"""How far a campaign has come, as the API shows it."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tsdar import schemas
from tsdar.findings import Findings
from tsdar_server import campaigns, systems
from tsdar_server.controller import Controller
from tsdar_server.db.tables import CampaignRow, RoundRow, SegmentRow, TaskRow
from tsdar_server.loop import rounds
from tsdar_worker.messages import DYNAMICS

RECENT_TASKS = 40
STAGES = {
    "equilibrate": "equilibrating",
    "survey": "measuring",
    "shoot": "verifying",
    "simulate": "sampling",
    "import": "importing",
    "analyse": "analysing",
}


def describe_campaign(session: Session, campaign: CampaignRow, controller: Controller) -> schemas.Campaign:
    spec = campaigns.spec_of(campaign)
    last = rounds.latest(session, campaign, finished=True)
    running = campaign.status == "running"
    ps_per_s = _recent_speed(session, campaign, controller.started_at) if running else None
    left_ps = max(
        (spec.sampling.budget or 0)
        - campaigns.time_ps(campaign, campaign.frames + campaign.probe_frames - campaign.imported_frames),
        0,
    )
    stored = ("id", "system_id", "status", "error", "bad_input", "stop_reason", "frame_interval_ps")
    return schemas.Campaign.model_validate(
        {name: getattr(campaign, name) for name in (*stored, "failed_segments", "stored_bytes", "created_at")}
        | {
            "name": spec.name,
            "stage": _stage(session, campaign) if running else None,
            "stalled": controller.stalled if running else None,
            "delayed": _delay(session, campaign, controller) if running else None,
            "rounds": last.number if last else 0,
            "n_states": describe_round(campaign, last).n_states if last else None,
            **campaigns.totals(campaign),
            "budget_ps": spec.sampling.budget,
            "ns_per_day": ps_per_s and ps_per_s * 86.4,
            "seconds_left": ps_per_s and left_ps / ps_per_s,
            "settings": spec,
            "notes": setup_notes(campaign),
        }
    )


def setup_notes(campaign: CampaignRow) -> list[str]:
    notes = systems.traits(campaign.system).notes if campaign.system and campaign.system.traits else []
    return notes + (campaign.equilibration["notes"] if campaign.equilibration else [])


def describe_round(campaign: CampaignRow, row: RoundRow) -> schemas.Round:
    findings = Findings.model_validate(row.findings)
    return schemas.Round.model_validate(
        {name: getattr(row, name) for name in ("number", "frames", "simulated_ps", "seconds", "finished_at")}
        | {
            "n_states": len(findings.states) or None,
            "transition_states": [barrier.between for barrier in findings.transition_states],
            "vamp2": findings.vamp2,
            "lag_ps": findings.lag and campaigns.time_ps(campaign, findings.lag),
            "notes": findings.notes,
        }
    )


def describe_segment(row: SegmentRow) -> schemas.Segment:
    stored = ("number", "kind", "status", "round", "ood_score", "reason", "random_seed", "attempt", "error")
    return schemas.Segment.model_validate(
        {name: getattr(row, name) for name in stored}
        | {
            "frames": row.frames if row.status == "finished" else 0,
            "length_ps": row.probe and row.probe.get("length_ps"),
            "parent": row.parent and {"segment": row.parent_segment, "frame": row.parent_frame},
            "file": row.source and row.source["file"]["name"],
            "origin": row.source and row.source["origin"],
            "notes": row.source["notes"] if row.source else [],
        }
    )


def _stage(session: Session, campaign: CampaignRow) -> str:
    kinds = set(
        session.scalars(
            select(TaskRow.kind)
            .filter_by(campaign_id=campaign.id, status="pending", position=None)
            .distinct()
        )
    )
    return next(
        (stage for kind, stage in STAGES.items() if kind in kinds),
        "analysing" if campaign.frames else "preparing",
    )


def _delay(session: Session, campaign: CampaignRow, controller: Controller) -> str | None:
    query = select(TaskRow.kind, TaskRow.error).filter_by(
        campaign_id=campaign.id, status="pending", position=None
    )
    if retried := session.execute(query.where(TaskRow.error.is_not(None)).limit(1)).first():
        message = retried.error.partition("\n\n")[0]
        return f"A task ({retried.kind}) failed, and is being tried again. {message}"
    return controller.delay_of(campaign.id, not campaign.system or campaign.system.status == "ready")


def _recent_speed(session: Session, campaign: CampaignRow, since: float) -> float | None:
    """Simulated picoseconds per second of wall time, analysis included. A stop before `since` is not slowness."""
    recent = (
        select(TaskRow.frames, TaskRow.finished_at, TaskRow.seconds)
        .filter_by(campaign_id=campaign.id, status="finished")
        .where(TaskRow.kind.in_(DYNAMICS))
        .where(TaskRow.position > campaign.taken - RECENT_TASKS, TaskRow.finished_at > since)
        .subquery()
        .c
    )
    span = func.max(recent.finished_at) - func.min(recent.finished_at - recent.seconds)
    frames, seconds = session.execute(select(func.sum(recent.frames), span)).one()
    return campaigns.time_ps(campaign, int(frames)) / seconds if frames and seconds else None
