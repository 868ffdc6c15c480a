import shutil
from pathlib import Path

import mdtraj
import numpy as np
import openmm
import pytest

from tsdar.errors import InputError
from tsdar.feature_spec import parse_features_option
from tsdar_worker.feature_choice import AUTO_FEATURES, choose_features
from tsdar_worker.prepared import Topology
from tsdar_worker.systems.prepare import read_topology

OPENMM_DATA = Path(openmm.__file__).parent / "app" / "data"


def choose(frames, option="auto", solute="not water", box=None):
    topology = Topology.from_openmm(frames.topology.to_openmm(), frames.topology.select(solute))
    features = choose_features(topology, frames.xyz[0], box, parse_features_option(option))
    return features, features.compute(frames.xyz[:, topology.solute])


def quads(features):
    return {tuple(atoms) for atoms in features.groups[0].atoms}


def found_by_mdtraj(frames, *angles):
    return {
        tuple(atoms) for angle in angles for atoms in getattr(mdtraj, f"compute_{angle}")(frames)[0].tolist()
    }


@pytest.fixture(scope="module")
def dipeptide(examples):
    return mdtraj.load(examples / "alanine-dipeptide" / "alanine-dipeptide.pdb")


@pytest.fixture(scope="module")
def solvated():
    return mdtraj.load(OPENMM_DATA / "test.pdb")


@pytest.fixture(scope="module")
def villin(solvated):
    return solvated.atom_slice(solvated.topology.select("protein"))


def test_alanine_dipeptide_gets_phi_and_psi_alone(dipeptide):
    features, values = choose(dipeptide)
    phi, psi = mdtraj.compute_phi(dipeptide)[1].item(), mdtraj.compute_psi(dipeptide)[1].item()
    assert features.names == ["sin phi ALA2", "cos phi ALA2", "sin psi ALA2", "cos psi ALA2"]
    assert values[0] == pytest.approx([np.sin(phi), np.cos(phi), np.sin(psi), np.cos(psi)], abs=1e-5)


@pytest.mark.parametrize("has_positions", [False, True])
def test_a_peptide_in_one_residue_of_odd_names_gets_the_same_angles(dipeptide, has_positions):
    usual = Topology.from_openmm(dipeptide.topology.to_openmm(), np.arange(22))
    odd = usual.model_copy(
        update={
            "residues": [(0, "MOL", "1", "")],
            "atoms": [(0, f"X{index}", symbol) for index, (_, _, symbol) in enumerate(usual.atoms)],
        }
    )
    features = choose_features(odd, dipeptide.xyz[0] if has_positions else None, None, "auto")
    assert quads(features) == found_by_mdtraj(dipeptide, "phi", "psi")


def test_a_protein_gets_its_backbone_and_its_fold(villin):
    features, values = choose(villin)
    assert quads(features) == found_by_mdtraj(villin, "phi", "psi")
    pairs = features.groups[1].atoms
    assert set(np.ravel(pairs)) == set(villin.topology.select("name CA"))
    np.testing.assert_allclose(
        values[:, -len(pairs) :], mdtraj.compute_distances(villin, pairs, periodic=False), atol=1e-5
    )


@pytest.mark.parametrize("angle", ["omega", "chi1", "chi2"])
def test_named_angles_are_mdtrajs(villin, angle):
    features, _ = choose(villin, f'{{kind = "dihedrals", angles = ["{angle}"]}}')
    assert quads(features) == found_by_mdtraj(villin, angle)


@pytest.mark.parametrize("option", ["auto", "dihedrals", "distances", "contacts", "coordinates"])
def test_a_large_complex_stays_bounded(villin, option):
    complex_ = villin
    for axis in (0, 1, 2, 0):
        copy = complex_[:]
        copy.xyz[:, :, axis] += np.ptp(copy.xyz[:, :, axis])
        complex_ = complex_.stack(copy)
    features, values = choose(complex_, option)
    assert AUTO_FEATURES * 0.9 < len(features.names) == values.shape[1] <= AUTO_FEATURES


def test_a_bound_complex_has_the_same_features_however_it_lies_in_its_box(villin):
    partner = villin[:]
    partner.xyz[:, :, 0] += 1.8
    dimer, box = villin.stack(partner), 5.0 * np.eye(3)
    features, unboxed = choose(dimer, box=box)
    assert sum(features.groups[1].periodic) > 100
    np.testing.assert_allclose(features.compute(dimer.xyz, box[None]), unboxed, atol=1e-5)


def test_a_bond_drawn_between_two_distant_chains_is_not_believed(villin):
    parted = villin[:]
    parted.xyz[:, parted.topology.select("resid > 20")] += 3
    features, _ = choose(parted)
    assert len(quads(features)) == len(found_by_mdtraj(villin, "phi", "psi")) - 2
    assert any(features.groups[1].periodic)


