"""Amber NetCDF trajectories in the classic formats. A NetCDF-4 file is HDF5, and is read as such."""

from pathlib import Path

import netCDF4

from tsdar_worker.trajectories.arrays import UNITS, ArraySource
from tsdar_worker.trajectories.source import truncated


class NetcdfSource(ArraySource):
    def __init__(self, path: Path) -> None:
        self._file = netCDF4.Dataset(path)
        self._file.set_auto_maskandscale(False)
        variables = self._file.variables
        super().__init__({name: variables[name] for name in UNITS if name in variables}, lambda v: v.__dict__)
        if self.frames:
            self._refuse_truncation(path)

    def _refuse_truncation(self, path: Path) -> None:
        """The library reads zeros past the end. A whole file ends with its last variable's last frame."""
        variables = list(self._file.variables.values())
        frame = self._file.variables["coordinates"].dimensions[0]
        per_frame = [variable for variable in variables if variable.dimensions[:1] == (frame,)]
        size = path.stat().st_size
        if size < sum(variable.size * variable.dtype.itemsize for variable in variables):
            raise truncated()
        last = per_frame[-1]
        if self._file.dimensions[frame].isunlimited() or last is variables[-1]:
            ending = last[-1:].astype(last.dtype.newbyteorder(">")).tobytes()
            with path.open("rb") as file:
                file.seek(size - len(ending) - -len(ending) % 4)
                if file.read(len(ending)) != ending:
                    raise truncated()

    def close(self) -> None:
        self._file.close()
