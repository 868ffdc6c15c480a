"""What shots say about a frame's committor, and about an ensemble of frames."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import betaincinv, stdtrit

from tsdar.results import Committor, Estimate

BAND = (0.3, 0.7)
FALSE_SHARE = 0.1  # of the verified frames, at most, may be expected to lie outside the band
HOPELESS = 0.15  # evidence from which a frame seldom recovers
MOST_ELSEWHERE, MOST_UNDECIDED = 0.25, 0.1
FEWEST_FRAMES = 8  # for an ensemble
MOST_SPREAD = 0.25  # committors spread evenly from 0 to 1 have 0.29
HISTOGRAM_BINS = 10


class Outcomes(BaseModel, frozen=True):
    """Where a frame's shots ended, seen from a pair of states."""

    first: int = 0
    second: int = 0
    elsewhere: int = 0
    undecided: int = 0

    @classmethod
    def of(cls, ends: Sequence[int], pair: tuple[int, int]) -> "Outcomes":
        """`ends` holds the core that each shot reached, or −1."""
        first, second, undecided = (ends.count(end) for end in (*pair, -1))
        elsewhere = len(ends) - first - second - undecided
        return cls(first=first, second=second, elsewhere=elsewhere, undecided=undecided)

    @property
    def decided(self) -> int:
        return self.first + self.second

    @property
    def evidence(self) -> float:
        """How much likelier the shots are at a committor of ½ than at the likelier edge of the band.

        For a committor outside the band its expectation is at most 1, whenever the shooting stops: it is an
        e-value. Undecided shots count against the frame, whichever way that is.
        """
        if self.elsewhere > MOST_ELSEWHERE * (self.decided + self.elsewhere) + 1:
            return 0.0
        fewer, more = sorted((self.first, self.second))
        return math.exp(
            min(fewer * math.log(0.5 / BAND[0]) + (more + self.undecided) * math.log(0.5 / BAND[1]), 50)
        )

    def committor(self) -> Committor | None:
        """With the Clopper–Pearson interval, widened so that it holds wherever the undecided shots would end."""
        if not self.decided:
            return None
        first, second, undecided = self.first, self.second, self.undecided
        return Committor(
            value=second / self.decided,
            low=betaincinv(second, first + undecided + 1, 0.025) if second else 0,
            high=betaincinv(second + undecided + 1, first, 0.975) if first else 1,
            shots=self.decided,
            elsewhere=self.elsewhere,
            undecided=undecided,
        )


def evidence_needed(evidence: np.ndarray) -> float:
    """What verifies one of these frames, by the e-BH rule: the more were tried for each that passes, the more."""
    ranked = np.sort(evidence)[::-1]
    needed = len(ranked) / (FALSE_SHARE * np.arange(1, len(ranked) + 1))
    return float(needed[ranked >= needed].min(initial=np.inf))


def describe_ensemble(outcomes: Sequence[Outcomes]) -> tuple[Estimate, Estimate] | None:
    """The mean and the standard deviation of frames' committors. The number of shots must not depend on their ends.

    The spread is less the shots' own noise (Peters, J. Chem. Phys. 125, 241101 (2006)).
    """
    counts = np.array([(each.second, each.decided) for each in outcomes if each.decided > 1], float)
    if len(counts) < FEWEST_FRAMES:
        return None
    hits, shots = counts.T
    means, squares = hits / shots, hits * (hits - 1) / (shots * (shots - 1))
    reach = stdtrit(len(counts) - 1, 0.975) / math.sqrt(len(counts))
    mean = means.mean()
    variance = squares.mean() - mean**2 + means.var(ddof=1) / len(counts)
    # A few frames can all read alike by chance, so neither error is taken as less than one odd frame would give.
    mean_error = max(reach * means.std(ddof=1), 1 / len(counts))
    variance_error = max(reach * (squares - 2 * mean * means).std(ddof=1), 0.25 / len(counts))
    signs = np.array([0, -1, 1])
    mean_ends = np.clip(mean + signs * mean_error, 0, 1)
    spread_ends = np.sqrt(np.clip(max(variance, 0) + signs * variance_error, 0, 0.25))
    return _estimate(*mean_ends), _estimate(*spread_ends)


def ensemble_passes(outcomes: Sequence[Outcomes]) -> bool:
    """Half the frames at 0 and half at 1 have a mean of ½ too, so the spread must be narrow as well."""
    if (described := describe_ensemble(outcomes)) is None:
        return False
    mean, spread = described
    decided, elsewhere, undecided = np.sum([(o.decided, o.elsewhere, o.undecided) for o in outcomes], axis=0)
    shots = decided + elsewhere + undecided
    accounted = elsewhere <= MOST_ELSEWHERE * shots and undecided <= MOST_UNDECIDED * shots
    return bool(accounted and BAND[0] <= mean.low and mean.high <= BAND[1] and spread.high <= MOST_SPREAD)


def histogram(outcomes: Sequence[Outcomes]) -> list[int]:
    read = [each.second / each.decided for each in outcomes if each.decided]
    return np.histogram(read, HISTOGRAM_BINS, (0, 1))[0].tolist() if read else []


def _estimate(value: float, low: float, high: float) -> Estimate:
    return Estimate(value=value, low=low, high=high, method="shots")
