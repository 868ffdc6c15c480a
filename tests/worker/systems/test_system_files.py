"""Files as people save them, and files that try to do more than describe a system."""

import gzip
import re

import numpy as np
import pytest
from openmm import app

from tsdar.errors import InputError
from tsdar.system_spec import SystemSpec
from tsdar_worker.systems import limits
from tsdar_worker.systems.prepare import prepare_system

SAVED = {
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n")),
    "bom": lambda name, text: (name, "\ufeff" + text),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.encode())),
    "upper case": lambda name, text: (name.upper(), text),
    "accents and spaces": lambda name, text: (f"mes données/{name}", text),
    "no last newline": lambda name, text: (name, text.rstrip("\n")),
    "blank lines at the end": lambda name, text: (name, text + "\n\n"),
}
FORMATS = ["amber", "charmm", "gromacs", "pdb", "mmcif", "xml"]
SECRET = "not-for-uploaders"


@pytest.fixture
def sample(request, prepare, dipeptide, as_file):
    if request.param in ("amber", "charmm", "gromacs"):
        return request.getfixturevalue(request.param), {"solvent": "vacuum"}
    settings = {"solvent": "vacuum", "forcefield": "amber14/protein.ff14SB.xml"}
    built = prepare({"a.pdb": dipeptide}, **settings)
    return {
        "pdb": ({"a.pdb": dipeptide}, settings),
        "mmcif": ({"a.cif": as_file(built, app.PDBxFile)}, settings),
        "xml": ({"system.xml": built.system_xml, "a.pdb": dipeptide}, {}),
    }[request.param]


@pytest.mark.parametrize("sample", FORMATS, indirect=True)
def test_the_way_files_are_saved_does_not_matter(prepare, sample):
    files, settings = sample
    clean = prepare(files, **settings)
    for way, save in SAVED.items():
        prepared = prepare(dict(save(name, text) for name, text in files.items()), **settings)
        assert prepared.system_xml == clean.system_xml, way
        assert np.array_equal(prepared.positions, clean.positions), way


@pytest.mark.parametrize("sample", FORMATS, indirect=True)
@pytest.mark.parametrize("share", [0, 0.45])
def test_a_file_cut_short_is_refused_by_name(prepare, sample, share, tmp_path):
    files, settings = sample
    name, text = next(iter(files.items()))
    with pytest.raises(InputError, match=re.escape(name)) as refusal:
        prepare(files | {name: text[: int(len(text) * share)]}, **settings)
    assert str(tmp_path) not in str(refusal.value)


def test_unrelated_files_are_passed_over_with_a_note(prepare, gromacs):
    others = {"README": "Run it.", "md.mdp": "dt = 0.002", "md.xtc": b"\0\0\7\xcb\0\0\0\3"}
    backups = {"#topol.top.1#": gromacs["topol.top"], "__MACOSX/._topol.top": b"\0\5"}
    prepared = prepare(gromacs | others | backups)
    assert prepared.notes[-1] == "Not used: README, md.mdp, md.xtc."
    assert prepared.ignored_files == list(others)


def test_files_without_a_system_are_described(prepare, amber):
    with pytest.raises(InputError, match=r"co.inpcrd is an Amber coordinate file; notes.txt is of no known"):
        prepare({"co.inpcrd": amber["co.inpcrd"], "notes.txt": "hello"})


def test_a_python_force_is_never_loaded(prepare, dipeptide, tmp_path):
    marker = tmp_path / "ran"
    pickled = f"cos\nmkdir\n(V{marker}\ntR.".encode().hex()
    force = f'<Force type="PythonForce" version="1" function="{pickled}"/>'
    system = prepare({"a.pdb": dipeptide}, solvent="vacuum").system_xml
    with pytest.raises(InputError, match=r"system.xml holds an element of type 'PythonForce'"):
        prepare({"a.pdb": dipeptide, "system.xml": system.replace("<Forces>", f"<Forces>{force}")})
    hidden = system.replace("<Forces>", f"<Forces><?note > {force} ?><!-- > {force} -->")
    assert prepare({"a.pdb": dipeptide, "system.xml": hidden}).system_xml == system
    assert not marker.exists()


