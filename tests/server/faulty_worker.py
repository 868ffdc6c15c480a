"""`tsdar worker`, whose slots do to their next bundle what the file $FAULT says. Each slot imports this too."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from tsdar_server.cli import main

FAULT = Path(os.environ["FAULT"])


def preempted_after_20_frames(job):
    from tsdar_worker.tasks import simulate

    simulate.WORTH_SAVING_S, pulses = 0, count()

    def pulse():
        if next(pulses) == 20:
            os.kill(os.getpid(), signal.SIGTERM)
            while True:
                job.pulse()
                time.sleep(0.02)

    return replace(job, pulse=pulse)


def perform_with_faults(kind, job, order):
    if kind == "simulate" and FAULT.exists():
        fault, met = FAULT.read_text(), FAULT.with_suffix(".met")
        if fault == "wait":
            FAULT.unlink()
        if fault in ("crash", "hang", "preempt"):
            FAULT.write_text("wait")
        met.write_text(job.id)
        if fault == "crash":
            ctypes.string_at(0)
        if fault == "hang":
            watch = job.pulse.__self__
            watch._silence_s = 0.5
            watch.check()
            time.sleep(600)
        if fault == "preempt":
            return perform(kind, preempted_after_20_frames(job), order)
        if fault == "disk":  # for as long as the file is there
            Path("/dev/full").write_text("frames")
        while met.exists():  # deaf to being withdrawn
            time.sleep(0.02)
    return perform(kind, job, order)


if __name__ == "__main__":
    sys.exit(main())
else:
    from tsdar_worker import slot

    perform, slot.perform = slot.perform, perform_with_faults
