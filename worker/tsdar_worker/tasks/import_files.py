"""Read trajectories or feature arrays into pieces. A confined process reads; the slot only moves bytes."""

import math
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from tsdar.errors import InputError
from tsdar.fingerprints import Fingerprint
from tsdar.lagged_data import check_features
from tsdar.pieces import WINDOW_FRAMES, Piece
from tsdar.plan import SystemTraits, interval_under_imports
from tsdar.records import Record
from tsdar.trained_model import TrainedModel
from tsdar.units import format_time
from tsdar_worker.confined import run_confined
from tsdar_worker.messages import Imported, ImportedSegment, ImportOrder, InputFile, StoredPiece
from tsdar_worker.prepared import Topology
from tsdar_worker.recorder import Recorder
from tsdar_worker.systems.inputs import refusing
from tsdar_worker.traits import traits_of
from tsdar_worker.trajectories.reader import Trajectory

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

SAME_INTERVAL = 1e-3  # relative


class _Request(Record):
    order: ImportOrder
    topology: Topology | None
    traits: SystemTraits | None


def run(job: "Job", packed_order: bytes) -> Imported:
    order = ImportOrder.unpack(packed_order)
    system = job.system(order.system_id) if order.system_id else None
    request = _Request(
        order=order,
        topology=system.topology if system else None,
        traits=traits_of(system) if system else None,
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
    read = reader.trajectory if request.topology else reader.array
    segments = [read(number, file) for number, file in request.order.files]
    return Imported(interval_ps=reader.interval_ps, feature_count=reader.feature_count, segments=segments)


class _Reader:
    """Reads files in turn, and holds them all to one frame interval and one set of features."""

    def __init__(self, request: _Request) -> None:
        self._request, self._order = request, request.order
        self._piece_numbers = count()
        self._intervals_ps: dict[InputFile, float] = {}
        self.feature_count = len(self._order.features.names) if self._order.features else 0
        self.interval_ps = self._order.campaign_interval_ps or interval_under_imports(
            min(self._own_interval_ps(file) for _, file in self._order.files) * (self._order.stride or 1),
            self._order.dynamics,
            request.traits,
        )

    def trajectory(self, number: int, file: InputFile) -> ImportedSegment:
        order, topology, traits = self._order, self._request.topology, self._request.traits
        assert topology is not None and traits is not None and order.features is not None
        model = TrainedModel.from_bytes(order.saved_model) if order.saved_model else None
        recorder = Recorder(topology, order.features, model, keep_coordinates=file.path is None)
        stride, spacing, notes = self._fit_interval(file)
        seed = order.seed and (*order.seed, math.nan)

        seedable = True

        def pieces() -> Iterator[StoredPiece]:
            nonlocal seedable
            at_once = recorder.frames_per_piece
            for index, (xyz, boxes) in enumerate(
                trajectory.chunks(at_once, solute_only=file.path is not None)
            ):
                seedable &= trajectory.whole and (
                    boxes is not None or not (traits.periodic and traits.can_simulate)
                )
                key, parent = (number, index * at_once), None if index else seed
                yield recorder.record(
                    key, xyz, boxes, parent, seedable, spacing=spacing, follows_parent=False
                )

        with self._open(file, stride) as trajectory:
            segment = self._keep(number, pieces(), trajectory.frames, stride, spacing)
        notes += trajectory.notes
        if not seedable:
            notes.append(
                f"{file.name} lacks the solvent or the box, so it is analysed but never seeded from."
            )
        return segment.model_copy(update={"notes": notes})

    def array(self, number: int, file: InputFile) -> ImportedSegment:
        stride, spacing, _ = self._fit_interval(file)
        with refusing(f"{file.name} is not a whole .npy array of numbers", "Save it again with numpy.save."):
            array = np.load(file.path or file.blob or "", mmap_mode="r", allow_pickle=False)
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(
                f"{file.name} has shape {array.shape}. Save each trajectory as (frames, features)."
            )
        array = array.reshape(len(array), -1)[::stride]
        self.feature_count = self.feature_count or array.shape[1]
        if array.shape[1] != self.feature_count:
            raise InputError(
                f"{file.name} has {array.shape[1]} features; the files before it, {self.feature_count}."
            )
        at_once = max(1, min(WINDOW_FRAMES, 2**23 // self.feature_count))

        def piece(first: int) -> StoredPiece:
            values = check_features(array[first : first + at_once], f"{file.name}, from frame {first:,} on,")
            whole = np.zeros(len(values), bool)
            packed = Piece(
                segment=number, first_frame=first, features=values.astype(np.float32), whole=whole
            ).pack()
            return StoredPiece(
                segment=number, first_frame=first, frames=len(values), features=packed, solute=None
            )

        return self._keep(number, map(piece, range(0, len(array), at_once)), len(array), stride, spacing)

    def _keep(
        self, number: int, pieces: Iterator[StoredPiece], frames: int, stride: int, spacing: int
    ) -> ImportedSegment:
        fingerprint = Fingerprint(frames)
        for piece in pieces:
            fingerprint.add(piece.first_frame, Piece.unpack(piece.features).features)
            Path(f"piece-{next(self._piece_numbers)}").write_bytes(piece.pack())
        return ImportedSegment(
            number=number,
            frames=frames,
            stride=stride,
            spacing=spacing,
            fingerprint=fingerprint.rows,
            notes=[],
        )

    def _open(self, file: InputFile, stride: int) -> Trajectory:
        assert self._request.topology is not None
        path, interval_ps = file.path or file.blob or "", self._order.interval_ps
        return Trajectory(
            path, self._request.topology, name=file.name, interval_ps=interval_ps, stride=stride
        )

    def _own_interval_ps(self, file: InputFile) -> float:
        if self._order.interval_ps:
            return self._order.interval_ps
        if self._request.topology is None:
            raise InputError(f"{file.name} does not say how far apart its frames are. Give --frame-interval.")
        if file not in self._intervals_ps:
            with self._open(file, 1) as trajectory:
                self._intervals_ps[file] = trajectory.interval_ps
        return self._intervals_ps[file]

    def _fit_interval(self, file: InputFile) -> tuple[int, int, list[str]]:
        """The stride, the spacing, and notes. Frames closer than the campaign's are thinned to match."""
        own_ps = self._own_interval_ps(file)
        stride = self._order.stride or max(1, round(self.interval_ps / own_ps))
        spacing = max(1, round(own_ps * stride / self.interval_ps))
        if (
            abs(own_ps * stride / self.interval_ps / spacing - 1) > SAME_INTERVAL
            or max(stride, spacing) > 10**9
        ):
            raise InputError(
                f"{file.name} has a frame every {format_time(own_ps)}, which a stride of {stride} does not "
                f"bring to a multiple of the {format_time(self.interval_ps)} between the campaign's other frames. "
                "Use another stride, or a campaign whose sampling.frame_interval suits every file."
            )
        thinned = stride > 1 and self._order.stride is None
        return (
            stride,
            spacing,
            [f"One frame in {stride} of {file.name} is used, to match the others."] * thinned,
        )
