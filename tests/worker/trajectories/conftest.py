import mdtraj
import numpy as np
import pytest

from tsdar_worker.prepared import Topology
from tsdar_worker.trajectories.reader import Trajectory


@pytest.fixture
def run(examples):
    """Thirty frames of alanine dipeptide, 0.2 ps apart, in a skewed box."""
    start = mdtraj.load(examples / "alanine-dipeptide" / "alanine-dipeptide.pdb")
    xyz = start.xyz + np.random.default_rng(0).normal(size=(30, 22, 3)) / 200
    frames = mdtraj.Trajectory(xyz, start.topology, time=100 + 0.2 * np.arange(30))
    frames.unitcell_vectors = np.tile([[3, 0, 0], [1, 2.8, 0], [-1, 1.4, 2.4]], (30, 1, 1))
    return frames


@pytest.fixture
def save(tmp_path):
    """Saves as an upload arrives: under a name that does not tell the format."""

    def save(frames, format):
        frames.save(str(tmp_path / f"saved.{format}"))
        return (tmp_path / f"saved.{format}").rename(tmp_path / "Ünïcode run")

    return save


@pytest.fixture(scope="session")
def opened():
    def opened(path, frames, solute="not water", **options):
        topology = Topology.from_openmm(frames.topology.to_openmm(), frames.topology.select(solute))
        return Trajectory(path, topology, name="my run", **options)

    return opened


@pytest.fixture(scope="session")
def coordinates():
    return lambda trajectory, **options: np.concatenate([xyz for xyz, _ in trajectory.chunks(7, **options)])
