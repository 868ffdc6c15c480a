"""Flat walkers in explicit solvent, with rigid water and a barostat, against a long plain OpenMM run.

Usage: python -m benchmarks.solvated_rates [plain] [campaign]
The system is Na⁺ and Cl⁻ in a small box of TIP3P, kept within 0.6 nm of each other. Each part is run once, and kept.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import openmm
from openmm import app

from tests.support.in_process import InProcess
from tsdar_server import campaigns
from tsdar_server.loop import lineage, surveys
from tsdar_server.results import results

RESULTS = Path(__file__).parent / "results/solvated-rates"
TIMESTEP_PS, PLAIN_PS, BUDGET = 0.004, 6000, "9 ns"
CONTACT_NM, SEPARATED_NM = 0.30, 0.47


def build():
    force_field = app.ForceField("amber14/tip3p.xml")
    topology = app.Topology()
    for name, element in (("NA", app.element.sodium), ("CL", app.element.chlorine)):
        topology.addAtom(name, element, topology.addResidue(name, topology.addChain()))
    modeller = app.Modeller(topology, [openmm.Vec3(0, 0, 0), openmm.Vec3(0.28, 0, 0)] * openmm.unit.nanometer)
    modeller.addSolvent(force_field, boxSize=openmm.Vec3(1.5, 1.5, 1.5))
    system = force_field.createSystem(
        modeller.topology, app.CutoffPeriodic, nonbondedCutoff=0.62, rigidWater=True
    )
    tether = openmm.CustomBondForce("2000*max(r-0.55,0)^2")
    tether.addBond(0, 1)
    system.addForce(tether)
    system.addForce(openmm.MonteCarloBarostat(1, 300, 100))
    (RESULTS / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
    with (RESULTS / "start.pdb").open("w") as file:
        app.PDBFile.writeFile(modeller.topology, modeller.positions, file)


def plain():
    """Counts passages between cores."""
    system = openmm.XmlSerializer.deserialize((RESULTS / "system.xml").read_text())
    integrator = openmm.LangevinMiddleIntegrator(300, 1, TIMESTEP_PS)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("CPU"), {"Threads": "1"})
    context.setPositions(app.PDBFile(str(RESULTS / "start.pdb")).positions)
    openmm.LocalEnergyMinimizer.minimize(context)
    integrator.step(10_000)
    distances = []
    for _ in range(round(PLAIN_PS / 0.1)):
        integrator.step(round(0.1 / TIMESTEP_PS))
        ions = context.getState(positions=True).getPositions(asNumpy=True)._value[:2]
        distances.append(np.linalg.norm(ions[0] - ions[1]))
    distances = np.array(distances)
    in_core = np.flatnonzero((distances < CONTACT_NM) | (distances > SEPARATED_NM))
    apart = distances[in_core] > SEPARATED_NM
    changes = np.flatnonzero(np.diff(apart)) + 1
    stays, sides = np.diff(in_core[changes]) * 0.1, apart[changes[:-1]]
    pairs = np.column_stack([stays[~sides][: sides.sum()], stays[sides][: (~sides).sum()]])
    means = np.random.default_rng(0).choice(pairs, (2000, len(pairs))).mean(axis=1)
    quantities = {
        "contact population": means[:, 0] / means.sum(axis=1),
        "contact to separated, ps": means[:, 0],
        "separated to contact, ps": means[:, 1],
    }
    return {name: np.quantile(values, [0.5, 0.025, 0.975]).tolist() for name, values in quantities.items()}


def campaign():
    shutil.rmtree(folder := RESULTS / "campaign", ignore_errors=True)
    folder.mkdir()
    loop = InProcess(f"sqlite:///{folder}/tsdar.db", {}, [RESULTS / "system.xml", RESULTS / "start.pdb"])
    loop.start(
        dynamics={"timestep": f"{TIMESTEP_PS} ps"},
        sampling={"budget": BUDGET, "random_seed": 1, "shares": {"measure": 0.85}},
    ).finish()
    with loop.database.read() as session:
        row = campaigns.find(session, loop.id)
        found, survey = results(session, row), surveys.stored(session, row)
        distances = [
            lineage.features_of(session, row, (state.segment, state.frame))[0] for state in found.states
        ]
    print(*found.notes, sep="\n")
    contact, apart = np.argsort(distances).tolist()
    walked = survey.estimates  # whichever method the results chose
    times = {(step.source, step.target): step.mfpt_ps for step in walked.passages}
    quantities = {
        "contact population": walked.populations[contact],
        "contact to separated, ps": times[contact, apart],
        "separated to contact, ps": times[apart, contact],
    }
    return {name: each and [each.value, each.low, each.high] for name, each in quantities.items()}


def main():
    RESULTS.mkdir(parents=True, exist_ok=True)
    if not (RESULTS / "start.pdb").exists():
        build()
    for part in (plain, campaign):
        path = RESULTS / f"{part.__name__}.json"
        if not path.exists() and part.__name__ in (sys.argv[1:] or [part.__name__]):
            path.write_text(json.dumps(part()))
        for name, ends in json.loads(path.read_text()).items() if path.exists() else []:
            print(
                f"{part.__name__:9} {name:26}", "{:.3g} ({:.3g} to {:.3g})".format(*ends) if ends else "null"
            )


if __name__ == "__main__":
    main()