def test_a_small_molecule_gets_the_bonds_that_change_its_shape(villin):
    def turning(residue):
        first = villin.topology.select(f"resname {residue}")[0]
        number = villin.topology.atom(first).residue.index
        side_chain = villin.atom_slice(villin.topology.select(f"resid {number} and not name C O"))
        return [label.split(":")[1] for label in choose(side_chain)[0].groups[0].labels]

    assert turning("MET") == ["CA–CB", "CB–CG", "CG–SD"]
    assert turning("PHE") == ["CA–CB"]  # neither the ring's bonds nor its flip
    assert turning("GLN") == ["CA–CB", "CB–CG", "CG–CD"]


def test_an_ion_pair_gets_its_distance_and_one_ion_is_too_little(solvated):
    features, _ = choose(solvated, solute="index 582 583")
    assert features.groups[0].periodic == [True]
    with pytest.raises(InputError, match="selection"):
        choose(solvated, "auto:index 582", solute="index 582 583")


@pytest.mark.parametrize("solute", ["all", "none"])
def test_pure_water_asks_for_a_selection(solute):
    with pytest.raises(InputError, match="Give a selection"):
        choose(mdtraj.load(OPENMM_DATA / "tip3p.pdb"), solute=solute)


def test_selections_count_in_the_whole_system_and_features_in_the_solute(solvated):
    features, values = choose(solvated, "distances:index 100 101:index 101 102", solute="index 100 to 200")
    assert features.groups[0].atoms == [[0, 1], [0, 2], [1, 2]]
    np.testing.assert_allclose(
        values, mdtraj.compute_distances(solvated, [[100, 101], [100, 102], [101, 102]]), atol=1e-5
    )


def test_a_simple_regular_expression_selects(dipeptide):
    assert choose(dipeptide, "distances:name =~ 'C[AB].*'")[0].names == ["distance ALA2:CA – ALA2:CB"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("distances:resid 9000", "empty.*resid.*resSeq"),
        ("distances:name O", "solvent atoms"),
        ("distances:name CA and", "cannot be read"),
        ("distances:name > 3", "cannot be read"),
        ("distances:name =~ '['", "cannot be read"),
        ("distances:__import__('os').getcwd()", "cannot be read"),
        ("distances:name =~ '(.*)*x'", "take too long"),
        ("distances:name =~ '.{99999999}'", "take too long"),
        ("distances:name =~ '" + "(|)" * 20 + "x'", "take too long"),
        ("distances:n_bonds 4", "n_bonds"),
        ("distances:" + "(" * 200 + "all" + ")" * 200, "too deeply"),
        ("distances:protein", "169,071 features.*limit"),
        ("distances:index 3", "only one"),
        ("dihedrals:name CB", "no backbone or rotatable dihedral"),
        ("coordinates:index 0 1", "three atoms"),
    ],
    ids=lambda text: text[:30],
)
def test_a_selection_that_cannot_work_is_refused_with_the_cause(solvated, option, message):
    with pytest.raises(InputError, match=message):
        choose(solvated, option)


def test_a_selection_may_nest_as_people_write_them(dipeptide):
    features, _ = choose(
        dipeptide, "distances:(not (element H or (resid 0 or (resid 2 and all)))) and backbone"
    )
    assert len(features.names) == 6


def test_the_capped_peptide_of_the_corpus_gets_phi_and_psi(corpus, tmp_path):
    shutil.copy(corpus / "ala2-system-xml" / "alanine.pdb", tmp_path)
    system = read_topology(tmp_path)
    features = choose_features(system.topology, system.positions[0], system.boxes[0], "auto")
    assert features.groups[0].atoms == [[4, 6, 8, 14], [6, 8, 14, 16]]


def test_a_dna_duplex_gets_its_torsions_and_its_base_pairs(corpus):
    system = read_topology(corpus / "dna-raw-1bna")
    features = choose_features(system.topology, system.positions[0], None, "auto")
    assert len(features.groups[0].atoms) == 24 * 7 - 2 * 4  # a strand's ends lack α, β, ε and ζ
    assert "distance A/DC1:N3 – B/DG24:N1" in features.names


def test_a_ligand_is_located_by_distances_to_its_protein(corpus):
    case = corpus / "t4l-ligand-amber"
    features, _ = choose(mdtraj.load_restrt(str(case / "complex-minimized.crd"), top=case / "complex.prmtop"))
    assert sum("TMP" in name for name in features.names) == sum(features.groups[1].periodic) > 100
    assert len(features.names) <= AUTO_FEATURES
