"""A worker's line to the controller: Dask says which task, and everything else moves over HTTP."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import httpx

from tsdar.errors import InputError
from tsdar.pieces import FrameId
from tsdar.records import Record
from tsdar_worker.identity import Contact, leave
from tsdar_worker.messages import PackedPieces, PieceKeys, StoredPiece
from tsdar_worker.setbacks import SlotUnfit

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 2.0
ORDER_WAIT_S = 30  # a slot with no work to lose gives up, and says that it cannot reach the controller
AWAY = (502, 503, 504, 507)

Answer = TypeVar("Answer")


class Withdrawn(Exception):
    """The task's result is no longer wanted."""


class Preempted(Withdrawn):
    """The slot has been told to stop. The task may upload what it has, and goes on elsewhere."""


class _Away(Exception):
    """The controller answers, but cannot use its database."""


@dataclass(frozen=True)
class Link:
    contact: Contact
    around_calls: Callable[[], AbstractContextManager] = field(default=nullcontext, compare=False)

    def order(self, task_id: str) -> bytes:
        return self.request("GET", f"/tasks/{task_id}", wait_s=ORDER_WAIT_S)

    def finish(self, task_id: str, result: Record, seconds: float) -> None:
        self.request("PUT", f"/tasks/{task_id}/result?seconds={seconds}", result.pack())

    def add_piece(self, task_id: str, packed_piece: bytes) -> None:
        self.request("POST", f"/tasks/{task_id}/pieces", packed_piece)

    def save_progress(self, task_id: str, packed: bytes) -> None:
        self.request("POST", f"/tasks/{task_id}/progress", packed)

    def blob(self, owner: str, name: str) -> bytes:
        return self.request("GET", f"/blobs/{owner}/{name}")

    def download(self, owner: str, name: str, path: Path) -> None:
        def attempt() -> None:
            with self.contact.http().stream("GET", f"/blobs/{owner}/{name}") as response:
                _check(response)
                with path.open("wb") as file:
                    file.writelines(response.iter_bytes())

        path.parent.mkdir(parents=True, exist_ok=True)
        self._persist(attempt)

    def piece(self, campaign_id: str, key: FrameId) -> StoredPiece:
        return StoredPiece.unpack(self.request("GET", f"/campaigns/{campaign_id}/pieces/{key[0]}/{key[1]}"))

    def features(self, campaign_id: str, keys: list[FrameId]) -> list[bytes]:
        """The packed Pieces of the first of these keys: as many as fit in one response."""
        answer = self.request("POST", f"/campaigns/{campaign_id}/features", PieceKeys(keys=keys).pack())
        return PackedPieces.unpack(answer).pieces

    def request(self, method: str, path: str, body: bytes | None = None, wait_s: float = math.inf) -> bytes:
        def attempt() -> bytes:
            response = self.contact.http().request(method, path, content=body)
            _check(response)
            return response.content

        return self._persist(attempt, wait_s)

    def _persist(self, attempt: Callable[[], Answer], wait_s: float = math.inf) -> Answer:
        """Every call is idempotent, so it is repeated for as long as the controller or its database is away."""
        deadline, pause_s = time.monotonic() + wait_s, FIRST_PAUSE_S
        while True:
            try:
                with self.around_calls():
                    return attempt()
            except (httpx.TransportError, _Away) as error:
                if time.monotonic() > deadline:
                    raise SlotUnfit(
                        f"It gets no order from the controller at {self.contact.url}: {error}"
                    ) from None
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


def _check(response: httpx.Response) -> None:
    if not response.is_error:
        return
    response.read()
    if response.status_code == httpx.codes.GONE:
        raise Withdrawn
    if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
        raise InputError(response.json()["detail"])
    message = f"The controller answered {response.status_code}: {response.text}"
    if response.status_code in AWAY:
        raise _Away(message)
    if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        leave()  # its token has been revoked
        raise Withdrawn
    raise RuntimeError(message)
