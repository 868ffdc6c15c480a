"""Frames for the viewer: one PDB file of the solute, and for each frame only its coordinates."""

import base64
from collections.abc import Iterable

import mdtraj  # as the service starts: two threads that import it at once leave it broken for good
import numpy as np
from sqlalchemy.orm import Session

from tsdar.lagged_data import evenly
from tsdar.pieces import FrameId
from tsdar_server import frames
from tsdar_server.db.tables import CampaignRow
from tsdar_server.views.figure import Json
from tsdar_worker.prepared import Topology
from tsdar_worker.structures import write_structure

MOST_ATOMS = 15_000  # a larger solute is shown by one atom of each residue
PDB_BYTES_PER_ATOM, FRAME_BYTES_PER_ATOM = 120, 8  # with its bonds; three int16 in base64
STEP_NM = 0.001


def structures(session: Session, campaign: CampaignRow, wanted: Iterable[FrameId], room_bytes: int) -> Json:
    """As many of the frames, in order, as there is room for. Each is superposed on the first."""
    topology = frames.topology(session, campaign)
    rows = _shown_rows(topology)
    fitting = (room_bytes - PDB_BYTES_PER_ATOM * len(rows)) // (FRAME_BYTES_PER_ATOM * len(rows))
    chosen = list(dict.fromkeys(wanted))[: max(fitting, 1)]
    xyz = np.array(
        [frames.stored_frame(session, campaign, *each, solvent=False).positions[rows] for each in chosen]
    )
    xyz = _superposed(xyz.astype(float))
    step = max(STEP_NM, np.abs(xyz).max() / np.iinfo(np.int16).max)
    shown = topology.model_copy(update={"solute": topology.solute[rows]})
    return {
        "pdb": write_structure(shown, xyz[0], None, "pdb").decode(),
        "whole": len(rows) == len(topology.solute),
        "step": 10 * step,  # Å
        "frames": {
            f"{segment}:{frame}": base64.b64encode(np.rint(each / step).astype("<i2").tobytes()).decode()
            for (segment, frame), each in zip(chosen, xyz, strict=True)
        },
    }


def _shown_rows(topology: Topology) -> np.ndarray:
    """Rows of the solute."""
    if len(topology.solute) <= MOST_ATOMS:
        return np.arange(len(topology.solute))
    of_residue: dict[int, int] = {}
    for row, atom in enumerate(topology.solute.tolist()):
        residue, name, _ = topology.atoms[atom]
        if residue not in of_residue or name in ("CA", "P"):
            of_residue[residue] = row
    return np.array(list(of_residue.values()))[evenly(len(of_residue), MOST_ATOMS)]


def _superposed(xyz: np.ndarray) -> np.ndarray:
    """(frames, atoms, 3), centred and turned onto the first, whose widest side faces the reader."""
    centred = xyz - xyz.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh(centred[0].T @ centred[0])[1][:, ::-1]
    axes[:, 2] *= np.sign(np.linalg.det(axes))  # never a mirror image
    moved = mdtraj.Trajectory(centred @ axes, None)
    return moved.superpose(moved[0], parallel=False).xyz
