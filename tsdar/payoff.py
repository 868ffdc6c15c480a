"""How well each way of exploring has paid lately, in new microstates per frame."""

import math

from pydantic import BaseModel

MEMORY_FRAMES = 10_000


class Payoff(BaseModel, frozen=True):
    frames: float = 0.0
    new_cells: float = 0.0

    def after(self, all_frames: int, own_frames: int, own_new_cells: int) -> "Payoff":
        fading = math.exp(-all_frames / MEMORY_FRAMES)
        return Payoff(
            frames=self.frames * fading + own_frames, new_cells=self.new_cells * fading + own_new_cells
        )

    @property
    def rate(self) -> float:
        """Optimistic about whatever has not been tried lately."""
        return (self.new_cells + 0.2) / (self.frames + 10)
