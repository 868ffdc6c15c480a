"""How a campaign's work is cut into tasks.

The costs here are nominal, never timed, so that a random seed repeats a run. They need only be right to
within a few times: they size the bundles, and choose no platform.
"""

import math
from dataclasses import dataclass

from tsdar_server import campaigns, systems
from tsdar_server.db.tables import CampaignRow

BUNDLE_S = 3.0  # long enough to outlast a task's overhead, short enough for seeds to follow results
MOST_SEGMENTS_PER_BUNDLE = 48
ANALYSIS_S = 6.0
DYNAMICS_PER_ANALYSIS = 5
FIRST_ROUND_SEGMENTS = 4
DOUBLING_SEGMENTS = (
    20  # the most that a round waits for beyond its half: a new ridge needs the next model soon
)
FEWEST_ROUNDS = 10  # in a budget that is spent too soon for the cost of analysis to matter
# Seconds per step on each platform: (for the step, for each atom).
STEP_COSTS = {"Reference": (0.0, 6e-7), "CPU": (1.5e-4, 3.5e-6)}
GPU_STEP_COST = (4e-5, 1e-8)
FRAME_COST_S = 5e-5


@dataclass(frozen=True)
class Pace:
    slots: int
    budget_frames: int
    frames_per_segment: int
    segment_s: float

    @property
    def bundles_under_way(self) -> int:
        """More than the slots, so that one that finishes finds its next bundle waiting."""
        return self.slots + math.ceil(self.slots / 2)

    def bundle_size(self, segments_so_far: int) -> int:
        """Small while the campaign is young, when each result changes the next choice most."""
        young = segments_so_far // (8 * self.bundles_under_way)
        return max(1, min(round(BUNDLE_S / self.segment_s), MOST_SEGMENTS_PER_BUNDLE, young))

    def frames_between_rounds(self, analysed_frames: int) -> float:
        """Half as many again; but up to as many again while that is less than an analysis is worth."""
        worth = min(self._frames_in(DYNAMICS_PER_ANALYSIS * ANALYSIS_S), self.budget_frames / FEWEST_ROUNDS)
        if not analysed_frames:
            return min(FIRST_ROUND_SEGMENTS * self.frames_per_segment, worth)
        return max(
            analysed_frames / 2, min(analysed_frames, worth, DOUBLING_SEGMENTS * self.frames_per_segment)
        )

    def analysis_delay(self, segments_so_far: int) -> int:
        """How many segments the other slots are given to get on with while a round is analysed.

        Few in a young campaign: there a slot's wait costs seconds, and a stale model much of the budget so far.
        """
        frames = min(self._frames_in(ANALYSIS_S * (self.slots - 1)), self.budget_frames / (2 * FEWEST_ROUNDS))
        meanwhile = min(math.ceil(frames / self.frames_per_segment), segments_so_far // 8)
        return meanwhile + self.bundle_size(segments_so_far)

    def _frames_in(self, slot_seconds: float) -> float:
        return slot_seconds / self.segment_s * self.frames_per_segment


def pace_of(campaign: CampaignRow, slots: int) -> Pace | None:
    """None for a campaign that simulates nothing."""
    if not campaigns.spec_of(campaign).sampling.budget or campaign.equilibration is None:
        return None
    schedule = campaigns.schedule_of(campaign)
    per_step, per_atom = STEP_COSTS.get(campaign.equilibration["platform"], GPU_STEP_COST)
    frame_s = FRAME_COST_S + schedule.steps_per_frame * (
        per_step + per_atom * systems.traits(campaign.system).atoms
    )
    return Pace(
        slots, schedule.budget_frames, schedule.frames_per_segment, schedule.frames_per_segment * frame_s
    )
