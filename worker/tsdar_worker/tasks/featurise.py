"""Choose a campaign's features, and compute them for the frames that it already holds."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from tsdar.errors import InputError
from tsdar.feature_spec import FeatureSpec
from tsdar.features import FeatureSet
from tsdar.pieces import FrameId, Piece
from tsdar_worker import xtc
from tsdar_worker.feature_choice import choose_features
from tsdar_worker.messages import Featurised, FeaturiseOrder
from tsdar_worker.prepared import PreparedSystem

if TYPE_CHECKING:
    from tsdar_worker.slot import Job


def run(job: "Job", packed_order: bytes) -> Featurised:
    order = FeaturiseOrder.unpack(packed_order)
    features = features_for(job.system(order.system_id), order.model.features)

    seeding_frames = defaultdict(list)
    for segment, frame in order.parents:
        seeding_frames[segment].append(frame)
    of_parents: dict[FrameId, np.ndarray] = {}
    for key in order.stored:
        stored = job.link.piece(order.campaign_id, key)
        assert stored.solute is not None
        values = features.compute(*xtc.decode(stored.solute))
        for frame in seeding_frames[stored.segment]:
            if 0 <= (row := frame - stored.first_frame) < stored.frames:
                of_parents[stored.segment, frame] = values[row].copy()
        piece = Piece.unpack(stored.features)
        parent_features = of_parents[piece.parent] if piece.parent else None
        piece = piece.model_copy(update={"features": values, "parent_features": parent_features})
        job.link.add_piece(job.id, stored.model_copy(update={"features": piece.pack()}).pack())
        job.pulse()
    return Featurised(features=features)


def features_for(system: PreparedSystem, spec: FeatureSpec) -> FeatureSet:
    if system.settings.model:
        if spec != "auto":
            raise InputError("A model potential's features are its x and y. Remove model.features.")
        return FeatureSet.for_model_potential()
    positions = system.positions[0] if len(system.positions) else None
    box = system.boxes[0] if system.boxes is not None and len(system.boxes) else None
    return choose_features(system.topology, positions, box, spec)
