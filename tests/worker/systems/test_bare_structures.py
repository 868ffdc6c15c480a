import io
import socket

import numpy as np
import openmm
import pytest
from openmm import app
from pdbfixer import PDBFixer

from tsdar.errors import InputError
from tsdar_worker.prepared import PreparedSystem
from tsdar_worker.systems.relaxation import dihedral

METHANE = """<ForceField>
 <AtomTypes><Type name="mc" class="mc" element="C" mass="12"/>
  <Type name="mh" class="mh" element="H" mass="1"/></AtomTypes>
 <Residues><Residue name="CH4"><Atom name="C" type="mc" charge="0"/>{}</Residue></Residues>
 <HarmonicBondForce><Bond class1="mc" class2="mh" length="0.109" k="280000"/></HarmonicBondForce>
 <NonbondedForce coulomb14scale="0.8333333333333334" lj14scale="0.5"><UseAttributeFromResidue name="charge"/>
  <Atom type="mc" sigma="0.34" epsilon="0.4"/><Atom type="mh" sigma="0.26" epsilon="0.06"/></NonbondedForce>
</ForceField>""".format(
    "".join(
        f'<Atom name="H{n}" type="mh" charge="0"/><Bond atomName1="C" atomName2="H{n}"/>' for n in range(4)
    )
)


@pytest.fixture
def in_vacuum(prepare):
    return lambda text, **settings: prepare({"input.pdb": text}, solvent="vacuum", **settings)


def residue_names(prepared):
    return [residue[1] for residue in prepared.topology.residues]


def points(prepared, *atoms):
    """The positions of (residue index, atom name) pairs."""
    indices = {atom[:2]: index for index, atom in enumerate(prepared.topology.atoms)}
    return prepared.positions[0][[indices[atom] for atom in atoms]]


def test_a_complete_structure_is_left_as_it_is(in_vacuum, dipeptide):
    prepared = PreparedSystem.unpack(in_vacuum(dipeptide, forcefield="amber14/protein.ff14SB.xml").pack())
    pdb = app.PDBFile(io.StringIO(dipeptide))
    plain = app.ForceField("amber14/protein.ff14SB.xml").createSystem(pdb.topology, constraints=app.HBonds)
    energies = []
    for system in (plain, openmm.XmlSerializer.deserialize(prepared.system_xml)):
        context = openmm.Context(
            system, openmm.VerletIntegrator(1), openmm.Platform.getPlatformByName("Reference")
        )
        context.setPositions(prepared.positions[0])
        energies.append(context.getState(energy=True).getPotentialEnergy()._value)
    assert energies[0] == pytest.approx(energies[1], rel=1e-9)
    assert prepared.positions[0] == pytest.approx(pdb.getPositions(asNumpy=True)._value)
    assert (prepared.boxes, prepared.potential_energy_kj_mol, prepared.settings.ph) == (None, None, None)


def test_a_bare_structure_gets_amber14_water_and_salt(solvated, charge_of, energy_after_steps):
    assert solvated.settings.forcefield == ["amber14-all.xml", "amber14/tip3p.xml"]
    assert set(residue_names(solvated)[3:]) == {"HOH", "NA", "CL"}
    assert 28 < residue_names(solvated).count("HOH") / np.linalg.det(solvated.boxes[0]) < 35
    assert solvated.topology.solute.tolist() == list(range(22))
    assert charge_of(solvated) == 0
    assert energy_after_steps(solvated) < 0


def test_a_solvated_structure_is_not_solvated_again_but_can_be_dried(prepare, solvated, as_file):
    files = {"wet.pdb": as_file(solvated)}
    assert prepare(files).topology.atoms == solvated.topology.atoms
    assert residue_names(prepare(files, solvent="implicit")) == ["ACE", "ALA", "NME"]
    with pytest.raises(InputError, match="already holds its solvent"):
        prepare(files, padding="2 nm")


def test_a_box_is_inferred_only_where_the_solvent_fills_one(prepare, dipeptide, as_file):
    def without_box(text):
        return {"wet.pdb": text.replace("CRYST1", "REMARK")}

    cube = prepare({"a.pdb": dipeptide}, box=["2.2 nm"] * 3)
    assert prepare(without_box(as_file(cube))).boxes[0].diagonal() == pytest.approx([2.3] * 3, abs=0.12)
    centred = cube.positions[0] - 1.1
    droplet = 1.1 * centred / np.maximum(1.1, np.linalg.norm(centred, axis=1))[:, None]
    with pytest.raises(InputError, match=r"Set system.box"):
        prepare(without_box(as_file(cube, positions=droplet)))


