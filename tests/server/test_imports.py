"""POST /campaigns/{id}/trajectories."""

import io

import mdtraj
import numpy as np
import openmm
import pytest
from openmm import app


def simulate_elsewhere(pdb_text, path, frames=50, steps_per_frame=100, random_seed=1):
    """Plain OpenMM, standing for any other engine."""
    pdb = app.PDBFile(io.StringIO(pdb_text))
    system = app.ForceField("amber14/protein.ff14SB.xml").createSystem(pdb.topology, constraints=app.HBonds)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    integrator.setRandomNumberSeed(random_seed)
    simulation = app.Simulation(
        pdb.topology, system, integrator, openmm.Platform.getPlatformByName("Reference")
    )
    simulation.context.setPositions(pdb.positions)
    simulation.context.setVelocitiesToTemperature(300, random_seed + 1000)
    xyz = []
    for _ in range(frames):
        simulation.step(steps_per_frame)
        xyz.append(simulation.context.getState(positions=True).getPositions(asNumpy=True)._value)
    times = 0.002 * steps_per_frame * np.arange(1, frames + 1)
    mdtraj.Trajectory(np.array(xyz), mdtraj.Topology.from_openmm(pdb.topology), times).save(path)
    return path


def upload(api, campaign, *paths, **form):
    """The new segments, once they have been read."""
    files = [("files", (path.name, path.read_bytes())) for path in paths]
    numbers = [
        item["number"] for item in api.ok("POST", f"{campaign}/trajectories", files=files, data=form)["items"]
    ]
    api.finished(campaign)
    return [segment for segment in api.all(f"{campaign}/segments") if segment["number"] in numbers]


@pytest.fixture(scope="module")
def system(api, dipeptide_pdb):
    return api.system([dipeptide_pdb], '{"solvent": "vacuum"}')


def test_another_engine_drives_the_loop_with_only_seeds_and_trajectories(api, dipeptide_pdb, tmp_path):
    campaign = api.start(api.system([dipeptide_pdb], topology_only="true"), "0 ps")
    assert api.ok("GET", f"{campaign}/seeds")["items"] == []
    upload(api, campaign, simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / "first.xtc", frames=200))

    for turn in range(2):
        for index, seed in enumerate(api.ok("GET", f"{campaign}/seeds?count=2")["items"]):
            structure = api.get(seed["structure_url"]).text
            path = simulate_elsewhere(structure, tmp_path / "next.xtc", random_seed=2 + 2 * turn + index)
            (segment,) = upload(
                api, campaign, path, origin="seeded", seed_segment=seed["segment"], seed_frame=seed["frame"]
            )
            assert segment["parent"] == {"segment": seed["segment"], "frame": seed["frame"]}

    results = api.ok("GET", f"{campaign}/results")
    assert (results["frames"], results["imported_ps"], results["rounds"]) == (400, 80, 5)
    assert {seed["segment"] for seed in api.ok("GET", f"{campaign}/seeds?count=20")["items"]} - {0}


def test_a_head_start_sets_the_interval_costs_no_budget_and_is_seeded_from(
    api, system, dipeptide_pdb, tmp_path
):
    campaign = api.start(system, "0 ps")
    upload(api, campaign, simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / "old.trr", 100, 250))
    api.ok("PATCH", campaign, json={"sampling": {"budget": "50 ps"}})
    done = api.finished(campaign)
    assert (done["frame_interval_ps"], done["imported_ps"], done["simulated_ps"]) == (0.1, 50, 100)
    assert any(
        segment["parent"] and segment["parent"]["segment"] == 0 for segment in api.all(f"{campaign}/segments")
    )


def test_coarser_frames_join_a_running_campaign_and_are_trained_on(api, system, dipeptide_pdb, tmp_path):
    old = simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / "old.xtc", 100, 500)
    campaign = api.start(system, "20 ps")
    api.until(campaign, lambda answer: answer["frame_interval_ps"])
    (segment,) = upload(api, campaign, old)
    results = api.ok("GET", f"{campaign}/results")
    assert (results["frames"], results["imported_ps"], results["simulated_ps"]) == (200, 100, 120)
    assert api.all(f"{campaign}/rounds")[-1]["lag_ps"] in (1, 2, 4, 8)
    (tmp_path / "back.xtc").write_bytes(
        api.get(f"{campaign}/segments/{segment['number']}/trajectory").content
    )
    assert mdtraj.load(tmp_path / "back.xtc", top=dipeptide_pdb).timestep == 1


