import io

import numpy as np
import pytest
from scipy.io import netcdf_file

from tsdar.errors import InputError

KCAL = 4.184


def netcdf_restart(positions, cell=None):
    buffer = io.BytesIO()
    file = netcdf_file(buffer, "w", version=2)
    file.Conventions = "AMBERRESTART"
    file.createDimension("atom", len(positions))
    file.createDimension("spatial", 3)
    file.createVariable("coordinates", "d", ("atom", "spatial"))[:] = positions
    for name, values in zip(("cell_lengths", "cell_angles"), cell or (), strict=False):
        file.createVariable(name, "d", ("spatial",))[:] = values
    file.flush()
    return buffer.getvalue()


def test_each_format_gives_the_energy_of_its_parameters(prepare, amber, charmm, gromacs):
    energies = [
        prepare(files, solvent="vacuum").potential_energy_kj_mol for files in (amber, charmm, gromacs)
    ]
    assert energies == pytest.approx([KCAL, KCAL, 5.0])


def test_files_are_told_apart_by_content(prepare, amber, charmm):
    for files in (amber, charmm):
        renamed = {f"file {len(files) - place}": text for place, text in enumerate(files.values())}
        assert prepare(renamed, solvent="vacuum").potential_energy_kj_mol == pytest.approx(KCAL)


@pytest.mark.parametrize(("radii", "model"), [("(mbondi2)", "obc2"), ("Bondi2 radii (mbondi3)", "gbn2")])
def test_a_dry_amber_system_gets_the_implicit_solvent_of_its_radii(prepare, amber, radii, model):
    prmtop = amber["co.prmtop"] + f"%FLAG RADIUS_SET\n%FORMAT(1a80)\n{radii}\n"
    prepared = prepare(amber | {"co.prmtop": prmtop})
    assert (prepared.settings.solvent, prepared.settings.implicit_model) == ("implicit", model)
    assert any("implicit was assumed" in note for note in prepared.notes)


def test_a_netcdf_restart_gives_positions_and_a_reduced_triclinic_box(prepare, amber):
    restart = netcdf_restart([[0, 0, 0], [0, 1.3, 0]], ([40] * 3, [109.4712206] * 3))
    prepared = prepare({"co.prmtop": amber["co.prmtop"], "co.rst": restart}, periodic=True)
    assert prepared.potential_energy_kj_mol == pytest.approx(4 * KCAL, abs=0.01)
    assert np.linalg.det(prepared.boxes[0]) == pytest.approx(4**3 * 0.7698, rel=1e-4)
    assert prepared.dynamics == {"ensemble": "NVT"}


def test_each_different_restart_is_a_start_and_a_copy_is_not(prepare, amber):
    restarts = {
        "b.nc": netcdf_restart([[0, 0, 0], [1.2, 0, 0]]),
        "c.nc": netcdf_restart([[0, 0, 0], [0, 1.1, 0]]),
    }
    prepared = prepare(amber | restarts)
    assert prepared.positions[:, 1] == pytest.approx(np.array([[0.12, 0, 0], [0, 0.11, 0]]))


def test_coordinates_with_another_number_of_atoms_are_refused(prepare, amber):
    with pytest.raises(InputError, match=r"three.nc has 3 atoms, but co.prmtop has 2"):
        prepare(amber | {"three.nc": netcdf_restart(np.eye(3))})


def test_the_structure_that_a_system_was_built_from_is_passed_over(prepare, amber, dipeptide):
    prepared = prepare(amber | {"original.pdb": dipeptide})
    assert prepared.positions.shape == (1, 2, 3)
    assert "original.pdb has 22 atoms, but co.prmtop has 2, so it was not used." in prepared.notes


def test_two_topologies_are_refused_by_name(prepare, amber, charmm):
    with pytest.raises(InputError, match=r"more than one topology: co.prmtop, co.psf"):
        prepare(amber | charmm)


@pytest.mark.parametrize(
    ("missing", "cause"), [("co.crd", "without coordinates"), ("co.prm", "without CHARMM parameters")]
)
def test_a_missing_part_is_named(prepare, charmm, missing, cause):
    with pytest.raises(InputError, match=f"co.psf comes {cause}"):
        prepare({name: text for name, text in charmm.items() if name != missing})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"forcefield": "amber14-all.xml"}, "system.forcefield cannot apply"),
        ({"solvent": "explicit"}, "has no solvent"),
        ({"solvent": "implicit"}, "no implicit solvent"),
        ({"periodic": True, "cutoff": "1.6 nm"}, r"3.000 nm wide.*system.cutoff below 1.5 nm"),
        ({"switch_distance": "1 nm"}, "needs a longer system.cutoff"),
    ],
)
def test_a_setting_that_would_be_ignored_or_fail_is_refused(prepare, gromacs, settings, cause):
    with pytest.raises(InputError, match=cause):
        prepare(gromacs, **settings)


