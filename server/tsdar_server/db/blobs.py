"""Files and records of any size, stored in parts."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import count
from typing import BinaryIO

from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from tsdar_server.db.database import Database
from tsdar_server.db.tables import BlobRow, CampaignRow, SystemRow, TaskRow
from tsdar_worker.messages import InputFile

PART_BYTES = 8 * 2**20
_UPLOAD = "file-{}"

# Built once, since building a statement costs more than running it.
_PART = select(BlobRow.data).filter_by(
    owner=bindparam("owner"), name=bindparam("name"), part=bindparam("part")
)


def put(session: Session, owner: str, name: str, data: bytes) -> None:
    for part, start in enumerate(range(0, len(data), PART_BYTES)):
        session.add(BlobRow(owner=owner, name=name, part=part, data=data[start : start + PART_BYTES]))


def put_file(database: Database, owner: str, name: str, file: BinaryIO) -> str:
    """Store a file part by part, ahead of its owner, so that it holds up no other writer. Returns its SHA-256."""
    digest = hashlib.sha256()
    for part in count():
        data = file.read(PART_BYTES)
        if part and not data:
            break
        digest.update(data)
        with database.write() as session:
            session.add(BlobRow(owner=owner, name=name, part=part, data=data))
    return digest.hexdigest()


def put_uploads(database: Database, owner: str, files: Iterable[BinaryIO]) -> list[str]:
    """Returns the SHA-256 of each."""
    return [put_file(database, owner, _UPLOAD.format(index), file) for index, file in enumerate(files)]


def uploads(names: Iterable[str]) -> list[InputFile]:
    """Where a worker finds the files of these names, given in the order in which they were put."""
    return [InputFile(name=name, blob=_UPLOAD.format(index)) for index, name in enumerate(names)]


def parts(session: Session, owner: str, name: str) -> Iterator[bytes]:
    for part in count():
        data = session.scalar(_PART, {"owner": owner, "name": name, "part": part})
        if data is None:
            if part == 0:
                raise LookupError(f"{owner} has no blob {name}")
            return
        yield data
        if len(data) < PART_BYTES:
            return


def get(session: Session, owner: str, name: str) -> bytes:
    return b"".join(parts(session, owner, name))


def find(session: Session, owner: str, name: str) -> bytes | None:
    try:
        return get(session, owner, name)
    except LookupError:
        return None


def replace(session: Session, owner: str, name: str, data: bytes) -> None:
    remove(session, owner, name)
    put(session, owner, name, data)


def remove(session: Session, owner: str, name: str | None = None) -> None:
    """One blob if it is named, else all of the owner's."""
    owned = delete(BlobRow).filter_by(owner=owner)
    session.execute(owned if name is None else owned.filter_by(name=name))


def size(session: Session, owner: str) -> int:
    return int(session.scalar(select(func.sum(func.length(BlobRow.data))).filter_by(owner=owner)) or 0)


def remove_orphans(session: Session) -> None:
    """Drop what was left by uploads that were cut short. Safe only while none is under way."""
    owners = select(SystemRow.id).union(
        select(CampaignRow.id), select(TaskRow.id).filter_by(status="pending")
    )
    session.execute(delete(BlobRow).where(BlobRow.owner.not_in(owners)))
