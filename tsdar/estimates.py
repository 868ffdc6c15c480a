"""What either way of measuring gives: flat walkers, or a Markov model."""

import numpy as np
from pydantic import BaseModel

from tsdar.records import Record
from tsdar.results import Estimate, MarkovChecks, Profile


class Passage(BaseModel):
    source: int
    target: int
    mfpt_ps: Estimate | None = None
    barrier_kt: Estimate | None = None


class Estimates(BaseModel):
    """Only what passed its checks. `doubts` says why anything is missing, and what would help."""

    populations: list[Estimate | None] = []
    passages: list[Passage] = []
    profiles: list[Profile] = []
    markov_model: MarkovChecks | None = None
    doubts: list[str] = []

    @property
    def known(self) -> int:
        """How many populations and passage times are not null."""
        return sum(estimate is not None for estimate in self._wanted)

    @property
    def _wanted(self) -> list[Estimate | None]:
        return [*self.populations, *(passage.mfpt_ps for passage in self.passages)]

    @property
    def widest(self) -> float:
        """The largest ratio of an interval's ends, over populations and passage times. Infinite if one is null."""
        return max((e.high / e.low if e and e.low > 0 else np.inf for e in self._wanted), default=np.inf)


class Ensemble(Record):
    """A bounded sample of stored frames. Every array has one row per frame."""

    ids: np.ndarray  # (n, 2) segment, frame
    features: np.ndarray
    states: np.ndarray
    on_barrier: np.ndarray  # (n, 2) the pair whose transition state it is in, or −1
    lineages: np.ndarray  # frames of different lineages are independent
    weights: np.ndarray | None  # Boltzmann weights that sum to one; None where none passed their checks
