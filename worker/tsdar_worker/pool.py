"""A machine's slots: each is a process, which is started again whenever it ends."""

import logging
import multiprocessing
import secrets
import socket
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

from tsdar_worker.devices import Device
from tsdar_worker.scratch import HeldFolder
from tsdar_worker.slot_process import GRACE_S, Cluster, run_slot

LEAVE_WITHIN_S = GRACE_S + 3

logger = logging.getLogger(__name__)


class Pool:
    def __init__(self, devices: Sequence[Device], cluster: Cluster) -> None:
        # A scheduler may still hold the names of a worker that lost its power.
        self.name = f"{socket.gethostname()}-{secrets.token_hex(2)}"
        self.size = len(devices)
        self.restarts = 0
        self._devices = devices
        self._cluster = cluster
        self._folder = HeldFolder("tsdar-worker-")
        self._running: dict[int, tuple[BaseProcess, TemporaryDirectory[str]]] = {}

    def fill(self) -> None:
        """Start each slot that is not running."""
        for number, device in enumerate(self._devices):
            if number in self._running:
                if (status := self._running[number][0].exitcode) is None:
                    continue
                logger.info("Slot %d ended with status %d, and starts again", number, status)
                self._forget(number)
                self.restarts += 1
            try:
                self._start(number, device)
            except OSError as error:  # a full disk, or no memory, which may pass
                logger.warning("Slot %d cannot start: %s", number, error)
                self.restarts += 1

    def leave(self) -> None:
        """SIGTERM asks a slot to upload what it has, and end."""
        for process, _ in self._running.values():
            process.terminate()
        deadline = time.monotonic() + LEAVE_WITHIN_S
        for number, (process, _) in list(self._running.items()):
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            self._forget(number)
        self._folder.cleanup()

    def _start(self, number: int, device: Device) -> None:
        scratch = TemporaryDirectory(prefix="slot-", dir=self._folder.name, ignore_cleanup_errors=True)
        last_words = Path(self._folder.name, f"{number}.log")
        # The arguments go down a pipe, so the token shows in no process list.
        arguments = (f"{self.name}-{number}", device, self._cluster, scratch.name, last_words)
        process = multiprocessing.get_context("spawn").Process(target=run_slot, args=arguments)
        process.start()
        self._running[number] = process, scratch

    def _forget(self, number: int) -> None:
        process, scratch = self._running.pop(number)
        process.join()
        process.close()
        scratch.cleanup()
