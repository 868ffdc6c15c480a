"""Read trajectories or feature arrays into pieces. A confined process reads; the slot only moves bytes."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from tsdar.errors import InputError
from tsdar.lagged_data import check_features
from tsdar.pieces import WINDOW_FRAMES, Piece
from tsdar.records import Record
from tsdar.trained_model import TrainedModel
from tsdar.units import format_time
from tsdar_worker.confined import run_confined
from tsdar_worker.messages import Imported, ImportedSegment, ImportOrder, InputFile, StoredPiece
from tsdar_worker.prepared import Topology
from tsdar_worker.recorder import Recorder
from tsdar_worker.trajectories.reader import Trajectory

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

SAME_INTERVAL = 1e-3  # relative


class _Request(Record):
    order: ImportOrder
    topology: Topology | None
    needs_box: bool


def run(job: "Job", packed_order: bytes) -> Imported:
    order = ImportOrder.unpack(packed_order)
    system = job.system(order.system_id) if order.system_id else None
    request = _Request(
        order=order,
        topology=system.topology if system else None,
        needs_box=bool(system and system.system_xml and system.boxes is not None),
    )
    with TemporaryDirectory(prefix="tsdar-") as folder:
        for _, file in order.files:
            if file.blob:
                job.link.download(job.id, file.blob, Path(folder, file.blob))
        imported = Imported.unpack(run_confined(read_here, request, Path(folder), job.pulse))
        for piece in Path(folder).glob("piece-*"):
            job.link.add_piece(job.id, piece.read_bytes())
            job.pulse()
    return imported


def read_here(packed_request: bytes) -> Imported:
    """Leaves the pieces in the working directory."""
    request = _Request.unpack(packed_request)
    reader = _Reader(request)
    segments, numbers = [], count()
    for number, file in request.order.files:
        frames = 0
        for piece in reader.trajectory(number, file) if request.topology else reader.array(number, file):
            Path(f"piece-{next(numbers)}").write_bytes(piece.pack())
            frames += piece.frames
        segments.append(
            ImportedSegment(
                number=number, frames=frames, stride=reader.stride, spacing=reader.spacing, notes=reader.notes
            )
        )
    return Imported(interval_ps=reader.interval_ps, feature_count=reader.feature_count, segments=segments)


class _Reader:
    """Reads files in turn, and holds them all to one frame interval and one set of features."""

    def __init__(self, request: _Request) -> None:
        self._request, self._order = request, request.order
        self.interval_ps = self._order.campaign_interval_ps or 0.0
        self.feature_count = len(self._order.features.names) if self._order.features else 0
        self.stride = self.spacing = 1
        self.notes: list[str] = []

    def trajectory(self, number: int, file: InputFile) -> Iterator[StoredPiece]:
        order, topology = self._order, self._request.topology
        assert topology is not None and order.features is not None
        model = TrainedModel.from_bytes(order.saved_model) if order.saved_model else None
        recorder = Recorder(topology, order.features, model, keep_coordinates=file.path is None)

        def opened(stride: int) -> Trajectory:
            path = file.path or file.blob or ""
            return Trajectory(path, topology, name=file.name, interval_ps=order.interval_ps, stride=stride)

        trajectory = opened(1)
        self._settle_stride(file, trajectory.interval_ps)
        if self.stride > 1:
            trajectory.close()
            trajectory = opened(self.stride)
        with trajectory:
            seedable = trajectory.whole
            chunks = trajectory.chunks(recorder.frames_per_piece, solute_only=not recorder.keep_coordinates)
            for index, (xyz, boxes) in enumerate(chunks):
                seedable &= boxes is not None or not self._request.needs_box
                yield recorder.record(
                    (number, index * recorder.frames_per_piece),
                    xyz,
                    boxes,
                    can_seed=seedable,
                    spacing=self.spacing,
                )
        self.notes += trajectory.notes
        if not seedable:
            self.notes.append(
                f"{file.name} lacks the solvent or the box, so it is analysed but never seeded from."
            )

    def array(self, number: int, file: InputFile) -> Iterator[StoredPiece]:
        if self._order.interval_ps is None:
            raise InputError(f"{file.name} does not say how far apart its frames are. Give --frame-interval.")
        self._settle_stride(file, self._order.interval_ps)
        try:
            array = np.load(file.path or file.blob or "", mmap_mode="r", allow_pickle=False)
        except (ValueError, OSError, EOFError) as error:
            raise InputError(f"{file.name} is not a whole .npy array of numbers: {error}") from None
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(
                f"{file.name} has shape {array.shape}. Save each trajectory as (frames, features)."
            )
        array = array.reshape(len(array), -1)[:: self.stride]
        self.feature_count = self.feature_count or array.shape[1]
        if array.shape[1] != self.feature_count:
            raise InputError(
                f"{file.name} has {array.shape[1]} features; the files before it, {self.feature_count}."
            )
        at_once = max(1, min(WINDOW_FRAMES, 2**23 // self.feature_count))
        for first in range(0, len(array), at_once):
            values = check_features(array[first : first + at_once], f"{file.name}, from frame {first:,} on,")
            piece = Piece(
                segment=number,
                first_frame=first,
                spacing=self.spacing,
                features=values.astype(np.float32),
                whole=np.zeros(len(values), bool),
            )
            yield StoredPiece(
                segment=number, first_frame=first, frames=len(values), features=piece.pack(), solute=None
            )

    def _settle_stride(self, file: InputFile, own_ps: float) -> None:
        """Frames that are closer than the campaign's are thinned to match. Coarser ones keep their spacing."""
        self.stride = self._order.stride or max(1, round(self.interval_ps / own_ps))
        self.interval_ps = self.interval_ps or own_ps * self.stride
        self.spacing = max(1, round(own_ps * self.stride / self.interval_ps))
        if abs(own_ps * self.stride / self.interval_ps / self.spacing - 1) > SAME_INTERVAL:
            raise InputError(
                f"{file.name} has a frame every {format_time(own_ps)}, which a stride of {self.stride} does not "
                f"bring to a multiple of the {format_time(self.interval_ps)} between the campaign's other frames. "
                "Use another stride, or a campaign whose sampling.frame_interval suits every file."
            )
        thinned = self.stride > 1 and self._order.stride is None
        self.notes = [f"One frame in {self.stride} of {file.name} is used, to match the others."] * thinned
