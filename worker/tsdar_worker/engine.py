"""Dynamics of one system on the fastest OpenMM platform, from any frame, with any random seed."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property

import numpy as np
import openmm
from openmm.app.internal.unitcell import reducePeriodicBoxVectors

from tsdar.plan import Dynamics
from tsdar.units import GAS_CONSTANT
from tsdar_worker.messages import Snapshot
from tsdar_worker.model_potential import reflecting_brownian_integrator
from tsdar_worker.platforms import Choice, fastest_platform
from tsdar_worker.prepared import PreparedSystem

# Any frequency gives the same ensemble. OpenMM's 25 costs 7% more, which pays only while the density settles.
STEPS_PER_VOLUME_MOVE, WHILE_SETTLING = 100, 25
UNINTERRUPTED_S = 0.2
FARTHEST_NM = 1e5
LONGEST_BOND_NM = 0.6  # or twice its length at the start, as in a coarse-grained model
LONGEST_MOVE_NM = 0.01  # of one atom in one step of minimisation

_BAROSTATS = (
    openmm.MonteCarloBarostat,
    openmm.MonteCarloAnisotropicBarostat,
    openmm.MonteCarloMembraneBarostat,
    openmm.MonteCarloFlexibleBarostat,
)


class BlowUp(Exception):
    """The dynamics became unstable, so nothing that it produced is data."""


class Engine:
    """Holds one Context at a time, since the Reference platform's generator is shared by the process."""

    def __init__(self, prepared: PreparedSystem, dynamics: Dynamics) -> None:
        self._settings = prepared.settings
        self._dynamics = dynamics
        self._periodic = prepared.boxes is not None
        self._system = openmm.XmlSerializer.deserialize(prepared.system_xml)
        self._barostat = _set_ensemble(self._system, dynamics)
        self._context: openmm.Context | None = None
        self.given = [
            Snapshot(positions=positions, box=None if prepared.boxes is None else prepared.boxes[index])
            for index, positions in enumerate(prepared.positions)
        ]
        bonds = prepared.topology.bonds
        self._bonds = bonds[np.isin(bonds, prepared.topology.solute).all(axis=1)]
        self._longest_bonds = np.maximum(2 * self._bond_lengths(prepared.positions[0]), LONGEST_BOND_NM)
        self.platform, step_s = fastest_platform(self._time_one_step)
        self._uninterrupted_steps = math.ceil(UNINTERRUPTED_S / step_s)

    def start(self, snapshot: Snapshot, random_seed: int, platform: Choice | None = None) -> None:
        """Begin at `snapshot` with fresh velocities. Only a new Context takes up a new random seed."""
        self._context = None
        noise, velocities, volume = np.random.default_rng(random_seed).integers(1, 2**31, 3).tolist()
        self._integrator = self._new_integrator()
        self._integrator.setRandomNumberSeed(noise)
        if self._barostat is not None:
            self._barostat.setRandomNumberSeed(volume)
        self._context = (platform or self.platform).context(self._system, self._integrator)
        self.place(snapshot)
        self._constrain()
        self.draw_velocities(velocities)

    def place(self, snapshot: Snapshot) -> None:
        assert self._context is not None
        if snapshot.box is not None:
            self._set_box(snapshot.box)
        self._context.setPositions(np.asarray(snapshot.positions, np.float64))

    def _set_box(self, box: np.ndarray) -> None:
        assert self._context is not None
        self._context.setPeriodicBoxVectors(*reducePeriodicBoxVectors(box.tolist()))

    def constrained(self, snapshot: Snapshot) -> Snapshot:
        self.place(snapshot)
        self._constrain()
        return self._snapshot()

    def draw_velocities(self, random_seed: int) -> None:
        assert self._context is not None
        if self._dynamics.temperature:
            with _blow_ups:
                self._context.setVelocitiesToTemperature(self._dynamics.temperature, random_seed)

    def velocities(self) -> np.ndarray:
        """(atoms, 3), nm/ps, as the integrator holds them: half a step behind the positions."""
        assert self._context is not None
        return self._context.getState(velocities=True).getVelocities(asNumpy=True)._value

    def set_velocities(self, velocities: np.ndarray) -> None:
        assert self._context is not None
        self._context.setVelocities(velocities)

    def reversed_velocities(self) -> np.ndarray:
        """Those that run the present frame backwards in time: −v − dt F/m, since v lags by half a step."""
        return -self.velocities() - self._dynamics.timestep * self._mobility * self._energy_and_forces()[1]

    def advance(self, steps: int, pulse: Callable[[], None]) -> Snapshot:
        with _blow_ups:
            self._step(steps, pulse)
            return self._snapshot()

    def _step(self, steps: int, pulse: Callable[[], None]) -> None:
        while steps > self._uninterrupted_steps:
            self._integrator.step(self._uninterrupted_steps)
            steps -= self._uninterrupted_steps
            pulse()
        self._integrator.step(steps)
        pulse()

    def try_moves(
        self,
        starts: np.ndarray,
        boxes: np.ndarray | None,
        random_seeds: list[int],
        steps: int,
        pulse: Callable[[], None],
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A few steps from each of `starts` (frames, atoms, 3), with fresh velocities: the ends, and their boxes.

        It does the work of `place`, `draw_velocities` and `advance`, whose overhead is a tenth of a short move.
        """
        context, temperature = self._context, self._dynamics.temperature
        assert context is not None
        ends, end_boxes = np.empty(starts.shape), None if boxes is None else np.empty(boxes.shape)
        with _blow_ups:
            for row, random_seed in enumerate(random_seeds):
                if boxes is not None:
                    self._set_box(boxes[row])
                context.setPositions(starts[row])
                if temperature:
                    context.setVelocitiesToTemperature(temperature, random_seed)
                self._step(steps, pulse)
                box = self._read_frame(ends[row])
                if end_boxes is not None:
                    end_boxes[row] = box
        _check_finite(ends)
        return ends, end_boxes

    def equilibrate(
        self, start: Snapshot, random_seed: int, steps: int, pulse: Callable[[], None]
    ) -> Snapshot:
        with ExitStack() as afterwards:
            if (barostat := self._barostat) is not None:
                afterwards.callback(barostat.setFrequency, barostat.getFrequency())
                barostat.setFrequency(min(barostat.getFrequency(), WHILE_SETTLING))
            self.start(start, random_seed)
            end = self.advance(steps, pulse)
        self.check_intact(end.positions)
        return end

    def minimise(self, steps: int, pulse: Callable[[], None]) -> Snapshot:
        """Descent with momentum, on the constraints: one force evaluation a step.

        OpenMM's minimiser replaces constraints with springs, and can take fifty evaluations an iteration.
        """
        mobility = self._mobility
        with _blow_ups:
            here, (energy, forces) = self._snapshot(), self._energy_and_forces()
            stride, momentum = 1e-6, np.zeros_like(forces)
            for _ in range(steps):
                move = momentum + stride * mobility * forces
                move *= LONGEST_MOVE_NM / np.maximum(
                    np.linalg.norm(move, axis=1, keepdims=True), LONGEST_MOVE_NM
                )
                self.place(Snapshot(positions=here.positions + move, box=None))
                self._constrain()
                lower, new_forces = self._energy_and_forces()
                if lower < energy:
                    there = self._snapshot()
                    stride, momentum = stride * 1.1, 0.8 * (there.positions - here.positions) * (mobility > 0)
                    here, energy, forces = there, lower, new_forces
                else:
                    stride, momentum = stride / 2, np.zeros_like(forces)
                pulse()
        return here

    @cached_property
    def _mobility(self) -> np.ndarray:
        """(atoms, 1) inverse masses: zero for an atom that is fixed or virtual."""
        masses = np.array(
            [self._system.getParticleMass(i)._value for i in range(self._system.getNumParticles())]
        )
        return np.divide(1, masses, out=np.zeros(len(masses)), where=masses > 0)[:, None]

    def _energy_and_forces(self) -> tuple[float, np.ndarray]:
        assert self._context is not None
        state = self._context.getState(energy=True, forces=True)
        return state.getPotentialEnergy()._value, state.getForces(asNumpy=True)._value

    def _constrain(self) -> None:
        assert self._context is not None
        with _blow_ups:
            self._context.applyConstraints(1e-6)
            self._context.computeVirtualSites()

    def potential_energy_kt(self) -> float:
        assert self._context is not None
        with _blow_ups:
            energy = self._context.getState(energy=True).getPotentialEnergy()._value
        return energy / (self._settings.kT or GAS_CONSTANT * (self._dynamics.temperature or 0))

    def check_intact(self, frames: np.ndarray) -> None:
        """An explosion can stay finite, but it tears bonds. `frames` is (..., atoms, 3)."""
        lengths = self._bond_lengths(frames)
        if (lengths > self._longest_bonds).any():
            raise BlowUp(f"a bond stretched to {lengths.max():.3g} nm")

    def _bond_lengths(self, frames: np.ndarray) -> np.ndarray:
        return np.linalg.norm(frames[..., self._bonds[:, 0], :] - frames[..., self._bonds[:, 1], :], axis=-1)

    def _snapshot(self) -> Snapshot:
        positions = np.empty(self.given[0].positions.shape)
        box = self._read_frame(positions)
        _check_finite(positions)
        return Snapshot(positions=positions, box=box)

    def _read_frame(self, positions: np.ndarray) -> np.ndarray | None:
        """Fills `positions`, and returns the box. The units of `getPositions` would cost a small system a step."""
        assert self._context is not None
        state = self._context.getState(positions=True)
        state._getVectorAsNumpy(openmm.State.Positions, positions)
        return state.getPeriodicBoxVectors(asNumpy=True)._value if self._periodic else None

    def _new_integrator(self) -> openmm.Integrator:
        dynamics, settings = self._dynamics, self._settings
        if settings.model and settings.kT:
            return reflecting_brownian_integrator(settings.model, settings.kT, dynamics.timestep)
        return openmm.LangevinMiddleIntegrator(dynamics.temperature, dynamics.friction, dynamics.timestep)

    def _time_one_step(self, platform: Choice) -> float:
        self.start(self.given[0], 1, platform)
        self._integrator.setStepSize(1e-9)  # so that a strained structure cannot blow up
        self._integrator.step(1)
        best, steps, began = math.inf, 1, time.perf_counter()
        while steps == 1 or time.perf_counter() - began < 0.05:
            lap = time.perf_counter()
            self._integrator.step(steps)
            self._snapshot()  # waits for a GPU
            best = min(best, (time.perf_counter() - lap) / steps)
            steps *= 2
        return best


class _BlowUps(AbstractContextManager):
    """Tells OpenMM's complaints of instability from its other errors. A generator would cost each move more."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        signs = ("NaN", "not finite", "box size has decreased")
        if isinstance(error, openmm.OpenMMException) and any(sign in str(error) for sign in signs):
            raise BlowUp(str(error).partition("  For more")[0].rstrip(".")) from error


_blow_ups = _BlowUps()


def _check_finite(positions: np.ndarray) -> None:
    if not abs(positions).max() < FARTHEST_NM:  # false for NaN too, which Reference returns silently
        raise BlowUp("the coordinates are no longer finite")


def _set_ensemble(system: openmm.System, dynamics: Dynamics) -> openmm.Force | None:
    """A barostat that came with the system keeps its kind."""
    barostat = None
    for index in reversed(range(system.getNumForces())):
        force = system.getForce(index)
        if isinstance(force, _BAROSTATS) and dynamics.pressure is not None and barostat is None:
            barostat = force
        elif isinstance(force, _BAROSTATS):
            system.removeForce(index)
    if dynamics.pressure is None:
        return None
    if barostat is None:
        barostat = openmm.MonteCarloBarostat(dynamics.pressure, dynamics.temperature, STEPS_PER_VOLUME_MOVE)
        system.addForce(barostat)
    barostat.setDefaultTemperature(dynamics.temperature)
    anisotropic = isinstance(barostat, openmm.MonteCarloAnisotropicBarostat)
    barostat.setDefaultPressure(openmm.Vec3(*[dynamics.pressure] * 3) if anisotropic else dynamics.pressure)
    return barostat
