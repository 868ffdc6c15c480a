"""Populations, passage times and barriers by a Markov model, where it can be shown to hold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
from scipy.special import expit

from tsdar.errors import InputError
from tsdar.estimates import Estimates, Passage
from tsdar.fit_result import FitResult
from tsdar.lagged_data import check_whole_number
from tsdar.lineages import Ancestry, Sources
from tsdar.markov_checks import Doubt, Verdict, judge
from tsdar.markov_data import CORE_SHARE, MarkovData
from tsdar.markov_errors import Groups
from tsdar.markov_ladder import Ladder
from tsdar.markov_pictures import model_checks, profile
from tsdar.results import Estimate
from tsdar.state_links import links_of
from tsdar.units import TIME

FEWEST_FRAMES = 1000
SHORTEST_TRAJECTORY = 8  # frames, which leaves room for two lags and a test
PASSING_VISIT = 0.02  # of the frames
NOTHING = "No populations or passage times by a Markov model: "


@dataclass(frozen=True)
class MarkovEstimates:
    """`lineages` and `weights` have a value for each frame of the fit's trajectories, laid end to end."""

    estimates: Estimates
    lineages: np.ndarray = field(repr=False)  # frames of different lineages are independent
    bottoms: np.ndarray = field(repr=False)  # each state's (trajectory, frame)
    weights: np.ndarray | None = field(default=None, repr=False)  # Boltzmann, if the populations passed


def estimate_kinetics(
    result: FitResult,
    frame_interval: str,
    *,
    origin: str = "equilibrium",
    parents: Sequence[tuple[int, int] | None] | None = None,
    random_seed: int = 0,
) -> MarkovEstimates:
    """Populations, mean first-passage times and barriers for the states that `tsdar.fit` found.

    `frame_interval` is a time such as "2 ps". `origin` is "equilibrium", "seeded" (by adaptive sampling) or
    "biased", which gives no estimates. `parents` has each trajectory's seed, as the (trajectory, frame) of an
    earlier one, or None. Whatever fails a check is None, and `estimates.doubts` says why.
    """
    if not isinstance(result, FitResult):
        raise InputError(f"Expected what tsdar.fit returns, not a {type(result).__name__}.")
    if (interval_ps := TIME.parse(frame_interval)) <= 0:
        raise InputError(f"frame_interval must be positive, not {frame_interval}.")
    if origin not in ("equilibrium", "seeded", "biased"):
        raise InputError(f'origin is "equilibrium", "seeded" or "biased", not {origin!r}.')
    lengths = result.trajectories.lengths
    everything = list(range(len(lengths)))
    ancestry = Ancestry(
        parents=_checked_parents([None] * len(lengths) if parents is None else parents, lengths),
        biased=everything if origin == "biased" else [],
        seeded_elsewhere=everything if origin == "seeded" and parents is None else [],
    )
    rng = np.random.default_rng(check_whole_number("random_seed", random_seed, 0))
    return estimate(result, Sources.whole(ancestry), interval_ps, rng)


def _checked_parents(parents: Sequence[tuple[int, int] | None], lengths: np.ndarray) -> np.ndarray:
    if len(parents) != len(lengths):
        raise InputError(
            f"There are {len(parents)} parents for {len(lengths)} trajectories. Give one for each."
        )
    rows = np.full((len(lengths), 2), -1)
    for child, parent in enumerate(parents):
        if parent is not None:
            seed = np.asarray(parent)
            if not (
                seed.shape == (2,)
                and seed.dtype.kind in "iu"
                and 0 <= seed[0] < child
                and 0 <= seed[1] < lengths[seed[0]]
            ):
                raise InputError(
                    f"The parent of trajectory {child} is {parent!r}, which is not the (trajectory, frame) "
                    "of an earlier trajectory."
                )
            rows[child] = seed
    return rows


def estimate(
    result: FitResult, sources: Sources, interval_ps: float, rng: np.random.Generator
) -> MarkovEstimates:
    """`interval_ps` is the time between the frames that `result` was fitted to."""
    n_states, unbiased = result.n_states, ~np.isin(sources.segments, sources.ancestry.biased)
    data = MarkovData.of(result, unbiased if unbiased.any() else ~unbiased, rng)
    linked = data.linked_states(data.pairs(1))
    if reason := _refusal(data, linked, unbiased):
        relaxation = np.append(result.timescales, np.ones(n_states))[n_states - 1] / data.stride
        groups = Groups.of(data, sources, data.cores(data.visits, CORE_SHARE), relaxation)
        nulls = _assembled(n_states, {}, {}, {}, [NOTHING + reason] if n_states > 1 else [])
        return MarkovEstimates(nulls, _lineages(result, data, groups), result.representatives())

    states, frame_ps = np.flatnonzero(linked).tolist(), interval_ps * data.stride
    ladder = Ladder(data, states, result.model.pairs, sources, rng)
    kinetics, barriers = judge(ladder)
    passages = ladder.chosen.solution.passages
    odds = dict(zip(states, kinetics, strict=False))
    times = dict(zip(passages, kinetics[len(states) :], strict=True))
    # Between states that are not neighbours, a basin on the way would count as the top.
    neighbours = links_of(result.model.pairs, n_states)
    heights = {key: verdict for key, verdict in zip(passages, barriers, strict=True) if neighbours[key]}

    doubts = _doubts(odds, times, heights)
    if passing := np.flatnonzero(~linked).tolist():
        doubts.append(
            f"The Markov model leaves out {_named('state', passing)}, briefly seen and never entered. "
            "Simulate for longer."
        )
    if not unbiased.all():
        doubts.append("The Markov model leaves out the trajectories that were declared as biased.")
    estimates = _assembled(
        n_states,
        {state: verdict.reported(expit) for state, verdict in odds.items()},
        {key: verdict.reported(lambda x: frame_ps * np.exp(x)) for key, verdict in times.items()},
        {key: verdict.reported(float) for key, verdict in heights.items()},
        doubts,
    )
    estimates.markov_model = model_checks(ladder, frame_ps)

    weights = _frame_weights(result, ladder)
    deepest = {state: data.deepest(weights[data.frames], state, rng) for state in states}
    estimates.profiles = [
        profile(ladder, (i, j), data.points[[deepest[i], deepest[j]]])
        for i, j in result.model.pairs
        if (i, j) in heights and heights[i, j].doubt in (None, Doubt.LOW)
    ]
    lineages, bottoms = _lineages(result, data, ladder.groups), result.representatives()
    if not _weights_hold(list(odds.values())):
        return MarkovEstimates(estimates, lineages, bottoms)
    bottoms[states] = result.trajectories.locate(data.frames[list(deepest.values())])
    return MarkovEstimates(estimates, lineages, bottoms, weights)


