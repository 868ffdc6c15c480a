"""Which frames get shots next, and which of them are verified."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from tsdar.committors import FALSE_SHARE, HOPELESS, Outcomes, evidence_needed
from tsdar.pieces import FrameId, apart_in_time
from tsdar.records import Record
from tsdar.seeds import draw
from tsdar.state_links import Pair

FIRST_SHOTS = 8  # that every frame gets whatever their ends, for the test of the ensemble
MOST_SHOTS = 160
WANTED_FRAMES = 60  # verified, for each pair of states
WANTED_IN_ENSEMBLE = 48  # tried, where shots are too dear to verify single frames
MOST_TRIED = 600
ENOUGH_TO_REPLACE = 10  # verified frames of a better kind, in place of however many others


class Trial(Record):
    """A frame that is, or may be, put to the test."""

    frame: FrameId
    pair: Pair
    components: np.ndarray  # as the chart's model reads it
    ood_score: float
    crossing: FrameId  # names the arrival at the barrier that it descends from
    weight: float | None = None  # Boltzmann's, if a flat walker brought it
    asked: bool = False  # for, by a user
    ends: list[int] = []  # the core that each shot reached, or −1
    failed: bool = False

    @property
    def source(self) -> str:
        return "user" if self.asked else "policy" if self.weight is None else "walkers"

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.ends, self.pair)


def keep_shooting(ends: Sequence[int], pair: Pair, fewest: int, most: int, enough: float) -> bool:
    """The sequential rule: stop once the frame is clearly off, or has `enough` evidence."""
    return len(ends) < fewest or (len(ends) < most and HOPELESS < Outcomes.of(ends, pair).evidence < enough)


def verified(trials: Sequence[Trial]) -> list[Trial]:
    """Of all the frames tried for one pair. Those of each source are judged together, apart from the rest."""
    passed = []
    for source in ("walkers", "policy", "user"):
        family = [trial for trial in trials if trial.ends and trial.source == source]
        evidence = np.array([trial.outcomes.evidence for trial in family])
        passed += [family[row] for row in np.flatnonzero(evidence >= evidence_needed(evidence))]
    return passed


def better_tested(own: Sequence[Trial], inherited: Sequence[Trial]) -> dict[Pair, list[Trial]]:
    """For each pair, a survey's own frames once enough hold up, and until then whichever are better tested.

    Shots under other cores do not add up.
    """

    def merit(family: list[Trial]) -> tuple[int, int]:
        passed = len(verified(family))
        return (ENOUGH_TO_REPLACE, 0) if passed >= ENOUGH_TO_REPLACE else (passed, len(family))

    return {
        pair: max(([t for t in each if t.pair == pair and t.ends] for each in (own, inherited)), key=merit)
        for pair in dict.fromkeys(trial.pair for trial in (*own, *inherited) if trial.ends)
    }


def enough_evidence(family: Sequence[Trial]) -> float:
    """Where to stop shooting, so that a frame still passes when the frames that failed are allowed for."""
    promising = sum(trial.outcomes.evidence > 2 / FALSE_SHARE for trial in family)
    return 2.5 / FALSE_SHARE * (len(family) + 10) / (promising + 4)


def distinct(ranked: Sequence[Trial], taken: Sequence[FrameId] = ()) -> list[Trial]:
    return [ranked[row] for row in apart_in_time([trial.frame for trial in ranked], taken)]


def choose(
    offered: Sequence[Trial], tried: Sequence[Trial], count: int, rng: np.random.Generator
) -> list[Trial]:
    """Distinct frames of one pair and one source: by their Boltzmann weights, or by what shots have shown."""
    if not offered:
        return []
    if offered[0].weight is not None:
        merit = np.log([trial.weight or 0 for trial in offered])
    else:
        used = Counter(trial.crossing for trial in tried)
        merit = -2 * _predicted_logits(offered, tried) ** 2 - np.log1p(
            [used[trial.crossing] for trial in offered]
        )
    drawn = [offered[row] for row in draw(np.arange(len(merit)), merit, len(merit), rng)]
    return distinct(drawn, [trial.frame for trial in tried])[:count]


def _predicted_logits(offered: Sequence[Trial], tried: Sequence[Trial]) -> np.ndarray:
    """A logistic regression of the shots so far, which moves the choice to where the committor was found to be ½."""
    points = np.array([trial.components for trial in (*offered, *tried)], float)
    points = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-9)
    design = np.column_stack([points, np.full(len(points), 3)])
    known = design[len(offered) :]
    firsts = [Outcomes.of(trial.ends[:FIRST_SHOTS], trial.pair) for trial in tried]
    hits, shots = np.array([(each.second, each.decided) for each in firsts], float).reshape(-1, 2).T

    def cost(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logits = known @ slopes
        value = shots @ np.logaddexp(0, logits) - hits @ logits + slopes @ slopes
        return value, known.T @ (shots * expit(logits) - hits) + 2 * slopes

    return design[: len(offered)] @ minimize(cost, np.zeros(design.shape[1]), jac=True).x
