import shutil

import numpy as np
import pytest

from tsdar.plan import plan_dynamics
from tsdar.spec import DynamicsSpec
from tsdar.system_spec import SystemSpec
from tsdar_worker.engine import BlowUp, Engine
from tsdar_worker.messages import Snapshot
from tsdar_worker.model_potential import prepare_model
from tsdar_worker.platforms import Choice, fastest_platform
from tsdar_worker.systems.prepare import prepare_system
from tsdar_worker.traits import traits_of


def engine_of(prepared, **dynamics):
    return Engine(prepared, plan_dynamics(DynamicsSpec.read(dynamics), traits_of(prepared)))


def run(engine, random_seed, steps=500, start=None):
    engine.start(start or engine.given[0], random_seed)
    return engine.advance(steps, lambda: None)


@pytest.fixture(scope="module")
def folder(examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dipeptide")
    shutil.copy(examples / "alanine-dipeptide" / "alanine-dipeptide.pdb", folder)
    return folder


@pytest.fixture(scope="module")
def dipeptide(folder):
    return prepare_system(folder, SystemSpec(solvent="vacuum"))


def test_two_children_of_one_frame_diverge_and_one_random_seed_repeats(dipeptide):
    engine = engine_of(dipeptide)
    first, second, again = (run(engine, random_seed).positions for random_seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert np.abs(first - second).max() > 0.02


def test_an_unstable_time_step_is_a_blow_up_and_the_next_start_is_clean(dipeptide):
    engine = engine_of(dipeptide, timestep="20 fs")
    with pytest.raises(BlowUp):
        engine.check_intact(run(engine, 1).positions)
    engine.check_intact(run(engine, 2, steps=0).positions)


def test_minimisation_parts_overlapping_atoms_and_keeps_the_constraints(dipeptide):
    engine = engine_of(dipeptide)
    engine.start(engine.given[0], 1)
    relaxed_kt = engine.potential_energy_kt()
    squeezed = dipeptide.positions[0] * [1, 0.6, 0.6]
    engine.start(Snapshot(positions=squeezed, box=None), 1)
    assert engine.potential_energy_kt() > relaxed_kt + 1000
    engine.start(minimised := engine.minimise(200, lambda: None), 1)
    assert engine.potential_energy_kt() < relaxed_kt + 5
    assert engine.advance(0, lambda: None).positions == pytest.approx(minimised.positions, abs=1e-5)


def test_a_torn_molecule_is_a_blow_up_though_it_is_finite(dipeptide):
    torn = dipeptide.positions.copy()
    torn[0, 5] += 1.0
    with pytest.raises(BlowUp, match="bond stretched"):
        engine_of(dipeptide).check_intact(torn)


def test_a_solvated_system_restarts_from_a_rounded_frame_at_constant_pressure(folder):
    settings = {"solvent": "explicit", "box_shape": "octahedron", "cutoff": "0.6 nm", "padding": "0.7 nm"}
    engine = engine_of(prepare_system(folder, SystemSpec.read(settings)))
    engine.start(engine.given[0], 1)
    stored = run(engine, 1, 100, engine.minimise(50, lambda: None))
    rounded = Snapshot(positions=stored.positions.round(3), box=stored.box.astype(np.float32))
    after = run(engine, 2, 200, rounded)
    engine.check_intact(after.positions)
    assert 0 < abs(np.linalg.det(after.box) / np.linalg.det(rounded.box) - 1) - 1e-5 < 0.2
    assert after.box[2, 0] != 0


def test_muller_dynamics_samples_the_boltzmann_distribution_between_its_walls():
    kT = 3.0  # hot enough to press on the walls
    engine = engine_of(prepare_model("muller", kT))
    engine.start(engine.given[0], 1)
    x, y, z = np.array([engine.advance(250, lambda: None).positions[0] for _ in range(10_000)]).T
    assert (
        -1.5 <= x.min() < -1.49 and 1.19 < x.max() <= 1.2 and -0.2 <= y.min() < y.max() <= 2 and not z.any()
    )

    gx, gy = np.meshgrid(np.linspace(-1.5, 1.2, 400), np.linspace(-0.2, 2, 400))
    terms = [
        (-10, -1, 0, -10, 1, 0),
        (-5, -1, 0, -10, 0, 0.5),
        (-8.5, -6.5, 11, -6.5, -0.5, 1.5),
        (0.75, 0.7, 0.6, 0.7, -1, 1),
    ]
    energy = sum(
        A * np.exp(a * (gx - p) ** 2 + b * (gx - p) * (gy - q) + c * (gy - q) ** 2)
        for A, a, b, c, p, q in terms
    )
    weights = np.exp(-energy / kT)
    assert x.mean() == pytest.approx(np.average(gx, weights=weights), abs=0.06)
    assert y.mean() == pytest.approx(np.average(gy, weights=weights), abs=0.06)


@pytest.mark.parametrize(("reference_s", "cpu_s", "winner"), [(1e-5, 2e-4, "Reference"), (2e-3, 3e-4, "CPU")])
def test_the_platform_that_was_timed_fastest_is_chosen(reference_s, cpu_s, winner):
    timings = {"Reference": reference_s, "CPU": cpu_s}
    assert fastest_platform(lambda choice: timings.get(choice.name, 1.0))[0] == Choice(winner)
