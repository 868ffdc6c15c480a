"""Telling a real periodic box from the dummy or stale one that a run in vacuum often carries."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from tsdar.features import box_widths

_DUMMY_WIDTH_NM = 1.001  # writers fill in 1 Å or 1 nm, and no cutoff fits a box so small
_OPENMM_DEFAULT = 2 * np.eye(3)
_MOST_ATOMS_PER_NM3 = 200  # water has 100, or 167 with five sites, and diamond 176
_CLASH_NM = 0.1


def usable(boxes: np.ndarray) -> np.ndarray:
    """Which of `boxes` (frames, 3, 3) are finite and have some room in them."""
    return (np.einsum("fii->fi", boxes) > 0.1).all(axis=1) & np.isfinite(np.einsum("fij->f", boxes))


def why_dummy(box: np.ndarray, atoms: int) -> str | None:
    """Why no simulation of so many atoms can have had this box, if that is so."""
    if not usable(box[None])[0] or box_widths(box).min() < _DUMMY_WIDTH_NM:
        return "it is too small to be real"
    if atoms > _MOST_ATOMS_PER_NM3 * abs(np.linalg.det(box)):
        return "it is too small to hold the atoms"
    return None


def why_stale(xyz: np.ndarray, box: np.ndarray, is_dry_complex: bool) -> str | None:
    """Why a plausible box seems not to belong to whole molecules (atoms, 3) without solvent, if that is so."""
    # A single molecule comes to no harm from this box, and may really have had it.
    if is_dry_complex and np.allclose(box, _OPENMM_DEFAULT, atol=1e-5):
        return "it is the one that OpenMM gives a system that is not periodic"
    return "the atoms would overlap their own periodic images" if _overlaps_own_image(xyz, box) else None


def _overlaps_own_image(xyz: np.ndarray, box: np.ndarray) -> bool:
    """Whether atoms (atoms, 3) clash with their copies in the next cells, as no periodic run allows."""
    low, high = xyz.min(axis=0) - _CLASH_NM, xyz.max(axis=0) + _CLASH_NM
    for cell in itertools.islice(itertools.product((-1, 0, 1), repeat=3), 13):  # the other 13 mirror these
        shift = np.array(cell) @ box
        if (np.abs(shift) > high - low).any():
            continue
        copies, near = (
            xyz[((moved > low) & (moved < high)).all(axis=1)] for moved in (xyz + shift, xyz - shift)
        )
        if KDTree(near).count_neighbors(KDTree(copies + shift), _CLASH_NM):
            return True
    return False
