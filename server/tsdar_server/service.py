"""The whole service in one process tree: database, REST API, controller and local workers."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from tsdar.errors import InputError
from tsdar_server.cluster import local_cluster
from tsdar_server.limits import DATABASE_FILE
from tsdar_server.settings import Settings

if TYPE_CHECKING:
    from tsdar_server.controller import Controller


@dataclass(frozen=True)
class Service:
    url: str
    token: str
    controller: "Controller"


@contextmanager
def running_service(settings: Settings) -> Iterator[Service]:
    with ExitStack() as stack:
        stack.enter_context(_sole_use_of(settings.data, embedded=settings.database_url is None))
        listener = stack.enter_context(_listen(settings.host, settings.port))
        with _interrupts_deferred(), ThreadPoolExecutor(1) as starter:
            # The workers start while this process imports the rest.
            starting = starter.submit(stack.enter_context, local_cluster(settings.workers))

            import uvicorn
            from sqlalchemy import URL

            from tsdar_server.api.app import create_app
            from tsdar_server.controller import Controller
            from tsdar_server.db import blobs
            from tsdar_server.db.database import Database
            from tsdar_worker.link import Link

            given = settings.database_url and settings.database_url.get_secret_value()
            database = Database(
                given or URL.create("sqlite", database=str(settings.data.resolve() / DATABASE_FILE))
            )
            with database.write() as session:
                blobs.remove_orphans(session)
            controller, token = Controller(database), settings.token.get_secret_value()
            app = create_app(controller, token)
            config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=1)
            config.timeout_keep_alive = 60
            server = uvicorn.Server(config)
            host, port = listener.getsockname()[:2]
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

            dask = starting.result()
            stack.callback(database.close)
            serving = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
            controlling = threading.Thread(target=controller.run, args=(dask, Link(url, token)), daemon=True)
            serving.start()
            controlling.start()
            # Undone in reverse: the controller withdraws its tasks before the API stops answering.
            stack.callback(serving.join)
            stack.callback(setattr, server, "should_exit", True)
            stack.callback(controlling.join)
            stack.callback(controller.stop)
        while not server.started and serving.is_alive():
            time.sleep(0.005)
        yield Service(url, token, controller)


@contextmanager
def _sole_use_of(folder: Path, embedded: bool) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".tsdar.lock").acquire(blocking=False)
        if embedded:
            (folder / DATABASE_FILE).touch(0o600)
    except Timeout:
        raise InputError(f"Another tsdar is using {folder}. Stop it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be used as a folder to write in: {error.strerror}.") from None
    with lock:
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another with --port."
        ) from None
    listener.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # inherited by connections; saves 40 ms each
    return listener


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Threads and workers that start in here never see Ctrl-C, which leaves this thread to stop them in order."""
    resource_tracker.ensure_running()  # it would unblock the signal if it started later
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
