"""Shoot from a few frames, each until its committor is clear."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tsdar.verification import keep_shooting
from tsdar_worker.engine import BlowUp
from tsdar_worker.messages import Snapshot
from tsdar_worker.probes import ShootOrder, Shot, Target, Volley
from tsdar_worker.shooter import OutOfSteps, Shooter
from tsdar_worker.tasks.simulate import engine_for

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

MOVE_PROGRESS = 0.035  # along a leg: a little less than a bin


def run(job: "Job", packed_order: bytes) -> Shot:
    order = ShootOrder.unpack(packed_order)
    probe = order.probe
    engine = engine_for(job, probe.system_id, probe.dynamics)
    shooter = Shooter(engine, probe, job.system(probe.system_id).topology.solute, job.pulse)
    return Shot(volleys=[_volley(shooter, target, order.pilot) for target in order.targets])


def _volley(shooter: Shooter, target: Target, pilot: bool) -> Volley:
    before, ends, lengths, move_steps, error = shooter.steps, list(target.ends), [], None, None
    try:
        with suppress(OutOfSteps):
            [start] = shooter.begin([target.start], target.random_seed)
            move_steps = _time_a_move(shooter, start) if pilot else None
            while keep_shooting(ends, target.pair, target.fewest, target.most, target.enough):
                flight = shooter.shoot(start)
                ends.append(flight.end)
                lengths.append(len(flight.frames) * shooter.probe.check_steps)
    except BlowUp as blow_up:
        error = f"A shot blew up: {blow_up}."
    return Volley(
        ends=ends[len(target.ends) :],
        lengths=lengths,
        steps=shooter.steps - before,
        move_steps=move_steps,
        error=error,
    )


def _time_a_move(shooter: Shooter, start: Snapshot) -> int:
    chart, features = shooter.probe.chart, shooter.features([start])
    origin = chart.progress(features)[0]
    legs = np.argsort(np.abs(origin - 1))[:2]  # those at whose top it stands
    shooter.launch(start)
    steps = 0
    while steps < shooter.probe.longest_shot:
        more = math.ceil(max(steps, 1) / 4)
        steps += more
        progress = chart.progress(shooter.features([shooter.advance(more)]))[0]
        if np.abs(progress - origin)[legs].mean() > MOVE_PROGRESS:
            break
    return steps
