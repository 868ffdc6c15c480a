"""Periodic boxes, as (3, 3) arrays of row vectors in nm."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from openmm import Vec3, unit
from openmm.app.internal.unitcell import computePeriodicBoxVectors, reducePeriodicBoxVectors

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
    return in_nm(reducePeriodicBoxVectors(np.tril(box).tolist()))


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
