"""Import plus featurisation, against mdtraj's bare read and compute of the same features, by CPU time.

Usage: python -m benchmarks.import_speed [--formats xtc dcd] [--systems peptide] [--repeats 3]
"""

import argparse
import contextlib
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mdtraj
import numpy as np
import openmm
from openmm import app

from tsdar.features import Dihedrals, FeatureSet
from tsdar_worker.feature_choice import choose_features
from tsdar_worker.prepared import Topology
from tsdar_worker.trajectories.reader import Trajectory

PEPTIDE = Path(__file__).parent.parent / "examples" / "alanine-dipeptide" / "alanine-dipeptide.pdb"
VILLIN = Path(openmm.__file__).parent / "app" / "data" / "test.pdb"  # in water; ships with OpenMM
# The structure, the atoms that are kept, whether molecules are split across the box, and the usual frames.
SYSTEMS = {
    "peptide": (PEPTIDE, "all", False, 20_000),
    "protein": (VILLIN, "protein", False, 2_000),
    "split": (VILLIN, "protein", True, 2_000),
    "solvated": (VILLIN, "all", False, 200),
    "whole": (VILLIN, "all", False, 200),  # the solvent is made whole and returned too
}
FORMATS = ["xtc", "dcd", "trr", "nc", "h5"]
ATOMS_PER_CHUNK = 250_000
TARGET = 1.3


def make_frames(system: str, scale: int) -> tuple[mdtraj.Trajectory, Topology]:
    path, kept, split, frames = SYSTEMS[system]
    start = mdtraj.load(path)
    start = start.atom_slice(start.topology.select(kept))
    frames *= scale
    xyz = start.xyz + 0.01 * np.random.default_rng(0).standard_normal((frames, start.n_atoms, 3), np.float32)
    trajectory = mdtraj.Trajectory(xyz, start.topology, time=10.0 * np.arange(frames))
    if start.unitcell_vectors is not None:
        trajectory.unitcell_vectors = start.unitcell_vectors.repeat(frames, axis=0)
    if split:
        trajectory.xyz = (xyz - xyz.mean(axis=(0, 1))) % start.unitcell_lengths
    converted: app.Topology = start.topology.to_openmm()
    return trajectory, Topology.from_openmm(converted, start.topology.select("protein"))


def with_mdtraj(
    path: Path, top: mdtraj.Topology, solute: np.ndarray, features: FeatureSet, split: bool
) -> np.ndarray:
    """The topology is already parsed, nothing is checked, and the minimum image is used only if needed."""
    trajectory = mdtraj.load(path, top=top)
    columns = []
    for group in features.groups:
        if isinstance(group, Dihedrals):
            angles = mdtraj.compute_dihedrals(trajectory, solute[group.atoms], periodic=split)
            columns.append(np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(angles), -1))
        else:
            columns.append(mdtraj.compute_distances(trajectory, solute[group.atoms], periodic=split))
    return np.hstack(columns)


def with_tsdar(path: Path, topology: Topology, features: FeatureSet, whole: bool) -> np.ndarray:
    with Trajectory(path, topology, name=path.name, interval_ps=10.0) as trajectory:
        chunks = trajectory.chunks(ATOMS_PER_CHUNK // trajectory.atoms, solute_only=not whole)
        return np.vstack(
            [
                features.compute(xyz.take(topology.solute, axis=1) if whole else xyz, boxes)
                for xyz, boxes in chunks
            ]
        )


def least_seconds(tasks: list[Callable[[], np.ndarray]], repeats: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The least CPU time of each task, taking turns, and their results."""
    seconds, results = np.empty((repeats, len(tasks))), {}
    for repeat in range(repeats):
        for number, task in enumerate(tasks):
            started = time.process_time()
            results[number] = task()
            seconds[repeat, number] = time.process_time() - started
    return seconds.min(axis=0), list(results.values())


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """mdtraj's DCD code prints from C."""
    saved = os.dup(1)
    with Path(os.devnull).open("w") as nowhere, warnings.catch_warnings(action="ignore"):
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def measure(system: str, format: str, scale: int, repeats: int) -> tuple[float, float]:
    """Seconds with mdtraj, and with tsdar."""
    trajectory, topology = make_frames(system, scale)
    box = None if trajectory.unitcell_vectors is None else trajectory.unitcell_vectors[0]
    features = choose_features(topology, trajectory.xyz[0], box, "auto")
    split = SYSTEMS[system][2]
    with tempfile.TemporaryDirectory() as folder, silenced():
        path = Path(folder) / f"run.{format}"
        trajectory.save(str(path))
        baseline = partial(with_mdtraj, path, trajectory.topology, topology.solute, features, split)
        del trajectory
        seconds, (expected, found) = least_seconds(
            [baseline, partial(with_tsdar, path, topology, features, system == "whole")], repeats
        )
    # In a split protein, mdtraj's minimum image shortens the few pairs that span more than half of the box.
    if np.mean(np.abs(expected - found) > 1e-3) > (0.05 if split else 0):
        raise AssertionError(f"the features of {system} in {format} differ from mdtraj's")
    return seconds[0], seconds[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| System | Format | mdtraj | tsdar | Ratio | Ratio at 10× the frames | Time at 10× ÷ time at 1× |")
    print("| --- | --- | --- | --- | --- | --- | --- |", flush=True)
    worst = 0.0
    for system in options.systems:
        for format in options.formats:
            (bare, ours), (bare_large, ours_large) = (
                measure(system, format, scale, options.repeats) for scale in (1, 10)
            )
            worst = max(worst, ours / bare, ours_large / bare_large)
            print(
                f"| {system} | {format} | {bare * 1e3:.0f} ms | {ours * 1e3:.0f} ms | {ours / bare:.2f} "
                f"| {ours_large / bare_large:.2f} | {ours_large / ours:.1f} |",
                flush=True,
            )
    print(f"\nThe highest ratio is {worst:.2f}; the target is {TARGET}.")


if __name__ == "__main__":
    main()
