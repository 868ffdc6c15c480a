"""The controller with 1,000 slots, and with 10 million frames. Recorded results stand in for the dynamics.

Usage: python -m benchmarks.scale [slots] [large] [--sqlite] [--keep FOLDER]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
from sqlalchemy import text

from benchmarks.database_size import database_size
from benchmarks.large_campaign import grow
from benchmarks.recorded_slots import Recording
from tests.server.processes import TSDAR, Cluster, family, running_postgres, wait_for
from tsdar_server.db.database import Database

EXAMPLE = Path(__file__).parent.parent / "examples" / "alanine-dipeptide"
SYSTEM = {"forcefield": ["amber14/protein.ff14SB.xml"], "solvent": "vacuum"}
RECORDED = """
[system]
files = ["alanine-dipeptide.pdb"]
forcefield = ["amber14/protein.ff14SB.xml"]
solvent = "vacuum"
[sampling]
segment_length = "20 ps"
budget = "5 ns"
random_seed = 1
shares = {explore = 1}
"""
MONITORING = ("", "/rounds", "/segments?cursor=200", "/seeds?count=10")
SEGMENT_S = 60  # the slots also join over this long, and so do not all finish at once
ROUNDS = 3  # the first fills the training sample, and the others are measured


def record(folder):
    """A real campaign of 250 segments of 100 frames."""
    if not (folder / "results.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(EXAMPLE / "alanine-dipeptide.pdb", folder)
        (folder / "campaign.toml").write_text(RECORDED)
        subprocess.run(
            [TSDAR, "run", folder / "campaign.toml", "--out", folder], check=True, stdout=subprocess.DEVNULL
        )
    return folder / "tsdar.db"


@contextmanager
def service(url, recorded, *slots):
    """The controller has one core. `slots` are their number, the seconds a segment takes, and those they join in."""
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, url) as cluster:
        cluster.start("scheduler")
        core = str(max(os.sched_getaffinity(0)))
        cluster.spawn("controller", ["taskset", "-c", core, TSDAR, "serve"], cluster.variables)
        wait_for(lambda: "istening" in cluster.log("scheduler"), "the scheduler")
        log = Path(folder, "tasks.jsonl")
        command = [sys.executable, "-m", "benchmarks.recorded_slots", *map(str, (recorded, log, *slots))]
        cluster.spawn("slots", command, cluster.variables)
        wait_for(lambda: answers(cluster), "the first slot")
        yield cluster, lambda: [json.loads(line) for line in log.read_text().splitlines()]


def answers(cluster):
    assert all(process.poll() is None for process in cluster.processes.values()), cluster.log("slots")
    return "serving" in cluster.log("controller") and cluster.api.get(f"{cluster.api.root}/readyz").is_success


def cpu_s(pid):
    return sum(sum(process.cpu_times()[:4]) for process in family(pid))


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def many_slots(recorded, postgres, slots, seconds):
    with service(postgres.new_database(), recorded, slots, SEGMENT_S, SEGMENT_S) as (cluster, tasks):
        system = cluster.api.system([EXAMPLE / "alanine-dipeptide.pdb"], json.dumps(SYSTEM))
        sampling = {"frame_interval": "100 ps", "segment_length": "10 ns", "shares": {"explore": 1}}
        campaign = cluster.api.start(system, "10000000 ns", sampling=sampling)
        cluster.wait_for_slots(slots)
        cluster.api.until(campaign, lambda answer: answer["rounds"] >= 2 or answer["error"])
        time.sleep(SEGMENT_S / 2)
        pids = {name: cluster.processes[name].pid for name in ("controller", "scheduler")}
        pids["database"] = postgres.process.pid
        began, before = time.time(), {name: cpu_s(pid) for name, pid in pids.items()}
        time.sleep(seconds)
        ended, spent = time.time(), {name: cpu_s(pid) - before[name] for name, pid in pids.items()}
        progress, logged = cluster.api.ok("GET", campaign), tasks()
        assert progress["status"] == "running" and not progress["failed_segments"], progress
        busy = sum(max(min(task["ended"], ended) - max(task["began"], began), 0) for task in logged)
        segments = sum(task.get("segments", 0) for task in logged if began < task["ended"] <= ended)
        rounds = sum(task["kind"] == "analyse" and began < task["ended"] <= ended for task in logged)
        print(
            f"{slots:,} slots on PostgreSQL: {segments:,} segments and {rounds} rounds in {ended - began:.0f} s"
        )
        print(f"  slots busy  {busy / slots / (ended - began):.2%}")
        for name, used in spent.items():
            each_ms, share = 1000 * used / segments, used / (ended - began)
            print(f"  {name:11} {each_ms:5.1f} ms of CPU a segment, {share:.0%} of a core")
        for name in ("controller", "scheduler"):
            print(f"  {name:11} {peak_mb(pids[name]):.0f} MB", flush=True)


def under_uploads(url, recorded):
    """Eight slots at the speed of real ones go on with the stored campaign, while a client keeps asking."""
    with service(url, recorded, 8, 0.14, 0) as (cluster, tasks):
        cluster.wait_for_slots(8)
        (stored,) = cluster.api.all("/campaigns")
        campaign, times = f"/campaigns/{stored['id']}", defaultdict(list)
        cluster.api.ok("PATCH", campaign, json={"sampling": {"budget": f"{stored['budget_ps'] + 1e6} ps"}})
        began = time.monotonic()
        while (progress := cluster.api.ok("GET", campaign))["rounds"] < stored["rounds"] + ROUNDS:
            assert progress["status"] == "running", progress
            for path in MONITORING:
                asked = time.perf_counter()
                cluster.api.ok("GET", campaign + path)
                times[path].append(time.perf_counter() - asked)
                time.sleep(0.1)
        rate = (progress["frames"] - stored["frames"]) / 100 / (time.monotonic() - began)
        memory = peak_mb(cluster.processes["controller"].pid)
        rounds = [task for task in tasks() if task["kind"] == "analyse"][1:ROUNDS]
    print(
        f"{stored['frames']:,} frames, while {rate:.0f} segments a second come in; controller {memory:.0f} MB"
    )
    for path, seconds in times.items():
        middle, slow = 1000 * np.percentile(seconds, [50, 95])
        print(f"  GET /campaigns/ID{path:22} median {middle:4.0f} ms, p95 {slow:4.0f} ms, of {len(seconds)}")
    costs = np.mean([[task["cpu_s"], task["bytes"] / 1e6] for task in rounds], axis=0)
    print(f"  a round: {costs[0]:.1f} s of CPU, {costs[1]:.1f} MB moved", flush=True)
    return costs


def large_campaign(recorded, new_url, most):
    costs = []
    for segments in (most // 10, most):
        url = new_url(segments)
        subprocess.run([TSDAR, "restore", recorded], env=os.environ | {"TSDAR_DATABASE_URL": url}, check=True)
        with closing(Database(url)) as database:
            grow(database, Recording(recorded), segments)
            print_disk(database)
        costs.append(under_uploads(url, recorded))
    print(
        "At ten times the frames, a round takes {:.2f} times the CPU and {:.2f} times the bytes.".format(
            *costs[1] / costs[0]
        )
    )


def print_disk(database):
    with database.read() as session:
        xtc, features = session.execute(
            text("SELECT sum(length(solute)), sum(length(features)) FROM pieces")
        ).one()
        size = database_size(session)
    print(
        f"Disk: {size / 1e6:,.0f} MB, which is {(size - features) / xtc:.2f} times the XTC plus the features"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["slots", "large"])
    parser.add_argument("--slots", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=120, help="for which the slots are measured")
    parser.add_argument("--segments", type=int, default=100_000, help="in the larger of the large campaigns")
    parser.add_argument("--sqlite", action="store_true", help="store the large campaigns in SQLite")
    parser.add_argument("--keep", type=Path, help="a folder for the recording, and for the SQLite files")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        recorded = record(folder / "recorded")
        postgres = stack.enter_context(running_postgres(settings=()))

        def new_url(segments):
            return (
                f"sqlite:///{folder.resolve()}/{segments}.db" if options.sqlite else postgres.new_database()
            )

        if "slots" in options.cases:
            many_slots(recorded, postgres, options.slots, options.seconds)
        if "large" in options.cases:
            large_campaign(recorded, new_url, options.segments)


if __name__ == "__main__":
    main()
