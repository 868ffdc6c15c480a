"""Probes, which need no token."""

from fastapi import APIRouter
from sqlalchemy import select

from tsdar_server.api.dependencies import Reading, Running
from tsdar_server.api.problems import RESPONSES
from tsdar_server.errors import NotReady

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: RESPONSES["503"]})
def ready(controller: Running, session: Reading) -> dict[str, str | int]:
    """Whether the database answers and there is a worker."""
    session.execute(select(1))
    if controller.stalled:
        raise NotReady(controller.stalled)
    if not controller.slots:
        raise NotReady("No worker has joined.")
    return {"status": "ok", "slots": len(controller.slots)}
