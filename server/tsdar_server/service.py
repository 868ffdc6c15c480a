"""The service in one process: database, REST API and controller, with local slots or a cluster's."""

import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dask.system import CPU_COUNT
from pydantic import SecretStr

from tsdar.errors import InputError
from tsdar_server import cluster
from tsdar_server.credentials import certificate_file, new_certificate, new_token
from tsdar_server.data_folder import sole_use_of
from tsdar_server.settings import Address, Settings
from tsdar_worker.gpus import slot_devices
from tsdar_worker.identity import Contact
from tsdar_worker.logs import Logs, silence_dask
from tsdar_worker.pool import Pool
from tsdar_worker.slot_process import Cluster

if TYPE_CHECKING:
    from fastapi import FastAPI

    from tsdar_server.controller import Controller

ANY_PORT = Address("127.0.0.1", 0)


@dataclass(frozen=True)
class Service:
    url: str
    token: str
    controller: "Controller"
    workers_address: Address | None  # where a cluster's workers reach it


@contextmanager
def running_service(
    settings: Settings, logs: Logs | None = None, preload: tuple[str, ...] = ()
) -> Iterator[Service]:
    silence_dask() if logs is None else logs.install()
    # A request gives up the GIL dozens of times, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    # The slots leave first, while the API still takes their uploads.
    with ExitStack() as stack, ExitStack() as slots:
        stack.enter_context(sole_use_of(settings.data))
        certificate = stack.enter_context(certificate_file(settings.certificate or new_certificate()))
        listener = stack.enter_context(_listen(Address(settings.host, settings.port), "--port"))
        url, workers_address = f"http://{_reached_at(listener)}", None
        with cluster.interrupts_deferred(), ThreadPoolExecutor(1) as starter:
            if settings.scheduler:
                for_workers = stack.enter_context(_listen(settings.controller, "--controller"))
                controller, app = _open(stack, settings, settings.worker_token)
                stack.enter_context(_serving(app, for_workers, certificate))
                address, workers_address, own_slots = settings.scheduler, _reached_at(for_workers), 0
            else:
                scheduler = stack.enter_context(cluster.running_scheduler(ANY_PORT, certificate))
                devices = slot_devices(settings.device, settings.workers, CPU_COUNT, strict=False)
                contact = Contact(url, (worker_token := new_token()).get_secret_value())
                way_in = Cluster(scheduler.address, certificate, contact, cluster.SETTINGS, logs, preload)
                pool = Pool(stack.enter_context(devices), way_in)
                # The slots start while this process imports the rest.
                joined = starter.submit(slots.enter_context, cluster.kept_full(pool, scheduler))
                controller, app = _open(stack, settings, worker_token)
                joined.result()
                address, own_slots = Address(ANY_PORT.host, scheduler.port), pool.size
            stack.enter_context(_serving(app, listener))
            connect = partial(cluster.connect, address, certificate)
            stack.enter_context(_in_a_thread(partial(controller.run, connect), controller.stop))
        while own_slots and not (controller.slots or controller.stalled):
            time.sleep(0.005)
        yield Service(url, settings.token.get_secret_value(), controller, workers_address)


def _open(
    stack: ExitStack, settings: Settings, worker_token: SecretStr | None
) -> "tuple[Controller, FastAPI]":
    from tsdar_server.api.app import create_app
    from tsdar_server.controller import Controller
    from tsdar_server.db import blobs
    from tsdar_server.db.database import Database
    from tsdar_server.tokens import Tokens

    database = Database(settings.database(), sole=True)
    stack.callback(database.close)
    with database.write() as session:
        blobs.remove_orphans(session)
    controller = Controller(database)
    return controller, create_app(controller, Tokens(database, settings.token, worker_token))


@contextmanager
def _serving(app: "FastAPI", listener: socket.socket, certificate: Path | None = None) -> Iterator[None]:
    """With a certificate, only those who show the same one are answered."""
    import uvicorn

    config = uvicorn.Config(
        app,
        log_config=None,
        lifespan="off",
        timeout_graceful_shutdown=1,
        timeout_keep_alive=60,
        ssl_certfile=certificate,
        ssl_ca_certs=certificate,
        ssl_cert_reqs=ssl.CERT_REQUIRED,
    )
    server = uvicorn.Server(config)

    def stop() -> None:
        app.state.closing = server.should_exit = True

    with _in_a_thread(partial(server.run, [listener.dup()]), stop) as thread:
        while not server.started and thread.is_alive():
            time.sleep(0.005)
        yield


@contextmanager
def _in_a_thread(run: Callable[[], None], stop: Callable[[], None]) -> Iterator[threading.Thread]:
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stop()
        thread.join()


def _listen(address: Address, option: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(tuple(address), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address.host}, port {address.port}: {error.strerror}. Choose another with {option}."
        ) from None
    # Connections inherit this, which saves each request 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _reached_at(listener: socket.socket) -> Address:
    host, port = listener.getsockname()[:2]
    return Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
