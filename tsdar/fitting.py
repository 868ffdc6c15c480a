"""TS-DAR from trajectories to transition states, with every setting chosen from the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsdar import sphere
from tsdar.calibration import calibrate
from tsdar.crossings import connected_pairs, find_bottom, find_cores, settled_states
from tsdar.errors import InputError, TooLittleData
from tsdar.fit_result import FitResult
from tsdar.kinetics import Kinetics, choose_lag, count_states, survey
from tsdar.lagged_data import Trajectories, check_whole_number
from tsdar.sampling_plan import plan_sampling
from tsdar.trained_model import TrainedModel, embed, score_embeddings
from tsdar.warm_start import inherited_layers, number_states

PAIRS_PER_STATE = 10


def fit(
    trajectories: Sequence[np.ndarray] | np.ndarray,
    lag: int | None = None,
    n_states: int | None = None,
    random_seed: int = 0,
    *,
    warm_start: TrainedModel | None = None,
    device: str | None = None,
) -> FitResult:
    """Finds the metastable states in (frames, features) arrays, and the transition states between them."""
    data = Trajectories(trajectories)
    rng = np.random.default_rng(check_whole_number("random_seed", random_seed, 0))
    if lag is not None:
        lag = check_whole_number("lag", lag, 1)
    if n_states is not None:
        n_states = check_whole_number("n_states", n_states, 1)
    _check_enough(data, lag or 1, n_states or 1)
    if warm_start is not None and warm_start.n_features != data.n_features:
        raise InputError(
            f"warm_start was trained on {warm_start.n_features} features, and the trajectories have "
            f"{data.n_features}. Leave it out when the features change."
        )
    if lag is None:
        lag, kinetics = choose_lag(data, n_states, rng)
    else:
        kinetics = survey(data, data.pairs(lag), n_states, rng)
    n_states = n_states or count_states(kinetics.markov_model)
    notes: list[str] = []
    if n_states == 1:
        return _one_state(data, lag, kinetics, notes)

    from tsdar.network import choose_device  # one state needs no torch
    from tsdar.training import train

    memberships = number_states(data, kinetics, kinetics.memberships(n_states), warm_start)
    plan = plan_sampling(data, lag, kinetics, memberships, rng)
    start = inherited_layers(data, kinetics, warm_start)
    training = train(kinetics, memberships, plan, start, choose_device(device), rng)

    embeddings = embed(kinetics.components, training.layers)
    expected = memberships.argmax(axis=1)[kinetics.microstates.labels]
    centres = sphere.mean_directions(embeddings, expected, n_states).astype(np.float32)
    scores = score_embeddings(embeddings, centres)
    projection = kinetics.projection
    model = TrainedModel(projection.mean, projection.matrix, training.layers, centres, lag, training.beta)
    settled = settled_states(scores, model.ood_threshold)
    model = replace(model, pairs=connected_pairs(data, scores, settled, kinetics.microstates.labels))
    bottoms, cores = find_cores(projection.kinetic_map(kinetics.components), scores, settled, n_states)
    barriers = {pair: calibrate(data, scores, cores, model, pair) for pair in model.pairs}
    return FitResult(
        model, training.vamp2, notes + training.notes, lag * kinetics.markov_model.timescales,
        training.vamp2_curve, training.dispersion_curve, data, scores, bottoms, barriers,
    )  # fmt: skip


def _check_enough(data: Trajectories, lag: int, n_states: int) -> None:
    found, needed = len(data.pairs(lag)), PAIRS_PER_STATE * n_states
    if found < needed:
        raise TooLittleData(
            f"The trajectories hold {found} time-lagged pairs at a lag of {lag}, and at least {needed} "
            "are needed. Give more or longer trajectories, or use a shorter lag."
        )


def _one_state(data: Trajectories, lag: int, kinetics: Kinetics, notes: list[str]) -> FitResult:
    model = TrainedModel.one_state(data.n_features, lag)
    scores = score_embeddings(np.repeat(model.centres, len(data), axis=0), model.centres)
    bottoms = np.array([find_bottom(kinetics.projection.kinetic_map(kinetics.components))])
    return FitResult(
        model, 1.0, notes, lag * kinetics.markov_model.timescales, [], [], data, scores, bottoms, {}
    )
