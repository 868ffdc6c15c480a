"""The schema. A change here needs a migration. Times of day are seconds since 1970."""

import secrets
import time
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, LargeBinary, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Json = dict[str, Any]


def new_id() -> str:
    """Unique, and in order of creation."""
    return f"{time.time_ns() // 1000:013x}{secrets.token_hex(2)}"


def _campaign_key(**options: Any) -> Any:
    return mapped_column(ForeignKey("campaigns.id", ondelete="CASCADE"), **options)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"}
    )
    type_annotation_map: ClassVar = {
        str: Text,
        int: BigInteger,
        float: Double,
        bytes: LargeBinary,
        Json: JSON(none_as_null=True),
    }


class SystemRow(Base):
    __tablename__ = "systems"

    id: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[str] = mapped_column(default="preparing")
    error: Mapped[str | None]
    bad_input: Mapped[bool] = mapped_column(default=False)
    spec: Mapped[Json]
    files: Mapped[Json]  # name: SHA-256, in the order of their blobs
    traits: Mapped[Json | None]
    created_at: Mapped[float] = mapped_column(default=time.time)


class CampaignRow(Base):
    __tablename__ = "campaigns"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    system_id: Mapped[str | None] = mapped_column(ForeignKey("systems.id"))  # None for feature arrays
    status: Mapped[str] = mapped_column(default="running")
    error: Mapped[str | None]
    bad_input: Mapped[bool] = mapped_column(default=False)
    stop_reason: Mapped[str | None]
    spec: Mapped[Json]
    created_at: Mapped[float] = mapped_column(default=time.time)

    features: Mapped[Json | None]  # the request that they answer, and their definition
    feature_count: Mapped[int | None]
    model_version: Mapped[int] = mapped_column(default=0)  # a round builds only on one of the same version
    equilibration: Mapped[Json | None]
    frame_interval_ps: Mapped[float | None]

    segments: Mapped[int] = mapped_column(default=0)
    failed_segments: Mapped[int] = mapped_column(default=0)
    planned_frames: Mapped[int] = mapped_column(default=0)  # of the budget: finished or pending
    frames: Mapped[int] = mapped_column(default=0)
    imported_frames: Mapped[int] = mapped_column(default=0)
    skipped_frames: Mapped[int] = mapped_column(default=0)  # frame intervals between those of coarser imports
    probe_frames: Mapped[int] = mapped_column(default=0)  # frame intervals spent on shots and flat walkers
    running_s: Mapped[float] = mapped_column(default=0.0)  # wall-clock time in which results came in
    piece_bytes: Mapped[int] = mapped_column(default=0)
    blob_bytes: Mapped[int] = mapped_column(default=0)

    taken: Mapped[int] = mapped_column(default=0)  # the position of the last result that the loop took in
    taken_frames: Mapped[int] = mapped_column(default=0)
    round: Mapped[int] = mapped_column(default=0)  # the one that seeds now

    system: Mapped[SystemRow | None] = relationship(lazy="joined")

    @property
    def stored_bytes(self) -> int:
        return self.piece_bytes + self.blob_bytes


class TaskRow(Base):
    __tablename__ = "tasks"
    __table_args__ = (
        Index("ix_tasks_status", "status"),
        Index("ix_tasks_position", "campaign_id", "position"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    kind: Mapped[str]
    system_id: Mapped[str | None] = mapped_column(ForeignKey("systems.id"))
    campaign_id: Mapped[str | None] = _campaign_key()
    details: Mapped[Json] = mapped_column(default=dict)
    status: Mapped[str] = mapped_column(default="pending")  # then "finished" or "failed"
    attempts: Mapped[int] = mapped_column(default=0)  # that failed
    setbacks: Mapped[Json | None]  # those attempts, counted by cause
    error: Mapped[str | None]  # of the latest, with any traceback after a blank line
    seconds: Mapped[float | None]
    finished_at: Mapped[float | None]

    # Of a task that brings segments:
    first_segment: Mapped[int | None]
    frames: Mapped[int] = mapped_column(default=0)
    position: Mapped[int | None]  # its place in the order in which the loop took results in

    system: Mapped[SystemRow | None] = relationship()
    campaign: Mapped[CampaignRow | None] = relationship()


class RoundRow(Base):
    __tablename__ = "rounds"

    campaign_id: Mapped[str] = _campaign_key(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    model_version: Mapped[int]
    through: Mapped[int]  # the position of the last result that it analyses
    frames: Mapped[int]
    simulated_ps: Mapped[float]
    first_segment: Mapped[int]  # it seeds from this segment on
    findings: Mapped[Json | None]
    seconds: Mapped[float | None]
    finished_at: Mapped[float | None]


class SegmentRow(Base):
    __tablename__ = "segments"
    __table_args__ = (Index("ix_segments_task", "task_id"), Index("ix_segments_kind", "campaign_id", "kind"))

    campaign_id: Mapped[str] = _campaign_key(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    task_id: Mapped[str]
    kind: Mapped[str]
    status: Mapped[str] = mapped_column(default="pending")
    round: Mapped[int]
    frames: Mapped[int]
    parent_segment: Mapped[int | None]
    parent_frame: Mapped[int | None]
    starting_structure: Mapped[int | None]
    ood_score: Mapped[float | None]
    reason: Mapped[str]
    random_seed: Mapped[int | None]
    attempt: Mapped[int] = mapped_column(default=1)
    error: Mapped[str | None]
    source: Mapped[Json | None]  # of an import
    probe: Mapped[Json | None]  # of shots and flat walkers: their survey, their length, and where shots ended

    @property
    def spacing(self) -> int:
        """The time between its frames, in the campaign's frame intervals."""
        return self.source["spacing"] if self.source else 1

    @property
    def parent(self) -> tuple[int, int] | None:
        if self.parent_segment is None or self.parent_frame is None:
            return None
        return self.parent_segment, self.parent_frame


class PieceRow(Base):
    """Consecutive frames of a segment. They are data only once that segment is finished."""

    __tablename__ = "pieces"

    campaign_id: Mapped[str] = _campaign_key(primary_key=True)
    segment: Mapped[int] = mapped_column(primary_key=True)
    first_frame: Mapped[int] = mapped_column(primary_key=True)
    frames: Mapped[int]
    whole_frames: Mapped[list[int]] = mapped_column(JSON)
    features: Mapped[bytes] = mapped_column(deferred=True)
    solute: Mapped[bytes | None] = mapped_column(deferred=True)
    whole: Mapped[bytes | None] = mapped_column(deferred=True)


class BlobRow(Base):
    """A part of a file or a record that belongs to a system, a campaign or a task."""

    __tablename__ = "blobs"

    owner: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    part: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[bytes]
