"""Systems: submitted as files, prepared once on a worker, and never changed."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import BinaryIO

from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar import schemas
from tsdar.errors import InputError
from tsdar.feature_spec import FeatureSpec
from tsdar.plan import SystemTraits
from tsdar.system_spec import SystemSpec
from tsdar_server.db import blobs
from tsdar_server.db.database import Database
from tsdar_server.db.tables import SystemRow, TaskRow, new_id
from tsdar_server.errors import NotFound
from tsdar_worker.messages import PREPARED_BLOB, Failure, PrepareOrder
from tsdar_worker.prepared import PreparedSystem, Topology
from tsdar_worker.traits import traits_of

MAX_NAME_BYTES = 255


def store_files(database: Database, files: Sequence[tuple[str, BinaryIO]], spec: SystemSpec) -> SystemRow:
    """The system that they make, which exists only once it is submitted."""
    names = checked_names([name for name, _ in files])
    if spec.model and names:
        raise InputError("A model potential takes no files. Give either system.model or files.")
    if not spec.model and not names:
        raise InputError(
            "No files were given. Give the system's files, or name a model potential in system.model."
        )
    system_id = new_id()
    digests = blobs.put_uploads(database, system_id, [file for _, file in files])
    return SystemRow(
        id=system_id, spec=spec.model_dump(mode="json"), files=dict(zip(names, digests, strict=True))
    )


def submit(session: Session, system: SystemRow, topology_only: bool) -> None:
    session.add(TaskRow(kind="prepare", system=system, details={"topology_only": topology_only}))
    session.flush()


def retry(session: Session, system: SystemRow) -> None:
    """Prepare it again, if that failed through no fault of its files."""
    if system.status == "failed" and not system.bad_input:
        earlier = session.scalars(select(TaskRow).filter_by(system_id=system.id, kind="prepare")).first()
        assert earlier is not None
        system.status, system.error = "preparing", None
        submit(session, system, earlier.details["topology_only"])


def checked_names(given: Sequence[str]) -> list[str]:
    """File names as relative paths that stay inside the folder that they will be written to."""
    paths = [PurePosixPath(name.replace("\\", "/")) for name in given]
    for name, path in zip(given, paths, strict=True):
        too_long = len(name) > 1000 or any(
            len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in path.parts
        )
        if not path.parts or path.is_absolute() or ".." in path.parts or not name.isprintable() or too_long:
            raise InputError(
                f"{name[:300]!r} cannot be a file's name. Use a short relative path, without '..'."
            )
    folders = {parent for path in paths for parent in path.parents}
    for path in paths:
        if paths.count(path) > 1 or path in folders:
            raise InputError(f"Two of the files are named {path}. Rename one.")
    return [str(path) for path in paths]


def find(session: Session, system_id: str) -> SystemRow:
    if (system := session.get(SystemRow, system_id)) is None:
        raise NotFound(f"There is no system {system_id}.")
    return system


def traits(system: SystemRow | None) -> SystemTraits:
    assert system is not None
    return _read_traits(json.dumps(system.traits))


@lru_cache(maxsize=256)
def _read_traits(text: str) -> SystemTraits:
    return SystemTraits.model_validate(json.loads(text))


def molecular_id(system: SystemRow | None) -> str | None:
    """None for a model potential, and for no system at all."""
    return system.id if system and not system.spec["model"] else None


def prepared(session: Session, system_id: str) -> PreparedSystem:
    return PreparedSystem.unpack(blobs.get(session, system_id, PREPARED_BLOB))


def topology(session: Session, system_id: str) -> Topology:
    cached = _topology_slot(system_id)
    if not cached:
        cached.append(prepared(session, system_id).topology)
    return cached[0]


@lru_cache(maxsize=4)
def _topology_slot(system_id: str) -> list[Topology]:
    """A place to keep it, since the session that reads it must not be part of the key."""
    return []


def check_features(session: Session, system: SystemRow | None, features: FeatureSpec) -> None:
    """Refuse features that the system does not have, before anything is given up for them."""
    if system is not None and system.status == "ready" and features != "auto":
        from tsdar_worker.tasks.featurise import features_for

        features_for(prepared(session, system.id), features)


def describe(system: SystemRow) -> schemas.System:
    ready = traits(system) if system.traits else None
    return schemas.System.model_validate(
        {name: getattr(system, name) for name in ("id", "status", "error", "bad_input", "created_at")}
        | {
            "files": [
                {"name": name, "sha256": digest, "used": not ready or name not in ready.ignored_files}
                for name, digest in system.files.items()
            ],
            "atoms": ready and ready.atoms,
            "settings": system.spec,
            "settings_used": ready and ready.settings,
            "notes": ready.notes if ready else [],
        }
    )


def order(session: Session, task: TaskRow, system: SystemRow) -> PrepareOrder:
    return PrepareOrder(
        system_id=system.id,
        spec=SystemSpec.read(system.spec),
        topology_only=task.details["topology_only"],
        files=blobs.uploads(system.files),
    )


def commit(session: Session, task: TaskRow, system: SystemRow, result: bytes) -> None:
    system.traits = traits_of(PreparedSystem.unpack(result)).model_dump(mode="json")
    system.status = "ready"
    blobs.put(session, system.id, PREPARED_BLOB, result)


def abandon(session: Session, task: TaskRow, system: SystemRow, failure: Failure) -> None:
    system.status, system.error, system.bad_input = "failed", failure.message, failure.bad_input
