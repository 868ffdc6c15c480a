"""Assemble the results document from a campaign's latest finished round."""

from functools import cache
from importlib.metadata import version
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.findings import Findings, FoundFrame
from tsdar.plan import plan_dynamics
from tsdar.results import Provenance, Results, State, Transition, TransitionFrame, TransitionState
from tsdar.units import TIME, format_time
from tsdar_server import campaigns, frames, progress, systems
from tsdar_server.db.tables import CampaignRow, SegmentRow
from tsdar_server.loop import rounds

NOT_MEASURED = (
    "Populations, passage times and barriers are null: this release does not reweight the frames, and a raw "
    "count of adaptively sampled or biased ones is not an equilibrium average."
)
NOT_VERIFIED = (
    "Committors are null, and no frame is verified: no shots have been run from the reported frames."
)


def results(session: Session, campaign: CampaignRow) -> Results:
    last = rounds.latest(session, campaign, finished=True)
    findings = (
        Findings.model_validate(last.findings) if last else Findings(notes=["No round has finished yet."])
    )
    imported = select(SegmentRow).filter_by(campaign_id=campaign.id, kind="imported", status="finished")
    sources = {
        row.number: row.source for row in session.scalars(imported.order_by(SegmentRow.number)) if row.source
    }

    def reported(found: FoundFrame, stem: str) -> dict[str, Any]:
        structure = campaign.system and f"{stem}.{frames.default_format(session, campaign)}"
        fields = found.model_dump(exclude={"whole"}) | {"structure": structure}
        if campaign.system and campaign.system.spec["model"]:
            x, y, _ = frames.stored_frame(session, campaign, found.segment, found.frame).positions[0].tolist()
            fields["position"] = (round(x, 6), round(y, 6))
        return fields

    notes = progress.setup_notes(campaign) + [note for source in sources.values() for note in source["notes"]]
    notes += findings.notes + [NOT_MEASURED] + ([NOT_VERIFIED] if findings.transition_states else [])
    if last and last.frames < campaign.frames:
        notes.append(f"The states come from the first {format_time(last.simulated_ps)}.")
    if campaign.failed_segments:
        notes.append(
            f"{campaign.failed_segments} of {campaign.segments} segments failed, and are not in the data."
        )
    if campaign.error:
        notes.append(f"The campaign failed. {campaign.error}")
    features = campaigns.features_of(campaign)
    pairs = [barrier.between for barrier in findings.transition_states]
    return Results(
        name=campaign.spec["name"],
        **campaigns.totals(campaign),
        rounds=last.number if last else 0,
        stop_reason=campaign.stop_reason,
        notes=notes,
        provenance=Provenance(
            settings=_settings_as_used(campaign, findings),
            platform=campaign.equilibration["platform"] if campaign.equilibration else None,
            features=features.description if features else None,
            vamp2=findings.vamp2,
            files=list(campaign.system.files) if campaign.system else [],
            imported={number: source["file"]["name"] for number, source in sources.items()},
            versions=_versions(),
        ),
        states=[
            State(id=i, **reported(found, f"states/state-{i}")) for i, found in enumerate(findings.states)
        ],
        transitions=[Transition(source=i, target=j) for pair in pairs for i, j in (pair, pair[::-1])],
        transition_states=[
            TransitionState(
                between=barrier.between,
                frames=[
                    TransitionFrame(
                        **reported(found, "transition-states/ts-{}-{}-{:02d}".format(*barrier.between, rank))
                    )
                    for rank, found in enumerate(barrier.frames, 1)
                ],
            )
            for barrier in findings.transition_states
        ],
    )


def _settings_as_used(campaign: CampaignRow, findings: Findings) -> dict[str, Any]:
    def written(frames: int) -> str:
        return TIME.write(campaigns.time_ps(campaign, frames))

    spec = campaigns.spec_of(campaign)
    used = spec.model_dump(mode="json", exclude={"name", "dynamics"}, exclude_none=True)
    if campaign.frame_interval_ps:
        used["sampling"]["frame_interval"] = written(1)
    if findings.lag:
        used["model"] |= {"n_states": len(findings.states), "lag": written(findings.lag)}
    if campaign.system and campaign.system.traits:
        traits = systems.traits(campaign.system)
        used["system"] = traits.settings.model_dump(mode="json", exclude_none=True, exclude={"files"})
        if campaign.equilibration:
            used["dynamics"] = plan_dynamics(spec.dynamics, traits).model_dump(mode="json", exclude_none=True)
            used["dynamics"]["equilibration"] = TIME.write(campaign.equilibration["length_ps"])
            if spec.sampling.budget:
                used["sampling"]["segment_length"] = written(
                    campaigns.schedule_of(campaign).frames_per_segment
                )
    return {table: used[table] for table in ("system", "dynamics", "sampling", "model") if table in used}


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("tsdar", "openmm", "torch", "mdtraj", "numpy")}
