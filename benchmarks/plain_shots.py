"""Committors by plain OpenMM, with cores that the caller defines. It uses nothing of tsdar."""

import numpy as np
import openmm


class PlainShots:
    """`cores` takes (frames, atoms, 3), and says whether each frame is in each of two cores."""

    def __init__(self, system, cores, friction=1.0, timestep=0.002, steps=15):
        self.system, self.cores, self.dynamics, self.steps = system, cores, (300, friction, timestep), steps
        self.rng = np.random.default_rng(0)

    def outcomes(self, positions):
        """Without end: whether each shot, with fresh velocities, reaches the second core first."""
        integrator = openmm.LangevinMiddleIntegrator(*self.dynamics)
        integrator.setRandomNumberSeed(int(self.rng.integers(1, 2**31)))
        context = openmm.Context(self.system, integrator, openmm.Platform.getPlatformByName("Reference"))
        while True:
            context.setPositions(positions.astype(float))
            context.applyConstraints(1e-6)
            context.setVelocitiesToTemperature(300, int(self.rng.integers(1, 2**31)))
            reached = np.zeros(2, bool)
            while not reached.any():
                integrator.step(self.steps)
                reached = self.cores(
                    context.getState(positions=True).getPositions(asNumpy=True)._value[None]
                )[0]
            yield bool(reached[1])

    def committor(self, positions, shots):
        return np.fromiter(self.outcomes(positions), bool, shots).mean()
