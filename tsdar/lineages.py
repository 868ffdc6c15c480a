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
class Blocks:
    """Trajectories, the long ones cut short. Every array has one row per block."""

    segments: np.ndarray
    first_frames: np.ndarray  # within the segment
    places: np.ndarray  # the microstate of its first frame
    relaxed_at: np.ndarray  # its first frame in a core, counted within the segment; infinite if there is none


def find_lineages(blocks: Blocks, ancestry: Ancestry, memory_frames: float) -> np.ndarray:
    """Each block's lineage, numbered from 0.

    In a campaign everything descends from one start. So a line of descent is cut where it has forgotten its
    past: where it has been in a core, or has run for `memory_frames`.
    """
    relaxed_at: dict[int, float] = {}
    for segment, frame in zip(blocks.segments.tolist(), blocks.relaxed_at.tolist(), strict=True):
        relaxed_at[segment] = min(frame, relaxed_at.get(segment, np.inf))

    inherited: dict[int, tuple[tuple, float]] = {}  # a segment's lineage, and that lineage's age at its seed
    for segment, (parent, frame) in enumerate(ancestry.parents.tolist(), ancestry.first_segment):
        if parent < 0 or relaxed_at.get(segment, np.inf) <= 0:
            continue
        lineage, age = inherited.get(parent, (("block", parent, 0), 0))
        age += frame + 1
        if age > memory_frames or relaxed_at.get(parent, np.inf) <= frame:
            lineage, age = ("children", parent, frame // memory_frames), 0
        inherited[segment] = lineage, age

    elsewhere = set(ancestry.seeded_elsewhere)
    numbers: dict[tuple, int] = {}
    lineages = []
    for segment, frame, place in np.column_stack(
        [blocks.segments, blocks.first_frames, blocks.places]
    ).tolist():
        lineage = ("block", segment, max(frame, 0))
        if frame <= 0 and segment in inherited:
            lineage = inherited[segment][0]
        elif frame <= 0 and segment in elsewhere and relaxed_at[segment] > 0:
            lineage = ("place", place)  # seeds that lie together may well be copies
        lineages.append(numbers.setdefault(lineage, len(numbers)))
    return np.array(lineages)
