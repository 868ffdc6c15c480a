"""tsdar.Client and the commands on top of it, on a service."""

import csv
import json
import runpy
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import mdtraj
import numpy as np
import pytest

from tests.server.turning_peptide import finished_campaign, write_runs
from tsdar import Client, InputError, NotFound, ServiceError, TrainedModel
from tsdar.results import TransitionPath
from tsdar_server.cli import main


@pytest.fixture(scope="module")
def client(api):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TSDAR_URL", api.root)
        patch.setenv("TSDAR_TOKEN", api.headers["Authorization"].split()[1])
        with Client() as client:
            yield client


@pytest.fixture(scope="module")
def runs(dipeptide_pdb, tmp_path_factory):
    return write_runs(dipeptide_pdb, tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def campaign(client, dipeptide_pdb, runs):
    return finished_campaign(client, dipeptide_pdb, runs)


@pytest.fixture
def shell(client, monkeypatch, capsys):
    """Runs a command in this process, which spares each the start of Python."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["tsdar", *map(str, arguments)])
        monkeypatch.setattr("gc.freeze", lambda: None)
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed
        return printed.err if status else printed.out

    return run


@pytest.fixture
def lossy_proxy(api):
    """Passes each request on, but spoils the answer to those at the places in `faults`."""
    seen, faults = [], {}

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = api.request(self.command, api.root + self.path, content=body, headers=dict(self.headers))
            seen.append(self.command)
            if (fault := faults.get(len(seen))) != "lost":
                self.send_response(fault or answer.status_code)
                self.end_headers()
                self.wfile.write(b"<html>" if fault else answer.content)

        do_GET = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", faults, seen
        finally:
            server.shutdown()


def test_a_finished_campaign_has_its_mechanism_and_it_matches_the_trajectories(
    client, campaign, runs, dipeptide_pdb
):
    found = client.mechanism(campaign)
    assert (found.status, found.outdated, found.sides[1].description) == ("ready", False, "itself")
    (route,) = found.routes
    phi = route.features[0]
    assert phi.name.startswith("phi")
    assert sorted(average.value for average in phi.averages) == pytest.approx([-157, -120, -83], abs=7)

    frames = mdtraj.load(runs, top=dipeptide_pdb)
    oxygen, nitrogen, hydrogen = frames.top.select("resname ACE and name O or resname NME and name N H")
    bonded = mdtraj.compute_distances(frames, [[hydrogen, oxygen]])[:, 0] < 0.25
    bonded &= mdtraj.compute_angles(frames, [[nitrogen, hydrogen, oxygen]])[:, 0] > np.radians(120)
    expected = bonded[mdtraj.compute_phi(frames)[1][:, 0] > np.radians(-120)].mean()
    closed = 0 if phi.averages[0].value > -120 else 2
    bonds = route.stages[closed].hydrogen_bonds
    assert expected > 0.5 and bonds.value == pytest.approx(expected, abs=0.08)
    assert bonds.low < bonds.value < bonds.high
    pair = route.steps[closed // 2].hydrogen_bonds.pairs[0]
    assert (pair.first, pair.second) == ("ACE1", "NME3")
    assert route.stages[closed].energy_kj_mol.high < route.stages[1].energy_kj_mol.low


def test_other_selections_give_another_mechanism_and_bad_ones_spoil_nothing(client, campaign, shell):
    caps = client.compute_mechanism(campaign, {"first": "resname ACE", "second": "resname NME"})
    assert [side.atoms for side in caps.sides] == [6, 6]
    assert "matches no atom" in shell("mechanism", campaign, "--first", "resname LIG", status=2)
    assert client.mechanism(campaign) == caps
    assert "Between resname ACE and resname NME" in shell("mechanism", campaign)
    assert client.campaign(campaign).status == "finished"
    with pytest.raises(InputError, match=r"mechanism: .*resname LIG"):
        client.start_campaign(client.campaign(campaign).system_id, {"mechanism": {"first": "resname LIG"}})


def test_an_export_holds_all_that_it_names_and_replaces_only_its_own_files(
    client, campaign, tmp_path, monkeypatch
):
    results = client.results(campaign)
    results.transition_states[0].paths = [
        TransitionPath(segment=2, duration_ps=1, trajectory="paths/path-0-1-01.xtc")
    ]
    with monkeypatch.context() as patch:
        patch.setattr(client, "results", lambda _: results)
        client.export(campaign, tmp_path)
    assert (
        mdtraj.load(tmp_path / "paths/path-0-1-01.xtc", top=tmp_path / "paths/topology.pdb").n_frames == 1500
    )
    assert all(mdtraj.load(tmp_path / frame.structure).n_atoms == 22 for frame in results.reported_frames[:3])
    assert TrainedModel.load(tmp_path / "model.safetensors").n_states == 2
    with (tmp_path / "mechanism.csv").open(encoding="utf-8-sig") as file:
        assert "hydrogen bonds broken" in {row["quantity"] for row in csv.DictReader(file)}

    (tmp_path / "paths" / "mine.xtc").touch()
    client.export(campaign, tmp_path)
    assert [path.name for path in (tmp_path / "paths").iterdir()] == ["mine.xtc"]

    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
    results.states[1].structure = "../elsewhere.pdb"
    monkeypatch.setattr(client, "results", lambda _: results)
    with pytest.raises(ServiceError, match="no place in an export"):
        client.export(campaign, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")} == before


def test_a_request_whose_answer_is_lost_takes_effect_once(client, campaign, runs, lossy_proxy):
    url, faults, seen = lossy_proxy
    faults |= {1: "lost", 2: 502, 4: "lost", 6: "lost", 8: "lost"}
    with Client(url) as distant:
        started = distant.start_campaign(
            client.campaign(campaign).system_id, {"name": "once", "sampling": {"budget": "0 ps"}}
        )
        assert [each.id for each in client.campaigns() if each.name == "once"] == [started.id]
        distant.import_trajectories(started.id, runs[0])
        assert len(list(client.segments(started.id))) == 1
        distant.delete(started.id)
        with pytest.raises(ServiceError, match="does not answer"):
            distant.create_token("not-sent-twice", "read")
    assert seen == ["POST"] * 5 + ["DELETE"] * 2 + ["POST"]
    with pytest.raises(NotFound):
        client.campaign(started.id)


def test_patience_ends_and_an_answer_from_something_else_is_named(client, lossy_proxy):
    url, faults, _ = lossy_proxy
    faults |= {1: 200} | dict.fromkeys(range(2, 100), 503)
    with Client(url, patience_s=0.2) as distant:
        with pytest.raises(ServiceError, match="Is that a tsdar service"):
            distant.caller()
        with pytest.raises(ServiceError, match="503"):
            distant.caller()


def test_events_outlast_a_service_that_restarts_and_refuse_what_is_no_stream(client, campaign, monkeypatch):
    def stream(status):
        now = client.campaign(campaign).model_copy(update={"status": status})
        text = f"event: progress\ndata: {now.model_dump_json()}\n\n"
        return httpx.Response(200, text=text, headers={"Content-Type": "text/event-stream"})

    answers = iter([stream("running"), stream("finished"), httpx.Response(200, html="<html>")])
    monkeypatch.setattr(httpx.Client, "send", lambda *_, **__: next(answers))
    with Client(sleep=lambda _: None) as watching:
        assert [each.status for each in watching.events(campaign)] == ["running", "finished"]
        with pytest.raises(ServiceError, match="Is that a tsdar service"):
            next(watching.events(campaign))


@pytest.mark.parametrize("given", ["", "..", "a/../../tokens", "a?limit=1", "é"])
def test_an_id_cannot_lead_to_another_route(client, given):
    with pytest.raises(InputError, match="is not an id"):
        client.delete(given)


def test_the_commands_steer_a_campaign_and_print_json(shell, client, examples):
    started = json.loads(shell("submit", examples / "muller", "--budget", "1us", "--json"))
    with pytest.raises(TimeoutError):
        client.wait(started["id"], timeout_s=0)
    for command, status in (("pause", "paused"), ("resume", "running"), ("pause", "paused")):
        assert json.loads(shell(command, started["id"], "--json"))["status"] == status
    assert json.loads(shell("extend", started["id"], "--budget", "2us", "--json"))["budget_ps"] == 2e6
    assert "no molecules" in shell("mechanism", started["id"], "--first", "all", status=2)
    assert "cancelled" in shell("cancel", started["id"])
    assert "cannot be resumed" in shell("resume", started["id"], status=2)
    assert started["id"] in shell("status")
    shell("delete", started["id"], "--yes")
    assert started["id"] not in [each["id"] for each in json.loads(shell("status", "--json"))["items"]]


def test_json_is_all_that_goes_to_standard_output(shell, campaign, tmp_path):
    assert json.loads(shell("status", campaign, "--wait", "--json"))["status"] == "finished"
    assert len(json.loads(shell("seeds", campaign, "--count", 3, "--between", "0,1", "--json"))["items"]) == 3
    exported = json.loads(shell("export", campaign, "--out", tmp_path, "--json"))
    assert exported == json.loads((tmp_path / "results.json").read_text("utf-8"))
    assert "cannot be made a folder" in shell(
        "export", campaign, "--out", tmp_path / "results.json", status=2
    )


def test_frames_are_pinned_and_banned_from_the_shell(shell, campaign):
    assert shell("pin", campaign, 0, 5).split()[-3:] == ["pinned", "0", "5"]
    assert shell("ban", campaign, 0).split()[-3:] == ["banned", "0", "all"]
    assert "Nothing" in shell("ban", campaign, 0, "--undo")
    assert "Give it a budget" in shell("shoot", campaign, 0, 5, status=2)


def test_a_surface_is_lowest_in_a_basin(client, campaign):
    surface = client.surface(campaign, "phi ALA2", "psi ALA2", bins=36)
    row, column = np.argwhere(np.array(surface.free_energy_kt, float) == 0)[0]
    assert (abs(surface.x_centres[column] + 120), surface.y_centres[row]) == pytest.approx((40, 70), abs=10)


def test_bad_input_ends_with_2_and_a_silent_service_with_1(shell, tmp_path, monkeypatch):
    (tmp_path / "broken.pdb").write_text("ATOM      1  N   ALA A   1      oops\n")
    assert "broken.pdb" in shell("submit", tmp_path / "broken.pdb", status=2)
    assert "no campaign" in shell("status", "abc", status=2)
    assert "should look like" in shell("status", "--url", "127.0.0.1:8000", status=2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert "does not answer" in shell("status", "--url", url, status=1)
    monkeypatch.setenv("TSDAR_TOKEN", "not-the-token")
    assert "token" in shell("status", status=2)
    monkeypatch.delenv("TSDAR_TOKEN")
    assert "TSDAR_TOKEN" in shell("status", status=2)


@pytest.mark.parametrize("molecular", [False, True])
def test_the_example_goes_from_trajectories_to_figures(
    examples, dipeptide_pdb, runs, tmp_path, monkeypatch, capsys, molecular
):
    files = [dipeptide_pdb, *runs] if molecular else ["--states", 3]
    monkeypatch.setattr(sys, "argv", ["example", *map(str, files), "--out", str(tmp_path)])
    runpy.run_path(str(examples / "trajectories_to_figures.py"), run_name="__main__")
    assert "Between states" in capsys.readouterr().out
    assert (tmp_path / "transition-states.png").stat().st_size > 100_000
