"""Checked feature trajectories, numbered as one run of frames, and their time-lagged pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tsdar.errors import InputError, TooLittleData

CHUNK_ROWS, CHUNK_VALUES = 8192, 2_000_000  # large data is read so much at a time, and never copied whole


def check_whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive runs of rows. An empty array is one run."""
    rows = max(1, min(CHUNK_ROWS, CHUNK_VALUES // max(1, array.shape[1])))
    for start in range(0, max(1, len(array)), rows):
        yield array[start : start + rows]


def check_features(values: Any, name: str) -> np.ndarray:
    """`values` as a finite (frames, features) array. A vector is one feature."""
    if hasattr(values, "detach"):  # a torch tensor, which may be on a GPU or part of a graph
        values = values.detach().cpu()
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not a rectangular array of (frames, features).") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} holds {array.dtype} values. Features must be real numbers.")
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(
            f"{name} has shape {array.shape}, not (frames, features). "
            "Each trajectory is one such array, and coordinates must be turned into features first."
        )
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):  # makes no copy
        frame, feature = np.argwhere(~np.isfinite(array))[0]
        raise InputError(
            f"{name} has a NaN or infinite value at frame {frame}, feature {feature}. "
            "Cut the trajectory before that frame, or leave the feature out."
        )
    return array


@dataclass(frozen=True)
class Pairs:
    """Frame numbers of time-lagged pairs."""

    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Pairs":
        return Pairs(self.starts[chosen], self.ends[chosen])

    def thinned(self, count: int) -> "Pairs":
        return self[evenly(len(self), count)]


def evenly(total: int, count: int) -> np.ndarray:
    """At most `count` ascending indices, spread over `total` without falling into step with any period."""
    if total <= count:
        return np.arange(total)
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class Trajectories:
    """Trajectories of shape (frames, features), held without a copy."""

    def __init__(self, trajectories: Sequence[Any] | np.ndarray) -> None:
        if getattr(trajectories, "ndim", None) in (0, 1, 2) and getattr(trajectories, "dtype", None) != "O":
            trajectories = [trajectories]
        if isinstance(trajectories, str | bytes) or not hasattr(trajectories, "__iter__"):
            raise InputError(f"Expected a list of (frames, features) arrays, not {trajectories!r}.")
        self.arrays = [check_features(each, f"Trajectory {i}") for i, each in enumerate(trajectories)]
        if not self.arrays:
            raise TooLittleData("There are no trajectories. Give a list of (frames, features) arrays.")
        self.n_features = self.arrays[0].shape[1]
        for i, array in enumerate(self.arrays):
            if array.shape[1] != self.n_features:
                raise InputError(
                    f"Trajectory {i} has {array.shape[1]} features and trajectory 0 has {self.n_features}. "
                    "All trajectories need the same features."
                )
        self.lengths = np.array([len(array) for array in self.arrays])
        self.offsets = np.concatenate([[0], np.cumsum(self.lengths)])
        self.owners = np.repeat(np.arange(len(self.arrays)), self.lengths)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def first_frames(self) -> np.ndarray:
        return self.offsets[:-1][self.lengths > 0]

    def pairs(self, lag: int) -> Pairs:
        if lag >= self.lengths.max():
            raise TooLittleData(
                f"A lag of {lag} frames leaves no time-lagged pair: the longest trajectory has "
                f"{self.lengths.max()} frames. Use a shorter lag or longer trajectories."
            )
        starts = np.flatnonzero(self.owners[:-lag] == self.owners[lag:])
        return Pairs(starts, starts + lag)

    def take(self, frames: np.ndarray) -> np.ndarray:
        """The features of ascending frame numbers."""
        cuts = np.searchsorted(frames, self.offsets)
        return np.concatenate(
            [
                self.arrays[i][frames[cuts[i] : cuts[i + 1]] - self.offsets[i]]
                for i in np.flatnonzero(np.diff(cuts))
            ]
        )

    def chunks(self) -> Iterator[np.ndarray]:
        """All frames in order, with short trajectories joined and long ones cut."""
        waiting: list[np.ndarray] = []
        size = 0
        for array in self.arrays:
            for chunk in chunks(array):
                waiting.append(chunk)
                size += chunk.size
                if size >= CHUNK_VALUES // 8:
                    yield np.concatenate(waiting)
                    waiting, size = [], 0
        if waiting:
            yield np.concatenate(waiting)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """One value per frame, as one array per trajectory."""
        return np.split(values, self.offsets[1:-1])

    def locate(self, frames: np.ndarray) -> np.ndarray:
        """Frame numbers as rows of (trajectory, frame)."""
        owners = self.owners[frames]
        return np.column_stack([owners, frames - self.offsets[owners]])
