"""The routes by which workers fetch their inputs and upload their results. Bodies are packed records."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from tsdar.schemas import Id
from tsdar_server import tasks
from tsdar_server.api.dependencies import Index, Reading, Running, changing
from tsdar_server.db import blobs, pieces
from tsdar_worker.messages import PackedPieces, PieceKeys, StoredPiece

router = APIRouter(prefix="/worker", include_in_schema=False)


async def _body(request: Request) -> bytes:
    return await request.body()


Packed = Annotated[bytes, Depends(_body)]


@router.get("/tasks/{task_id}")
def get_order(task_id: Id, controller: Running) -> Response:
    with controller.database.read() as session:
        return Response(tasks.order(session, tasks.pending(session, task_id)).pack())


@router.put("/tasks/{task_id}/result", status_code=204)
def put_result(task_id: Id, seconds: float, result: Packed, controller: Running) -> None:
    with changing(controller) as session:
        tasks.commit(session, tasks.pending(session, task_id), result, seconds)


@router.post("/tasks/{task_id}/pieces", status_code=204)
def add_piece(task_id: Id, piece: Packed, controller: Running) -> None:
    with controller.database.write() as session:
        tasks.add_piece(session, tasks.pending(session, task_id), StoredPiece.unpack(piece))


@router.get("/blobs/{owner}/{name}")
def get_blob(owner: Id, name: Id, controller: Running) -> StreamingResponse:
    def parts() -> Iterator[bytes]:
        with controller.database.read() as session:
            yield from blobs.parts(session, owner, name)

    return StreamingResponse(parts())


@router.get("/campaigns/{campaign_id}/pieces/{segment}/{first_frame}")
def get_piece(campaign_id: Id, segment: Index, first_frame: Index, session: Reading) -> Response:
    return Response(pieces.stored(pieces.holding(session, campaign_id, segment, first_frame)).pack())


@router.post("/campaigns/{campaign_id}/features")
def get_features(campaign_id: Id, keys: Packed, session: Reading) -> Response:
    found = pieces.packed_features(session, campaign_id, PieceKeys.unpack(keys).keys)
    return Response(PackedPieces(pieces=list(found)).pack())