def test_a_narrow_box_shortens_the_default_cutoff(prepare, gromacs):
    prepared = prepare(gromacs, box=["1.9 nm"] * 3)
    assert prepared.settings.cutoff == 0.9
    assert any("shortened to 0.9 nm" in note for note in prepared.notes)


def test_atoms_in_another_order_are_matched_by_name(prepare, gromacs):
    title, count, carbon, nitrogen, oxygen, box = gromacs["conf.gro"].splitlines(keepends=True)
    shuffled = gromacs | {"conf.gro": title + count + oxygen + carbon + nitrogen + box}
    assert prepare(shuffled).potential_energy_kj_mol == pytest.approx(5.0)
    with pytest.raises(InputError, match=r"atoms of conf.gro do not match"):
        prepare(shuffled | {"conf.gro": shuffled["conf.gro"].replace("O1", "OX")})


def test_a_molecule_split_across_the_box_is_made_whole(prepare, gromacs):
    prepared = prepare(gromacs | {"conf.gro": gromacs["conf.gro"].replace("1.290", "4.290")}, periodic=True)
    assert prepared.positions[0, :, 0] == pytest.approx([1, 1.15, 1.29])


def test_gromacs_water_is_rigid_under_any_name(prepare, gromacs, system_of):
    water = (
        "[ atomtypes ]\nH 1 1.008 0 A 0 0\n[ moleculetype ]\nCNO 2\n[ atoms ]\n1 O 1 TP4 OW 1 0\n2 H 1 TP4 HW1 1 0\n"
        "3 H 1 TP4 HW2 1 0\n[ bonds ]\n1 2 1 0.1 1000\n1 3 1 0.1 1000\n[ angles ]\n2 1 3 1 109 400\n"
    )
    gro = gromacs["conf.gro"].replace("C1", "OW").replace(" N1", "HW1").replace(" O1", "HW2")
    assert (
        system_of(prepare(gromacs | {"molecules/cno.itp": water, "conf.gro": gro})).getNumConstraints() == 3
    )


def test_a_missing_include_is_named(prepare, gromacs):
    with pytest.raises(InputError, match=r"tiny.ff/forcefield.itp includes types.itp, which is not among"):
        prepare({name: text for name, text in gromacs.items() if "types" not in name})


def test_an_include_written_for_another_machine_finds_the_uploaded_file(prepare, gromacs):
    top = gromacs["topol.top"].replace("tiny.ff/", "/home/someone/tiny.ff/")
    assert prepare(gromacs | {"topol.top": top}).potential_energy_kj_mol == pytest.approx(5.0)


def test_gromacs_sections_that_openmm_skips_are_not_skipped_silently(prepare, gromacs):
    restrained = gromacs["molecules/cno.itp"] + "[ position_restraints ]\n1 1 1000 1000 1000\n"
    notes = prepare(gromacs | {"molecules/cno.itp": restrained}).notes
    assert "The [ position_restraints ] of molecules/cno.itp are not applied." in notes
    linked = gromacs["topol.top"] + "[ intermolecular_interactions ]\n[ bonds ]\n1 3 6 0.3 100\n"
    with pytest.raises(InputError, match="intermolecular_interactions"):
        prepare(gromacs | {"topol.top": linked})


@pytest.mark.parametrize(
    "box",
    [
        {"openmm/sysinfo.dat": '{"dimensions": [31.0, 32.0, 33.0, 90.0, 90.0, 90.0]}'},
        {
            "step3_pbcsetup.str": " SET BOXTYPE  = RECT\n SET A = 31\n SET B = 32\n SET C = 33\n SET ALPHA = 90.0\n"
        },
        {
            "run.xsc": "# NAMD\n#$LABELS step a_x a_y a_z b_x b_y b_z c_x c_y c_z\n9 31 0 0 0 32 0 0 0 33 0 0 0\n"
        },
    ],
)
def test_a_charmm_gui_folder_gives_its_box_and_its_choice_of_parameters(prepare, charmm, box):
    stream = "* later\n*\nread para card flex append\n* test\n*\nBONDS\nCX OX 300.0 1.1\n\nEND\nRETURN\n"
    files = {
        f"{'openmm' if name[-3:] in ('psf', 'crd') else 'toppar'}/{name}": text
        for name, text in charmm.items()
    }
    files |= {"toppar/a.str": stream, "toppar/unlisted.str": stream.replace("300", "900")}
    files |= {"openmm/toppar.str": "../toppar/co.rtf\n../toppar/co.prm\n../toppar/a.str\n"}
    prepared = prepare(files | box, periodic=True)
    assert prepared.boxes[0].diagonal() == pytest.approx([3.1, 3.2, 3.3])
    assert prepared.potential_energy_kj_mol == pytest.approx(3 * KCAL, abs=0.01)
    assert "Not used: toppar/unlisted.str." in prepared.notes
    assert (prepared.settings.cutoff, prepared.settings.switch_distance) == (1.2, 1.0)


def test_no_box_is_inferred_from_a_flat_molecule(prepare, charmm):
    with pytest.raises(InputError, match="do not fill a rectangular one"):
        prepare(charmm, solvent="vacuum", periodic=True)
