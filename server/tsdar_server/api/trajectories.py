"""Import trajectories into a campaign."""

from typing import Annotated

from fastapi import APIRouter, Form, UploadFile

from tsdar.errors import InputError
from tsdar.schemas import Id, Page, Segment
from tsdar.spec import ImportSettings
from tsdar_server import campaigns, frames, progress
from tsdar_server.api.dependencies import Running, changing
from tsdar_server.api.retries import Once
from tsdar_server.db import blobs
from tsdar_server.db.tables import new_id
from tsdar_server.loop import imports

router = APIRouter(prefix="/campaigns/{campaign_id}", tags=["trajectories"])


class Upload(ImportSettings):
    files: list[UploadFile]


@router.post("/trajectories", status_code=202)
def import_trajectories(
    campaign_id: Id,
    upload: Annotated[Upload, Form(media_type="multipart/form-data")],
    controller: Running,
    once: Once,
) -> Page[Segment]:
    """Each file becomes a segment, `pending` until it has been read. If one fails, all do, with the cause."""
    names = [file.filename or "" for file in upload.files]
    if not all(name and name.isprintable() for name in names):
        raise InputError("Each file needs a name, in printable characters.")
    with controller.database.read() as session:
        campaign = campaigns.find(session, campaign_id)
        frames.require_atoms(campaign)
        imports.check(session, campaign, upload)

    task_id = new_id()
    blobs.put_uploads(controller.database, task_id, [file.file for file in upload.files])
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        segments = imports.request(session, campaign, task_id, blobs.uploads(names), upload)
        return once.remember(session, Page(items=[progress.describe_segment(row) for row in segments]))
