"""`tsdar scheduler`, `tsdar worker`, and their health checks."""

import logging
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx
import typer
from dask.system import CPU_COUNT

from tsdar.errors import InputError
from tsdar_server import cluster
from tsdar_server.cli.signals import pause, stop_on_signals
from tsdar_server.credentials import certificate_file
from tsdar_server.settings import Address, SchedulerSettings, WorkerSettings
from tsdar_worker.gpus import slot_devices
from tsdar_worker.identity import Contact
from tsdar_worker.logs import silence_dask
from tsdar_worker.pool import Pool
from tsdar_worker.slot_process import Cluster

ASK_WHEN_JOINED_S, ASK_OTHERWISE_S = 10.0, 1.0

logger = logging.getLogger(__name__)


def schedule_forever(options: Mapping[str, Any]) -> None:
    settings = SchedulerSettings.read(options)
    settings.logs.install()
    stop_on_signals()
    with (
        suppress(KeyboardInterrupt),
        certificate_file(settings.certificate) as certificate,
        cluster.running_scheduler(settings.scheduler, certificate) as scheduler,
    ):
        logger.info("The scheduler is listening at %s", Address(scheduler.ip, scheduler.port))
        while scheduler.status.name == "running":
            pause(1)
        raise typer.Exit(1)


def work_forever(options: Mapping[str, Any]) -> None:
    settings = WorkerSettings.read(options)
    settings.logs.install()
    stop_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        certificate = stack.enter_context(certificate_file(settings.certificate))
        devices = stack.enter_context(slot_devices(settings.device, settings.slots, CPU_COUNT, strict=True))
        contact = _contact(settings, certificate)
        scheduler = f"tls://{settings.scheduler}"
        pool = Pool(devices, Cluster(scheduler, certificate, contact, cluster.SETTINGS, settings.logs))
        stack.callback(pool.leave)
        stack.callback(logger.info, "Leaving the cluster")
        names = [f"GPU {device.index} ({device.gpu})" if device.gpu else "the CPU" for device in devices]
        logger.info("Slots: %s", ", ".join(f"{names.count(name)} on {name}" for name in dict.fromkeys(names)))
        _keep_working(pool, contact, settings)


def _keep_working(pool: Pool, contact: Contact, settings: WorkerSettings) -> None:
    """Slots start once the controller has accepted the token, and the worker ends if it ever refuses it."""
    admitted, said, ask_at, joined_at = False, "", 0.0, time.monotonic()
    while True:
        if time.monotonic() >= ask_at:
            try:
                joined, admitted = _slots_joined(contact, pool.name), True
                news = "Joined the cluster" if joined else f"Joining the scheduler at {settings.scheduler}"
            except httpx.HTTPError as error:
                joined, news = 0, f"Waiting for the controller at {contact.url} ({type(error).__name__})"
            if news != said:
                logger.info("%s", said := news)
            if joined:
                joined_at = time.monotonic()
            elif settings.patience and time.monotonic() - joined_at > settings.patience:
                logger.error("Giving up after %g s. %s", settings.patience, news)
                raise typer.Exit(1)
            ask_at = time.monotonic() + (ASK_WHEN_JOINED_S if joined else ASK_OTHERWISE_S)
        if admitted:
            with cluster.interrupts_deferred():
                pool.fill()
        pause(cluster.REFILL_S)


def check_health(role: str, options: Mapping[str, Any]) -> None:
    if role not in ("scheduler", "worker"):
        raise InputError(f"{role!r} is neither scheduler nor worker. The controller's check is GET /healthz.")
    settings = (WorkerSettings if role == "worker" else SchedulerSettings).read(options)
    silence_dask()
    with certificate_file(settings.certificate) as certificate:
        try:
            if isinstance(settings, WorkerSettings):
                if not _slots_joined(_contact(settings, certificate), socket.gethostname()):
                    raise OSError("no slot of this machine has joined")
            else:
                cluster.connect(settings.scheduler, certificate).close()
        except (OSError, httpx.HTTPError) as error:
            print(f"The {role} is not well: {error}", file=sys.stderr)
            raise typer.Exit(1) from None


def _contact(settings: WorkerSettings, certificate: Path) -> Contact:
    return Contact(settings.controller_url, settings.worker_token.get_secret_value(), certificate)


def _slots_joined(contact: Contact, name: str) -> int:
    try:
        response = contact.http().get("/hello", params={"name": name}, timeout=10)
    except httpx.ConnectError as error:
        if _caused_by(error, ssl.SSLCertVerificationError):
            raise InputError(
                f"{contact.url} has another certificate than this worker. Copy the head node's worker.env again."
            ) from None
        raise
    if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        raise InputError(f"The controller refuses TSDAR_WORKER_TOKEN. {response.json()['detail']}")
    answer = response.raise_for_status().json()
    if answer["version"] != version("tsdar"):
        raise InputError(
            f"This worker is tsdar {version('tsdar')}, and the controller {answer['version']}. Install the same here."
        )
    return answer["slots"]


def _caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    return error is not None and (
        isinstance(error, kind) or _caused_by(error.__cause__ or error.__context__, kind)
    )
