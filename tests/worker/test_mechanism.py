"""The mechanism's interactions, against mdtraj and OpenMM used directly."""

import copy
import itertools
import shutil
from collections import Counter

import mdtraj
import numpy as np
import openmm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openmm import app, unit

from tsdar.errors import InputError
from tsdar.estimates import Ensemble
from tsdar.mechanism import MechanismSpec
from tsdar.system_spec import SystemSpec
from tsdar_worker import xtc
from tsdar_worker.interaction_energy import InteractionEnergy
from tsdar_worker.mechanism_order import Basis, MechanismOrder
from tsdar_worker.periodic import close_pairs
from tsdar_worker.prepared import PreparedSystem, Topology
from tsdar_worker.sides import choose_sides
from tsdar_worker.systems.prepare import prepare_system, read_topology
from tsdar_worker.tasks import mechanism as task

BOX = np.array([[3.0, 0, 0], [0, 3, 0], [1.5, 1.5, 2.1]])


def explain(system, xyz, stage, weights=None, boxes=None, **settings):
    """`stage` is 0 for state 0, 1 for the transition state, and 2 for state 1. Each frame is a lineage."""
    ensemble = Ensemble(
        ids=np.column_stack([np.arange(len(xyz))] * 2),
        features=xyz[:, 0],
        states=stage // 2,
        on_barrier=np.where(stage[:, None] == 1, (0, 1), -1),
        lineages=np.arange(len(xyz)),
        weights=weights,
    )
    order = MechanismOrder(
        basis=Basis(round=1, frames=len(xyz), settings=MechanismSpec.read(settings)),
        system_id="system",
        features=None,
        ensemble=ensemble,
        solutes=[xtc.encode(xyz[[row]], None if boxes is None else boxes[[row]]) for row in range(len(xyz))],
        files=[],
    )
    return task.explain(MechanismOrder.unpack(order.pack()), system, lambda: None)


def interaction_by_openmm(system, first, frames, platform="Reference"):
    """The nonbonded energy, less that with the molecules of `first` far away."""
    system = copy.deepcopy(system)
    for force in system.getForces():
        nonbonded = isinstance(force, openmm.NonbondedForce | openmm.CustomNonbondedForce)
        force.setForceGroup(int(nonbonded))
        if nonbonded:
            force.setNonbondedMethod(force.NoCutoff)
    context = openmm.Context(
        system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName(platform)
    )

    def energy(xyz):
        context.setPositions(xyz)
        return (
            context.getState(energy=True, groups={1})
            .getPotentialEnergy()
            .value_in_unit(unit.kilojoule_per_mole)
        )

    away = np.isin(np.arange(frames.shape[1]), first)[:, None] * 1e7
    return np.array([energy(xyz) - energy(xyz + away) for xyz in frames.astype(float)])


def by_mdtraj(trajectory, first, second):
    """For each frame, a count of the hydrogen bonds and of the contacts of each pair of residues."""
    residue = np.array([atom.residue.index for atom in trajectory.top.atoms])
    heavy = trajectory.top.select("not element H")
    pairs = np.stack(np.meshgrid(np.intersect1d(first, heavy), np.intersect1d(second, heavy)), -1).reshape(
        -1, 2
    )
    bonds, contacts = [], []
    for frame in trajectory:
        ends = [(d, a) if d in first else (a, d) for d, _, a in mdtraj.baker_hubbard(frame, freq=0)]
        bonds.append(Counter((residue[a], residue[b]) for a, b in ends if a in first and b in second))
        touching = residue[pairs[mdtraj.compute_distances(frame, pairs)[0] < 0.45]]
        contacts.append(Counter(set(map(tuple, touching))))
    return {"hydrogen_bonds": bonds, "contacts": contacts}


def assert_agrees(route, counted, energies, stage, weights, topology):
    shares = [weights * (stage == number) / weights[stage == number].sum() for number in range(3)]
    assert [each.energy_kj_mol.value for each in route.stages] == pytest.approx(
        np.array(shares) @ energies, abs=0.05
    )
    for kind, frames in counted.items():
        pairs = sorted(set().union(*frames))
        means = np.array(shares) @ [[frame[pair] for pair in pairs] for frame in frames]
        assert [getattr(each, kind).value for each in route.stages] == pytest.approx(means.sum(axis=1))
        for step, change in zip(route.steps, np.diff(means, axis=0), strict=True):
            found = getattr(step, kind)
            assert found.broken.value == pytest.approx(-change[change < 0].sum())
            assert found.formed.value == pytest.approx(change[change > 0].sum())
            named = {
                tuple(map(topology.residue_label, pair)): size
                for pair, size in zip(pairs, change, strict=True)
            }
            assert abs(found.pairs[0].change.value) == pytest.approx(np.abs(change).max())
            assert all(
                pair.change.value == pytest.approx(named[pair.first, pair.second]) for pair in found.pairs
            )


