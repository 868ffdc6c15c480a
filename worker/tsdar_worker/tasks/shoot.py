"""Shoot from a few frames, each until its committor is clear. A long task uploads its shots as it goes."""

import math
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tsdar.verification import keep_shooting
from tsdar_worker.engine import BlowUp
from tsdar_worker.link import Preempted
from tsdar_worker.messages import Snapshot
from tsdar_worker.probes import ShootOrder, Shot, Target, Volley
from tsdar_worker.shooter import OutOfSteps, Shooter
from tsdar_worker.tasks import simulate

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

MOVE_PROGRESS = 0.035  # along a leg: a little less than a bin


def run(job: "Job", packed_order: bytes) -> Shot:
    return _Shooting(job, ShootOrder.unpack(packed_order)).run()


class _Shooting:
    def __init__(self, job: "Job", order: ShootOrder) -> None:
        probe = order.probe
        engine = simulate.engine_for(job, probe.system_id, probe.dynamics)
        self._shooter = Shooter(engine, probe, job.system(probe.system_id).topology.solute, job.pulse)
        self._job, self._order, self._saved_at = job, order, time.monotonic()
        self._volleys = list(order.done)
        self._shooter.steps = sum(volley.steps for volley in order.done)

    def run(self) -> Shot:
        try:
            for row in range(max(len(self._volleys) - 1, 0), len(self._order.targets)):
                if row == len(self._volleys):
                    self._volleys.append(Volley())
                try:
                    with suppress(OutOfSteps):
                        self._shoot_from(self._order.targets[row])
                    self._note()
                except BlowUp as blow_up:
                    self._note(error=f"A shot blew up: {blow_up}.")
        except Preempted:
            self._save_after(simulate.WORTH_SAVING_S)
            raise
        return Shot(volleys=self._volleys)

    def _shoot_from(self, target: Target) -> None:
        shooter, volley = self._shooter, self._volleys[-1]
        random_seed = target.random_seed
        if volley.ends:  # a resumed volley must not repeat its shots
            random_seed = int(np.random.default_rng([random_seed, len(volley.ends)]).integers(1, 2**31))
        [start] = shooter.begin([target.start], random_seed)
        if self._order.pilot and volley.move_steps is None:
            volley = self._note(move_steps=_time_a_move(shooter, start))
        while keep_shooting(
            target.ends + volley.ends, target.pair, target.fewest, target.most, target.enough
        ):
            flight = shooter.shoot(start)
            length = len(flight.frames) * shooter.probe.check_steps
            volley = self._note(ends=[*volley.ends, flight.end], lengths=[*volley.lengths, length])
            self._save_after(simulate.SAVE_EVERY_S)

    def _note(self, **news: object) -> Volley:
        steps = self._shooter.steps - sum(volley.steps for volley in self._volleys[:-1])
        self._volleys[-1] = self._volleys[-1].model_copy(update=news | {"steps": steps})
        return self._volleys[-1]

    def _save_after(self, seconds: float) -> None:
        if time.monotonic() - self._saved_at >= seconds:
            self._job.link.save_progress(self._job.id, Shot(volleys=self._volleys).pack())
            self._saved_at = time.monotonic()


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
