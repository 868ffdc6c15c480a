"""Which OpenMM platform runs a system fastest in this slot. OpenMM's own choice can be ten times slower."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import openmm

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


def fastest_platform(time_one_step: Callable[[Choice], float]) -> tuple[Choice, float]:
    """The fastest platform that works, and its seconds per step."""
    installed = {openmm.Platform.getPlatform(i).getName() for i in range(openmm.Platform.getNumPlatforms())}
    timings: dict[Choice, float] = {}
    for name in (*GPU_PLATFORMS, "CPU", "Reference"):
        if name not in installed or (
            name == "Reference" and min(timings.values(), default=0) > REFERENCE_CANNOT_WIN_S
        ):
            continue
        try:
            timings[Choice(name)] = time_one_step(Choice(name))
        except openmm.OpenMMException as error:
            if name == "Reference":
                raise
            logger.info("OpenMM's %s platform cannot run this system: %s", name, error)
    return min(timings.items(), key=lambda timing: timing[1])