def test_four_site_water_is_built_recognised_and_needs_its_model(
    prepare, dipeptide, as_file, energy_after_steps
):
    built = prepare(
        {"a.pdb": dipeptide}, forcefield=["amber14-all.xml", "amber14/tip4pew.xml"], box=["2.1 nm"] * 3
    )
    again = prepare({"wet.pdb": as_file(built)})
    assert again.settings.forcefield == built.settings.forcefield
    assert [atom[2] for atom in again.topology.atoms].count("") == residue_names(built).count("HOH")
    assert energy_after_steps(again) < 0
    with pytest.raises(InputError, match="four-site"):
        prepare({"wet.pdb": as_file(built)}, forcefield=["amber14-all.xml", "amber14/tip3p.xml"])


def test_several_starts_share_one_neutral_solvated_system(prepare, peptide, charge_of, energy_after_steps):
    first = peptide([2, 3, 4])
    turned = "\n".join(
        line[:30] + line[38:46] + line[46:54] + line[30:38]
        for line in first.splitlines()
        if line.startswith("ATOM")
    )
    prepared = prepare({"a.pdb": first, "b.pdb": turned}, padding="0.5 nm", cutoff="0.8 nm")
    assert len(prepared.positions) == len(prepared.boxes) == 2
    bonds = prepared.positions[:, prepared.topology.bonds]
    assert np.linalg.norm(bonds[:, :, 0] - bonds[:, :, 1], axis=2).max() < 0.17
    assert charge_of(prepared) == 0
    assert energy_after_steps(prepared) < 0


def test_different_molecules_are_not_taken_for_starts(prepare, peptide):
    with pytest.raises(InputError, match=r"a.pdb and b.pdb are not the same molecules"):
        prepare({"a.pdb": peptide([1, 2]), "b.pdb": peptide([3, 4])}, solvent="vacuum")


def test_models_become_starts_up_to_a_limit(in_vacuum, dipeptide, as_file):
    one = in_vacuum(dipeptide)
    models = "".join(
        f"MODEL     {n:4d}\n{as_file(one, positions=one.positions[0] + n).removesuffix('END' + chr(10))}ENDMDL\n"
        for n in range(7)
    )
    assert len(in_vacuum(models).positions) == 5
    assert in_vacuum(models, max_models=2).positions[1] == pytest.approx(one.positions[0] + 1)


@pytest.mark.parametrize(("ph", "charge"), [(None, -2), (2, 1), (12, -3)])
def test_hydrogens_follow_the_ph(in_vacuum, peptide, charge_of, ph, charge):
    assert charge_of(in_vacuum(peptide(), ph=ph)) == charge


def test_a_ph_that_is_asked_for_replaces_the_hydrogens_of_the_file(in_vacuum, peptide, as_file, charge_of):
    acidic = as_file(in_vacuum(peptide(), ph=2))
    assert (charge_of(in_vacuum(acidic)), charge_of(in_vacuum(acidic, ph=7))) == (1, -2)


def test_a_residue_name_that_states_a_protonation_is_obeyed(in_vacuum, peptide, charge_of):
    assert charge_of(in_vacuum(peptide().replace("GLU A", "GLH A"))) == -1


def test_preparation_repeats_exactly(prepare, peptide):
    lacking = "\n".join(line for line in peptide([5, 6, 7]).splitlines() if " NZ " not in line)
    first, second = (prepare({"a.pdb": lacking}, padding="0.5 nm", cutoff="0.6 nm") for _ in range(2))
    assert first.pack() == second.pack()
    assert "Added missing heavy atoms to LYS A:7 (NZ OXT)." in first.notes


def test_a_missing_backbone_atom_is_not_a_gap(in_vacuum, peptide):
    lacking = "\n".join(line for line in peptide([1, 2, 3]).splitlines() if " N   SER" not in line)
    carbon, nitrogen = points(in_vacuum(lacking), (0, "C"), (1, "N"))
    assert np.linalg.norm(carbon - nitrogen) == pytest.approx(0.133, abs=0.02)


