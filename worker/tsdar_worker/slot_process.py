"""A slot's process: one Dask worker with one thread. It ends when the scheduler goes, and is started again."""

import asyncio
import multiprocessing
import os
import secrets
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from tsdar_worker.devices import ONE_THREAD, Device
from tsdar_worker.identity import Contact, set_contact
from tsdar_worker.logs import Logs, silence_dask

GRACE_S = 25  # Slurm and Kubernetes kill 30 s after SIGTERM


@dataclass(frozen=True)
class Cluster:
    """How to join it."""

    scheduler: str
    certificate: Path
    controller: Contact
    dask_settings: Mapping[str, Any]
    logs: Logs | None
    preload: tuple[str, ...] = ()  # modules that its first tasks will need


def run_slot(name: str, device: Device, cluster: Cluster, scratch: str, last_words: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for variable in [variable for variable in os.environ if variable.startswith("TSDAR_")]:
        del os.environ[variable]
    os.environ |= ONE_THREAD  # before any library reads them
    device.apply_to(os.environ)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    set_contact(cluster.controller)
    asyncio.run(_work(name, device, cluster, scratch, last_words))


async def _work(name: str, device: Device, cluster: Cluster, scratch: str, last_words: Path) -> None:
    import dask
    from distributed import Status, Worker

    from tsdar_worker.last_words import keep_in

    inherited = keep_in(last_words)
    dask.config.set(cluster.dask_settings)
    if cluster.logs:
        cluster.logs.install()
    else:
        silence_dask()
    description = {
        "host": socket.gethostname(),
        "platform": device.platform,
        "gpu": device.gpu,
        "gpu_index": device.index,
        "version": version("tsdar"),
        "joined_at": time.time(),
    }
    async with Worker(
        cluster.scheduler,
        name=name,
        nthreads=1,
        memory_limit=0,
        host="127.0.0.1",
        contact_address=_made_up_address(),
        dashboard_address="127.0.0.1:0",
        security=mutual_tls(cluster.certificate),
        local_directory=scratch,
        preload=["tsdar_worker.slot", *cluster.preload],
        startup_information={"slot": lambda _: description, "last_words": lambda _: inherited},
    ) as worker:
        leaving = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, leaving.set)
        endings = [asyncio.create_task(leaving.wait()), asyncio.create_task(worker.finished())]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if worker.status == Status.running:
            # The task sees this, and uploads what it has. Only then may another slot take it up.
            worker.status = Status.closing_gracefully
            deadline = time.monotonic() + GRACE_S
            while worker.active_keys and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            if worker.active_keys:
                os._exit(1)


def _made_up_address() -> str:
    """Nothing dials a slot, so it can sit behind any firewall. But Dask tells slots apart by their addresses."""
    return f"tls://{IPv4Address('127.0.0.0') + secrets.randbits(24)}:{1024 + secrets.randbelow(64000)}"


def mutual_tls(certificate: Path) -> Any:
    """Dask's Security, in which both ends show the cluster's certificate and accept no other."""
    from distributed import Security

    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": str(certificate) for role in roles for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(certificate), **files)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
