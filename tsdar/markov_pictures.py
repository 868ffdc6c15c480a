"""What is drawn of a Markov model: implied timescales, the Chapman–Kolmogorov test, and profiles."""

import numpy as np

from tsdar.core_kinetics import TOP
from tsdar.markov_checks import Verdict
from tsdar.markov_errors import Groups, coverage_factor
from tsdar.markov_ladder import Ladder
from tsdar.results import Estimate, MarkovChecks, Profile
from tsdar.reweighting import Measured, progress_along

WIDEST_DRAWN = np.log(100)  # half of an interval, in the logarithm
PROFILE_BINS = 12  # on either side of the top


def model_checks(ladder: Ladder, frame_ps: float) -> MarkovChecks:
    tests = ladder.chapman_kolmogorov
    size, states = len(ladder.states), range(ladder.data.n_states)
    processes = min(size, *(len(model.timescales) for model in ladder.models))
    by_lag = [_intervals(model.log_timescales(processes), ladder.groups, frame_ps) for model in ladder.models]
    observed = [_intervals(seen, ladder.groups, most=1) for *_, seen in tests]
    places = {(i, j): a * size + b for a, i in enumerate(ladder.states) for b, j in enumerate(ladder.states)}
    return MarkovChecks(
        lag_ps=ladder.chosen.model.lag * frame_ps,
        lags_ps=[model.lag * frame_ps for model in ladder.models],
        timescales_ps=[list(process) for process in zip(*by_lag, strict=True)],
        test_times_ps=[lag * frame_ps for lag, *_ in tests],
        predicted=[
            [[np.exp(logs[places[i, j]]) if (i, j) in places else 0 for _, logs, _ in tests] for j in states]
            for i in states
        ],
        observed=[
            [[seen[places[i, j]] if (i, j) in places else None for seen in observed] for j in states]
            for i in states
        ],
    )


def profile(ladder: Ladder, pair: tuple[int, int], bottoms: np.ndarray) -> Profile:
    """Along the line between its two `bottoms` (points), stretched so that committor ½ lies in the middle."""
    model, weighted = ladder.chosen.model, ladder.chosen.model.reweighting
    along = progress_along(ladder.data.points, *bottoms)
    committor = model.on_frames(model.first_reached(ladder.cores, list(pair)))[:, 1]
    on_top = np.abs(committor - 0.5) < TOP
    middle = weighted.weights @ weighted.at_both_ends(along * on_top)
    middle = np.clip(middle / (weighted.weights @ weighted.at_both_ends(on_top * 1.0)), 0.1, 0.9)

    progress = np.linspace(-1, 1, 2 * PROFILE_BINS + 1)
    places = np.interp(progress, [-1, 0, 1], [0, middle, 1])
    edges = (
        np.append(places, 1 + np.diff(places)[-1]) - np.diff(places)[[0, *range(2 * PROFILE_BINS), -1]] / 2
    )
    members = model.on_frames(model.first_reached(ladder.cores, ladder.states))
    on_route = members[:, [ladder.states.index(state) for state in pair]].sum(axis=1) > 0.5
    inside = (np.digitize(along, edges)[:, None] == 1 + np.arange(len(progress))) & on_route[:, None]
    shares = weighted.at_both_ends(inside.astype(np.float32))
    observations = np.array([ladder.groups.observations(each) for each in weighted.shares_by_block(shares).T])

    logs = weighted.log_means(shares / np.diff(edges))
    energies = logs[[int(logs.values[:PROFILE_BINS].argmax())] * len(progress)] - logs
    errors = coverage_factor(observations) * ladder.groups.error(energies)
    shown = (observations >= 2) & np.isfinite(energies.values + errors)
    return Profile(
        between=pair,
        method="Markov model",
        progress=progress[shown].tolist(),
        free_energy_kt=energies.values[shown].tolist(),
        error_kt=errors[shown].tolist(),
    )


def _intervals(
    measured: Measured, groups: Groups, unit: float = 1, most: float = np.inf
) -> list[Estimate | None]:
    """Statistical intervals alone."""
    return [
        Verdict(value, half, None).reported(lambda x: min(unit * np.exp(x), most))
        if half < WIDEST_DRAWN and np.isfinite(value)
        else None
        for value, half in zip(measured.values, 1.96 * groups.error(measured), strict=True)
    ]
