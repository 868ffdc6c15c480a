"""Trajectories kept as named arrays. Amber's NetCDF and mdtraj's HDF5 use the same names."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tsdar.errors import InputError
from tsdar_worker.trajectories.source import Frames, Source, boxes_from_cells, check_limits, truncated

_LENGTH_UNITS = {"angstrom": 0.1, "nanometer": 1.0}
# For each array that is read, the size of each of its known units in nm, ps or degrees.
UNITS = {
    "coordinates": _LENGTH_UNITS,
    "cell_lengths": _LENGTH_UNITS,
    "cell_angles": {"degree": 1.0, "": 1.0},
    "time": {"picosecond": 1.0, "ps": 1.0, "": 1.0, "nanosecond": 1e3, "femtosecond": 1e-3},
}


class ArraySource(Source):
    def __init__(self, arrays: Mapping[str, Any], attributes: Callable[[Any], Mapping[str, Any]]) -> None:
        shape: tuple[int, ...] = arrays["coordinates"].shape if "coordinates" in arrays else ()
        if len(shape) != 3 or shape[2] != 3:
            raise InputError(
                "has no array of coordinates for frames and atoms. Give an Amber NetCDF or mdtraj HDF5 "
                "trajectory, or convert it to XTC."
            )
        self.frames, self.atoms = shape[:2]
        check_limits(self.atoms, self.frames)
        self._arrays = arrays
        self._scales = {}
        for name, array in arrays.items():
            expected = {"coordinates": shape, "time": shape[:1]}.get(name, (self.frames, 3))
            if array.shape != expected or np.dtype(array.dtype).kind not in "fiu":
                raise truncated()
            written = np.asarray(attributes(array).get("units", "")).astype(str).item().strip().lower()
            size = UNITS[name].get(written) or UNITS[name].get(written.removesuffix("s"))
            if size is None:
                raise InputError(f"gives its {name} in the unknown unit {written[:40]!r}. Convert it to XTC.")
            self._scales[name] = size * np.asarray(attributes(array).get("scale_factor", 1.0)).item()

    def read(self, start: int, stop: int) -> Frames:
        def values(name: str, dtype: type) -> np.ndarray:
            stored: np.ndarray = np.ascontiguousarray(self._arrays[name][start:stop], dtype)
            return stored if self._scales[name] == 1 else np.multiply(stored, self._scales[name], out=stored)

        boxes = None
        if "cell_lengths" in self._arrays and "cell_angles" in self._arrays:
            cosines = np.cos(np.radians(values("cell_angles", float)))
            boxes = boxes_from_cells(values("cell_lengths", float), cosines)
        times = values("time", float) if "time" in self._arrays else None
        return Frames(values("coordinates", np.float32), boxes, times)