def test_a_trace_of_alpha_carbons_is_refused(in_vacuum, peptide):
    with pytest.raises(InputError, match="only a trace"):
        in_vacuum("\n".join(line for line in peptide().splitlines() if " CA " in line))


def test_a_gap_is_named_with_the_ways_forward(in_vacuum, peptide):
    with pytest.raises(
        InputError, match=r'gap between ASP A:3 and ALA A:8 \(residues 4–7\).*"build".*"split"'
    ):
        in_vacuum(peptide([1, 2, 3, 8, 9]))


def test_a_split_gap_leaves_two_chains(in_vacuum, peptide):
    prepared = in_vacuum(peptide([1, 2, 3, 8, 9]), gaps="split")
    assert [residue[0] for residue in prepared.topology.residues] == [0, 0, 0, 1, 1]
    assert [atom[1] for atom in prepared.topology.atoms].count("OXT") == 2


@pytest.mark.parametrize("gap", [range(3, 9), range(5, 6)])
def test_a_built_gap_has_l_amino_acids_and_trans_bonds_that_survive_minimisation(
    in_vacuum, peptide, system_of, gap
):
    prepared = in_vacuum(peptide([n + 1 for n in range(12) if n not in gap]), gaps="build")
    assert residue_names(prepared) == peptide().split()[4:16]
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system_of(prepared), openmm.VerletIntegrator(0.001), platform)
    context.setPositions(prepared.positions[0])
    openmm.LocalEnergyMinimizer.minimize(context, 100, 100)
    prepared.positions[0] = context.getState(positions=True).getPositions(asNumpy=True)._value
    for n in gap:
        assert dihedral(points(prepared, (n, "CA"), (n, "N"), (n, "C"), (n, "CB"))) > 0.3
        assert dihedral(points(prepared, (n, "CA"), (n, "N"), (n, "C"), (n, "HA"))) < -0.3
        assert abs(dihedral(points(prepared, (n, "CA"), (n, "C"), (n + 1, "N"), (n + 1, "CA")))) > 2.4


def test_a_gap_too_wide_for_its_residues_is_not_bridged(in_vacuum, peptide):
    lines = peptide([4, 5]).splitlines()[1:]
    far = "".join(f"{line[:30]}{float(line[30:38]) + 30:8.3f}{line[38:]}\n" for line in lines)
    with pytest.raises(InputError, match=r"ASP A:3.*could not be built"):
        in_vacuum(peptide([1, 2]) + far, gaps="build")


def test_a_gap_cannot_be_built_without_the_sequence(in_vacuum, peptide):
    with pytest.raises(InputError, match="SEQRES"):
        in_vacuum(peptide([1, 2, 5, 6]).replace("SEQRES", "REMARK"), gaps="build")


def test_selenomethionine_is_replaced_but_other_modifications_are_asked_about(in_vacuum, peptide):
    selenium = peptide([10, 11, 12]).replace("MET A", "MSE A").replace(" SD ", "SE  ")
    assert "Replaced MSE A:12 by MET." in in_vacuum(selenium).notes
    phosphorylated = peptide([1, 2, 3]).replace("SER A", "SEP A")
    with pytest.raises(InputError, match=r"SEP A:2.*system.replace_modified"):
        in_vacuum(phosphorylated)
    assert residue_names(in_vacuum(phosphorylated, replace_modified=True)) == ["LEU", "SER", "ASP"]


def test_a_ligand_is_refused_dropped_or_given_parameters(prepare, in_vacuum, peptide, record, monkeypatch):
    lookups = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: lookups.append(address))
    complex_ = peptide([1, 2]) + record("C", "CH4", 90, (0, 0, 0), "C")
    with pytest.raises(InputError, match=r'no parameters for CH4 A:90.*system.remove = \["CH4"\]'):
        in_vacuum(complex_)
    for entry in ("CH4", "A:90"):
        assert residue_names(in_vacuum(complex_, remove=entry)) == ["LEU", "SER"]
    with pytest.raises(InputError, match=r"system.remove names CH5"):
        in_vacuum(complex_, remove="CH5")
    prepared = prepare({"a.pdb": complex_, "ligand/methane.xml": METHANE}, solvent="vacuum")
    assert [atom[2] for atom in prepared.topology.atoms[-5:]] == list("CHHHH")
    assert prepared.settings.forcefield[:2] == ["amber14-all.xml", "ligand/methane.xml"]
    assert not lookups


