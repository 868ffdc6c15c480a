"""The Dask cluster: its settings, its scheduler, and the slots that a service runs for itself. All behind TLS."""

import signal
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path

import dask
from anyio.from_thread import start_blocking_portal
from distributed import Client, Scheduler

from tsdar.errors import InputError
from tsdar_server.settings import Address
from tsdar_worker.pool import Pool
from tsdar_worker.scratch import HeldFolder
from tsdar_worker.slot_process import mutual_tls

_SETTINGS = {
    "scheduler.worker-saturation": 1.0,
    "scheduler.allowed-failures": 1,  # attempts are counted in the database
    "scheduler.worker-ttl": "15 minutes",
    "scheduler.http.routes": [],
    "worker.http.routes": [],
    "comm.timeouts.connect": "5 s",  # it also bounds the pause between attempts
    # Each of these costs an idle cluster processor time.
    "scheduler.active-memory-manager.start": False,
    "scheduler.work-stealing": False,
    "worker.profile.enabled": False,
    "admin.system-monitor.interval": "1 hour",
    "admin.system-monitor.gil.enabled": False,
    "admin.tick.interval": "500 ms",
    "admin.tick.limit": "1 hour",
    "diagnostics.nvml": False,
}
SETTINGS = {f"distributed.{key}": value for key, value in _SETTINGS.items()}
REFILL_S = 0.5


@contextmanager
def running_scheduler(address: Address, certificate: Path) -> Iterator[Scheduler]:
    """A scheduler, in a thread of its own."""

    @asynccontextmanager
    async def scheduling() -> AsyncIterator[Scheduler]:
        scheduler = Scheduler(
            host=address.host,
            port=address.port,
            protocol="tls",
            security=mutual_tls(certificate),
            dashboard=False,
            dashboard_address="127.0.0.1:0",
        )
        try:
            await scheduler
        except RuntimeError as error:
            cause = getattr(error.__cause__, "strerror", None) or error
            raise InputError(f"The scheduler cannot listen on {address}: {cause}.") from None
        async with scheduler:
            yield scheduler

    with (
        HeldFolder("tsdar-scheduler-") as scratch,  # Dask imports from it, so it must not be a shared one
        dask.config.set(SETTINGS, temporary_directory=scratch),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(scheduling()) as scheduler,
    ):
        yield scheduler


def connect(address: Address, certificate: Path) -> Client:
    """Raises OSError if the scheduler does not answer."""
    return Client(f"tls://{address}", security=mutual_tls(certificate), timeout=5, set_as_default=False)


@contextmanager
def kept_full(pool: Pool, scheduler: Scheduler) -> Iterator[None]:
    """Run the pool's slots. This begins once all have joined, since their number shapes a campaign."""
    leaving = threading.Event()

    def refill() -> None:
        while not leaving.is_set():
            pool.fill()
            leaving.wait(REFILL_S)

    refilling = threading.Thread(target=refill, name="slots", daemon=True)
    refilling.start()
    try:
        while len(scheduler.workers) < pool.size:
            if pool.restarts > 2 * pool.size:
                raise OSError("The slots' processes cannot start, or end as soon as they do.")
            time.sleep(0.01)
        yield
    finally:
        leaving.set()
        refilling.join()
        pool.leave()


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Threads and workers that start in here never see Ctrl-C, which leaves this thread to stop them in order."""
    resource_tracker.ensure_running()  # it would unblock the signal if it started later
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