@pytest.mark.parametrize("root", ["System", "State", "Integrator", "ForceField"])
def test_a_doctype_is_refused(prepare, dipeptide, root):
    xml = f'<?xml version="1.0"?>\n<!DOCTYPE {root} [<!ENTITY a "b">]>\n<{root} type="&a;"/>'
    with pytest.raises(InputError, match=r"x.xml has a DOCTYPE"):
        prepare({"a.pdb": dipeptide, "x.xml": xml}, solvent="vacuum")


@pytest.mark.parametrize(
    "element",
    [
        "<Script>{}</Script>",
        "<InitializationScript>{}</InitializationScript>",
        '<NonbondedForce coulomb14scale="0.8333333333333334" lj14scale="0.5" useDispersionCorrection="{}"/>',
    ],
)
def test_a_force_field_cannot_run_code_even_through_an_include(prepare, dipeptide, tmp_path, element):
    marker = tmp_path / "ran"
    inner = f"<ForceField>{element.format(f'open({str(marker)!r}, chr(119))')}</ForceField>"
    files = {
        "a.pdb": dipeptide,
        "outer.xml": '<ForceField><Include file="inner.xml"/></ForceField>',
        "inner.xml": inner,
    }
    with pytest.raises(InputError, match=r"inner.xml.*would run as code"):
        prepare(files, forcefield=["amber14-all.xml", "outer.xml"], solvent="vacuum")
    assert not marker.exists()


def test_an_upload_cannot_stand_in_for_a_file_that_openmm_includes(write, dipeptide, monkeypatch):
    script = "<ForceField><Script>raise SystemExit</Script></ForceField>"
    folder = write({"a.pdb": dipeptide, "amber14/lipid17.xml": script})
    monkeypatch.chdir(folder)
    prepared = prepare_system(folder, SystemSpec.read({"forcefield": "amber14-all.xml", "solvent": "vacuum"}))
    assert prepared.notes[-1] == "Not used: amber14/lipid17.xml."


@pytest.mark.parametrize("relative", [True, False])
def test_no_name_reaches_a_file_outside_the_folder(prepare, gromacs, dipeptide, tmp_path, relative):
    (tmp_path / "secret").write_text(f"[ atomtypes ]\n{SECRET}\n")
    path = "../secret" if relative else tmp_path / "secret"
    attempts = [
        (gromacs | {"topol.top": f'#include "{path}"\n' + gromacs["topol.top"]}, {}),
        (gromacs | {"topol.top": f'#inc\\\nlude "{path}"\n# include "{path}"\n' + gromacs["topol.top"]}, {}),
        ({"a.pdb": dipeptide, "f.xml": f'<ForceField><Include file="{path}"/></ForceField>'}, {}),
        ({"a.pdb": dipeptide}, {"forcefield": str(path)}),
    ]
    for files, settings in attempts:
        with pytest.raises(InputError, match="among the files") as refusal:
            prepare(files, **settings)
        assert SECRET not in str(refusal.value)


def test_a_link_to_a_file_outside_is_not_followed(write, dipeptide, tmp_path):
    (tmp_path / "secret.pdb").write_text(dipeptide)
    folder = write({})
    (folder / "a.pdb").symlink_to(tmp_path / "secret.pdb")
    with pytest.raises(InputError, match="there are no files"):
        prepare_system(folder, SystemSpec())


def test_an_include_loop_is_refused(prepare, gromacs):
    with pytest.raises(InputError, match="includes itself"):
        prepare(gromacs | {"tiny.ff/types.itp": '#include "types.itp"\n'})


def test_gzip_cannot_expand_past_the_limit(prepare, dipeptide, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**21)
    with pytest.raises(InputError, match=r"a.pdb.gz holds more than 2,097,152 bytes"):
        prepare({"a.pdb.gz": gzip.compress((dipeptide + " " * 2**23).encode())})


@pytest.mark.parametrize("sample", FORMATS, indirect=True)
def test_every_format_is_held_to_the_atom_limit(prepare, sample, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ATOMS", 1)
    with pytest.raises(InputError, match="more than the limit of 1 atoms"):
        prepare(sample[0], **sample[1])


def test_a_small_file_cannot_ask_for_a_huge_system(prepare, gromacs, dipeptide):
    with pytest.raises(InputError, match=r"topol.top has more than the limit of 2,000,000 atoms"):
        prepare(gromacs | {"topol.top": gromacs["topol.top"].replace("CNO 1", "CNO 900000000")})
    with pytest.raises(InputError, match=r"With water, a.pdb has more than the limit"):
        prepare({"a.pdb": dipeptide}, box=["90 nm"] * 3)
