"""Store and find the pieces of segments."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Select, and_, bindparam, func, select, tuple_
from sqlalchemy.orm import Session

from tsdar.pieces import FrameId
from tsdar_server.db.tables import PieceRow, SegmentRow, TaskRow
from tsdar_worker.messages import StoredPiece

RESPONSE_BYTES = 64 * 2**20


def row_of(campaign_id: str, piece: StoredPiece) -> PieceRow:
    return PieceRow(campaign_id=campaign_id, **dict(piece))


_HOLDING = (
    select(PieceRow)
    .where(PieceRow.campaign_id == bindparam("campaign_id"), PieceRow.segment == bindparam("segment"))
    .where(PieceRow.first_frame <= bindparam("frame"))
    .order_by(PieceRow.first_frame.desc())
    .limit(1)
)
_SOLUTE = _HOLDING.with_only_columns(PieceRow.first_frame, PieceRow.whole_frames, PieceRow.solute)


def holding(session: Session, campaign_id: str, segment: int, frame: int) -> PieceRow:
    """The piece that holds a frame of a finished segment."""
    return session.scalars(_HOLDING, {"campaign_id": campaign_id, "segment": segment, "frame": frame}).one()


def solute_around(
    session: Session, campaign_id: str, segment: int, frame: int
) -> tuple[int, list[int], bytes | None]:
    """That piece's first frame, whole frames and solute. It runs for every seed, so it builds no object."""
    keys = {"campaign_id": campaign_id, "segment": segment, "frame": frame}
    first_frame, whole_frames, solute = session.connection().execute(_SOLUTE, keys).one()
    return first_frame, whole_frames, solute


def stored(row: PieceRow) -> StoredPiece:
    return StoredPiece(**{name: getattr(row, name) for name in StoredPiece.model_fields})


def finished(campaign_id: str, positions: range | None = None) -> Select:
    """The keys of finished pieces, parents first: all, or the training data taken in at these positions."""
    of_segment = and_(PieceRow.campaign_id == SegmentRow.campaign_id, PieceRow.segment == SegmentRow.number)
    query = (
        select(PieceRow.segment, PieceRow.first_frame)
        .select_from(TaskRow)
        .join(SegmentRow, SegmentRow.task_id == TaskRow.id)
        .join(PieceRow, of_segment)
        .where(TaskRow.campaign_id == campaign_id, SegmentRow.status == "finished")
        .order_by(SegmentRow.number, PieceRow.first_frame)
    )
    if positions is not None:
        query = query.where(TaskRow.position >= positions.start, TaskRow.position < positions.stop)
        query = query.where(TaskRow.kind.in_(("simulate", "import")))
    return query


_FEATURE_BYTES, _SOLUTE_BYTES, _WHOLE_BYTES = (
    func.coalesce(func.length(column), 0) for column in (PieceRow.features, PieceRow.solute, PieceRow.whole)
)
_SIZE = select(func.sum(_FEATURE_BYTES + _SOLUTE_BYTES + _WHOLE_BYTES)).where(
    PieceRow.campaign_id == bindparam("campaign_id")
)
_SIZE_OF_TASK = _SIZE.where(
    PieceRow.segment.in_(select(SegmentRow.number).filter_by(task_id=bindparam("task_id")))
)


def size(session: Session, campaign_id: str, task_id: str | None = None) -> int:
    """The bytes of a campaign's pieces, or of one task's. Neither database reads a value to find its length."""
    keys = {"campaign_id": campaign_id, "task_id": task_id}
    return int(session.scalar(_SIZE_OF_TASK if task_id else _SIZE, keys) or 0)


def packed_features(session: Session, campaign_id: str, keys: Sequence[FrameId]) -> Iterator[bytes]:
    """The features of these pieces, in order: as many as suit one response."""
    query = select(PieceRow.features).where(
        PieceRow.campaign_id == campaign_id,
        PieceRow.segment.in_({segment for segment, _ in keys}),  # lets SQLite use the index
        tuple_(PieceRow.segment, PieceRow.first_frame).in_(keys),
    )
    query = query.order_by(PieceRow.segment, PieceRow.first_frame)
    size = 0
    with session.scalars(query.execution_options(yield_per=4)) as found:
        for packed in found:
            yield packed
            if (size := size + len(packed)) > RESPONSE_BYTES:
                return
