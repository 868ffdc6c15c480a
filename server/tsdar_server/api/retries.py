"""A POST that is sent again with the same Idempotency-Key gets its first answer, and starts nothing."""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from sqlalchemy import delete
from sqlalchemy.orm import Session
from starlette.datastructures import UploadFile

from tsdar.errors import InputError
from tsdar_server.api.dependencies import Running
from tsdar_server.db.access import RequestRow
from tsdar_server.db.tables import Json

KEPT_S = 7 * 86400

Answer = TypeVar("Answer", bound=BaseModel)
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[!-~]{1,200}$",
        description="Makes the request safe to send again.",
    ),
]

_under_way: dict[str, Request] = {}


@dataclass
class Answered(Exception):
    answer: Json


@dataclass(frozen=True)
class _Once:
    key: str | None = None
    fingerprint: str = ""

    def remember(self, session: Session, answer: Answer) -> Answer:
        """Call this in the transaction that does the work, so that a crash keeps both or neither."""
        if self.key:
            session.execute(delete(RequestRow).where(RequestRow.created_at < time.time() - KEPT_S))
            document = answer.model_dump(mode="json", by_alias=True)
            session.add(RequestRow(key=self.key, fingerprint=self.fingerprint, answer=document))
        return answer


async def _once(request: Request, controller: Running, given: Key = None) -> AsyncIterator[_Once]:
    if given is None:
        yield _Once()
        return
    key, fingerprint = f"{request.state.caller.name} {given}", await _fingerprint(request)

    def earlier() -> RequestRow | None:
        with controller.database.read() as session:
            return session.get(RequestRow, key)

    while _under_way.setdefault(key, request) is not request:
        await asyncio.sleep(0.05)
    try:
        if (first := await run_in_threadpool(earlier)) is None:
            yield _Once(key, fingerprint)
        elif first.fingerprint == fingerprint:
            raise Answered(first.answer)
        else:
            raise InputError("This Idempotency-Key came with a different request before. Use a new key.")
    finally:
        del _under_way[key]


Once = Annotated[_Once, Depends(_once, scope="function")]


async def _fingerprint(request: Request) -> str:
    """Of a form's fields, not its bytes: it gets a new boundary each time that it is sent."""
    digest = hashlib.sha256(request.url.path.encode())
    form = await request.form()
    for name, value in form.multi_items():
        if isinstance(value, UploadFile):
            content = await run_in_threadpool(hashlib.file_digest, value.file, "sha256")  # type: ignore[arg-type]
            await value.seek(0)
            digest.update(json.dumps([name, value.filename, content.hexdigest()]).encode())
        else:
            digest.update(json.dumps([name, value]).encode())
    if "form" not in request.headers.get("content-type", "").partition(";")[0].lower():
        async for chunk in request.stream():
            digest.update(chunk)
    return digest.hexdigest()