def test_crystal_water_is_dropped_unless_it_is_asked_for(in_vacuum, peptide, record):
    cell = "CRYST1   30.000   30.000   30.000  90.00  90.00  90.00 P 21 21 21    4\n"
    crystal = cell + peptide([1, 2]) + record("O", "HOH", 50, (0, 0, 0), "O")
    dry, wet = in_vacuum(crystal), in_vacuum(crystal, keep_water=True)
    assert len(wet.topology.atoms) - len(dry.topology.atoms) == 3
    assert any(note.startswith("Removed 1 HOH") for note in dry.notes)
    assert dry.boxes is None


def test_a_cysteine_at_a_zinc_ion_is_a_thiolate(in_vacuum, peptide, record, charge_of):
    text = peptide([1, 2, 3]).replace("SER A", "CYS A").replace(" OG ", " SG ")
    sulfur = next(line for line in text.splitlines() if " SG " in line)
    zinc = record("ZN", "ZN", 50, np.array(sulfur[30:54].split(), float) + np.array([0, 0, 2.3]), "ZN")
    prepared = in_vacuum(text + zinc)
    assert charge_of(prepared) == 0
    assert len(prepared.topology.solute) == len(prepared.topology.atoms)


def test_a_cyclic_peptide_stays_closed(in_vacuum, record):
    ring = ""
    for place in range(18):
        outward = np.array([np.cos(place * np.pi / 9), np.sin(place * np.pi / 9), 0])
        ring += record(("N", "CA", "C")[place % 3], "GLY", place // 3 + 1, 4.2 * outward)
        if place % 3 == 2 and place != 8:
            ring += record("O", "GLY", place // 3 + 1, 5.4 * outward)
    prepared = in_vacuum(ring)
    assert len(prepared.topology.atoms) == len(prepared.topology.bonds) == 6 * 7


def test_rna_is_completed_once_its_terminal_phosphate_is_dealt_with(in_vacuum, record, charge_of):
    template = PDBFixer(pdbfile=io.StringIO(record("O", "HOH", 1, (0, 0, 0)))).templates["G"]
    atoms = {
        atom.name: 10 * np.array(template.positions[atom.index]._value) for atom in template.topology.atoms()
    }
    outward = atoms["O3'"] - atoms["C3'"]
    step = atoms["O3'"] + 1.6 * outward / np.linalg.norm(outward) - atoms["P"]
    strand = "".join(record(name, "G", n + 1, at + n * step) for n in range(2) for name, at in atoms.items())
    with pytest.raises(InputError, match="5'-phosphate of G A:1"):
        in_vacuum(strand)
    prepared = in_vacuum(strand, remove="5'-phosphate")
    assert charge_of(prepared) == -1
    assert [atom[1] for atom in prepared.topology.atoms].count("HO2'") == 2


def test_a_force_field_with_patches_gets_its_own_water(prepare, peptide, charge_of):
    prepared = prepare(
        {"a.pdb": peptide([2, 3])}, forcefield="charmm36.xml", cutoff="0.6 nm", padding="0.4 nm"
    )
    assert prepared.settings.forcefield == ["charmm36.xml", "charmm36/water.xml"]
    assert charge_of(prepared) == 0


def test_the_force_field_can_choose_the_implicit_solvent(prepare, dipeptide):
    names = ["amber14-all.xml", "implicit/obc2.xml"]
    settings = prepare({"a.pdb": dipeptide}, forcefield=names).settings
    assert (settings.solvent, settings.implicit_model, settings.forcefield) == ("implicit", "obc2", names)
    with pytest.raises(InputError, match="contradicts"):
        prepare({"a.pdb": dipeptide}, forcefield=names, solvent="explicit")


def test_a_misspelt_force_field_gets_a_suggestion(in_vacuum, dipeptide):
    with pytest.raises(InputError, match=r"did you mean amber14-all.xml"):
        in_vacuum(dipeptide, forcefield="amber14all.xml")


def test_four_oxygens_under_one_residue_number_are_not_a_four_site_water(prepare):
    atoms = "".join(f"    1SOL     OW{n:5d}{0.3 * n:8.3f}   1.000   1.000\n" for n in range(1, 5))
    with pytest.raises(InputError, match="residue number of its own"):
        prepare({"a.gro": f"test\n    4\n{atoms}   3.0 3.0 3.0\n"}, solvent="vacuum", keep_water=True)
