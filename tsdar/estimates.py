"""What either way of measuring gives: flat walkers, or a Markov model."""

import numpy as np
from pydantic import BaseModel

from tsdar.records import Record
from tsdar.results import Estimate, MarkovChecks, Profile

WIDEST = 2.0  # the ratio of an interval's ends, once it has converged
LOWEST_BARRIER_KT = 3  # from either side: a lower one's committor depends on where the cores are drawn
ENSEMBLE_FRAMES, ENSEMBLE_BYTES = 20_000, 15 * 2**20  # at most
LABEL_BYTES = 56  # of a frame, beside its features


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
    hidden_motion: bool = False  # whether walkers were stuck apart in one that the features do not show

    @property
    def known(self) -> int:
        """How many populations and passage times are not null."""
        return sum(estimate is not None for estimate in self.wanted)

    @property
    def known_barriers(self) -> int:
        return sum(passage.barrier_kt is not None for passage in self.passages)

    @property
    def wanted(self) -> list[Estimate | None]:
        return [*self.populations, *(passage.mfpt_ps for passage in self.passages)]

    @property
    def widest(self) -> float:
        """The largest ratio of an interval's ends, over populations and passage times. Infinite if one is null."""
        return max((e.high / e.low if e and e.low > 0 else np.inf for e in self.wanted), default=np.inf)


def disagree(one: Estimates, other: Estimates) -> bool:
    pairs = zip(one.wanted, other.wanted, strict=False)
    return any(a and b and (a.high < b.low or b.high < a.low) for a, b in pairs)


def better_of(walked: Estimates | None, markov: Estimates | None) -> Estimates | None:
    """Those that say most, and then the more precise.

    Where the two disagree, the walkers' assume less. A motion that is hidden from the features spoils a Markov model.
    """
    if not walked or not markov or walked.hidden_motion or disagree(walked, markov):
        return walked or markov
    return max(
        walked,
        markov,
        key=lambda each: (each.known, each.widest <= WIDEST, each.known_barriers, -each.widest),
    )


def effective_count(weights: np.ndarray) -> np.ndarray:
    """Kish's: how many equal rows would be worth as much as these."""
    scaled = weights / np.maximum(weights.max(axis=0, initial=0), 1e-300)
    return scaled.sum(axis=0) ** 2 / np.maximum((scaled**2).sum(axis=0), 1)


def ensemble_room(n_features: int) -> int:
    return min(ENSEMBLE_FRAMES, ENSEMBLE_BYTES // (4 * n_features + LABEL_BYTES))


class Ensemble(Record):
    """A bounded sample of stored frames. Every array has one row per frame."""

    ids: np.ndarray  # (n, 2) segment, frame
    features: np.ndarray
    states: np.ndarray
    on_barrier: np.ndarray  # (n, 2) the pair whose transition state it is in, or −1
    lineages: np.ndarray  # frames of different lineages are independent
    weights: np.ndarray | None  # Boltzmann weights that sum to one; None where none passed their checks
