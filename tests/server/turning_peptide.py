"""Made-up trajectories of alanine dipeptide, in which a hydrogen bond breaks as φ turns from −80° to −160°."""

import mdtraj
import numpy as np
from scipy.spatial.transform import Rotation


def write_runs(pdb, folder, runs=6, frames=1500):
    """φ diffuses in a double well whose top is at −120°. Returns the files."""
    molecule, rng = mdtraj.load(pdb), np.random.default_rng(0)
    x, places = np.resize([-1.0, 1.0], runs), []
    for _ in range(frames * 10):
        x = x - 12 * x * (x * x - 1) * 0.002 + np.sqrt(0.004) * rng.normal(size=runs)
        places.append(x)
    files = [folder / f"run-{run}.xtc" for run in range(runs)]
    for file, run in zip(files, np.array(places)[::10].T, strict=True):
        xyz = np.repeat(molecule.xyz, frames, axis=0)
        _turn(
            xyz,
            molecule,
            mdtraj.compute_psi,
            "resname NME or resname ALA and name O",
            rng.normal(70, 6, frames),
        )
        _turn(
            xyz, molecule, mdtraj.compute_phi, "not (resname ACE or resname ALA and name N H)", 40 * run - 120
        )
        mdtraj.Trajectory(xyz, molecule.topology, 0.5 * np.arange(frames)).save(file)
    return files


def finished_campaign(client, pdb, runs):
    """The id of one that has analysed these runs, and has two states."""
    system = client.submit_system(pdb, {"solvent": "vacuum"})
    tables = {"name": "turning", "sampling": {"budget": "0 ps", "random_seed": 0}, "model": {"n_states": 2}}
    started = client.start_campaign(system.id, tables)
    client.import_trajectories(started.id, runs)
    assert client.wait(started.id, timeout_s=600).n_states == 2
    return started.id


def _turn(xyz, molecule, dihedral, moving, degrees):
    (atoms,), ((now,),) = dihedral(molecule)
    origin, rows = xyz[:, [atoms[2]]], molecule.top.select(moving)
    axis = origin[:, 0] - xyz[:, atoms[1]]
    turns = axis / np.linalg.norm(axis, axis=1, keepdims=True) * (np.radians(degrees) - now)[:, None]
    xyz[:, rows] = (xyz[:, rows] - origin) @ Rotation.from_rotvec(turns).as_matrix().mT + origin
