"""What `tsdar.fit` found in a set of trajectories."""

from dataclasses import dataclass, field

import numpy as np

from tsdar.calibration import Barrier
from tsdar.errors import InputError
from tsdar.lagged_data import Trajectories, check_whole_number
from tsdar.markov_model import MarkovModel
from tsdar.trained_model import Scores, TrainedModel

DEFAULT_COUNT = 300


@dataclass(frozen=True, eq=False)
class FitResult:
    model: TrainedModel = field(repr=False)
    vamp2: float  # on held-out blocks of frames
    notes: list[str]  # what was chosen, and why
    markov_model: MarkovModel = field(repr=False)  # of microstates, from which training started
    vamp2_curve: list[float] = field(repr=False)  # at the start and after each stage of training
    dispersion_curve: list[float] = field(repr=False)
    _data: Trajectories = field(repr=False)
    _scores: Scores = field(repr=False)
    _bottoms: np.ndarray = field(repr=False)
    _barriers: dict[tuple[int, int], Barrier] = field(repr=False)

    @property
    def n_states(self) -> int:
        return self.model.n_states

    @property
    def lag(self) -> int:
        return self.model.lag

    @property
    def timescales(self) -> np.ndarray:
        """In frames, slowest first."""
        return self.lag * self.markov_model.timescales

    @property
    def beta(self) -> float:
        return self.model.beta

    @property
    def ood_threshold(self) -> float:
        """Eq. 8."""
        return self.model.ood_threshold

    @property
    def trajectories(self) -> Trajectories:
        return self._data

    @property
    def scores(self) -> Scores:
        """Of every frame, with the trajectories laid end to end."""
        return self._scores

    @property
    def states(self) -> list[np.ndarray]:
        return self._data.split(self._scores.states)

    @property
    def ood_scores(self) -> list[np.ndarray]:
        return self._data.split(self._scores.ood)

    @property
    def embeddings(self) -> list[np.ndarray]:
        return self._data.split(self._scores.embeddings)

    def representatives(self) -> np.ndarray:
        """(n_states, 2) rows of (trajectory, frame): a frame at the bottom of each state."""
        return self._data.locate(self._bottoms)

    def transition_states(
        self, count: int | None = None, *, threshold: float | None = None
    ) -> dict[tuple[int, int], np.ndarray]:
        """Rows of (trajectory, frame) for each pair of states crossed directly, nearest committor ½ first.

        Gives `count` frames per pair, or those whose OOD score is above `threshold` (`ood_threshold` is the
        paper's), or with both at most `count` of those. With neither, `count` is 300.
        Frames in a basin never make up the count, so a rarely visited barrier gives fewer.
        """
        if count is not None:
            count = check_whole_number("count", count, 1)
        elif threshold is None:
            count = DEFAULT_COUNT
        if threshold is not None and not threshold >= 0:
            raise InputError(f"threshold is an OOD score, from 0 to 2, and cannot be {threshold}.")
        chosen = {}
        for pair, barrier in self._barriers.items():
            frames = barrier.frames
            if threshold is not None:
                frames = frames[self._scores.ood[frames] > threshold]
            chosen[pair] = self._data.locate(frames[:count])
        return chosen
