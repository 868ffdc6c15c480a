"""Every real input of the corpus, through the command line and through REST."""

import io
import json
from pathlib import Path

import mdtraj
import numpy as np
import pytest
from openmm import app

CASES_FILE = Path(__file__).parents[3] / "shared" / "corpus" / "cases.json"
CASES = (
    {case["case"]: case for case in json.loads(CASES_FILE.read_text("utf-8"))} if CASES_FILE.exists() else {}
)

# A bare protein in water would take most of CI's time to minimise. Chignolin keeps the default.
DRY = {"solvent": "vacuum", "cutoff": "1 nm"}
SYSTEM_SETTINGS = {
    "dna-raw-1bna": DRY,
    "mmcif-1aki": DRY,
    "pentapeptide": DRY,
    "raw-gaps-1bhl": DRY | {"gaps": "build", "replace_modified": True},
    "raw-lysozyme-1aki": DRY,
    "trpcage-nmr": DRY,
    "villin": DRY,
}
MODEL_SETTINGS = {
    "vsite-tip4p-amber": {"features": {"kind": "distances", "selection": "resid < 5 and name O"}}
}
MINIMISATION_STEPS = 40
# The others take minutes in all. tests/worker builds them too, and `make test-all` runs them here.
ROUTINE = {"ala2-implicit", "pentapeptide", "vsite-tip4pew-pdb", "traj-pbc-broken"}


def cases(**wanted):
    found = [
        pytest.param(
            name, marks=[] if name in ROUTINE or case.get("expect") == "refused" else pytest.mark.thorough
        )
        for name, case in CASES.items()
        if wanted.items() <= case.items()
    ]
    return found or [
        pytest.param("", marks=pytest.mark.skip("the corpus of real inputs is not beside this checkout"))
    ]


def toml(table):
    return (
        "{"
        + ", ".join(f"{k} = {toml(v) if isinstance(v, dict) else json.dumps(v)}" for k, v in table.items())
        + "}"
    )


@pytest.mark.parametrize("name", cases(kind="system", expect="runs"))
def test_check_builds_a_real_system_with_the_reference_energy(tsdar, corpus, tmp_path, name):
    tables = {
        "system": SYSTEM_SETTINGS.get(name, {}) | {"files": [str(corpus / name)]},
        "dynamics": {"minimisation_steps": MINIMISATION_STEPS},
        "model": MODEL_SETTINGS.get(name, {}),
    }
    (tmp_path / "c.toml").write_text("\n".join(f"{key} = {toml(table)}" for key, table in tables.items()))
    checked = json.loads(tsdar("check", tmp_path / "c.toml", "--json").stdout)
    if (energy := CASES[name]["energy_kj_mol"]) is None:
        assert checked["potential_energy_kj_mol"] is None
    else:
        assert checked["potential_energy_kj_mol"] == pytest.approx(energy, rel=1e-5)
        assert checked["atoms"] == CASES[name]["atoms"]


@pytest.mark.parametrize("name", cases(kind="system", expect="runs"))
def test_a_real_system_completes_a_segment_and_gives_it_back_whole(api, corpus, name):
    system = api.system(
        sorted((corpus / name).iterdir(), reverse=True), json.dumps(SYSTEM_SETTINGS.get(name, {}))
    )
    assert system["status"] == "ready", system["error"]
    dynamics = {"minimisation_steps": MINIMISATION_STEPS}
    campaign = api.start(system, "0.05 ps", dynamics=dynamics, model=MODEL_SETTINGS.get(name, {}))
    done = api.finished(campaign)
    assert (done["simulated_ps"], done["failed_segments"]) == (pytest.approx(0.05, abs=0.005), 0)
    (seed,) = api.ok("GET", f"{campaign}/seeds?count=1")["items"]
    assert (
        app.PDBFile(io.StringIO(api.get(seed["structure_url"]).text)).topology.getNumAtoms()
        == system["atoms"]
    )


@pytest.mark.parametrize("name", cases(kind="system", expect="refused") + ["raw-gaps-1bhl"] * bool(CASES))
def test_a_real_system_that_cannot_run_is_refused_with_its_cause(tsdar, api, corpus, name):
    system = api.system((corpus / name).iterdir())
    assert (system["status"], system["bad_input"]) == ("failed", True)
    assert tsdar("check", corpus / name, status=2).stderr == f"Error: {system['error']}\n"
    assert any(cause in system["error"] for cause in CASES[name]["cause"].split("|"))


@pytest.mark.parametrize(
    ("name", "budget"), [("ala2-implicit", 20), pytest.param("ala2-explicit", 1, marks=pytest.mark.thorough)]
)
def test_amber_files_run_with_no_campaign_file(tsdar, corpus, tmp_path, name, budget):
    tsdar("run", corpus / name, "--out", tmp_path, "--budget", f"{budget}ps")
    results = json.loads((tmp_path / "results.json").read_text("utf-8"))
    assert results["simulated_ps"] == budget
    assert results["provenance"]["settings"]["system"]["solvent"] == name.removeprefix("ala2-")


# Several files of a case can be one run in different forms.
RUNS = {"traj-ala2-formats": "frame0.xtc", "traj-pbc-broken": "*_uncorrected.xtc"}


@pytest.mark.parametrize("name", cases(kind="trajectories"))
def test_real_trajectories_give_the_same_frames_by_command_and_by_rest(tsdar, api, corpus, tmp_path, name):
    case, (topology,) = CASES[name], (corpus / name).glob("*.pdb")
    runs = sorted(path for path in (corpus / name).glob(RUNS.get(name, "*")) if path != topology)
    interval = f"{case['interval_ps']} ps"
    tsdar("analyze", *runs, topology, "--out", tmp_path, "--frame-interval", interval)
    results = json.loads((tmp_path / "results.json").read_text("utf-8"))

    campaign = api.start(api.system([topology], topology_only="true"), "0 ps")
    files = [("files", (path.name, path.read_bytes())) for path in runs]
    api.ok("POST", f"{campaign}/trajectories", files=files, data={"frame_interval": interval})
    for found in (results, api.finished(campaign)):
        assert (found["frames"], found["simulated_ps"]) == (
            case["frames"],
            case["frames"] * case["interval_ps"],
        )

    state = results["states"][0]
    (tmp_path / "rest.pdb").write_bytes(
        api.get(f"{campaign}/segments/{state['segment']}/frames/{state['frame']}").content
    )
    structures = [mdtraj.load(tmp_path / path) for path in (state["structure"], "rest.pdb")]
    assert structures[0].xyz == pytest.approx(structures[1].xyz, abs=1e-3)
    bonds = np.array([[atom.index for atom in bond] for bond in structures[0].topology.bonds])
    assert mdtraj.compute_distances(structures[0], bonds, periodic=False).max() < 0.25


@pytest.mark.thorough
def test_an_hdf5_file_needs_no_other_topology_and_a_dcd_without_times_asks_for_them(tsdar, corpus, tmp_path):
    folder = corpus / "traj-ala2-formats"
    refused = tsdar("analyze", folder / "frame0.dcd", folder / "native.pdb", "--out", tmp_path, status=2)
    assert "--frame-interval" in refused.stderr
    tsdar("analyze", folder / "frame0.h5", "--out", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text("utf-8"))["simulated_ps"] == 501
