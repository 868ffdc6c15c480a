"""`tsdar run` and `tsdar check`, as commands."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import mdtraj
import numpy as np
import psutil
import pytest
from dask.system import CPU_COUNT

REPEATABLE = ("--random-seed", 1, "--workers", 2)  # the number of slots shapes a run too


def query(out, sql):
    with closing(sqlite3.connect(f"file:{out / 'tsdar.db'}?mode=ro", uri=True)) as database:
        return database.execute(sql).fetchall()


def stored(out):
    return query(out, "SELECT segment, first_frame, frames, solute FROM pieces ORDER BY 1, 2")


def results(out):
    return json.loads((out / "results.json").read_text("utf-8"))


def assert_all_is_stored(out, budget_ps):
    found = results(out)
    assert found["simulated_ps"] == budget_ps
    assert (
        found["frames"]
        == sum(piece[2] for piece in stored(out))
        == round(100 * found["spent_ps"]["sampling"])
    )


@contextmanager
def started(tsdar, out, *arguments, pieces):
    """The command, in a process group of its own as under a shell, once it has stored so many pieces."""
    command = [tsdar.path, "run", *map(str, arguments), "--out", out]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
    ) as run:
        try:
            while True:
                assert run.poll() is None, run.stderr.read()
                with suppress(sqlite3.OperationalError):
                    if len(stored(out)) >= pieces:
                        break
                time.sleep(0.05)
            yield run
        finally:
            run.kill()


@pytest.fixture(scope="module")
def muller(examples):
    return examples / "muller" / "campaign.toml"


@pytest.fixture(scope="module")
def dipeptide(examples):
    return examples / "alanine-dipeptide" / "campaign.toml"


def test_the_muller_example_leaves_its_basin_and_finds_the_highest_saddle(tsdar, muller, tmp_path):
    shown = tsdar("run", muller, "--out", tmp_path, "--budget", "100ps", *REPEATABLE).stdout
    assert all(word in shown for word in ("round", "ns/day", "states", "left"))
    found = results(tmp_path)
    assert (found["simulated_ps"], found["stop_reason"]) == (100, "budget")
    positions = np.array([state["position"] for state in found["states"]])
    for minimum in ((-0.558, 1.442), (0.623, 0.028)):
        assert np.linalg.norm(positions - minimum, axis=1).min() < 0.2
    centres = [
        np.median([frame["position"] for frame in ts["frames"]], axis=0) for ts in found["transition_states"]
    ]
    assert np.linalg.norm(np.array(centres) - (-0.822, 0.624), axis=1).min() < 0.2
    assert {step["mfpt_ps"] for step in found["transitions"]} == {None}
    assert found["transitions"][0].keys() == {"from", "to", "mfpt_ps", "barrier_kj_mol"}


def test_the_demo_crosses_the_phi_barrier_and_reports_structures_on_top_of_it(tsdar, dipeptide, tmp_path):
    def refines_the_main_pass(random_seed):
        out = tmp_path / str(random_seed)

        def phi(entries):
            structures = mdtraj.load([out / entry["structure"] for entry in entries])
            return np.degrees(mdtraj.compute_phi(structures)[1][:, 0])

        tsdar("run", dipeptide, "--out", out, "--budget", "3ns", "--random-seed", random_seed, "--workers", 2)
        found = results(out)
        states = phi(found["states"])
        assert ((states > 40) & (states < 90)).any() and (states < -55).any()
        assert (out / "report.html").stat().st_size > 10_000
        return max(np.mean(np.abs(phi(ts["frames"])) < 25) for ts in found["transition_states"]) >= 0.4

    # About one run in six of so small a budget finds only the higher pass, and which one differs with the CPU.
    assert refines_the_main_pass(1) or refines_the_main_pass(2)


def test_ctrl_c_and_kill_9_lose_nothing_and_the_run_ends_as_if_never_stopped(tsdar, muller, tmp_path):
    arguments = (muller, "--budget", "50ps", "--random-seed", 5, "--workers", 2)
    out = tmp_path / "stopped"
    with started(tsdar, out, *arguments, pieces=10) as run:
        family = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate(timeout=60)[1]
    assert (run.returncode, errors) == (
        1,
        "Stopped. Every finished segment is kept: run the same command to resume.\n",
    )
    assert results(out)["stop_reason"] is None
    after_ctrl_c = stored(out)

    with started(tsdar, out, *arguments, pieces=len(after_ctrl_c) + 10) as run:
        family += psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGSTOP)  # it keeps its lock, and cannot finish meanwhile
        assert "Another tsdar" in tsdar("run", *arguments, "--out", out, status=2).stderr
    after_kill = stored(out)
    deadline = time.monotonic() + 30
    while any(process.is_running() and process.status() != "zombie" for process in family):
        assert time.monotonic() < deadline, "a worker outlived its controller"
        time.sleep(0.1)

    tsdar("run", *arguments, "--out", out)
    tsdar("run", *arguments, "--out", tmp_path / "undisturbed")
    assert set(after_ctrl_c) < set(after_kill) < set(stored(out))
    assert stored(out) == stored(tmp_path / "undisturbed")
    assert results(out) == results(tmp_path / "undisturbed")
    assert_all_is_stored(out, 50)


@pytest.mark.thorough
def test_a_full_disk_ends_the_run_with_the_cause_and_it_resumes_once_there_is_room(tsdar, muller, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_200_000, 1_200_000))

    arguments = (
        "run",
        muller,
        "--out",
        tmp_path,
        "--budget",
        "50ps",
        *REPEATABLE,
        "--policy",
        "least-counts",
    )
    assert "Is its disk full?" in tsdar(*arguments, status=1, preexec_fn=limit_file_size).stderr
    tsdar(*arguments[:-2])
    assert_all_is_stored(tmp_path, 50)
    assert results(tmp_path)["provenance"]["settings"]["sampling"]["policy"] == "least-counts"


def test_workers_that_are_killed_in_an_analysis_are_replaced(tsdar, muller, tmp_path):
    with started(tsdar, tmp_path, muller, "--budget", "15ps", pieces=1) as run:
        while not query(tmp_path, "SELECT 1 FROM tasks WHERE kind = 'analyse'"):
            time.sleep(0.01)
        for child in psutil.Process(run.pid).children():
            if "spawn_main" in " ".join(child.cmdline()):
                child.kill()
        assert run.wait(timeout=300) == 0
    assert_all_is_stored(tmp_path, 15)


def test_a_larger_budget_extends_and_other_input_is_refused_with_nothing_lost(tsdar, dipeptide, tmp_path):
    folder = shutil.copytree(dipeptide.parent, tmp_path / "my système")
    out = folder / "out"
    (folder / "job.log").write_text("started")
    tsdar("run", folder, "--out", out, "--budget", "10ps")
    first = stored(out)
    tsdar("run", folder, "--out", out, "--budget", "0.02 ns")
    assert set(first) < set(stored(out))
    assert results(out)["simulated_ps"] == 20

    (folder / "campaign.toml").write_text(dipeptide.read_text("utf-8").replace("300 K", "350 K"), "utf-8")
    assert "other [dynamics] settings" in tsdar("run", folder, "--out", out, status=2).stderr
    assert sum(piece[2] for piece in stored(out)) == results(out)["frames"]


def test_an_unstable_time_step_is_refused_and_the_corrected_command_then_runs(tsdar, dipeptide, tmp_path):
    shutil.copytree(dipeptide.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "campaign.toml").write_text(dipeptide.read_text("utf-8").replace("2 fs", "20 fs"), "utf-8")
    arguments = (tmp_path / "campaign.toml", "--budget", "4ps")
    assert "time step of 20 fs" in tsdar("check", *arguments, status=2).stderr
    assert "time step of 20 fs" in tsdar("run", *arguments, "--out", tmp_path / "out", status=2).stderr
    assert stored(tmp_path / "out") == []
    shutil.copy(dipeptide, tmp_path)
    tsdar("run", *arguments, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('[system]\nfiles = ["absent.pdb"]', [], "absent.pdb does not exist"),
        ('[system]\nmodel = "muller"\n[sampling]\nbugdet = "1 ns"', [], "Did you mean 'budget'"),
        ('[system]\nmodel = "muller"', ["--budget", "50"], "50 has no unit"),
        ('[system]\nmodel = "muller"', ["--policy", "best"], "no policy 'best'"),
        ('[system]\nmodel = "muller"', ["--budget", "0ps"], "nothing to run"),
        ('name = "nothing"', [], "No system"),
        ("[system", [], "not valid TOML"),
    ],
)
def test_bad_input_is_one_message_before_anything_starts(tsdar, tmp_path, text, options, cause):
    (tmp_path / "c.toml").write_text(text)
    refused = tsdar("run", tmp_path / "c.toml", "--out", tmp_path / "out", *options, status=2)
    assert cause in refused.stderr and refused.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_campaign_that_was_paused_before_its_first_frame_is_resumed_and_not_replaced(
    tsdar, muller, tmp_path
):
    arguments = ("run", muller, "--out", tmp_path, "--budget", "1ps")
    tsdar(*arguments)
    with closing(sqlite3.connect(tmp_path / "tsdar.db")) as database, database:
        database.execute("UPDATE campaigns SET status = 'paused', frames = 0")
    before = query(tmp_path, "SELECT id FROM campaigns")
    assert "Resuming" in tsdar(*arguments).stdout and query(tmp_path, "SELECT id FROM campaigns") == before


@pytest.mark.parametrize(("device", "slots"), [("auto", 1), ("cpu", CPU_COUNT)])
def test_check_does_not_multiply_a_gpus_speed_by_the_cores(tsdar, muller, device, slots):
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "0", "TSDAR_DEVICE": device}
    assert json.loads(tsdar("check", muller, "--json", env=variables).stdout)["slots"] == slots


@pytest.mark.thorough
def test_check_foretells_the_disk_that_a_run_takes(tsdar, dipeptide, tmp_path):
    checked = json.loads(tsdar("check", dipeptide, "--budget", "200ps", "--json").stdout)
    assert (checked["atoms"], checked["potential_energy_kj_mol"]) == (22, None)
    tsdar("run", dipeptide, "--budget", "200ps", "--out", tmp_path)
    [(taken,)] = query(tmp_path, "SELECT sum(length(solute) + length(features)) FROM pieces")
    assert checked["disk_bytes"] == pytest.approx(taken, rel=0.15)
    assert checked["settings"]["dynamics"] == results(tmp_path)["provenance"]["settings"]["dynamics"]


def test_help_imports_nothing_heavy():
    code = "import sys, tsdar_server.cli; print({'numpy', 'pydantic', 'torch', 'fastapi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
