"""Periodic boxes, as (3, 3) arrays of row vectors in nm, and molecules that they split."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from openmm import Vec3, unit
from openmm.app.internal.unitcell import computePeriodicBoxVectors

from tsdar.errors import InputError
from tsdar.system_spec import SystemSpec
from tsdar_worker.systems.inputs import InputFile

_LARGEST_PLACEHOLDER_NM = 1.0


def in_nm(quantity: Any) -> np.ndarray:
    return np.array(quantity.value_in_unit(unit.nanometer), dtype=float)


def as_vectors(rows: np.ndarray | None) -> Any:
    return None if rows is None else unit.Quantity([Vec3(*row) for row in rows.tolist()], unit.nanometer)


def reduced(vectors: Any) -> np.ndarray | None:
    """The box in OpenMM's reduced form; None for the placeholders that stand for no box."""
    if vectors is None:
        return None
    box = in_nm(vectors) if unit.is_quantity(vectors) else np.array(vectors, dtype=float)
    if not np.isfinite(box).all() or box.diagonal().min() <= 0 or box.max() <= _LARGEST_PLACEHOLDER_NM:
        return None
    if np.abs(np.triu(box, 1)).max() > 1e-6:
        raise ValueError("the box's first vector must lie along x, and its second in the x-y plane")
    box = np.tril(box)
    for row, by in ((2, 1), (2, 0), (1, 0)):
        box[row] -= box[by] * np.round(box[row, by] / box[by, by])
    return box


def from_cell(lengths_nm: Sequence[float], angles_degrees: Sequence[float]) -> np.ndarray | None:
    return reduced(computePeriodicBoxVectors(*lengths_nm, *np.radians(angles_degrees).tolist()))


def from_settings(spec: SystemSpec) -> np.ndarray | None:
    if not spec.box:
        return None
    angles = spec.box_angles or (90, 90, 90)
    box = from_cell(spec.box, angles) if 2 * max(angles) < sum(angles) < 360 else None
    if box is None:
        raise InputError("system.box and system.box_angles enclose no usable volume. Check them.")
    return box


def read_box(file: InputFile) -> np.ndarray | None:
    """From CHARMM-GUI's sysinfo.dat or its set-up stream, or from NAMD's extended system file."""
    with file.reading():
        text = file.text()
        if "#$LABELS" in text:
            return reduced(np.array(text.strip().splitlines()[-1].split()[1:10], float).reshape(3, 3) / 10)
        if text.lstrip().startswith("{"):
            cell = [*json.loads(text)["dimensions"], 90, 90, 90]
        else:
            values = dict(re.findall(r"^ *SET +(\w+) *= *([\d.]+)", text.upper(), re.MULTILINE))
            cell = [values[edge] for edge in "ABC"] + [values.get(a, 90) for a in ("ALPHA", "BETA", "GAMMA")]
        return from_cell([float(edge) / 10 for edge in cell[:3]], [float(angle) for angle in cell[3:6]])


def volume(box: np.ndarray) -> float:
    return float(box.diagonal().prod())


def shortest(offsets: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """The minimum image of (n, 3) offsets."""
    if box is not None:
        for axis in (2, 1, 0):
            offsets = offsets - np.outer(np.round(offsets[:, axis] / box[axis, axis]), box[axis])
    return offsets


def pair_lengths(positions: np.ndarray, pairs: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    return np.linalg.norm(shortest(positions[pairs[:, 1]] - positions[pairs[:, 0]], box), axis=1)


def make_whole(positions: np.ndarray, bonds: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Move atoms by box vectors so that no bond crosses the box."""
    offsets = positions[bonds[:, 1]] - positions[bonds[:, 0]]
    jumps = shortest(offsets, box) - offsets
    if not jumps.any():
        return positions
    neighbours = defaultdict(list)
    for (first, second), jump in zip(bonds.tolist(), jumps, strict=True):
        neighbours[first].append((second, jump))
        neighbours[second].append((first, -jump))
    shifts = np.zeros_like(positions)
    placed: set[int] = set()
    for root in sorted(neighbours):
        pending = [] if root in placed else [root]
        placed.add(root)
        while pending:
            atom = pending.pop()
            for other, jump in neighbours[atom]:
                if other not in placed:
                    placed.add(other)
                    shifts[other] = shifts[atom] + jump
                    pending.append(other)
    return positions + shifts
