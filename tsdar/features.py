"""Features as a function of coordinates. A FeatureSet is saved with each model, so it is a stored format."""

import itertools
from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

# Frames are taken in blocks of about this many values, whose temporaries stay in the processor's cache.
_BLOCK_VALUES = 32_768
_NEIGHBOUR_CELLS = np.array(
    [cell for cell in itertools.product((-1, 0, 1), repeat=3) if any(cell)], np.float32
)

_NEXT, _PREVIOUS = np.array([[1, 2, 0], [2, 0, 1]])  # axes

Row = NonNegativeInt  # an index into the solute's atoms
# (frames, atoms, 3) and boxes or None -> (frames, features)
Kernel = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def box_widths(boxes: np.ndarray) -> np.ndarray:
    """The distances between opposite faces of boxes (..., 3, 3), as (..., 3)."""
    faces = np.cross(boxes[..., [1, 2, 0], :], boxes[..., [2, 0, 1], :])
    return np.abs((faces * boxes).sum(axis=-1)) / np.linalg.norm(faces, axis=-1)


def minimum_image(vectors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The shortest periodic copy of each of `vectors` (frames, n, 3) in `boxes` (frames, 3, 3)."""
    shortest = vectors - np.rint(vectors @ np.linalg.inv(boxes)) @ boxes
    if (np.abs(boxes[:, ~np.eye(3, dtype=bool)]) < 1e-5).all():
        return shortest
    # In a skewed box, rounding is sure to be right only within half of its width.
    lengths = np.einsum("fni,fni->fn", shortest, shortest)
    doubtful = (lengths > (box_widths(boxes).min(axis=1)[:, None] / 2) ** 2).any(axis=0)
    if doubtful.any():
        offsets = _NEIGHBOUR_CELLS @ boxes
        gains = 2 * shortest[:, doubtful] @ offsets.mT + (offsets**2).sum(axis=2)[:, None]
        best = gains.argmin(axis=2)[..., None]
        shorter = np.take_along_axis(gains, best, axis=2) < 0
        shortest[:, doubtful] += shorter * np.take_along_axis(offsets, best, axis=1)
    return shortest


def _gatherer(tuples: list[list[int]]) -> Callable[[np.ndarray], np.ndarray]:
    """For tuples of atoms (n, k), a function from (frames, atoms, 3) to (k, 3, n, frames).

    With frames last, arithmetic runs over long contiguous rows, several times faster than over triples.
    """
    rows = np.fromiter(itertools.chain.from_iterable(tuples), int).reshape(len(tuples), -1)
    is_used = np.bincount(rows.ravel()) > 0
    used, places = np.flatnonzero(is_used), is_used.cumsum() - 1
    columns = (3 * used + np.arange(3)[:, None]).ravel()
    picks = places[rows].T[:, None] + len(used) * np.arange(3)[:, None]
    return lambda xyz: np.ascontiguousarray(xyz.reshape(len(xyz), -1).T[columns]).take(picks, axis=0)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", first, second)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.take(_NEXT, 0) * b.take(_PREVIOUS, 0) - a.take(_PREVIOUS, 0) * b.take(_NEXT, 0)


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Dihedrals(_Stored):
    """The sine, then the cosine, of each angle."""

    kind: Literal["dihedrals"] = "dihedrals"
    labels: list[str]
    atoms: list[Annotated[list[Row], Field(min_length=4, max_length=4)]]

    @property
    def width(self) -> int:
        return 2 * len(self.atoms)

    @property
    def names(self) -> list[str]:
        return [f"{function} {label}" for label in self.labels for function in ("sin", "cos")]

    def kernel(self) -> Kernel:
        gather = _gatherer(self.atoms)

        def compute(xyz: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
            points = gather(xyz)
            first, axis, last = points[1:] - points[:-1]
            normal = _cross(axis, last)
            values = np.empty((len(self.atoms), 2, len(xyz)), np.float32)
            sines = np.multiply(_dot(first, normal), np.sqrt(_dot(axis, axis)), out=values[:, 0])
            values[:, 1] = cosines = _dot(_cross(first, axis), normal)
            # Three atoms in a line have no dihedral: both values are then zero.
            values /= (np.sqrt(sines * sines + cosines * cosines) + 1e-30)[:, None]
            return values.reshape(-1, len(xyz)).T

        return compute


class Distances(_Stored):
    """Pair distances r in nm; or, given a cutoff, contacts 1 / (1 + (r / cutoff)⁶)."""

    kind: Literal["distances"] = "distances"
    labels: list[str]
    atoms: list[Annotated[list[Row], Field(min_length=2, max_length=2)]]
    periodic: list[bool]  # for each pair: it joins two molecules, so it takes the minimum image
    contact_cutoff_nm: float | None = Field(None, gt=0)

    @property
    def width(self) -> int:
        return len(self.atoms)

    @property
    def names(self) -> list[str]:
        return [f"{'contact' if self.contact_cutoff_nm else 'distance'} {label}" for label in self.labels]

    def kernel(self) -> Kernel:
        gather = _gatherer(self.atoms)
        periodic = np.flatnonzero(self.periodic)

        def compute(xyz: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
            start, end = gather(xyz)
            vectors = np.subtract(end, start, out=end)
            squares = _dot(vectors, vectors)
            if boxes is not None and len(periodic):
                # Within half of the box's width, a pair is already its own minimum image.
                reach = (box_widths(boxes).min(axis=1) / 2) ** 2
                far = periodic[(squares[periodic] > reach).any(axis=1)]
                if len(far):
                    nearest = minimum_image(np.ascontiguousarray(vectors[:, far].T), boxes).T
                    squares[far] = _dot(nearest, nearest)
            if self.contact_cutoff_nm is None:
                return np.sqrt(squares).T
            squares /= self.contact_cutoff_nm**2
            return (1 / (1 + squares * squares * squares)).T

        return compute


class Coordinates(_Stored):
    """Cartesian coordinates in nm, after superposing the atoms `fit` on `reference`, if there are any."""

    kind: Literal["coordinates"] = "coordinates"
    labels: list[str]
    atoms: list[Row]
    axes: Literal["xyz", "xy"] = "xyz"
    fit: list[Row] = []
    reference: list[Annotated[list[float], Field(min_length=3, max_length=3)]] = []  # centred on the origin
    molecules: list[NonNegativeInt] = []  # of `fit`, then of `atoms`; the others are imaged around number 0

    @property
    def width(self) -> int:
        return len(self.axes) * len(self.atoms)

    @property
    def names(self) -> list[str]:
        return [f"{axis} {label}".strip() for label in self.labels for axis in self.axes]

    def kernel(self) -> Kernel:
        rows, fitted = np.array(self.fit + self.atoms), len(self.fit)
        reference = np.array(self.reference, np.float32)
        molecules = np.array(self.molecules, int)
        members = np.unique(molecules)[:, None] == molecules
        averager = (members / members.sum(axis=1, keepdims=True)).astype(np.float32)

        def compute(xyz: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
            points = xyz.take(rows, axis=1)
            if boxes is not None and len(averager) > 1:
                centres = averager @ points
                offsets = centres - centres[:, :1]
                points += (minimum_image(offsets, boxes) - offsets)[:, molecules]
            if fitted:  # Kabsch, Acta Cryst. A32, 922 (1976)
                points -= np.full((1, fitted), 1 / fitted, np.float32) @ points[:, :fitted]
                left, _, right = np.linalg.svd(points[:, :fitted].mT @ reference)
                left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]  # never a mirror image
                points = points[:, fitted:] @ (left @ right)
            return points[:, :, : len(self.axes)].reshape(len(xyz), -1)

        return compute


FeatureGroup = Dihedrals | Distances | Coordinates


class FeatureSet(_Stored):
    """Features defined by indices into the solute's atoms."""

    version: Literal[1] = 1
    solute_atoms: int
    groups: list[Annotated[FeatureGroup, Field(discriminator="kind")]]
    description: str

    @classmethod
    def for_model_potential(cls) -> Self:
        position = Coordinates(labels=[""], atoms=[0], axes="xy")
        return cls(solute_atoms=1, groups=[position], description="The particle's x and y.")

    @property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in group.names]

    def compute(self, xyz: np.ndarray, boxes: np.ndarray | None = None) -> np.ndarray:
        """Features (frames, features) of whole molecules (frames, solute atoms, 3) in their boxes."""
        return self.kernel()(xyz, boxes)

    def kernel(self) -> Kernel:
        """`compute`, with its index arrays built once, for a caller that has one frame at a time."""
        parts, width = [], 0
        for group in self.groups:
            step = max(1, min(_BLOCK_VALUES // group.width, 64 * _BLOCK_VALUES // self.solute_atoms))
            parts.append((group.kernel(), slice(width, width := width + group.width), step))

        def compute(xyz: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
            if xyz.shape[1:] != (self.solute_atoms, 3):
                raise ValueError(
                    f"expected coordinates of shape (frames, {self.solute_atoms}, 3), not {xyz.shape}"
                )
            features = np.empty((len(xyz), width), np.float32)
            for kernel, columns, step in parts:
                for start in range(0, len(xyz), step):
                    block = slice(start, start + step)
                    features[block, columns] = kernel(
                        np.asarray(xyz[block], np.float32),
                        None if boxes is None else np.asarray(boxes[block], np.float32),
                    )
            return features

        return compute
