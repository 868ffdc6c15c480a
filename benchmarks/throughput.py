"""A campaign's ns/day beside plain OpenMM's on the same machine, and how soon the command starts.

Usage: python -m benchmarks.throughput [sampling] [demo] [solvated] [--solvated-input FOLDER]
"""

import argparse
import multiprocessing
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import openmm
from dask.system import CPU_COUNT
from openmm import app

from benchmarks import USERS_ENVIRONMENT
from tsdar_server.cli.inputs import read_inputs
from tsdar_worker import xtc
from tsdar_worker.engine import STEPS_PER_VOLUME_MOVE
from tsdar_worker.messages import Snapshot
from tsdar_worker.systems.prepare import prepare_system

EXAMPLE = Path(__file__).parent.parent / "examples" / "alanine-dipeptide"
TSDAR = Path(sys.executable).with_name("tsdar")
BASELINE_S = 10


def plain_script(prepared, start, platform=None, barrier=None):
    """ns/day of integrator.step alone. With no platform given, everything is OpenMM's default."""
    system = openmm.XmlSerializer.deserialize(prepared.system_xml)
    if prepared.boxes is not None:
        system.addForce(openmm.MonteCarloBarostat(1, 300, *([STEPS_PER_VOLUME_MOVE] if platform else [])))
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    chosen = platform and openmm.Platform.getPlatformByName(platform)
    simulation = app.Simulation(prepared.topology.to_openmm(), system, integrator, chosen)
    if start.box is not None:
        simulation.context.setPeriodicBoxVectors(*start.box)
    simulation.context.setPositions(start.positions)
    simulation.context.applyConstraints(1e-6)
    simulation.context.setVelocitiesToTemperature(300)
    if barrier:
        barrier.wait()
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < BASELINE_S:
        integrator.step(more := max(25, steps // 20))
        steps += more
    return steps * 2e-6 / elapsed * 86400


def in_fresh_processes(count, *arguments):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(count) as pool:
        return sum(pool.starmap(plain_script, [(*arguments, manager.Barrier(count))] * count))


def bare_steps_in_every_slot(prepared, start):
    os.environ["OPENMM_CPU_THREADS"] = "1"
    platforms = ["CPU", "Reference"] if len(prepared.topology.atoms) < 1000 else ["CPU"]
    best = max(in_fresh_processes(CPU_COUNT, prepared, start, platform) for platform in platforms)
    del os.environ["OPENMM_CPU_THREADS"]
    return best


def campaign(given, budget, out):
    """ns/day from the first segment's start to the end of the last analysis, and the seconds before that."""
    launched = time.time()
    command = [TSDAR, "run", given, "--out", out, "--budget", budget, "--random-seed", "110"]
    subprocess.run(command, check=True, capture_output=True, env=USERS_ENVIRONMENT)
    with closing(sqlite3.connect(out / "tsdar.db")) as database:
        [(first,)] = database.execute("SELECT min(finished_at - seconds) FROM tasks WHERE kind = 'simulate'")
        [(last,)] = database.execute("SELECT max(finished_at) FROM tasks")
        [(simulated_ps,)] = database.execute(
            "SELECT (frames + probe_frames) * frame_interval_ps FROM campaigns"
        )
    return simulated_ps / 1000 / (last - first) * 86400, first - launched


def middle_frame(out):
    """Where the baselines start, so that their water is as dense as the campaign's: a step's cost depends on it."""
    with closing(sqlite3.connect(out / "tsdar.db")) as database:
        stored = database.execute("SELECT coalesce(whole, solute) FROM pieces ORDER BY segment").fetchall()
    xyz, boxes = xtc.decode(stored[len(stored) // 2][0], [0])
    return Snapshot(positions=xyz[0].astype(float), box=None if boxes is None else boxes[0].astype(float))


class Throughput(NamedTuple):
    """In ns/day."""

    atoms: int
    campaign: float
    plain_script: float
    bare_steps: float
    start_s: float


def measure(name, scratch, solvated_input=None):
    """`sampling` only explores and refines, `demo` measures too, and `solvated` is too brief to."""
    if name == "sampling":
        given = shutil.copytree(EXAMPLE, scratch / "sampling-input") / "campaign.toml"
        given.write_text(given.read_text("utf-8") + "shares = {measure = 0}\n", "utf-8")
        return compare(name, given, "10 ns", scratch)
    if name == "demo":
        return compare(name, EXAMPLE / "campaign.toml", "50 ns", scratch)
    return compare(name, solvated_input or EXAMPLE / "alanine-dipeptide.pdb", "60 ps", scratch)


def compare(name, given, budget, scratch):
    inputs = read_inputs([given], {})
    (folder := scratch / f"{name}-files").mkdir()
    for path in inputs.files.values():
        shutil.copy(path, folder)
    prepared = prepare_system(folder, inputs.spec.system)
    ours, start_s = campaign(given, budget, scratch / name)
    start = middle_frame(scratch / name)
    plain, bare = in_fresh_processes(1, prepared, start, None), bare_steps_in_every_slot(prepared, start)
    return Throughput(len(prepared.topology.atoms), ours, plain, bare, start_s)


def help_seconds():
    def once():
        began = time.perf_counter()
        subprocess.run([TSDAR, "--help"], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["sampling", "demo", "solvated"])
    parser.add_argument("--solvated-input", type=Path, help="default: the example's molecule, in water")
    parser.add_argument("--keep", help="an empty folder to leave the campaigns in")
    options = parser.parse_args()
    print(f"tsdar --help: {help_seconds():.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            found = measure(name, Path(options.keep or scratch), options.solvated_input)
            print(
                f"{name}: {found.atoms:,} atoms, {CPU_COUNT} slots; first segment after {found.start_s:.1f} s"
            )
            for what in ("campaign", "plain_script", "bare_steps"):
                speed = getattr(found, what)
                print(
                    f"  {what:13} {speed:10,.1f} ns/day; the campaign is {found.campaign / speed:.2f} of that"
                )


if __name__ == "__main__":
    main()
