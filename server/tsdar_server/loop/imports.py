"""Imports: trajectories from elsewhere, each of which becomes a segment. A request succeeds or fails whole."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from tsdar.errors import InputError
from tsdar.fingerprints import same_run
from tsdar.spec import ImportSettings
from tsdar.units import format_time
from tsdar_server import campaigns, frames
from tsdar_server.db.tables import CampaignRow, PieceRow, SegmentRow, TaskRow
from tsdar_server.errors import Conflict
from tsdar_server.loop import rounds
from tsdar_server.loop.bundles import segments_of
from tsdar_worker.messages import Failure, Imported, ImportedSegment, ImportOrder, InputFile


def check(session: Session, campaign: CampaignRow, settings: ImportSettings) -> None:
    if settings.seed_segment is not None and settings.seed_frame is not None:
        frames.finished_segment(session, campaign, settings.seed_segment, settings.seed_frame)
    if campaign.status in ("cancelled", "failed"):
        raise Conflict(f"The campaign is {campaign.status}, so it takes no trajectories.")


def request(
    session: Session,
    campaign: CampaignRow,
    task_id: str,
    files: Sequence[InputFile],
    settings: ImportSettings,
) -> list[SegmentRow]:
    check(session, campaign, settings)
    if campaign.status == "finished":
        campaigns.resume(campaign)
    details = settings.model_dump(mode="json", include=set(ImportSettings.model_fields))
    task = TaskRow(
        id=task_id, kind="import", campaign=campaign, first_segment=campaign.segments, details=details
    )
    segments = [
        SegmentRow(
            campaign_id=campaign.id,
            number=campaign.segments + index,
            task_id=task_id,
            kind="imported",
            round=campaign.round,
            frames=0,
            parent_segment=settings.seed_segment,
            parent_frame=settings.seed_frame,
            reason=f"imported: {settings.origin}",
            source={"file": file.model_dump(), "origin": settings.origin, "notes": []},
        )
        for index, file in enumerate(files)
    ]
    campaign.segments += len(segments)
    session.add_all([task, *segments])
    session.flush()
    return segments


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> ImportOrder:
    settings = ImportSettings.read(task.details)
    parent = segments_of(session, task)[0].parent
    return ImportOrder(
        dynamics=campaigns.spec_of(campaign).dynamics,
        seed=parent and (parent, frames.stored_frame(session, campaign, *parent, solvent=False)),
        system_id=campaign.system_id,
        features=campaigns.features_of(campaign),
        files=[
            (row.number, InputFile(**row.source["file"])) for row in segments_of(session, task) if row.source
        ],
        interval_ps=settings.frame_interval,
        stride=settings.stride,
        campaign_interval_ps=campaign.frame_interval_ps,
        saved_model=rounds.model_for_solvent(session, campaign, campaign.round),
    )


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    imported = Imported.unpack(result)
    interval = campaign.frame_interval_ps = campaign.frame_interval_ps or imported.interval_ps
    if abs(imported.interval_ps / interval - 1) > 1e-3:
        raise InputError(
            f"These frames are {format_time(imported.interval_ps)} apart, the campaign's {format_time(interval)}."
        )
    campaign.feature_count = imported.feature_count
    for row, segment in zip(segments_of(session, task), imported.segments, strict=True):
        source = (row.source or {}) | segment.model_dump(exclude={"number", "frames"})
        if original := _original(session, campaign, segment):
            source["notes"] = [
                f"{source['file']['name']} is a copy of {original}, so it is not counted again."
            ]
            _drop_pieces(session, row)
        else:
            row.frames = segment.frames
        row.status, row.source = "finished", source
        task.frames += row.frames
        campaign.skipped_frames += row.frames * (segment.spacing - 1)
    campaign.frames += task.frames
    campaign.imported_frames += task.frames
    campaigns.check_settings(campaign)


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    for row in segments_of(session, task):
        row.status, row.error = "failed", failure.message
        campaign.failed_segments += 1
        _drop_pieces(session, row)


def _original(session: Session, campaign: CampaignRow, segment: ImportedSegment) -> str | None:
    """The name of an earlier import of the same run."""
    alike = campaigns.finished_imports(campaign).filter_by(frames=segment.frames)
    alike = alike.with_only_columns(SegmentRow.source)
    for source in session.scalars(alike.order_by(SegmentRow.number)):
        if source and same_run(source["fingerprint"], segment.fingerprint):
            return source["file"]["name"]
    return None


def _drop_pieces(session: Session, row: SegmentRow) -> None:
    session.execute(delete(PieceRow).filter_by(campaign_id=row.campaign_id, segment=row.number))


def read_in_place(session: Session, campaign_id: str) -> bool:
    """Whether every segment is a file of the user's, of which the campaign has no copy."""
    sources = session.scalars(select(SegmentRow.source).filter_by(campaign_id=campaign_id)).all()
    return bool(sources) and all(source and source["file"]["path"] for source in sources)
