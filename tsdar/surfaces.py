"""Coordinates that a person can read, and the free energy on any two of them."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from tsdar.errors import InputError, did_you_mean
from tsdar.features import Dihedrals, Distances, FeatureSet

SLOW_COORDINATES = 4
FEWEST_FRAMES = 3  # in a cell that is given a free energy
FEWEST_BINS, MOST_CHOSEN_BINS = 12, 60


class Coordinate(BaseModel):
    name: str
    unit: str = Field(description="Empty where it has none, or none is known.")
    kind: Literal["angle", "feature", "slow"] = Field(description="An angle runs from −180° to 180°.")
    column: int = Field(description="Among the features (an angle's sine), or among the slow coordinates.")


class Surface(BaseModel):
    """−ln of each cell's equilibrium probability, in kT above the lowest."""

    x: Coordinate
    y: Coordinate
    x_centres: list[float]
    y_centres: list[float]
    free_energy_kt: list[list[float | None]] = Field(
        description="[y][x]. Null where there are too few frames."
    )
    frames: list[list[int]] = Field(description="[y][x]: how many lie behind each value.")


class Atlas:
    """A campaign's features, with each dihedral as one angle, and its slow coordinates, by name."""

    def __init__(self, definition: FeatureSet | None, origin: np.ndarray, slow_axes: np.ndarray) -> None:
        """The slow coordinates are `(features - origin) @ slow_axes`."""
        self._origin, self._slow_axes = origin, slow_axes[:, :SLOW_COORDINATES]
        self.features = list(feature_coordinates(definition, len(origin)))
        self.slow = [
            Coordinate(name=f"slow coordinate {column + 1}", unit="", kind="slow", column=column)
            for column in range(self._slow_axes.shape[1])
        ]

    @property
    def coordinates(self) -> list[Coordinate]:
        """The first two make the best plane to start from."""
        return self.features + self.slow if len(self.features) <= 2 else self.slow + self.features

    def find(self, name: str) -> Coordinate:
        known = {coordinate.name: coordinate for coordinate in self.coordinates}
        if name not in known:
            hint = did_you_mean(name, known, f"The first are: {', '.join(list(known)[:8])}.")
            raise InputError(f"The campaign has no coordinate {name!r}. {hint}")
        return known[name]

    def values(self, coordinate: Coordinate, features: np.ndarray) -> np.ndarray:
        """(frames,) from (frames, features)."""
        if coordinate.kind == "slow":
            return (features - self._origin.astype(features.dtype)) @ self._slow_axes[:, coordinate.column]
        return feature_values(coordinate, features)

    def most_telling(self, features: np.ndarray, states: np.ndarray) -> list[Coordinate]:
        """The features, in order of how much of their variance lies between the states."""
        centred = features - features.mean(axis=0)
        between = sum(
            (states == state).sum() * centred[states == state].mean(axis=0) ** 2
            for state in np.unique(states)
        )
        total = (centred**2).sum(axis=0)

        def share(coordinate: Coordinate) -> float:
            columns = slice(coordinate.column, coordinate.column + 1 + (coordinate.kind == "angle"))
            return float(np.asarray(between)[columns].sum() / max(total[columns].sum(), 1e-30))

        return sorted(self.features, key=share, reverse=True)


def feature_coordinates(definition: FeatureSet | None, width: int) -> Iterator[Coordinate]:
    if definition is None:
        for column in range(width):
            yield Coordinate(name=f"feature {column + 1}", unit="", kind="feature", column=column)
        return
    first, taken = 0, set()
    for group in definition.groups:
        angles = isinstance(group, Dihedrals)
        unit = "°" if angles else "" if isinstance(group, Distances) and group.contact_cutoff_nm else "nm"
        for index, name in enumerate(group.labels if angles else group.names):
            column = first + index * (2 if angles else 1)
            name = f"{name} (feature {column + 1})" if name in taken else name
            taken.add(name)
            yield Coordinate(name=name, unit=unit, kind="angle" if angles else "feature", column=column)
        first += group.width


def feature_values(coordinate: Coordinate, features: np.ndarray) -> np.ndarray:
    """(frames,) of one of the `feature_coordinates`, with a sine and a cosine turned back into their angle."""
    column = coordinate.column
    if coordinate.kind == "angle":
        return np.degrees(np.arctan2(features[:, column], features[:, column + 1], dtype=float))
    return features[:, column]


def surface(
    x: Coordinate, y: Coordinate, points: np.ndarray, weights: np.ndarray, bins: int | None = None
) -> Surface:
    """From frames at `points` (frames, 2) with their Boltzmann weights. Unsmoothed, which would lower barriers."""
    points, weights = points[weights > 0].astype(float), weights[weights > 0]
    bins = bins or int(np.clip(np.sqrt(len(points) / 8), FEWEST_BINS, MOST_CHOSEN_BINS))
    cells, centres = [], []
    for coordinate, values in zip((x, y), points.T, strict=True):
        edges = np.histogram_bin_edges(values, bins, (-180, 180) if coordinate.kind == "angle" else None)
        cells.append(np.clip((values - edges[0]) // (edges[1] - edges[0]), 0, bins - 1).astype(int))
        centres.append(((edges[1:] + edges[:-1]) / 2).tolist())
    flat = cells[1] * bins + cells[0]
    frames = np.bincount(flat, minlength=bins**2).reshape(bins, bins)
    known = frames >= FEWEST_FRAMES
    energies = -np.log(np.bincount(flat, weights, bins**2).reshape(bins, bins)[known])
    grid = np.full((bins, bins), None)
    grid[known] = np.round(energies - energies.min(initial=np.inf), 3).tolist()
    return Surface(
        x=x,
        y=y,
        x_centres=centres[0],
        y_centres=centres[1],
        free_energy_kt=grid.tolist(),
        frames=frames.tolist(),
    )