def test_a_protein_sliding_on_dna_agrees_with_mdtraj_and_openmm(corpus, tmp_path):
    settings = SystemSpec.read({"remove": ["2PN", "CA", "5'-phosphate"], "solvent": "vacuum"})
    system = prepare_system(shutil.copytree(corpus / "protein-dna-5ugo", tmp_path / "complex"), settings)
    topology = mdtraj.Topology.from_openmm(system.topology.to_openmm())
    protein, dna = topology.select("protein"), topology.select("not protein")
    assert len(protein) + len(dna) == 6261

    rng, start = np.random.default_rng(0), system.positions[0]
    outwards = start[dna].mean(axis=0) - start[protein].mean(axis=0)
    slides = rng.permutation(np.linspace(0, 0.08, 6))
    xyz = start + rng.normal(0, 0.005, (len(slides), *start.shape))
    xyz[:, dna] += slides[:, None, None] * outwards / np.linalg.norm(outwards)
    xyz = xtc.decode(xtc.encode(xyz, None))[0]
    stage, weights = np.digitize(slides, [0.025, 0.055]), rng.dirichlet(np.ones(len(slides)))

    found = explain(system, xyz, stage, weights)
    assert [side.atoms for side in found.sides] == [len(protein), len(dna)]
    forces = openmm.XmlSerializer.deserialize(system.system_xml)
    counted = by_mdtraj(mdtraj.Trajectory(xyz, topology), protein, dna)
    energies = interaction_by_openmm(forces, dna, xyz)
    assert_agrees(found.routes[0], counted, energies, stage, weights, system.topology)


def dimer(examples, forcefield):
    pdb = app.PDBFile(str(examples / "alanine-dipeptide" / "alanine-dipeptide.pdb"))
    pair = app.Modeller(pdb.topology, pdb.positions)
    pair.add(pdb.topology, pdb.positions)
    forces = app.ForceField(forcefield).createSystem(pair.topology)
    system = PreparedSystem(
        topology=Topology.from_openmm(pair.topology, np.arange(44)),
        system_xml=openmm.XmlSerializer.serialize(forces),
        positions=np.array(pair.positions.value_in_unit(unit.nanometer))[None],
        boxes=None,
        settings=SystemSpec(),
    )
    return system, forces


@pytest.fixture(scope="module")
def encounters(examples):
    """Two dipeptides side by side, their System, and frames in which they touch in various ways."""
    system, forces = dimer(examples, "amber14/protein.ff14SB.xml")
    shifts = np.random.default_rng(0).uniform(-0.7, 0.7, (3000, 1, 3))
    xyz = system.positions + shifts * (np.arange(44) >= 22)[:, None]
    gaps = np.linalg.norm(xyz[:, :22, None] - xyz[:, None, 22:], axis=3).min(axis=(1, 2))
    return system, forces, xtc.decode(xtc.encode(xyz[(gaps > 0.18) & (gaps < 0.23)][:60], None))[0]


def test_two_peptides_agree_with_mdtraj_and_openmm_wherever_the_box_puts_them(encounters):
    system, forces, xyz = encounters
    stage, first, second = np.arange(60) % 3, np.arange(22), np.arange(22, 44)
    counted = by_mdtraj(
        mdtraj.Trajectory(xyz, mdtraj.Topology.from_openmm(system.topology.to_openmm())), first, second
    )
    scattered = xyz + np.random.default_rng(0).integers(-2, 3, (60, 44, 3)) @ BOX
    found = explain(system, scattered, stage, boxes=np.tile(BOX, (60, 1, 1)))
    energies = interaction_by_openmm(forces, first, xyz)
    assert_agrees(found.routes[0], counted, energies, stage, np.ones(60), system.topology)
    assert "unweighted" in found.notes[0]


