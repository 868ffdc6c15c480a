"""Submit a system, and see how its preparation went."""

import json
from typing import Annotated

from fastapi import APIRouter, Form, UploadFile
from pydantic import Field
from sqlalchemy import select

from tsdar.errors import InputError
from tsdar.schemas import Id, Page, System
from tsdar.system_spec import SystemSpec
from tsdar.table import Table
from tsdar_server import systems
from tsdar_server.api.dependencies import Paging, Reading, Running, changing
from tsdar_server.api.retries import Once
from tsdar_server.db.tables import SystemRow

router = APIRouter(prefix="/systems", tags=["systems"])


class Submission(Table):
    files: list[UploadFile] = []
    settings: str = Field("{}", description="The campaign file's [system] table, as JSON.")
    topology_only: bool = Field(False, description="Read the atoms only, to analyse trajectories.")


@router.post("", status_code=201)
def submit_system(
    form: Annotated[Submission, Form(media_type="multipart/form-data")], controller: Running, once: Once
) -> System:
    try:
        table = json.loads(form.settings)
    except (ValueError, RecursionError) as error:
        raise InputError(f"settings is not valid JSON: {error}") from None
    uploads = [(file.filename or "", file.file) for file in form.files]
    system = systems.store_files(controller.database, uploads, SystemSpec.read(table))
    with changing(controller) as session:
        systems.submit(session, system, form.topology_only)
        return once.remember(session, systems.describe(system))


@router.get("")
def list_systems(session: Reading, paging: Paging) -> Page[System]:
    return paging.page(session, select(SystemRow), SystemRow.id, systems.describe)


@router.get("/{system_id}")
def get_system(system_id: Id, session: Reading) -> System:
    return systems.describe(systems.find(session, system_id))
