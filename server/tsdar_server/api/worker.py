"""The routes by which workers fetch their inputs and upload their results. Bodies are packed records."""

import logging
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from tsdar.errors import InputError
from tsdar.schemas import Id
from tsdar_server import tasks
from tsdar_server.api.dependencies import Index, Reading, Running, changing
from tsdar_server.db import blobs, pieces
from tsdar_server.errors import Malformed, NotFound, NotReady
from tsdar_worker.messages import PackedPieces, PieceKeys, StoredPiece

router = APIRouter(prefix="/worker", include_in_schema=False)
logger = logging.getLogger(__name__)


async def _body(request: Request) -> bytes:
    try:
        return await request.body()
    except ClientDisconnect:
        raise _refusal(request, "the connection closed before its end") from None


def _refusal(request: Request, why: object) -> Malformed:
    message = f"The upload to {request.url.path} is not whole, and none of it was stored: {why}"
    logger.warning(message)
    return Malformed(message)


async def _refuse_unreadable(request: Request) -> AsyncIterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise _refusal(request, error) from None


Packed = Annotated[bytes, Depends(_body)]
WHOLE = [Depends(_refuse_unreadable, scope="function")]


@router.get("/tasks/{task_id}")
def get_order(task_id: Id, controller: Running) -> Response:
    with controller.database.read() as session:
        try:
            return Response(tasks.order(session, tasks.pending(session, task_id)).pack())
        except OSError as error:  # frames are decoded through a file
            message = f"The controller cannot write in its temporary folder: {error.strerror}."
            controller.database.outage.note(message)
            raise NotReady(message) from None


@router.put("/tasks/{task_id}/result", status_code=204, dependencies=WHOLE)
def put_result(task_id: Id, seconds: float, result: Packed, controller: Running) -> None:
    with changing(controller) as session:
        tasks.commit(session, tasks.pending(session, task_id), result, seconds)


@router.post("/tasks/{task_id}/pieces", status_code=204, dependencies=WHOLE)
def add_piece(task_id: Id, piece: Packed, controller: Running) -> None:
    with controller.database.write() as session:
        tasks.add_piece(session, tasks.pending(session, task_id), StoredPiece.unpack(piece))


@router.post("/tasks/{task_id}/progress", status_code=204, dependencies=WHOLE)
def save_progress(task_id: Id, progress: Packed, controller: Running) -> None:
    with controller.database.write() as session:
        tasks.save_progress(session, tasks.pending(session, task_id), progress)


@router.get("/blobs/{owner}/{name}")
def get_blob(owner: Id, name: Id, controller: Running) -> StreamingResponse:
    def parts() -> Iterator[bytes]:
        with controller.database.read() as session:
            for part in blobs.parts(session, owner, name):
                session.close()  # a download must not hold a connection while it waits for the network
                yield part

    stream = parts()
    try:
        first = next(stream)  # while a failure can still be told by its status
    except LookupError as error:
        raise NotFound(str(error)) from None
    return StreamingResponse(chain([first], stream))


@router.get("/campaigns/{campaign_id}/pieces/{segment}/{first_frame}")
def get_piece(campaign_id: Id, segment: Index, first_frame: Index, session: Reading) -> Response:
    return Response(pieces.stored(pieces.holding(session, campaign_id, segment, first_frame)).pack())


@router.post("/campaigns/{campaign_id}/features")
def get_features(campaign_id: Id, keys: Packed, session: Reading) -> Response:
    found = pieces.packed_features(session, campaign_id, PieceKeys.unpack(keys).keys)
    return Response(PackedPieces(pieces=list(found)).pack())
