import numpy as np
import openmm
import pytest

from tsdar.errors import InputError

serialize = openmm.XmlSerializer.serialize


def state_xml(system, positions, box=None, **parameters):
    context = openmm.Context(
        system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference")
    )
    context.setPositions(positions)
    if box is not None:
        context.setPeriodicBoxVectors(*box)
    for name, value in parameters.items():
        context.setParameter(name, value)
    state = context.getState(positions=True, parameters=True, energy=True)
    return serialize(state), state.getPotentialEnergy().value_in_unit(openmm.unit.kilojoule_per_mole)


@pytest.fixture
def dry(prepare, dipeptide):
    return prepare({"a.pdb": dipeptide}, solvent="implicit", forcefield="amber14/protein.ff14SB.xml")


def test_a_state_gives_positions_box_and_parameters(prepare, solvated, system_of, as_file):
    system = system_of(solvated)
    restraint = openmm.CustomExternalForce("k*x^2")
    restraint.addGlobalParameter("k", 0)
    restraint.addParticle(0)
    system.addForce(restraint)
    state, energy = state_xml(system, solvated.positions[0] + 0.1, solvated.boxes[0] * 1.02, k=50)
    prepared = prepare({"s.xml": serialize(system), "state.xml": state, "names.pdb": as_file(solvated)})
    assert prepared.potential_energy_kj_mol == pytest.approx(energy, rel=1e-9)
    assert prepared.boxes == pytest.approx(solvated.boxes * 1.02)
    assert prepared.topology.atoms == solvated.topology.atoms
    assert prepared.dynamics == {"ensemble": "NVT"}


def test_a_state_is_enough_to_find_elements_bonds_and_water(prepare, solvated, system_of, as_file):
    heavy = prepare({"s.xml": solvated.system_xml, "a.pdb": as_file(solvated)}, hydrogen_mass="4 Da")
    state, _ = state_xml(system_of(heavy), heavy.positions[0])
    topology = prepare({"s.xml": heavy.system_xml, "state.xml": state}).topology
    assert [atom[2] for atom in topology.atoms] == [atom[2] for atom in solvated.topology.atoms]
    assert set(map(frozenset, topology.bonds.tolist())) == set(
        map(frozenset, solvated.topology.bonds.tolist())
    )
    assert topology.solute.tolist() == list(range(22))


def test_the_files_imply_the_dynamics(prepare, solvated, system_of, as_file):
    system = system_of(solvated)
    system.addForce(openmm.MonteCarloBarostat(2, 310))
    system.addForce(openmm.AndersenThermostat(310, 1))
    integrator = serialize(openmm.LangevinMiddleIntegrator(310, 5, 0.004))
    prepared = prepare({"1": integrator, "2": serialize(system), "3": as_file(solvated)})
    assert prepared.dynamics == {
        "ensemble": "NPT",
        "pressure": "2 bar",
        "temperature": "310 K",
        "friction": "5 /ps",
        "timestep": "0.004 ps",
    }
    assert "Andersen" not in prepared.system_xml


def test_a_system_keeps_its_solvent_and_refuses_another(prepare, dry, dipeptide):
    files = {"system.xml": dry.system_xml, "a.pdb": dipeptide}
    prepared = prepare(files, solvent="implicit")
    assert (prepared.system_xml, prepared.boxes) == (dry.system_xml, None)
    for settings in ({"solvent": "vacuum"}, {"cutoff": "1 nm"}, {"constraints": "none"}):
        with pytest.raises(InputError, match=f"system.{next(iter(settings))} cannot apply"):
            prepare(files, **settings)


def test_hydrogen_mass_is_repartitioned_only_once(prepare, solvated, as_file, masses_of):
    once = prepare({"s.xml": solvated.system_xml, "a.pdb": as_file(solvated)}, hydrogen_mass="3 Da")
    twice = prepare({"s.xml": once.system_xml, "a.pdb": as_file(solvated)}, hydrogen_mass="3 Da")
    hydrogens = np.array([atom[2] == "H" for atom in solvated.topology.atoms])
    assert masses_of(once)[:22][hydrogens[:22]] == pytest.approx(3)
    assert masses_of(once)[22:] == pytest.approx(masses_of(solvated)[22:])
    assert masses_of(once).sum() == pytest.approx(masses_of(solvated).sum())
    assert masses_of(twice) == pytest.approx(masses_of(once))


def test_nameless_coordinates_in_another_order_are_refused(prepare, dry, system_of, dipeptide):
    state, _ = state_xml(system_of(dry), np.random.default_rng(0).permutation(dry.positions[0]))
    with pytest.raises(InputError, match=r"coordinates of state.xml do not match system.xml"):
        prepare({"system.xml": dry.system_xml, "state.xml": state, "a.pdb": dipeptide})


def test_atom_counts_that_differ_are_refused(prepare, dry, peptide):
    with pytest.raises(InputError, match=r"b.pdb has 14 atoms, but system.xml has 22"):
        prepare({"system.xml": dry.system_xml, "b.pdb": peptide([1, 2])})
