"""A Dask cluster on this machine: one process per slot, on loopback, behind TLS."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

SETTINGS = {
    "scheduler.worker-saturation": 1.0,
    "scheduler.allowed-failures": 1,  # attempts are counted in the database
    "scheduler.worker-ttl": "15 minutes",
    "scheduler.http.routes": [],
    "worker.http.routes": [],
    "worker.daemon": False,
    # Each of these costs an idle cluster processor time.
    "scheduler.active-memory-manager.start": False,
    "scheduler.work-stealing-interval": "2 s",
    "worker.profile.enabled": False,
    "admin.system-monitor.interval": "1 hour",
    "admin.system-monitor.gil.enabled": False,
    "admin.tick.interval": "500 ms",
    "admin.tick.limit": "1 hour",
    "diagnostics.nvml": False,
    # OpenMM's PME takes its thread count from the environment, whatever the Context says.
    "nanny.pre-spawn-environ": {
        f"{name}_THREADS": 1 for name in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "OPENMM_CPU")
    },
}


@contextmanager
def local_cluster(slots: int | None) -> Iterator[Client]:
    """One slot per core, unless told otherwise."""
    environment = dict(os.environ)
    with (
        dask.config.set({f"distributed.{key}": value for key, value in SETTINGS.items()}),
        TemporaryDirectory(prefix="tsdar-dask-") as scratch,
        LocalCluster(
            n_workers=slots or CPU_COUNT,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            local_directory=scratch,
            silence_logs=logging.CRITICAL,
            preload=["tsdar_worker.slot"],
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
    os.environ.clear()
    os.environ.update(environment)
