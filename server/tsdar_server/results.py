"""Assemble the results document from a campaign's latest finished round and its survey."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from itertools import chain, permutations
from typing import Any

from sqlalchemy.orm import Session

from tsdar.conclusions import Barrier
from tsdar.estimates import Passage
from tsdar.findings import Findings, FoundFrame
from tsdar.plan import plan_dynamics
from tsdar.results import (
    Estimate,
    Provenance,
    Results,
    State,
    Transition,
    TransitionFrame,
    TransitionPath,
    TransitionState,
)
from tsdar.steering_spec import START
from tsdar.survey import ExamplePath
from tsdar.units import GAS_CONSTANT, TIME, format_time
from tsdar_server import campaigns, conclusions, frames, progress, systems
from tsdar_server.db.tables import CampaignRow, SegmentRow
from tsdar_server.loop import rounds, steering, surveys

NO_TEMPERATURE = (
    "Barriers are null in kJ/mol because the temperature is not known. Give dynamics.temperature "
    "(--temperature of tsdar analyze)."
)


def results(session: Session, campaign: CampaignRow) -> Results:
    last = rounds.latest(session, campaign, finished=True)
    concluded = conclusions.of(session, campaign)
    findings, estimates, survey = concluded.findings, concluded.estimates, concluded.survey
    names = steering.focus(session, campaign, last.number).names if last else {}
    kt = _kt_kj_mol(campaign)
    imported = campaigns.finished_imports(campaign).order_by(SegmentRow.number)
    sources = {row.number: row.source for row in session.scalars(imported) if row.source}

    def reported(found: FoundFrame, stem: str) -> dict[str, Any]:
        structure = campaign.system and f"{stem}.{frames.default_format(session, campaign)}"
        fields = found.model_dump(exclude={"whole"}) | {"structure": structure}
        if campaign.system and campaign.system.spec["model"]:
            x, y, _ = frames.stored_frame(session, campaign, found.segment, found.frame).positions[0].tolist()
            fields["position"] = (round(x, 6), round(y, 6))
        return fields

    notes = progress.setup_notes(campaign) + [note for source in sources.values() for note in source["notes"]]
    notes += findings.notes + concluded.notes
    if kt is None and any(passage.barrier_kt for passage in estimates.passages):
        notes.append(NO_TEMPERATURE)
    if last and last.frames < campaign.frames:
        notes.append(f"The states come from the first {format_time(last.simulated_ps)}.")
    if campaign.failed_segments:
        notes.append(
            f"{campaign.failed_segments} of {campaign.segments} segments failed, and are not in the data."
        )
    if campaign.error:
        notes.append(f"The campaign failed. {campaign.error}")
    features = campaigns.features_of(campaign)
    populations = estimates.populations or [None] * len(findings.states)
    passages = estimates.passages or [
        Passage(source=i, target=j) for i, j in permutations(range(len(findings.states)), 2)
    ]
    return Results(
        name=campaign.spec["name"],
        **campaigns.totals(campaign),
        rounds=last.number if last else 0,
        stop_reason=campaign.stop_reason,
        spent_ps=_spent_ps(session, campaign),
        convergence=concluded.checks,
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
        kt_kj_mol=kt,
        states=[
            State(id=i, name=names.get(i), population=populations[i], **reported(found, f"states/state-{i}"))
            for i, found in enumerate(findings.states)
        ],
        transitions=[
            Transition(
                source=p.source, target=p.target, mfpt_ps=p.mfpt_ps, barrier_kj_mol=_scaled(p.barrier_kt, kt)
            )
            for p in passages
        ],
        transition_states=[
            _transition_state(barrier, survey.paths if survey else [], reported)
            for barrier in concluded.barriers
        ],
        profiles=estimates.profiles,
        markov_model=findings.estimates and findings.estimates.markov_model,
    )


def _transition_state(
    barrier: Barrier, paths: list[ExamplePath], reported: Callable[[FoundFrame, str], dict[str, Any]]
) -> TransitionState:
    name = "{}-{}".format(*barrier.pair)
    return TransitionState(
        between=barrier.pair,
        committor=barrier.mean,
        committor_spread=barrier.spread,
        committor_histogram=list(barrier.histogram),
        ensemble_verified=barrier.ensemble_verified,
        boltzmann_weighted=barrier.weighted,
        crossings=barrier.crossings,
        frames=[
            TransitionFrame(
                committor=frame.committor,
                verified=frame.verified,
                **reported(frame.found, f"transition-states/ts-{name}-{rank:02d}"),
            )
            for rank, frame in enumerate(barrier.frames, 1)
        ],
        paths=[
            TransitionPath(
                segment=path.segment,
                duration_ps=path.duration_ps,
                trajectory=f"paths/path-{name}-{rank:02d}.xtc",
            )
            for rank, path in enumerate((path for path in paths if path.pair == barrier.pair), 1)
        ],
    )


def _kt_kj_mol(campaign: CampaignRow) -> float | None:
    """A model potential's unit of energy is written kJ/mol. Imports have no default temperature."""
    dynamics = campaigns.spec_of(campaign).dynamics
    if campaign.system and campaign.system.traits:
        traits = systems.traits(campaign.system)
        if traits.settings.model:
            return traits.settings.kT
        if campaign.equilibration:
            return GAS_CONSTANT * (plan_dynamics(dynamics, traits).temperature or 0)
    return dynamics.temperature and GAS_CONSTANT * dynamics.temperature


def _scaled(estimate: Estimate | None, factor: float | None) -> Estimate | None:
    if estimate is None or factor is None:
        return None
    return estimate.model_copy(
        update={end: factor * getattr(estimate, end) for end in ("value", "low", "high")}
    )


def _spent_ps(session: Session, campaign: CampaignRow) -> dict[str, float]:
    """Tasks that are under way count with all that was set aside for them."""
    survey = surveys.stored(session, campaign)
    verifying, measuring = (survey.spent[job] if survey else 0 for job in ("refine", "measure"))
    spent = {
        "sampling": campaign.planned_frames - verifying - measuring,
        "verifying": verifying,
        "measuring": measuring,
    }
    return {job: campaigns.time_ps(campaign, frames) for job, frames in spent.items()}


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
            length_ps = campaign.equilibration["length_ps"]
            used["dynamics"] = plan_dynamics(spec.dynamics, traits).as_used(spec.dynamics, length_ps)
            if spec.sampling.budget:
                used["sampling"]["segment_length"] = written(
                    campaigns.schedule_of(campaign).frames_per_segment
                )
    for each in chain(used["steering"]["bounds"], *used["steering"]["states"].values()):
        if each.get("structure", START) != START:
            each["structure"] = f"SHA-256 {sha256(each['structure'].encode()).hexdigest()}"
    tables = ("system", "dynamics", "sampling", "model", "steering", "mechanism")
    return {table: used[table] for table in tables if any(used.get(table, {}).values())}


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("tsdar", "openmm", "torch", "mdtraj", "numpy")}
