"""Committors of vacuum alanine dipeptide by plain OpenMM, with cores defined by φ. It uses nothing of tsdar."""

import numpy as np
import openmm
from openmm import app

from benchmarks.measuring_cases import DIPEPTIDE, FORCE_FIELD

PHI, PSI = (4, 6, 8, 14), (6, 8, 14, 16)


def dihedral(positions, atoms):
    first, axis, last = np.diff(positions[list(atoms)], axis=0)
    normal, other = np.cross(first, axis), np.cross(axis, last)
    return np.degrees(np.arctan2(np.linalg.norm(axis) * first @ other, normal @ other))


class PlainShots:
    def __init__(self):
        pdb = app.PDBFile(str(DIPEPTIDE))
        names = [atom.name for atom in pdb.topology.atoms()]
        assert [names[atom] for atom in (*PHI, PSI[-1])] == ["C", "N", "CA", "C", "N"]
        system = app.ForceField(FORCE_FIELD).createSystem(pdb.topology, constraints=app.HBonds)
        self.integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
        self.integrator.setRandomNumberSeed(1)
        self.context = openmm.Context(system, self.integrator, openmm.Platform.getPlatformByName("Reference"))
        self.shots = 0

    def committor(self, positions, shots):
        return np.mean([self._reaches_c7ax(positions) for _ in range(shots)])

    def _reaches_c7ax(self, positions):
        self.shots += 1
        self.context.setPositions(positions.astype(float))
        self.context.applyConstraints(1e-6)
        self.context.setVelocitiesToTemperature(300, self.shots)
        while True:
            self.integrator.step(15)
            phi = dihedral(self.context.getState(positions=True).getPositions(asNumpy=True)._value, PHI)
            if -170 < phi < -55 or 45 < phi < 85:
                return phi > 0