def test_a_second_copy_of_a_run_is_not_counted_but_another_run_is(api, system, dipeptide_pdb, tmp_path):
    def made(name, random_seed):
        return simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / name, 40, 500, random_seed)

    campaign = api.start(system, "0 ps")
    upload(api, campaign, made("a.xtc", 1))
    copy, other = upload(api, campaign, made("a.trr", 1), made("b.xtc", 2))
    assert (copy["frames"], other["frames"], api.ok("GET", campaign)["frames"]) == (0, 40, 80)
    assert copy["notes"] == ["a.trr is a copy of a.xtc, so it is not counted again."]
    assert "imported frames' interval" in api.patch(campaign, json={"model": {"lag": "0.4 ps"}}).text


def test_the_order_of_files_does_not_decide_the_interval(api, dipeptide_pdb, tmp_path):
    coarse = simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / "coarse.xtc", 10, 1000)
    fine = simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / "fine.xtc", 100, 100, 2)
    campaign = api.start(api.system([dipeptide_pdb], topology_only="true"), "0 ps")
    assert [segment["frames"] for segment in upload(api, campaign, coarse, fine)] == [10, 100]
    assert "scored, but not trained on: 0." in " ".join(api.ok("GET", f"{campaign}/results")["notes"])


def test_finer_frames_are_thinned_and_a_failed_request_leaves_nothing(api, system, dipeptide_pdb, tmp_path):
    def made(name, steps_per_frame):
        return simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / name, 40, steps_per_frame)

    campaign = api.start(system, "0 ps", sampling={"frame_interval": "0.2 ps"})
    fine, odd, untimed = made("fine.xtc", 50), made("odd.xtc", 150), made("untimed.dcd", 100)
    refused = upload(api, campaign, fine, odd)
    assert [segment["status"] for segment in refused] == ["failed", "failed"]
    assert "odd.xtc has a frame every 0.3 ps" in refused[0]["error"]
    assert "frame_interval" in upload(api, campaign, untimed)[0]["error"]
    assert api.ok("GET", campaign)["frames"] == 0

    assert upload(api, campaign, fine)[0]["frames"] == 20
    assert upload(api, campaign, untimed, frame_interval="200 fs")[0]["frames"] == 40
    assert "3 of 5 segments failed" in " ".join(api.ok("GET", f"{campaign}/results")["notes"])
    assert api.ok("GET", campaign)["simulated_ps"] == 12


def test_frames_without_solvent_are_analysed_but_never_seeded_from(api, dipeptide_pdb, tmp_path):
    solvated = api.system([dipeptide_pdb], '{"solvent": "explicit", "cutoff": "0.6 nm", "padding": "0.7 nm"}')
    campaign = api.start(solvated, "0 ps")
    (dry,) = upload(
        api, campaign, simulate_elsewhere(dipeptide_pdb.read_text(), tmp_path / "dry.xtc", 200, 5)
    )
    assert "never seeded from" in dry["notes"][-1]
    assert api.ok("GET", f"{campaign}/results")["states"]
    assert api.ok("GET", f"{campaign}/seeds")["items"] == []

    api.ok("PATCH", campaign, json={"sampling": {"budget": "1 ps"}})
    api.finished(campaign)
    seeds = api.ok("GET", f"{campaign}/seeds?count=50")["items"]
    assert seeds and dry["number"] not in {seed["segment"] for seed in seeds}
    structure = app.PDBFile(io.StringIO(api.get(seeds[0]["structure_url"]).text))
    assert structure.topology.getNumAtoms() == solvated["atoms"]


@pytest.mark.parametrize(
    ("form", "status", "cause"),
    [
        ({"frame_interval": "1"}, 422, "no unit"),
        ({"origin": "seeded", "seed_frame": 0}, 422, "seed_segment"),
        ({"origin": "seeded", "seed_segment": 5, "seed_frame": 0}, 404, "no finished segment 5"),
        ({"path": "a.xtc"}, 422, "unknown key 'path'"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(api, system, form, status, cause):
    refused = api.post(
        f"{api.start(system, '0 ps')}/trajectories", files={"files": ("a.xtc", b"x")}, data=form
    )
    assert refused.status_code == status
    assert cause in refused.json()["detail"]
