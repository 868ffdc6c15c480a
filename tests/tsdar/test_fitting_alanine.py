import mdtraj
import numpy as np
import openmm
import pytest
from openmm import app

import tsdar


def backbone_angles(trajectory):
    return np.hstack([mdtraj.compute_phi(trajectory)[1], mdtraj.compute_psi(trajectory)[1]])


def fit_angles(angles):
    return tsdar.fit([np.hstack([np.sin(each), np.cos(each)]) for each in angles])


def degrees_at(angles, rows):
    return np.degrees([angles[trajectory][frame] for trajectory, frame in rows])


def test_real_data_gives_beta_and_alpha_r_and_both_regions_between_them(corpus):
    folder = corpus / "traj-ala2-msmb"
    angles = [
        backbone_angles(mdtraj.load(path, top=folder / "ala2.pdb")) for path in sorted(folder.glob("*.dcd"))
    ]
    result = fit_angles(angles)
    assert sorted(degrees_at(angles, result.representatives())[:, 1]) == pytest.approx([-20, 155], abs=20)
    psi = degrees_at(angles, result.transition_states(20)[0, 1])[:, 1]
    direct, round_the_back = abs(psi - 80) < 30, abs(psi + 120) < 30
    assert direct.any()
    assert round_the_back.any()
    assert (direct | round_the_back).all()


@pytest.fixture(scope="module")
def segments(examples):
    """Angles of 10 ps segments in vacuum, released from φ held ever nearer the barrier, and then on it."""
    path = str(examples / "alanine-dipeptide" / "alanine-dipeptide.pdb")
    pdb, structure = app.PDBFile(path), mdtraj.load(path)
    system = app.ForceField("amber14/protein.ff14SB.xml").createSystem(pdb.topology, constraints=app.HBonds)
    restraint = openmm.CustomTorsionForce("k * (1 - cos(theta - phi))")
    restraint.addGlobalParameter("k", 0)
    restraint.addGlobalParameter("phi", 0)
    restraint.addTorsion(*mdtraj.compute_phi(structure)[0][0].tolist())
    system.addForce(restraint)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    integrator.setRandomNumberSeed(1)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))

    def run(steps):
        integrator.step(steps)
        return context.getState(positions=True).getPositions(asNumpy=True)._value

    rng, held, angles = np.random.default_rng(0), pdb.positions, []
    for phi in [*np.linspace(-80, -20, 30), *rng.uniform(-10, 10, 40)]:
        context.setPositions(held)
        context.setParameter("k", 1000)
        context.setParameter("phi", np.radians(phi))
        for _ in range(5):
            context.setVelocitiesToTemperature(300, int(rng.integers(1, 2**31)))
            held = run(100)
        context.setParameter("k", 0)
        frames = [held] + [run(100) for _ in range(50)]
        angles.append(backbone_angles(mdtraj.Trajectory(np.array(frames), structure.topology)))
    return angles


def far_state_and_its_pairs(result, angles):
    (far,) = np.flatnonzero(degrees_at(angles, result.representatives())[:, 0] > 0)
    return far, [pair for pair in result.model.pairs if far in pair]


def test_states_linked_only_by_segments_that_fall_off_the_barrier_are_a_pair(segments):
    result = fit_angles(segments)
    _, pairs = far_state_and_its_pairs(result, segments)
    assert pairs
    best = np.concatenate([result.transition_states(5)[pair] for pair in pairs])
    assert abs(degrees_at(segments, best)[:, 0]).max() < 15


def test_a_state_seen_in_one_segment_is_not_lost(segments):
    crossed = [0 < each[-1, 0] < 2 for each in segments]
    angles = [each for each, far in zip(segments, crossed, strict=True) if not far] + [
        segments[crossed.index(True)]
    ]
    result = fit_angles(angles)
    far, pairs = far_state_and_its_pairs(result, angles)
    assert (result.states[-1][2:] == far).all()
    assert pairs
