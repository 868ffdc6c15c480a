"""What the controller and the workers send each other: an order for each kind of task, and its result."""

from typing import Literal

import numpy as np
from pydantic import field_validator

from tsdar.features import FeatureSet
from tsdar.findings import TrainingSettings
from tsdar.pieces import FrameId
from tsdar.plan import Dynamics
from tsdar.records import Record
from tsdar.regions import Region
from tsdar.ridge import Ridge
from tsdar.spec import CampaignSpec, DynamicsSpec, ModelSpec
from tsdar.system_spec import SystemSpec
from tsdar.walker import WalkerMap

TaskKind = Literal[
    "prepare", "featurise", "equilibrate", "simulate", "shoot", "survey", "import", "analyse", "mechanism"
]
DYNAMICS = ("simulate", "shoot", "survey")  # the kinds that spend the budget

PREPARED_BLOB = "prepared"


class Failure(Record):
    """Why a task gave no result. Bad input is not worth a second attempt."""

    message: str
    bad_input: bool = False
    traceback: str = ""

    @field_validator("message", "traceback")
    @classmethod
    def _storable(cls, text: str) -> str:
        """It may quote a damaged file, and PostgreSQL stores no NUL."""
        return text.replace("\0", "\N{REPLACEMENT CHARACTER}")


class InputFile(Record):
    """A user's file: uploaded as `blob`, or, for `tsdar analyze` alone, read in place at `path`."""

    name: str
    blob: str | None = None
    path: str | None = None


class PrepareOrder(Record):
    system_id: str
    spec: SystemSpec
    topology_only: bool
    files: list[InputFile]


class FeaturiseOrder(Record):
    campaign_id: str
    system_id: str
    model: ModelSpec
    stored: list[FrameId]  # the pieces whose features must be computed again, parents first
    parents: list[FrameId]


class Featurised(Record):
    features: FeatureSet


class EquilibrateOrder(Record):
    system_id: str
    spec: CampaignSpec
    features: FeatureSet
    frame_interval_ps: float | None
    slots: int


class Snapshot(Record):
    positions: np.ndarray  # (atoms, 3), nm
    box: np.ndarray | None


def stacked(frames: list[Snapshot], dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray | None]:
    """(frames, atoms, 3), and the boxes."""
    xyz: np.ndarray = np.array([frame.positions for frame in frames], dtype)
    return xyz, None if frames[0].box is None else np.array([frame.box for frame in frames], dtype)


class Equilibration(Record):
    platform: str
    ns_per_day: float  # of one slot
    length_ps: float
    notes: list[str]


class Equilibrated(Record):
    starts: list[Snapshot]
    summary: Equilibration
    budget_ps: float
    frame_interval_ps: float


class Motion(Record):
    """Where a segment stands after so many frames: all that another slot needs to go on from there."""

    segment: int
    frames: int
    snapshot: Snapshot
    velocities: np.ndarray  # (atoms, 3), nm/ps


class SegmentOrder(Record):
    number: int
    random_seed: int
    frames: int
    start: Snapshot | Motion | None  # None goes on from the end of the segment before it
    parent: FrameId | None
    first_frame: int = 0  # those before it are stored already
    walker: bool = False
    ridge: Ridge | None = None  # where the walker goes, if it is not to explore


class SimulateOrder(Record):
    system_id: str
    dynamics: Dynamics
    steps_per_frame: int
    features: FeatureSet
    saved_model: bytes | None  # to walk on ridges, and to keep the solvent of transition states
    walker_map: WalkerMap | None
    segments: list[SegmentOrder]
    bounds: Region | None = None  # that walkers stay within
    chained: bool = False  # the segments are one unbroken trajectory, which a later bundle will continue
    checkpoint: str | None = None  # the one that it resumes from


class StoredPiece(Record):
    segment: int
    first_frame: int
    frames: int
    features: bytes  # a packed Piece
    solute: bytes | None  # XTC; None where the user's file is read in place
    whole: bytes | None = None  # XTC of `whole_frames`, where there is solvent
    whole_frames: list[int] = []


class Simulated(Record):
    pieces: list[StoredPiece]
    errors: list[tuple[int, str]]  # the segments that blew up
    follows: str | None = None  # the checkpoint that these pieces come after
    end: Motion | None = None  # of a chain's last sound segment


class Checkpoint(Record):
    """A bundle's work so far. Every segment before that of `motion` has ended."""

    id: str
    done: Simulated
    motion: Motion

    @property
    def reached(self) -> tuple[int, int]:
        return self.motion.segment, self.motion.frames


class ImportOrder(Record):
    system_id: str | None
    features: FeatureSet | None
    files: list[tuple[int, InputFile]]  # each with its segment's number
    interval_ps: float | None  # as the user gave it
    stride: int | None
    campaign_interval_ps: float | None
    dynamics: DynamicsSpec
    seed: tuple[FrameId, Snapshot] | None  # its solute
    saved_model: bytes | None


class ImportedSegment(Record):
    number: int
    frames: int
    stride: int
    spacing: int
    fingerprint: list[list[float]]
    notes: list[str]


class Imported(Record):
    interval_ps: float
    feature_count: int
    segments: list[ImportedSegment]


class AnalyseOrder(Record):
    campaign_id: str
    model_version: int
    previous_blob: str | None
    new: list[FrameId]
    recalled: list[FrameId] = []  # earlier pieces to sample from again, beside those that the last round kept
    settings: TrainingSettings


class PieceKeys(Record):
    keys: list[FrameId]


class PackedPieces(Record):
    pieces: list[bytes]
