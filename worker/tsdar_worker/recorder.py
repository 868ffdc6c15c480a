"""Turn frames, simulated or imported, into what is stored."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tsdar.features import FeatureSet, Kernel
from tsdar.pieces import WINDOW_FRAMES, FrameId, Piece
from tsdar.trained_model import TrainedModel
from tsdar_worker import xtc
from tsdar_worker.messages import Snapshot, StoredPiece
from tsdar_worker.prepared import Topology

XTC_DECIMALS = 3
PIECE_BYTES = 48 * 2**20
# Solvent is most of the bytes. It is kept every few frames: the more atoms, the more rarely.
ATOMS_PER_SKIPPED_FRAME = 2000
LONGEST_SOLVENT_STRIDE = 30
TRANSITION_FRAMES_WITH_SOLVENT = 2  # per piece


@dataclass(frozen=True)
class Recorder:
    topology: Topology
    features: FeatureSet
    model: TrainedModel | None = None
    keep_coordinates: bool = True

    @cached_property
    def _compute(self) -> Kernel:
        return self.features.kernel()

    @property
    def frames_per_piece(self) -> int:
        return int(np.clip(PIECE_BYTES // (12 * len(self.topology.atoms)), 1, WINDOW_FRAMES))

    def record(
        self,
        key: FrameId,
        xyz: np.ndarray,
        boxes: np.ndarray | None,
        seed: tuple[FrameId, Snapshot, float] | None = None,
        can_seed: bool = True,
        keep_solvent: np.ndarray | None = None,
        will_continue: bool = False,
        **traits: Any,
    ) -> StoredPiece:
        """`xyz` is (frames, atoms, 3), of the whole system or of the solute alone. `seed` ends in its energy, and
        `traits` are further fields of the Piece. `keep_solvent` (frames,) replaces the usual choice of the frames
        that are stored whole; the last is one of them if another segment `will_continue` from it.
        """
        has_solvent = xyz.shape[1] > len(self.topology.solute)
        solute = self._solute(xyz)
        if self.keep_coordinates:
            solute = solute.round(XTC_DECIMALS)  # so that a downloaded frame has exactly its stored score
        features = self._compute(solute, boxes)
        whole = np.full(len(xyz), can_seed)
        if has_solvent:
            whole &= self._worth_their_solvent(key[1], features) if keep_solvent is None else keep_solvent
            whole[-1] |= will_continue
        piece = Piece(
            segment=key[0],
            first_frame=key[1],
            features=features,
            whole=whole,
            **traits,
            parent=seed[0] if seed else None,
            parent_energy_kt=seed[2] if seed else math.nan,
            parent_features=self.features_of(seed[1]) if seed else None,
        )
        rows = np.flatnonzero(whole & has_solvent)
        return StoredPiece(
            segment=key[0],
            first_frame=key[1],
            frames=len(xyz),
            features=piece.pack(),
            solute=xtc.encode(solute, boxes) if self.keep_coordinates else None,
            whole=xtc.encode(xyz[rows], None if boxes is None else boxes[rows]) if len(rows) else None,
            whole_frames=(key[1] + rows).tolist(),
        )

    def features_of(self, snapshot: Snapshot) -> np.ndarray:
        boxes = None if snapshot.box is None else snapshot.box[None]
        return self._compute(self._solute(snapshot.positions[None]), boxes)[0]

    def _solute(self, xyz: np.ndarray) -> np.ndarray:
        return xyz if xyz.shape[1] == len(self.topology.solute) else xyz[:, self.topology.solute]

    def _worth_their_solvent(self, first_frame: int, features: np.ndarray) -> np.ndarray:
        stride = min(math.ceil(len(self.topology.atoms) / ATOMS_PER_SKIPPED_FRAME), LONGEST_SOLVENT_STRIDE)
        keep = (first_frame + np.arange(len(features)) + 1) % stride == 0
        keep[-1] |= not keep.any() and first_frame == 0  # even the shortest segment can be continued
        if self.model and self.model.pairs:
            # These take the place of regular ones, so that the disk that a campaign needs can be foretold.
            ood, regular = self.model.score(features).ood, np.flatnonzero(keep)
            highest = np.argsort(-ood)[: np.clip(len(regular), 1, TRANSITION_FRAMES_WITH_SOLVENT)]
            highest = highest[ood[highest] >= self.model.ood_threshold]
            if len(regular) < len(keep):
                keep[regular[: len(highest)]] = False
            keep[highest] = True
        return keep