def _weights_hold(odds: list[Verdict]) -> bool:
    """A state that is merely rare may be uncertain. Any other doubt of a population spoils every weight."""
    unsure = [verdict for verdict in odds if verdict.doubt]
    return len(odds) - len(unsure) >= 2 and all(
        verdict.doubt in (Doubt.FEW, Doubt.WIDE) and expit(verdict.value) < PASSING_VISIT
        for verdict in unsure
    )


def _refusal(data: MarkovData, linked: np.ndarray, unbiased: np.ndarray) -> str | None:
    """The cheap checks, which most rounds of a young campaign fail."""
    if not unbiased.any():
        return (
            "the trajectories were declared as biased, so their times and populations are not the system's."
        )
    if len(data.frames) < FEWEST_FRAMES or data.typical_length < SHORTEST_TRAJECTORY:
        return "the unbiased trajectories are too few or too short to test one on. Simulate for longer."
    in_state = data.states[data.microstates]
    settled = np.flatnonzero(in_state >= 0)
    last_seen = in_state[settled[np.diff(data.owners[settled], append=-1) != 0]]
    # A state that was not seen to be left may hold any share of the population.
    traps = [
        state
        for state in np.flatnonzero(~linked).tolist()
        if state in last_seen or not 0 < np.mean(in_state == state) < PASSING_VISIT
    ]
    if traps or linked.sum() < 2:
        apart = traps or np.flatnonzero(~linked).tolist()
        return (
            f"unbiased dynamics has not linked {_named('state', apart)} with the rest in both directions. "
            "Simulate for longer, with segments that start on the way between them."
        )
    return None


def _assembled(
    n_states: int,
    populations: dict[int, Estimate | None],
    times: dict[tuple[int, int], Estimate | None],
    barriers: dict[tuple[int, int], Estimate | None],
    doubts: list[str],
) -> Estimates:
    return Estimates(
        populations=[populations.get(state) for state in range(n_states)],
        passages=[
            Passage(source=i, target=j, mfpt_ps=times.get((i, j)), barrier_kt=barriers.get((i, j)))
            for i, j in permutations(range(n_states), 2)
        ],
        doubts=doubts,
    )


def _named(noun: str, names: Sequence[object]) -> str:
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(map(str, names))}"


def _doubts(
    odds: dict[int, Verdict], times: dict[tuple[int, int], Verdict], heights: dict[tuple[int, int], Verdict]
) -> list[str]:
    """One sentence for each reason."""
    withheld: dict[Doubt, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for state, verdict in odds.items():
        if verdict.doubt:
            withheld[verdict.doubt]["the population of state"].append(state)
    for noun, verdicts in (("the passage time", times), ("the barrier", heights)):
        for (i, j), verdict in verdicts.items():
            if verdict.doubt:
                withheld[verdict.doubt][noun].append(f"{i} → {j}")
    return [
        f"The Markov model does not give {' or '.join(_named(*each) for each in nouns.items())}: {doubt.value}."
        for doubt, nouns in withheld.items()
    ]


def _frame_weights(result: FitResult, ladder: Ladder) -> np.ndarray:
    """A pair's weight is that of the whole path between its ends."""
    weighted, data = ladder.chosen.model.reweighting, ladder.data
    path = np.arange(ladder.chosen.model.lag * data.stride + 1)
    frames = data.frames[weighted.pairs.starts][:, None] + path
    weights = np.bincount(frames.ravel(), np.repeat(weighted.weights, len(path)), len(result.trajectories))
    return weights / weights.sum()


def _lineages(result: FitResult, data: MarkovData, groups: Groups) -> np.ndarray:
    """A frame that the model passed over goes with the one before it, and a trajectory by itself."""
    owners = result.trajectories.owners
    before = np.maximum(np.searchsorted(data.frames, np.arange(len(owners)), side="right") - 1, 0)
    lineages = groups.lineages[data.blocks[before]]
    return np.where(data.owners[before] == owners, lineages, groups.lineages.max() + 1 + owners)
