"""What the routes share: the controller, sessions, and paging."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from tsdar.errors import InputError
from tsdar.schemas import Id, Item, Page
from tsdar_server import campaigns
from tsdar_server.controller import Controller
from tsdar_server.db.tables import CampaignRow

PREFIX = "/api/v1"
# A request keeps its connection while it waits for a thread. If such requests held all of the database's
# connections, and every thread waited for one, none could go on.
MOST_READERS = 20


async def _controller(request: Request) -> Controller:
    return request.app.state.controller


Running = Annotated[Controller, Depends(_controller)]
Index = Annotated[int, Path(ge=0, le=10**12)]


@cache
def _readers(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """A cluster's controller runs two servers, each with its own loop."""
    return asyncio.Semaphore(MOST_READERS)


async def _turn_to_read() -> AsyncIterator[None]:
    async with _readers(asyncio.get_running_loop()):
        yield


def _reading(
    controller: Running, _: Annotated[None, Depends(_turn_to_read, scope="function")]
) -> Iterator[Session]:
    with controller.database.read() as session:
        yield session


Reading = Annotated[Session, Depends(_reading, scope="function")]


def _campaign(campaign_id: Id, session: Reading) -> CampaignRow:
    return campaigns.find(session, campaign_id)


FoundCampaign = Annotated[CampaignRow, Depends(_campaign)]


@contextmanager
def changing(controller: Controller) -> Iterator[Session]:
    """A transaction that the controller acts on as soon as it commits."""
    with controller.database.write() as session:
        yield session
    controller.wake()


@dataclass
class _Paging:
    cursor: Annotated[Id | None, Query()] = None
    limit: Annotated[int, Query(ge=1, le=1000)] = 100

    def page(
        self, session: Session, query: Select, key: InstrumentedAttribute, describe: Callable[[Any], Item]
    ) -> Page[Item]:
        if self.cursor is not None:
            numbered = key.type.python_type is int
            if numbered and not (self.cursor.isdecimal() and len(self.cursor) < 18):
                raise InputError("The cursor is not one that this list gave as 'next'.")
            query = query.where(key > (int(self.cursor) if numbered else self.cursor))
        rows = session.scalars(query.order_by(key).limit(self.limit + 1)).all()
        more = str(getattr(rows[-2], key.key)) if len(rows) > self.limit else None
        return Page(items=[describe(row) for row in rows[: self.limit]], next=more)


Paging = Annotated[_Paging, Depends()]
