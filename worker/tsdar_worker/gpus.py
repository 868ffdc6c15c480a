"""Find this machine's GPUs by using them, and share them through NVIDIA's Multi-Process Service (MPS)."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tsdar_worker.devices import VISIBILITY_VARIABLES, Device, Machine, Wanted, choose_devices
from tsdar_worker.scratch import HeldFolder

TRIAL = (sys.executable, "-P", "-m", "tsdar_worker.gpu_trial")
TRIAL_TIMEOUT_S = 300
MPS_CONTROL = "nvidia-cuda-mps-control"
DEVICE_FILES = Path("/dev")

logger = logging.getLogger(__name__)


@contextmanager
def slot_devices(wanted: Wanted, slots: int | None, cores: int, *, strict: bool) -> Iterator[list[Device]]:
    machine = Machine(cores)
    if expects_a_gpu(wanted):
        machine = try_gpus(cores)
    with ExitStack() as stack:
        if machine.gpus and (slots is None or slots > len(machine.gpus)):
            machine = stack.enter_context(_under_mps(machine))
        yield choose_devices(wanted, slots, machine, throughput, strict=strict)


def expects_a_gpu(wanted: Wanted) -> bool:
    return wanted == "gpu" or (wanted == "auto" and _seems_to_have_a_gpu())


def try_gpus(cores: int, variables: Mapping[str, str] | None = None) -> Machine:
    """The trial is another process, since the first use of a GPU fixes which ones a process sees."""
    environment = {**os.environ, **(variables or {})}
    try:
        trial = subprocess.run(
            [*TRIAL, "list"], env=environment, capture_output=True, text=True, timeout=TRIAL_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return Machine(cores, trouble=f"the GPU's driver did not answer in {TRIAL_TIMEOUT_S} s")
    if trial.returncode:
        last_words = trial.stderr.strip().rpartition("\n")[2] or f"status {trial.returncode}"
        return Machine(cores, trouble=f"trying the GPU crashed OpenMM ({last_words})")
    found = json.loads(trial.stdout.splitlines()[-1])
    gpus = []
    for gpu in found["gpus"]:
        variable = "HIP_VISIBLE_DEVICES" if gpu["platform"] == "HIP" else "CUDA_VISIBLE_DEVICES"
        # OpenMM numbers the GPUs that a batch system has left visible from 0.
        visible = environment[variable].split(",")[gpu["index"]] if variable in environment else gpu["index"]
        own = {**(variables or {}), variable: str(visible).strip()}
        gpus.append(Device(gpu["platform"], gpu["name"], gpu["index"], own))
    return Machine(cores, gpus, found["trouble"])


def throughput(device: Device, count: int) -> float:
    """Steps per second of `count` simulations at once, in all. 0 if one of them fails or hangs."""
    environment = dict(os.environ)
    device.apply_to(environment)
    with ExitStack() as stack:
        trials = []
        for _ in range(count):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            trial = subprocess.Popen([*TRIAL, "time", device.platform], env=environment, bufsize=0, **pipes)  # type: ignore[call-overload]
            trials.append(stack.enter_context(trial))
            stack.callback(trial.kill)
            deadline = threading.Timer(TRIAL_TIMEOUT_S, trial.kill)
            deadline.start()
            stack.callback(deadline.cancel)
        if not all(trial.stdout.readline() for trial in trials):  # each says when it is ready
            return 0.0
        for trial in trials:
            trial.stdin.close()
        speeds = [float(trial.stdout.readline() or 0) for trial in trials]
    logger.info("%d at once on %s: %.0f steps/s in all", count, device.gpu, sum(speeds))
    return sum(speeds) if all(speeds) else 0.0


def _seems_to_have_a_gpu() -> bool:
    chosen = [os.environ[variable] for variable in VISIBILITY_VARIABLES if variable in os.environ]
    if chosen:
        return any(value not in ("", "-1", "NoDevFiles") for value in chosen)  # the last is Slurm's
    return any(any(DEVICE_FILES.glob(pattern)) for pattern in ("nvidia[0-9]*", "kfd", "dxg"))


@contextmanager
def _under_mps(machine: Machine) -> Iterator[Machine]:
    """The machine as seen through an MPS daemon of our own, or as it is if that cannot be had."""
    provided = "CUDA_MPS_PIPE_DIRECTORY" in os.environ  # by a batch system, which also sets the shares
    if provided or machine.trouble or machine.gpus[0].platform != "CUDA" or not shutil.which(MPS_CONTROL):
        yield machine
        return
    with HeldFolder("tsdar-mps-") as folder:
        own = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}

        def control(*options: str, command: bytes = b"") -> bool:
            quiet = subprocess.DEVNULL  # a daemon would hold a pipe open
            with suppress(subprocess.SubprocessError):
                subprocess.run(
                    [MPS_CONTROL, *options],
                    env=os.environ | own,
                    input=command,
                    stdout=quiet,
                    stderr=quiet,
                    timeout=30,
                    check=True,
                )
                return True
            return False

        # The daemon, too, numbers the GPUs that it sees from 0.
        renumbered = {"CUDA_VISIBLE_DEVICES": ",".join(str(gpu.index) for gpu in machine.gpus)}
        shared = try_gpus(machine.cores, own | renumbered) if control("-d") else replace(machine, gpus=())
        try:
            if [gpu.platform for gpu in shared.gpus] == [gpu.platform for gpu in machine.gpus]:
                yield shared
                return
        finally:
            control(command=b"quit\n")
    logger.warning("MPS does not work here, so slots that share a GPU take turns on it.")
    yield machine
