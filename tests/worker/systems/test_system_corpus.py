import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tsdar.errors import InputError
from tsdar.system_spec import SystemSpec
from tsdar_worker.systems.prepare import prepare_system, read_topology

_CASES_FILE = Path(__file__).parents[4] / "shared" / "corpus" / "cases.json"
CASES = {case["case"]: case for case in json.loads(_CASES_FILE.read_text())} if _CASES_FILE.exists() else {}
SYSTEMS = [name for name, case in CASES.items() if case["kind"] == "system"]

# Adding water takes most of the time, and has tests of its own.
DRY = {"solvent": "vacuum", "cutoff": "1 nm"}
BUILT = {
    "dna-raw-1bna": (DRY, 758),
    "mmcif-1aki": (DRY, 1960),
    "raw-lysozyme-1aki": (DRY, 1960),
    "trpcage-nmr": (DRY, 304),
    "villin": (DRY, 582),
    "chignolin": (DRY, 138),
    "pentapeptide": (DRY, 94),
}
WAYS_FORWARD = {
    "raw-gaps-1bhl": ({"gaps": "build", "replace_modified": True}, 2333),
    "raw-altloc-ligand-3o5r": ({"remove": ["FK5"]}, 1984),
    "protein-dna-5ugo": ({"remove": ["2PN", "CA", "5'-phosphate"]}, 6261),
}


@pytest.fixture
def load(corpus, tmp_path):
    def load(name, **settings):
        return prepare_system(
            shutil.copytree(corpus / name, tmp_path / name, dirs_exist_ok=True), SystemSpec.read(settings)
        )

    return load


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_real_system_runs_or_is_refused_with_its_cause(name, load, energy_after_steps):
    case = CASES[name]
    if case["expect"] == "refused" or name in WAYS_FORWARD:
        assert case["expect"] == "refused" or case["may_refuse"]
        with pytest.raises(InputError, match=case["cause"]):
            load(name)
        return
    settings, atoms = BUILT.get(name, ({}, case["atoms"]))
    prepared = load(name, **settings)
    assert len(prepared.topology.atoms) == prepared.positions.shape[1] == atoms
    if case["energy_kj_mol"] is None:
        assert prepared.potential_energy_kj_mol is None
    else:
        assert prepared.potential_energy_kj_mol == pytest.approx(case["energy_kj_mol"], rel=1e-5)
    assert np.isfinite(energy_after_steps(prepared))


@pytest.mark.parametrize("name", WAYS_FORWARD)
def test_the_settings_that_a_refusal_names_are_enough(name, load, energy_after_steps):
    settings, atoms = WAYS_FORWARD[name]
    with pytest.raises(InputError) as refusal:
        load(name, solvent="vacuum")
    assert all(f"system.{key}" in str(refusal.value) for key in settings)
    prepared = load(name, **DRY, **settings)
    assert len(prepared.topology.atoms) == atoms
    bonds = prepared.positions[0][prepared.topology.bonds]
    assert np.linalg.norm(bonds[:, 0] - bonds[:, 1], axis=1).max() < 0.25
    assert np.isfinite(energy_after_steps(prepared))


@pytest.mark.parametrize(
    ("name", "settings", "energy"),
    [
        ("vsite-tip4p-tiny-box", {"cutoff": "0.5 nm"}, -548.607),
        ("gromacs-apgr", {"periodic": True}, -1033.302),
    ],
)
def test_another_treatment_gives_its_own_energy(name, settings, energy, load):
    assert load(name, **settings).potential_energy_kj_mol == pytest.approx(energy, rel=1e-5)


def test_an_entry_gives_the_same_system_as_pdb_and_as_mmcif(load, charge_of):
    pdb, cif = (load(name, solvent="vacuum") for name in ("raw-lysozyme-1aki", "mmcif-1aki"))
    assert pdb.system_xml == cif.system_xml
    assert charge_of(cif) == 8
    assert any(note.startswith("Made 4 disulfide bonds") for note in cif.notes)


def test_a_state_gives_its_box_and_its_barostat(load):
    prepared = load("state-xml-barostat")
    assert prepared.boxes[0, 0, 0] == pytest.approx(3.7592686)
    assert prepared.dynamics == {"temperature": "300 K", "pressure": "1 bar", "ensemble": "NPT"}
    assert prepared.topology.solute.tolist() == [0, 1]


@pytest.mark.parametrize("name", CASES)
def test_a_topology_for_analysis_has_the_atoms_of_the_files(name, corpus, tmp_path):
    prepared = read_topology(shutil.copytree(corpus / name, tmp_path / name))
    assert prepared.positions.shape == (1, CASES[name]["atoms"], 3)
    bonds = prepared.positions[0][prepared.topology.bonds]
    assert np.linalg.norm(bonds[:, 0] - bonds[:, 1], axis=1).max() < 0.3
