"""A worker's line to the controller: Dask says which task, and everything else moves over HTTP."""

import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import httpx

from tsdar.errors import InputError
from tsdar.pieces import FrameId
from tsdar.records import Record
from tsdar_worker.messages import PackedPieces, PieceKeys, StoredPiece

RETRY_PAUSES_S = (0.1, 0.5, 1, 2, 5, 10, 20, 30)


class Withdrawn(Exception):
    """The task's result is no longer wanted."""


@cache
def _connection(url: str, token: str) -> httpx.Client:
    # A proxy from the environment must not see the token.
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=f"{url}/api/v1/worker", headers=headers, timeout=300, trust_env=False)


@dataclass(frozen=True)
class Link:
    url: str
    token: str = field(repr=False)  # Dask logs the arguments of a task that fails

    def order(self, task_id: str) -> bytes:
        return self._request("GET", f"/tasks/{task_id}")

    def finish(self, task_id: str, result: Record, seconds: float) -> None:
        self._request("PUT", f"/tasks/{task_id}/result?seconds={seconds}", result.pack())

    def add_piece(self, task_id: str, packed_piece: bytes) -> None:
        self._request("POST", f"/tasks/{task_id}/pieces", packed_piece)

    def blob(self, owner: str, name: str) -> bytes:
        return self._request("GET", f"/blobs/{owner}/{name}")

    def download(self, owner: str, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _connection(self.url, self.token).stream("GET", f"/blobs/{owner}/{name}") as response:
            response.raise_for_status()
            with path.open("wb") as file:
                file.writelines(response.iter_bytes())

    def piece(self, campaign_id: str, key: FrameId) -> StoredPiece:
        return StoredPiece.unpack(self._request("GET", f"/campaigns/{campaign_id}/pieces/{key[0]}/{key[1]}"))

    def features(self, campaign_id: str, keys: list[FrameId]) -> list[bytes]:
        """The packed Pieces of the first of these keys: as many as fit in one response."""
        answer = self._request("POST", f"/campaigns/{campaign_id}/features", PieceKeys(keys=keys).pack())
        return PackedPieces.unpack(answer).pieces

    def _request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        """Every call is idempotent, so it is repeated while the controller is away."""
        pauses = list(RETRY_PAUSES_S)
        while True:
            try:
                response = _connection(self.url, self.token).request(method, path, content=body)
                break
            except httpx.TransportError:
                if not pauses:
                    raise
                time.sleep(pauses.pop(0))
        if response.status_code == httpx.codes.GONE:
            raise Withdrawn
        if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
            raise InputError(response.json()["detail"])
        if response.is_error:
            raise RuntimeError(f"The controller answered {response.status_code}: {response.text}")
        return response.content
