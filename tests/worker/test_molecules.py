import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tsdar_worker.molecules import Molecules, solute_topology
from tsdar_worker.prepared import Topology

BOX = np.array([[3, 0, 0], [1, 2.8, 0], [-1, 1.4, 2.4]], np.float32)


def topology_of(atoms, bonds, solute=None):
    return Topology(
        chains=["A"],
        residues=[(0, "UNK", str(number + 5), "") for number in range(atoms[-1][0] + 1)],
        atoms=atoms,
        bonds=np.array(bonds, np.int32).reshape(-1, 2),
        solute=np.array(range(len(atoms)) if solute is None else solute, np.int32),
    )


@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_branched_molecules_in_any_atom_order_are_made_whole(seed, atoms):
    random = np.random.default_rng(seed)
    order, xyz, bonds = random.permutation(atoms), random.uniform(0, 3, (4, atoms, 3)), []
    for place in range(1, atoms):
        if random.random() < 0.9:
            parent = order[random.integers(max(0, place - 3), place)]
            xyz[:, order[place]] = xyz[:, parent] + random.uniform(-0.1, 0.2, (4, 3))
            bonds.append((order[place], parent))
    molecules = Molecules(topology_of([(atom, "C", "C") for atom in range(atoms)], bonds))
    scattered = (xyz + random.integers(-2, 3, xyz.shape) @ BOX).astype(np.float32)

    assert len(molecules.make_whole(scattered, np.tile(BOX, (4, 1, 1)))) == 0

    first_of_molecule = np.unique(molecules.labels, return_index=True)[1][molecules.labels]
    np.testing.assert_allclose(
        scattered - scattered[:, first_of_molecule], xyz - xyz[:, first_of_molecule], atol=1e-4
    )


def test_virtual_sites_and_residues_without_bonds_stay_with_their_molecule():
    trace = [(0, "CA", "C"), (1, "CA", "C")]
    water = [(2, "O", "O"), (2, "H1", "H"), (2, "H2", "H"), (2, "M", "")]
    calcium = [(3, "CA", "Ca")]
    assert Molecules(topology_of(trace + water + calcium, [(2, 3), (2, 4)])).labels.tolist() == [
        0,
        0,
        1,
        1,
        1,
        1,
        2,
    ]


def test_the_solute_gathers_around_its_largest_molecule_and_the_solvent_stays():
    topology = topology_of(
        [(0, "NA", "Na"), (1, "O", "O"), (2, "C1", "C"), (2, "C2", "C")], [(2, 3)], [0, 2, 3]
    )
    together = np.array([[[0.5, 0, 0], [9, 9, 9], [0, 0, 0], [0.15, 0, 0]]], np.float32)
    apart = together.copy()
    apart[0, 0] += BOX[1] - 2 * BOX[2]
    Molecules(topology).gather_solute(apart, BOX[None])
    np.testing.assert_allclose(apart, together, atol=1e-5)

    solute = solute_topology(topology)
    assert [number for _, _, number, _ in solute.residues] == ["5", "7"]
    assert solute.bonds.tolist() == [[1, 2]]
