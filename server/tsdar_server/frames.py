"""Stored frames, read back: one at a time, a segment's, or all that led to one."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from sqlalchemy.orm import Session

from tsdar.schemas import StructureFormat
from tsdar_server import systems
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow, SegmentRow
from tsdar_server.errors import Conflict, NotFound
from tsdar_worker.in_place import FileInPlace
from tsdar_worker.messages import Snapshot
from tsdar_worker.prepared import Topology

if TYPE_CHECKING:
    from tsdar_worker.trajectories.reader import Trajectory

OPEN_FILES = 32

_open_files: dict[tuple, "Trajectory"] = {}  # least recently used first
_open_files_lock = threading.Lock()

Frames = tuple[np.ndarray, np.ndarray | None]  # coordinates and boxes


def finished_segment(session: Session, campaign: CampaignRow, number: int, frame: int = 0) -> SegmentRow:
    segment = session.get(SegmentRow, (campaign.id, number))
    if segment is None or segment.status != "finished":
        raise NotFound(f"The campaign has no finished segment {number}.")
    if not segment.frames:
        raise NotFound(f"Segment {number} stores no frames.")
    if frame >= segment.frames:
        raise NotFound(f"Segment {number} has frames 0 to {segment.frames - 1}, and no frame {frame}.")
    return segment


def require_atoms(campaign: CampaignRow) -> str:
    """The id of the campaign's system."""
    if campaign.system_id is None:
        raise Conflict("This campaign holds feature arrays, which have no atoms.")
    return campaign.system_id


def topology(session: Session, campaign: CampaignRow) -> Topology:
    return systems.topology(session, require_atoms(campaign))


def default_format(session: Session, campaign: CampaignRow) -> StructureFormat:
    from tsdar_worker.structures import PDB_MAX_ATOMS

    return "pdb" if len(topology(session, campaign).atoms) <= PDB_MAX_ATOMS else "cif"


def stored_frame(
    session: Session, campaign: CampaignRow, segment: int, frame: int, solvent: bool = True
) -> Snapshot:
    """With its solvent, if that is wanted and was kept. `segment` must be finished."""
    from tsdar_worker import xtc

    first_frame, whole_frames, solute = pieces.solute_around(session, campaign.id, segment, frame)
    if solvent and frame in whole_frames:
        whole = pieces.holding(session, campaign.id, segment, frame).whole
        xyz, boxes = xtc.decode(whole or b"", [whole_frames.index(frame)])
    elif solute is not None:
        xyz, boxes = xtc.decode(solute, [frame - first_frame])
    else:
        return _frame_in_place(session, campaign, segment, frame, solvent)
    return Snapshot(positions=xyz[0], box=None if boxes is None else boxes[0])


def solute_frames(session: Session, campaign: CampaignRow, segment: int, count: int) -> Iterator[Frames]:
    """The first `count` frames of a finished segment, piece by piece."""
    from tsdar_worker import xtc

    first = 0
    while first < count:
        piece = pieces.holding(session, campaign.id, segment, first)
        if piece.solute is None:
            raise Conflict(f"Segment {segment} was read in place: its frames are in the file that you gave.")
        yield xtc.decode(piece.solute, range(min(piece.frames, count - first)))
        first += piece.frames


def ancestry(session: Session, campaign: CampaignRow, segment: int, frame: int) -> Iterator[Frames]:
    """Every frame from the starting structure to this one, through each seed on the way."""
    lineage = [(segment, frame)]
    while parent := session.get_one(SegmentRow, (campaign.id, lineage[-1][0])).parent:
        lineage.append(parent)
    for number, last in reversed(lineage):
        yield from solute_frames(session, campaign, number, last + 1)


def _frame_in_place(
    session: Session, campaign: CampaignRow, segment: int, frame: int, solvent: bool
) -> Snapshot:
    atoms, source = topology(session, campaign), file_in_place(session, campaign, segment)
    # Opening an XTC walks all of it, and an export asks for hundreds of its frames.
    key = (campaign.id, segment, source.version())
    with _open_files_lock:
        trajectory = _open_files.pop(key) if key in _open_files else source.open(atoms)
        _open_files[key] = trajectory
        if len(_open_files) > OPEN_FILES:
            _open_files.pop(next(iter(_open_files))).close()
        xyz, box = trajectory.frame(frame)
    return Snapshot(positions=xyz[atoms.solute] if trajectory.whole and not solvent else xyz, box=box)


def file_in_place(session: Session, campaign: CampaignRow, segment: int) -> FileInPlace:
    source = session.get_one(SegmentRow, (campaign.id, segment)).source
    assert source is not None and campaign.frame_interval_ps is not None
    return FileInPlace(
        segment=segment,
        name=source["file"]["name"],
        path=source["file"]["path"],
        stride=source["stride"],
        interval_ps=campaign.frame_interval_ps * source["spacing"] / source["stride"],
    )
