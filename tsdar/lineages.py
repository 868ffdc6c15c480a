"""Which trajectories are independent observations: fifty descendants of one crossing are one."""

from dataclasses import dataclass

import numpy as np

from tsdar.records import Record


class Ancestry(Record):
    """Where a run of consecutive segments came from. Any other is taken for a trajectory without a parent."""

    first_segment: int = 0
    parents: np.ndarray = np.zeros((0, 2), np.int64)  # rows of the seed's (segment, frame), or −1
    biased: list[int] = []
    seeded_elsewhere: list[int] = []  # by another program, from frames that are not known


@dataclass(frozen=True)
class Sources:
    """Where a fit's trajectories lie in their segments. Arrays have one row per trajectory."""

    segments: np.ndarray
    first_frames: np.ndarray  # −1 if the trajectory begins with its seed
    strides: np.ndarray
    traced: np.ndarray  # whether its seed is known
    ancestry: Ancestry

    @classmethod
    def whole(cls, ancestry: Ancestry) -> "Sources":
        """Trajectories that are the segments 0, 1, 2…"""
        count, traced = len(ancestry.parents), ancestry.parents[:, 0] >= 0
        return cls(np.arange(count), np.zeros(count, int), np.ones(count, int), traced, ancestry)

    def locate(self, trajectories: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Rows of (segment, frame)."""
        frames = self.first_frames[trajectories] + rows * self.strides[trajectories]
        return np.column_stack([self.segments[trajectories], frames])


def find_lineages(sources: Sources, relaxed_at: np.ndarray, places: np.ndarray, memory: float) -> np.ndarray:
    """Each trajectory's lineage, numbered from 0.

    In a campaign everything descends from one start. So a line of descent is cut where it has forgotten its
    past: in a core, or after `memory` frames. `relaxed_at` is each trajectory's first row in a core, or
    infinite, and `places` the microstate in which it starts.
    """
    in_core: dict[int, float] = {}
    for segment, frame in zip(
        sources.segments.tolist(), sources.first_frames + relaxed_at * sources.strides, strict=True
    ):
        in_core[segment] = min(frame, in_core.get(segment, np.inf))

    ancestry = sources.ancestry
    inherited: dict[int, tuple[tuple, float]] = {}  # a segment's lineage, and that lineage's age at its seed
    for segment, (parent, frame) in enumerate(ancestry.parents.tolist(), ancestry.first_segment):
        if parent < 0 or in_core.get(segment, np.inf) <= 0:
            continue
        lineage, age = inherited.get(parent, (("alone", parent, 0), 0))
        age += frame + 1
        if age > memory or in_core.get(parent, np.inf) <= frame:
            lineage, age = ("children", parent, frame // memory), 0
        inherited[segment] = lineage, age

    elsewhere = set(ancestry.seeded_elsewhere)
    numbers: dict[tuple, int] = {}
    lineages = []
    for segment, frame, place in np.column_stack([sources.segments, sources.first_frames, places]).tolist():
        lineage = ("alone", segment, max(frame, 0))
        if frame <= 0 and segment in inherited:
            lineage = inherited[segment][0]
        elif frame <= 0 and segment in elsewhere and in_core[segment] > 0:
            lineage = ("place", place)  # seeds that lie together may well be copies
        lineages.append(numbers.setdefault(lineage, len(numbers)))
    return np.array(lineages)
