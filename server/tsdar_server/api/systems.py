"""Submit a system, and see how its preparation went."""

import json
from typing import Annotated

from fastapi import APIRouter, File, Form, UploadFile
from sqlalchemy import select

from tsdar.errors import InputError
from tsdar.schemas import Id, Page, System
from tsdar.system_spec import SystemSpec
from tsdar_server import systems
from tsdar_server.api.dependencies import Paging, Reading, Running
from tsdar_server.db.tables import SystemRow

router = APIRouter(prefix="/systems", tags=["systems"])


@router.post("", status_code=201)
def submit_system(
    controller: Running,
    files: Annotated[list[UploadFile], File(default_factory=list)],
    settings: Annotated[str, Form(description="The campaign file's [system] table, as JSON.")] = "{}",
    topology_only: Annotated[bool, Form(description="Read the atoms only, to analyse trajectories.")] = False,
) -> System:
    try:
        table = json.loads(settings)
    except (ValueError, RecursionError) as error:
        raise InputError(f"settings is not valid JSON: {error}") from None
    uploads = [(file.filename or "", file.file) for file in files]
    system = systems.submit(controller.database, uploads, SystemSpec.read(table), topology_only)
    controller.wake()
    return systems.describe(system)


@router.get("")
def list_systems(session: Reading, paging: Paging) -> Page[System]:
    return paging.page(session, select(SystemRow), SystemRow.id, systems.describe)


@router.get("/{system_id}")
def get_system(system_id: Id, session: Reading) -> System:
    return systems.describe(systems.find(session, system_id))
