"""A program that tries GPUs with OpenMM: `list` those that work, or `time` a box of water on one."""

import json
import sys
import time
from contextlib import suppress

import openmm
from openmm import app, unit

from tsdar_worker.platforms import GPU_PLATFORMS, Choice, installed_platforms

BOX_NM = 4.6  # about 10,000 atoms: a small solvated protein's size
TIMED_S = 2.0
MOST_DEVICES = 64


def list_gpus() -> dict[str, object]:
    """The GPUs of the first platform that has any. Only a real Context shows that the driver is new enough."""
    troubles = []
    for platform in GPU_PLATFORMS:
        if platform not in installed_platforms() or (vendor := _vendor(platform)) is None:
            continue
        gpus = []
        for index in range(MOST_DEVICES):
            try:
                gpus.append(
                    {
                        "platform": platform,
                        "index": index,
                        "name": _try(platform, index, vendor, "DeviceName"),
                    }
                )
            except openmm.OpenMMException as error:
                past_the_last = "Illegal value for DeviceIndex" in str(error)
                if not (past_the_last and index):
                    troubles.append(f"OpenMM cannot use {platform} device {index} ({error})")
                if past_the_last:
                    break
        if gpus:
            return {"gpus": gpus, "trouble": troubles[0] if troubles else None}
    failures = [line for line in openmm.Platform.getPluginLoadFailures() if "CUDA" in line or "HIP" in line]
    absent = "OpenMM has no CUDA or HIP platform" + (f" ({failures[0]})" if failures else "")
    return {"gpus": [], "trouble": troubles[0] if troubles else absent}


def _vendor(platform: str) -> dict[str, str] | None:
    """OpenCL needs no extra, but it also drives CPUs. Only NVIDIA's lets a slot be confined to one GPU."""
    if platform != "OpenCL":
        return {}
    for index in range(MOST_DEVICES):
        with suppress(openmm.OpenMMException):
            if "NVIDIA" in _try(
                platform, 0, vendor := {"OpenCLPlatformIndex": str(index)}, "OpenCLPlatformName"
            ):
                return vendor
    return None


def _try(platform_name: str, index: int, vendor: dict[str, str], asked: str) -> str:
    system = openmm.System()
    system.addParticle(1.0)
    platform, integrator = openmm.Platform.getPlatformByName(platform_name), openmm.VerletIntegrator(0.001)
    context = openmm.Context(
        system, integrator, platform, {"DeviceIndex": str(index), "Precision": "mixed"} | vendor
    )
    context.setPositions([openmm.Vec3(0, 0, 0)])
    integrator.step(1)
    return platform.getPropertyValue(context, asked)


def time_water(platform: str) -> float:
    """Steps per second, counted from when standard input closes, so that several trials overlap."""
    forcefield = app.ForceField("tip3p.xml")
    water = app.Modeller(app.Topology(), [])
    water.addSolvent(forcefield, boxSize=openmm.Vec3(1, 1, 1) * BOX_NM)
    system = forcefield.createSystem(water.topology, app.PME, 1 * unit.nanometer, constraints=app.HBonds)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.0005)  # short steps need no minimising first
    context = Choice(platform).context(system, integrator)
    context.setPositions(water.positions)
    integrator.step(1)
    print("ready", flush=True)
    sys.stdin.read()
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TIMED_S:
        lap = min(steps + 1, 250)
        integrator.step(lap)
        context.getState(getPositions=True)  # waits for the GPU
        steps += lap
    return steps / elapsed


if __name__ == "__main__":
    print(json.dumps(list_gpus() if sys.argv[1] == "list" else time_water(sys.argv[2])))
