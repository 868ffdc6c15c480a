import numpy as np
import pytest
from openmm import app

from tsdar.errors import InputError
from tsdar_worker.systems.solute import solute_atoms


def bond_set(prepared):
    return set(map(frozenset, prepared.topology.bonds.tolist()))


def test_nothing_is_added_or_dropped(topology_of, peptide, record):
    text = peptide([1, 2, 5]) + record("C", "LIG", 80, (0, 0, 0)) + record("O", "HOH", 81, (5, 0, 0))
    prepared = topology_of({"a.pdb": text})
    assert prepared.positions.shape == (1, text.count("\n") - 1, 3)
    assert prepared.system_xml is None
    bonds = prepared.positions[0][prepared.topology.bonds]
    assert np.linalg.norm(bonds[:, 0] - bonds[:, 1], axis=1).max() < 0.16


def test_unknown_residues_and_repeated_names_get_bonds_from_the_coordinates(topology_of, dipeptide):
    atoms = [line for line in dipeptide.splitlines() if line.startswith(("ATOM", "HETATM"))]
    ligand = "\n".join(f"{line[:12]} {line[77]}   LIG A   1{line[26:]}" for line in atoms)
    assert bond_set(topology_of({"a.pdb": ligand})) == bond_set(topology_of({"a.pdb": dipeptide}))


def test_a_split_ligand_is_bonded_across_the_box_and_made_whole(topology_of, gromacs):
    prepared = topology_of(
        {"conf.gro": gromacs["conf.gro"].replace("  1.290", " -1.710"), "topol.top": gromacs["topol.top"]}
    )
    assert bond_set(prepared) == {frozenset((0, 1)), frozenset((1, 2))}
    assert prepared.positions[0, :, 0] == pytest.approx([1, 1.15, 1.29])


def test_a_topology_without_coordinates_has_no_positions(topology_of, amber, charmm):
    for files in ({"a": amber["co.prmtop"]}, {"a": charmm["co.psf"].replace("12.0110", " 9.9950")}):
        prepared = topology_of(files)
        assert prepared.positions.shape == (0, 2, 3)
        assert [atom[2] for atom in prepared.topology.atoms] == ["C", "O"]


def test_only_the_first_of_alternate_locations_is_read(topology_of, record):
    pdb = record("C", "LIG", 1, (1, 0, 0), "C", location="A") + record(
        "C", "LIG", 1, (2, 0, 0), "C", location="B"
    )
    names = "group_PDB id type_symbol label_atom_id label_alt_id label_comp_id label_asym_id label_seq_id"
    header = "".join(f"_atom_site.{name}\n" for name in [*names.split(), "Cartn_x", "Cartn_y", "Cartn_z"])
    cif = f"data_test\nloop_\n{header}HETATM 1 C C A LIG A . 1 0 0\nHETATM 2 C C B LIG A . 2 0 0\n"
    for files in ({"a.pdb": pdb}, {"a.cif": cif}):
        assert topology_of(files).positions == pytest.approx(np.array([[[0.1, 0, 0]]]))


def test_files_joined_at_their_end_records_are_one_structure(topology_of, dipeptide, record):
    assert topology_of({"a.pdb": dipeptide + record("ZN", "ZN", 9, (20, 0, 0))}).positions.shape == (1, 23, 3)


def test_a_placeholder_is_not_a_box(topology_of, dipeptide):
    cell = "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1\n"
    assert topology_of({"a.pdb": cell + dipeptide}).boxes is None


def test_two_structures_with_different_atoms_are_ambiguous(topology_of, dipeptide, peptide):
    with pytest.raises(InputError, match=r"a.pdb has 22 atoms and b.pdb has 8"):
        topology_of({"a.pdb": dipeptide, "b.pdb": peptide([1])})


def test_more_than_99999_atoms_are_all_read(topology_of):
    waters = 33_400
    places = 3.1 * np.stack(np.unravel_index(np.arange(waters), (33, 33, 33)), axis=1)
    sites = {"O": (0, 0, 0), "H1": (0.96, 0, 0), "H2": (-0.24, 0.93, 0)}
    lines = [
        f"ATOM {3 * n + k + 1:6d}  {name:<3} HOH A{(n + 1) % 10000:4d}    "
        + "{:8.3f}{:8.3f}{:8.3f}".format(*(at + offset))
        for n, at in enumerate(places)
        for k, (name, offset) in enumerate(sites.items())
    ]
    topology = topology_of({"water.pdb": "\n".join(lines)}).topology
    assert (len(topology.atoms), len(topology.residues), len(topology.bonds)) == (
        3 * waters,
        waters,
        2 * waters,
    )


@pytest.mark.parametrize(
    ("residues", "solute"),
    [
        (["LIG C O", "HOH O H H", "NA Na", "ZN Zn", "XYZ O H H", "CLA Cl"], [0, 1, 6]),
        (["HOH O H H", "NA Na", "CL Cl"], [3, 4]),
        (["HOH O H H"], [0, 1, 2]),
    ],
)
def test_the_solute_is_all_but_water_and_salt_unless_that_is_nothing(residues, solute):
    topology = app.Topology()
    chain = topology.addChain()
    for name, *symbols in map(str.split, residues):
        residue = topology.addResidue(name, chain)
        for symbol in symbols:
            topology.addAtom(symbol, app.Element.getBySymbol(symbol), residue)
    assert solute_atoms(topology).tolist() == solute


def test_a_molecule_that_a_narrow_crystal_cell_splits_is_made_whole(topology_of, gromacs):
    gro = gromacs["conf.gro"].replace("1.290", "0.590").replace("3.00000", "0.70000", 1)
    assert topology_of({"conf.gro": gro}).positions[0, :, 0] == pytest.approx([1, 1.15, 1.29])
