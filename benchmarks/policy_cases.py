"""The systems of policies.py, and their true states and committors. No policy sees any of this."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import openmm
from openmm import app

from benchmarks.plain_shots import PlainShots
from tsdar.brownian import exact_committor
from tsdar.features import Dihedrals
from tsdar.potentials import MULLER

ROOT = Path(__file__).parent.parent
DIPEPTIDE = ROOT / "examples/alanine-dipeptide/alanine-dipeptide.pdb"
VACUUM = {"forcefield": ["amber14/protein.ff14SB.xml"], "solvent": "vacuum"}
KT = 2.494  # kJ/mol, at 300 K
# After so many shots, a frame is dropped unless its committor reads within this of ½. The last is the verdict.
SHOT_STAGES = ((8, 0.49), (20, 0.35), (50, 0.2))

Frames = np.ndarray  # (frames, atoms, 3)


@dataclass(frozen=True)
class Case:
    settings: dict
    files: list[Path]
    tables: dict  # of the campaign
    random_seeds: int
    longest_ps: float  # at which even the default policy is given up
    cores: Callable[[Frames], np.ndarray]  # (frames, states): whether each frame is in each
    near_barrier: Callable[[Frames], np.ndarray] | None = None  # the highest. None is discovery only.
    is_transition_state: Callable[[np.ndarray], bool] = field(default=lambda positions: False)


def muller(folder: Path) -> Case:
    committor = exact_committor(replace(MULLER, kT=0.4), (0, 1))
    return Case(
        settings={"model": "muller", "kT": 0.4},
        files=[],
        tables={"sampling": {"budget": "500 ps", "segment_length": "0.5 ps", "frame_interval": "0.01 ps"}},
        random_seeds=10,
        longest_ps=200,
        cores=lambda xyz: np.linalg.norm(xyz[:, :, :2] - np.array(MULLER.minima), axis=2) < 0.1,
        near_barrier=lambda xyz: np.abs(committor(xyz[:, 0, :2]) - 0.5) <= 0.2,
        is_transition_state=lambda positions: True,
    )


def dipeptide_shots() -> PlainShots:
    """With cores defined by φ."""
    topology = app.PDBFile(str(DIPEPTIDE)).topology
    system = app.ForceField(*VACUUM["forcefield"]).createSystem(topology, constraints=app.HBonds)
    phi = _phi_angles(topology)
    return PlainShots(system, lambda xyz: np.abs(phi(xyz) - [-112.5, 65]) < [57.5, 20])


def alanine(folder: Path) -> Case:
    shots, phi = dipeptide_shots(), _phi_angles(app.PDBFile(str(DIPEPTIDE)).topology)
    return Case(
        settings=VACUUM,
        files=[DIPEPTIDE],
        tables={"sampling": {"budget": "40 ns", "segment_length": "10 ps", "frame_interval": "0.2 ps"}},
        random_seeds=5,
        longest_ps=6000,
        cores=shots.cores,
        near_barrier=lambda xyz: np.abs(phi(xyz)[:, 0]) < 15,
        is_transition_state=_judge(shots),
    )


def thirty_dimensions(folder: Path) -> Case:
    """Ten particles. One coordinate has a barrier of 12 kT, which a second bends around; the rest are noise.

    The noise spreads by 0.02 to 0.06 nm, and the first coordinate by 0.05 nm within a basin.
    Three fixed particles give the features a frame of reference.
    """
    system, topology = openmm.System(), app.Topology()
    residue = topology.addResidue("MOD", topology.addChain())
    sites = np.array([[0, 0, -2], [3, 0, -2], [0, 3, -2], *([i % 4, i // 4, 0] for i in range(10))], float)
    noise = openmm.CustomExternalForce("(kx*(x-x0)^2 + ky*(y-y0)^2 + kz*z^2) / 2")
    for name in ("kx", "ky", "kz", "x0", "y0"):
        noise.addPerParticleParameter(name)
    stiffness = np.append(
        [0, 0], KT / np.random.default_rng(0).permutation(np.geomspace(0.02, 0.06, 28)) ** 2
    )
    for index, site in enumerate(sites):
        system.addParticle(40 if index >= 3 else 0)
        topology.addAtom(f"C{index}", app.element.carbon, residue)
        if index >= 3:
            noise.addParticle(index, [*stiffness.reshape(10, 3)[index - 3], *site[:2]])
    barrier = openmm.CustomExternalForce(f"{12 * KT}*(4*x^2 - 1)^2 + 500*(y + 0.8*x^2 - 0.2)^2")
    barrier.addParticle(3)
    system.addForce(noise)
    system.addForce(barrier)
    sites[3, 0] = -0.5
    (folder / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
    app.PDBFile.writeFile(topology, sites * 10, str(folder / "start.pdb"))

    def cores(xyz: Frames) -> np.ndarray:
        return np.abs(xyz[:, 3, :1] - [-0.5, 0.5]) < 0.1

    features = {"kind": "coordinates", "selection": "index 3 to 12", "align": "index 0 to 2"}
    return Case(
        settings={},
        files=[folder / "system.xml", folder / "start.pdb"],
        tables={
            "dynamics": {"timestep": "10 fs", "friction": "10 /ps"},
            "sampling": {"budget": "100 ns", "segment_length": "10 ps", "frame_interval": "0.2 ps"},
            "model": {"features": features},
        },
        random_seeds=10,
        longest_ps=6000,
        cores=cores,
        near_barrier=lambda xyz: np.abs(xyz[:, 3, 0]) < 0.06,
        is_transition_state=_judge(PlainShots(system, cores, friction=10.0, timestep=0.01, steps=20)),
    )


def pentapeptide(folder: Path) -> Case:
    """Nobody knows all its states. Each residue's φ > 0 basin stands for one, as in alanine dipeptide."""
    path = ROOT.parent / "shared/corpus/pentapeptide/state_1.pdb"
    phi = _phi_angles(app.PDBFile(str(path)).topology)
    return Case(
        settings=VACUUM,
        files=[path],
        tables={"sampling": {"budget": "40 ns", "segment_length": "10 ps"}},
        random_seeds=3,
        longest_ps=500,
        cores=lambda xyz: np.abs(phi(xyz) - 65) < 20,
    )


CASES = {case.__name__.replace("_", "-"): case for case in (muller, alanine, thirty_dimensions, pentapeptide)}


def _phi_angles(topology: app.Topology) -> Callable[[Frames], np.ndarray]:
    """In degrees, as (frames, residues)."""
    atoms = [{atom.name: atom.index for atom in residue.atoms()} for residue in topology.residues()]
    rows = [
        [before["C"], this["N"], this["CA"], this["C"]] for before, this in pairwise(atoms) if "CA" in this
    ]
    kernel = Dihedrals(labels=[""] * len(rows), atoms=rows).kernel()

    def angles(xyz: Frames) -> np.ndarray:
        values = kernel(xyz, None)
        return np.degrees(np.arctan2(values[:, ::2], values[:, 1::2]))

    return angles


def _judge(shots: PlainShots) -> Callable[[np.ndarray], bool]:
    def is_transition_state(positions: np.ndarray) -> bool:
        outcomes, seen = shots.outcomes(positions), []
        for count, tolerance in SHOT_STAGES:
            seen += islice(outcomes, count - len(seen))
            if abs(np.mean(seen) - 0.5) > tolerance + 1e-9:
                return False
        return True

    return is_transition_state
