"""Simulated time until `tsdar run`, on the alanine dipeptide example as shipped, first holds a frame in C7ax.

Usage: python -m benchmarks.first_crossing [RANDOM_SEED...]
All dynamics that was ordered before that frame counts, and so does equilibration.
"""

import json
import math
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.policy_cases import ROOT, alanine
from tsdar.units import format_time
from tsdar_worker import xtc

PLAIN_DYNAMICS_PS = 2.9e6  # the mean wait, from the reactive flux
CORES = alanine(ROOT).cores
RUN = [Path(sys.executable).with_name("tsdar"), "run", ROOT / "examples/alanine-dipeptide/campaign.toml"]


def crossing_ps(folder: Path, looked_at: set[int]) -> float | None:
    with closing(sqlite3.connect(f"file:{folder}/tsdar.db?mode=ro", uri=True)) as database:
        for segment, solute in database.execute("SELECT segment, solute FROM pieces ORDER BY segment"):
            if segment not in looked_at and (inside := CORES(xtc.decode(solute)[0])[:, 1]).any():
                before = "SELECT sum(frames) FROM segments WHERE number < ?"
                frames = (database.execute(before, [segment]).fetchone()[0] or 0) + inside.argmax() + 1
                campaign = "SELECT frame_interval_ps, probe_frames, equilibration FROM campaigns"
                interval_ps, probe_frames, equilibration = database.execute(campaign).fetchone()
                return (frames + probe_frames) * interval_ps + json.loads(equilibration)["length_ps"]
            looked_at.add(segment)
    return None


def run_until_crossed(random_seed: str) -> float:
    with TemporaryDirectory(prefix="tsdar-") as folder:
        command = [*RUN, "--out", folder, "--random-seed", random_seed, "--workers", "2"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            found, looked_at = None, set()
            while found is None and run.poll() is None:
                time.sleep(3)
                with suppress(sqlite3.OperationalError):  # not there yet
                    found = crossing_ps(Path(folder), looked_at)
            run.send_signal(signal.SIGINT)
    return found or math.inf


if __name__ == "__main__":
    times = []
    for random_seed in sys.argv[1:] or "12345":
        times.append(run_until_crossed(random_seed))
        print(f"random seed {random_seed}: {format_time(times[-1])}", flush=True)
    median = float(np.median(times))
    print(f"median {format_time(median)}: {PLAIN_DYNAMICS_PS / median:,.0f} times less than plain dynamics")
