"""A model potential as an OpenMM system of one particle. Its units of time and length are written ps and nm."""

import numpy as np
import openmm

from tsdar.potentials import POTENTIALS
from tsdar.system_spec import SystemSpec
from tsdar_worker.prepared import PreparedSystem, Topology


def prepare_model(name: str, kT: float | None) -> PreparedSystem:
    potential = POTENTIALS[name]
    system = openmm.System()
    system.addParticle(1.0)
    force = openmm.CustomExternalForce(potential.expression)
    force.addParticle(0)
    system.addForce(force)
    topology = Topology(
        chains=["A"],
        residues=[(0, "MOD", "1", "")],
        atoms=[(0, "C", "C")],
        bonds=np.zeros((0, 2), np.int32),
        solute=np.zeros(1, np.int32),
    )
    return PreparedSystem(
        topology=topology,
        system_xml=openmm.XmlSerializer.serialize(system),
        positions=np.array([[[*potential.minima[0], 0.0]]]),
        boxes=None,
        settings=SystemSpec.read({"model": name, "kT": kT or potential.kT}),
        notes=[] if kT else [f"kT was not given, and is {potential.kT}."],
    )


def reflecting_brownian_integrator(name: str, kT: float, timestep: float) -> openmm.CustomIntegrator:
    """Overdamped dynamics at unit friction, in the plane, between walls that OpenMM's own integrator lacks."""
    (left, right), (bottom, top) = POTENTIALS[name].walls
    integrator = openmm.CustomIntegrator(timestep)
    for variable, value in (("low", (left, bottom, 0)), ("high", (right, top, 0)), ("planar", (1, 1, 0))):
        index = integrator.addPerDofVariable(variable, 0)
        integrator.setPerDofVariable(index, [openmm.Vec3(*value)])
    moved = f"x + dt*f + {np.sqrt(2 * kT * timestep):.17g}*gaussian"
    integrator.addComputePerDof("x", f"planar * (high - abs(high - low - abs({moved} - low)))")
    return integrator
