"""Minimise and equilibrate a campaign's starting structures, once. None of it counts as data."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from tsdar.errors import InputError
from tsdar.plan import Dynamics, plan_dynamics, plan_schedule, relaxation_frames, usual_interval_ps
from tsdar.spec import SamplingSpec
from tsdar.units import format_time
from tsdar_worker.engine import BlowUp, Engine
from tsdar_worker.messages import Equilibrated, EquilibrateOrder, Equilibration, Snapshot
from tsdar_worker.recorder import Recorder
from tsdar_worker.tasks.simulate import engine_for
from tsdar_worker.traits import traits_of

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

UNBUDGETED_S = 3600
WATCHED_FRAMES = (40, 1000)  # fewest and most


def run(job: "Job", packed_order: bytes) -> Equilibrated:
    order = EquilibrateOrder.unpack(packed_order)
    spec, traits = order.spec, traits_of(job.system(order.system_id))
    dynamics = plan_dynamics(spec.dynamics, traits)
    random_seed = spec.sampling.random_seed or 0
    notes = []
    with refusing_blow_ups(dynamics):
        engine = engine_for(job, order.system_id, dynamics)
        starts = [
            minimised(engine, given, spec.dynamics.minimisation_steps, job.pulse) for given in engine.given
        ]
        ns_per_day = trial_speed(engine, starts[0], dynamics, 0.1, job.pulse)
        budget_ps = budget_of(spec.sampling, ns_per_day * order.slots)
        if spec.sampling.budget is None:
            lasting = "the wall time" if spec.sampling.wall_time else "an hour"
            notes.append(
                f"No budget was given, so it is {format_time(budget_ps)}: about {lasting} on this hardware."
            )
        schedule = plan_schedule(spec, traits, budget_ps, order.frame_interval_ps)
        steps = schedule.equilibration_steps
        # The second half of the first start's equilibration shows how fast the features move.
        stride = max(round(usual_interval_ps(traits) / dynamics.timestep), 1, steps // 2 // WATCHED_FRAMES[1])
        watched = steps // 2 // stride
        if order.frame_interval_ps or watched < WATCHED_FRAMES[0]:
            watched = 0
        starts[0] = engine.equilibrate(starts[0], random_seed, steps - watched * stride, job.pulse)
        if watched:
            recorder, features = Recorder(job.system(order.system_id).topology, order.features), []
            for _ in range(watched):
                starts[0] = engine.advance(stride, job.pulse)
                features.append(recorder.features_of(starts[0]))
            engine.check_intact(starts[0].positions)
            relaxation_ps = relaxation_frames(np.array(features)) * stride * dynamics.timestep
            schedule = plan_schedule(spec, traits, budget_ps, relaxation_ps=relaxation_ps)
            notes.append(
                f"The features relaxed in about {format_time(relaxation_ps)}, "
                f"and frames are {format_time(schedule.frame_interval_ps)} apart."
            )
        starts[1:] = [
            engine.equilibrate(start, random_seed + i, steps, job.pulse)
            for i, start in enumerate(starts[1:], 1)
        ]
    length_ps = schedule.equilibration_steps * dynamics.timestep
    conditions = ", ".join(f"{key} {value}" for key, value in dynamics.model_dump(exclude_none=True).items())
    notes.append(f"Dynamics on OpenMM's {engine.platform.name} platform: {conditions}.")
    if length_ps:
        notes.append(f"Each start was equilibrated for {format_time(length_ps)}, outside the budget.")
    summary = Equilibration(
        platform=engine.platform.name, ns_per_day=ns_per_day, length_ps=length_ps, notes=notes
    )
    return Equilibrated(
        starts=starts, summary=summary, budget_ps=budget_ps, frame_interval_ps=schedule.frame_interval_ps
    )


def minimised(engine: Engine, given: Snapshot, iterations: int, pulse: Callable[[], None]) -> Snapshot:
    engine.start(given, 1)
    return engine.minimise(iterations, pulse)


def trial_speed(
    engine: Engine, start: Snapshot, dynamics: Dynamics, seconds: float, pulse: Callable[[], None]
) -> float:
    """One slot's ns/day, from a brief run that also shows whether the time step is stable."""
    engine.start(start, 1)
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds or not steps:
        more = max(10, steps // 4)
        engine.check_intact(engine.advance(more, pulse).positions)
        steps += more
    return steps * dynamics.timestep / 1000 / elapsed * 86400


def budget_of(sampling: SamplingSpec, ns_per_day: float) -> float:
    """The one given, or what this speed yields in the wall time, or else in an hour."""
    seconds = sampling.wall_time or UNBUDGETED_S
    return sampling.budget or float(f"{ns_per_day * 1000 * seconds / 86400:.2g}")


@contextmanager
def refusing_blow_ups(dynamics: Dynamics) -> Iterator[None]:
    try:
        yield
    except BlowUp as error:
        raise InputError(
            f"The simulation blew up at the start ({error}), with a time step of {dynamics.timestep * 1000:g} fs. "
            "Use a shorter dynamics.timestep, or look for overlapping atoms in the starting structure."
        ) from None
