"""A user's trajectory that was analysed where it lies, and is read again for single frames."""

from pathlib import Path
from typing import TYPE_CHECKING

from tsdar.records import Record
from tsdar_worker.prepared import Topology

if TYPE_CHECKING:
    from tsdar_worker.trajectories.reader import Trajectory


class FileInPlace(Record):
    segment: int
    name: str
    path: str
    stride: int
    interval_ps: float  # between the file's own frames

    def open(self, topology: Topology) -> "Trajectory":
        from tsdar_worker.trajectories.reader import Trajectory

        return Trajectory(
            self.path, topology, name=self.name, interval_ps=self.interval_ps, stride=self.stride
        )

    def version(self) -> tuple[int, int] | None:
        """Changes when the file does. None if it is gone."""
        path = Path(self.path)
        return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None
