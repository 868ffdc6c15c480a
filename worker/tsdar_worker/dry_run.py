"""A dry run: everything that a campaign does before its first segment, briefly, and what it would cost."""

import os

from tsdar.plan import plan_dynamics, plan_schedule
from tsdar.records import Record
from tsdar.spec import CampaignFile
from tsdar.units import TIME
from tsdar_worker.course import set_course
from tsdar_worker.devices import Device
from tsdar_worker.engine import Engine
from tsdar_worker.messages import PrepareOrder, SegmentOrder
from tsdar_worker.recorder import Recorder
from tsdar_worker.segment_run import SegmentRun
from tsdar_worker.tasks.equilibrate import budget_of, minimised, refusing_blow_ups, trial_speed
from tsdar_worker.tasks.featurise import features_for
from tsdar_worker.tasks.prepare import prepare_here
from tsdar_worker.traits import traits_of

MINIMISATION_ITERATIONS = 50
TRIAL_S = 1.0
TRIAL_FRAMES = 50
ROW_BYTES = 400  # a segment's records in the database


class CheckOrder(Record):
    spec: CampaignFile
    cores: int
    gpu: bool


class Checked(Record):
    atoms: int
    solute_atoms: int
    starting_structures: int
    potential_energy_kj_mol: float | None
    features: str
    platform: str
    slots: int
    ns_per_day: float  # of all slots, from timing one
    budget_ps: float
    hours: float  # equilibration included
    disk_bytes: int
    settings: dict[str, dict]
    notes: list[str]


def check_here(packed_order: bytes) -> Checked:
    """Check the files in the working directory."""
    order = CheckOrder.unpack(packed_order)
    spec, slots = order.spec, 1 if order.gpu else order.cores
    if not order.gpu:
        Device().apply_to(os.environ)
    prepared = prepare_here(
        PrepareOrder(system_id="", spec=spec.system, topology_only=False, files=[]).pack()
    )
    traits = traits_of(prepared)
    dynamics = plan_dynamics(spec.dynamics, traits)
    features = features_for(prepared, spec.model.features)
    set_course(prepared, features, spec.steering)
    with refusing_blow_ups(dynamics):
        engine = Engine(prepared, dynamics)
        start = minimised(
            engine,
            engine.given[0],
            min(spec.dynamics.minimisation_steps, MINIMISATION_ITERATIONS),
            lambda: None,
        )
        slot_ns_per_day = trial_speed(engine, start, dynamics, TRIAL_S, lambda: None)
        budget_ps = budget_of(spec.sampling, slot_ns_per_day * slots)
        schedule = plan_schedule(spec, traits, budget_ps)
        # Frames one step apart take as much room as any others.
        frames = min(TRIAL_FRAMES, schedule.frames_per_segment)
        segment = SegmentOrder(number=0, random_seed=1, frames=frames, start=start, parent=None)
        run = SegmentRun(engine, Recorder(prepared.topology, features), segment, start)
        while not run.ended:
            run.advance(1, lambda: None)
        pieces = run.take_pieces()
        frame_bytes = (
            sum(len(piece.pack()) for piece in pieces) / frames + ROW_BYTES / schedule.frames_per_segment
        )

    equilibration_ps = schedule.equilibration_steps * dynamics.timestep
    serial_ps = budget_ps / slots + equilibration_ps * traits.starting_structures
    return Checked(
        atoms=traits.atoms,
        solute_atoms=traits.solute_atoms,
        starting_structures=traits.starting_structures,
        potential_energy_kj_mol=prepared.potential_energy_kj_mol,
        features=features.description,
        platform=engine.platform.name,
        slots=slots,
        ns_per_day=slot_ns_per_day * slots,
        budget_ps=budget_ps,
        hours=serial_ps / 1000 / slot_ns_per_day * 24,
        disk_bytes=round(frame_bytes * schedule.budget_frames),
        settings={
            "system": prepared.settings.model_dump(mode="json", exclude_none=True, exclude={"files"}),
            "dynamics": dynamics.as_used(spec.dynamics, equilibration_ps),
            "sampling": {
                "policy": spec.sampling.policy,
                "segment_length": TIME.write(schedule.frames_per_segment * schedule.frame_interval_ps),
                "frame_interval": TIME.write(schedule.frame_interval_ps),
                "budget": TIME.write(budget_ps),
            },
        },
        notes=prepared.notes,
    )
