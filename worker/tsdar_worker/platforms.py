"""Which OpenMM platform runs a system fastest in this slot. OpenMM's own choice can be ten times slower."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

import openmm

from tsdar_worker.devices import PLATFORM_VARIABLE

GPU_PLATFORMS = ("CUDA", "HIP", "OpenCL")
# Reference wins only by having no overhead per step. Where a step takes this long, timing it is time lost.
REFERENCE_CANNOT_WIN_S = 0.003

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    name: str

    def context(self, system: openmm.System, integrator: openmm.Integrator) -> openmm.Context:
        properties = {"Precision": "mixed"} if self.name in GPU_PLATFORMS else {}
        properties |= {"Threads": "1"} if self.name == "CPU" else {}
        return openmm.Context(system, integrator, openmm.Platform.getPlatformByName(self.name), properties)


def installed_platforms() -> set[str]:
    return {openmm.Platform.getPlatform(i).getName() for i in range(openmm.Platform.getNumPlatforms())}


def fastest_platform(time_one_step: Callable[[Choice], float]) -> tuple[Choice, float]:
    """The fastest platform that works, and its seconds per step.

    A slot tries no GPU but its own, and fails if that does: it takes the CPU only where the CPU is faster.
    """
    own = os.environ.get(PLATFORM_VARIABLE)
    gpus = [name for name in GPU_PLATFORMS if own in (None, name)]
    timings: dict[Choice, float] = {}
    for name in (*gpus, "CPU", "Reference"):
        if name == "Reference" and timings.get(Choice("CPU"), 0) > REFERENCE_CANNOT_WIN_S:
            continue
        if name not in installed_platforms() and name != own:
            continue
        try:
            timings[Choice(name)] = time_one_step(Choice(name))
        except openmm.OpenMMException as error:
            if name == own and name in GPU_PLATFORMS:
                raise RuntimeError(f"This slot's GPU cannot run the system: {error}") from error
            if name == "Reference":
                raise
            logger.info("OpenMM's %s platform cannot run this system: %s", name, error)
    fastest, seconds = min(timings.items(), key=lambda timing: timing[1])
    if own in GPU_PLATFORMS and fastest.name != own:
        gain = timings[Choice(own)] / seconds
        logger.warning(
            "This system runs %.1f times as fast on the CPU as on the GPU, so it runs there.", gain
        )
    return fastest, seconds