def test_tables_of_lennard_jones_terms_count_too(encounters):
    _, forces, xyz = encounters
    tabulated = copy.deepcopy(forces)
    standard = next(force for force in tabulated.getForces() if isinstance(force, openmm.NonbondedForce))
    table = openmm.CustomNonbondedForce("scale * depth(kind1, kind2) / r^6")
    table.addGlobalParameter("scale", -1e-3)
    table.addTabulatedFunction("depth", openmm.Discrete2DFunction(2, 2, [1, 2, 2, 5]))
    table.addPerParticleParameter("kind")
    for atom in range(44):
        table.addParticle([atom % 2])
    for index in range(standard.getNumExceptions()):
        table.addExclusion(*standard.getExceptionParameters(index)[:2])
    tabulated.addForce(table)
    energy = InteractionEnergy(tabulated, np.arange(22, 44), np.arange(22))
    expected = interaction_by_openmm(tabulated, np.arange(22), xyz[:3])
    assert [energy(frame[energy.atoms]).sum() for frame in xyz[:3]] == pytest.approx(expected, abs=0.01)
    assert np.abs(expected - interaction_by_openmm(forces, np.arange(22), xyz[:3])).min() > 1


@given(*[st.sets(st.integers(0, 43), min_size=1)] * 2, st.sampled_from([1, 100, 10**4]))
def test_overlapping_selections_count_each_pair_once(encounters, first, second, block):
    _, forces, xyz = encounters
    standard = next(force for force in forces.getForces() if isinstance(force, openmm.NonbondedForce))
    charges = [
        standard.getParticleParameters(atom)[0].value_in_unit(unit.elementary_charge) for atom in range(44)
    ]
    special = {frozenset(standard.getExceptionParameters(n)[:2]) for n in range(standard.getNumExceptions())}
    pairs = {frozenset((a, b)) for a in first for b in second if a != b} - special
    expected = sum(
        138.935458 * charges[a] * charges[b] / np.linalg.norm(xyz[0, a] - xyz[0, b]) for a, b in pairs
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tsdar_worker.interaction_energy._PAIRS_PER_BLOCK", block)
        energy = InteractionEnergy(forces, np.array(sorted(first)), np.array(sorted(second)))
    assert energy(xyz[0, energy.atoms])[0] == pytest.approx(expected, abs=1e-3)


@given(st.integers(0, 1000), st.floats(0.2, 1.0))
def test_neighbours_are_found_across_every_face_of_a_skewed_box(seed, cutoff):
    first, second = np.random.default_rng(seed).random((2, 40, 3)) @ BOX
    images = np.array(list(itertools.product(range(-2, 3), repeat=3))) @ BOX
    distances = np.linalg.norm(second[None, :, None] + images - first[:, None, None], axis=3).min(axis=2)
    near, far, vectors = close_pairs(first + 3 * BOX[2], second, BOX, cutoff)
    assert sorted(zip(near, far, strict=True)) == sorted(zip(*np.nonzero(distances < cutoff), strict=True))
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(distances[near, far])


def test_without_a_force_field_there_is_no_energy_and_a_note_says_why(encounters):
    system, _, xyz = encounters
    found = explain(system.model_copy(update={"system_xml": None}), xyz, np.arange(60) % 3)
    stage = found.routes[0].stages[0]
    assert stage.energy_kj_mol is None and stage.contacts.value > 0
    assert "without a force field" in found.notes[-1]


@pytest.mark.parametrize(("frames", "note"), [(12, "up to 12 frames"), (9, "too many pairs")])
def test_the_energy_keeps_to_its_budget(encounters, monkeypatch, frames, note):
    system, _, xyz = encounters
    monkeypatch.setattr(task, "ENERGY_PAIRS", 3 * frames * 22 * 22)
    found = explain(system, xyz, np.arange(60) % 3)
    assert note in found.notes[-1]
    assert (found.routes[0].stages[0].energy_kj_mol is None) == (frames < task.FEWEST_ENERGY_FRAMES)


def test_one_selection_is_set_against_the_rest_unless_there_is_none(encounters):
    topology = encounters[0].topology
    assert [len(side.rows) for side in choose_sides(topology, MechanismSpec(first="resname ALA"))] == [20, 24]
    with pytest.raises(InputError, match="whole solute"):
        choose_sides(topology, MechanismSpec(first="all"))


@pytest.mark.parametrize(
    ("case", "sides"),
    [
        ("t4l-ligand-amber", ("the protein", "the ligand")),
        ("dna-amber", ("one chain", "the other chain")),
        ("ala2-explicit", ("the molecule", "itself")),
        ("gromacs-includes", ("one molecule", "the other molecule")),
    ],
)
def test_the_default_selections_suit_the_molecules(corpus, tmp_path, case, sides):
    topology = read_topology(shutil.copytree(corpus / case, tmp_path / case)).topology
    assert (
        tuple(side.description.partition(" (")[0] for side in choose_sides(topology, MechanismSpec()))
        == sides
    )
