"""Which device each slot of a machine runs on."""

import logging
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tsdar.errors import InputError

Wanted = Literal["auto", "gpu", "cpu"]

PLATFORM_VARIABLE = "TSDAR_SLOT_PLATFORM"
VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
# OpenMM's PME takes its thread count from the environment, whatever the Context says.
ONE_THREAD = {f"{library}_THREADS": "1" for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "OPENMM_CPU")}
MOST_SLOTS_PER_GPU = 8
WORTHWHILE_GAIN = 1.1

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    platform: str = "CPU"
    gpu: str | None = None  # its name
    index: int | None = None
    variables: Mapping[str, str] = field(default_factory=lambda: dict.fromkeys(VISIBILITY_VARIABLES, ""))

    def apply_to(self, environment: MutableMapping[str, str]) -> None:
        """After this, OpenMM and torch see this device and no other."""
        environment.update(self.variables)
        environment[PLATFORM_VARIABLE] = self.platform

    def shared_by(self, slots: int) -> "Device":
        """Under MPS, each of N slots does best with 200/N percent of the GPU's threads."""
        if "CUDA_MPS_PIPE_DIRECTORY" not in self.variables:
            return self
        share = {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(min(100, max(1, 200 // slots)))}
        return replace(self, variables={**self.variables, **share})


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: Sequence[Device] = ()  # those on which OpenMM made a Context
    trouble: str | None = None  # why a GPU that the machine seems to have cannot be used


def choose_devices(
    wanted: Wanted,
    slots: int | None,
    machine: Machine,
    throughput: Callable[[Device, int], float],
    *,
    strict: bool,
) -> list[Device]:
    """A device for each slot. `throughput` is the total speed of so many simulations on one GPU.

    A GPU that does not work is an error if one was wanted, or if `strict`. Otherwise it is a warning.
    """
    if wanted != "cpu" and (machine.trouble or (wanted == "gpu" and not machine.gpus)):
        cause = machine.trouble or "no GPU was found"
        if machine.gpus:
            logger.warning("Leaving out a GPU: %s", cause)
        elif wanted == "gpu" or strict:
            raise InputError(
                f"This worker was meant to have a GPU, but {cause}. Check the driver, that this process may use "
                "the GPU, and that tsdar was installed with its cuda12, cuda13 or hip extra. "
                "To run on the CPU, set TSDAR_DEVICE=cpu."
            )
        else:
            logger.warning("Running on the CPU, since %s. TSDAR_DEVICE=cpu silences this.", cause)
    if wanted == "cpu" or not machine.gpus:
        return [Device()] * (slots or machine.cores)

    gpus = machine.gpus
    if slots is None:
        most = min(MOST_SLOTS_PER_GPU, machine.cores // len(gpus))  # a slot keeps a core busy too
        best = {gpu.gpu: 0 for gpu in gpus}
        for gpu in gpus:
            best[gpu.gpu] = best[gpu.gpu] or _best_count(gpu, most, throughput)
        counts = [best[gpu.gpu] for gpu in gpus]
    else:
        counts = [len(range(position, slots, len(gpus))) for position in range(len(gpus))]
    return [gpu.shared_by(count) for gpu, count in zip(gpus, counts, strict=True) for _ in range(count)]


def _best_count(gpu: Device, most: int, throughput: Callable[[Device, int], float]) -> int:
    if most < 2:
        return 1
    count, speed = 1, throughput(gpu, 1)
    while count < most:
        more = min(2 * count, most)
        if (faster := throughput(gpu.shared_by(more), more)) <= WORTHWHILE_GAIN * speed:
            break
        count, speed = more, faster
    return count
