"""How well each way of exploring has paid lately, and how long a ridge holds a segment."""

import math

from pydantic import BaseModel

MEMORY_FRAMES = 10_000
FALL_FADING = 0.98
FEWEST_FALLS = 3


class Payoff(BaseModel, frozen=True):
    """In new microstates per frame."""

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


class Falls(BaseModel, frozen=True):
    """How long the latest segments that began on a ridge took to fall off it."""

    frames: float = 0.0
    ended: float = 0.0

    def after(self, frames: int, ended: bool) -> "Falls":
        return Falls(frames=self.frames * FALL_FADING + frames, ended=self.ended * FALL_FADING + ended)

    @property
    def mean_frames(self) -> float | None:
        return self.frames / self.ended if self.ended >= FEWEST_FALLS else None
