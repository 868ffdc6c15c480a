"""TS-DAR from trajectories to transition states, with every setting chosen from the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsdar import fit_notes as notes
from tsdar import sphere
from tsdar.calibration import Landscape, calibrate
from tsdar.crossings import connected_pairs, find_bottom, find_cores
from tsdar.errors import InputError, TooLittleData
from tsdar.fit_result import FitResult
from tsdar.kinetics import Kinetics, choose_lag, coarse_kinetics, count_states
from tsdar.lagged_data import Trajectories, check_whole_number
from tsdar.sampling_plan import plan_sampling
from tsdar.trained_model import Encoder, Scores, TrainedModel, score_embeddings
from tsdar.warm_start import inherited_layers, number_states

MAX_STARTS = 3
MIN_AGREEMENT = 0.5  # of a state's frames in the Markov model, that the network must give to that state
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
    """Finds the metastable states in (frames, features) arrays, and the transition states between them.

    `lag` is in frames. It and `n_states` are chosen from the data if left out, and `device` is CUDA if there
    is one. `warm_start` lends its weights and the numbers of its states.
    """
    data = Trajectories(trajectories)
    rng = np.random.default_rng(check_whole_number("random_seed", random_seed, 0))
    if lag is not None:
        lag = check_whole_number("lag", lag, 1)
    if n_states is not None:
        n_states = check_whole_number("n_states", n_states, 1)
    _check_enough(data, lag or 1, n_states or 1)
    if not isinstance(warm_start, TrainedModel | None):
        raise InputError(
            f"warm_start is a {type(warm_start).__name__}. Give a TrainedModel, such as a result's `model`."
        )
    if warm_start is not None and warm_start.n_features != data.n_features:
        raise InputError(
            f"warm_start was trained on {warm_start.n_features} features, and the trajectories have "
            f"{data.n_features}. Leave it out when the features change."
        )

    if lag is None:
        lag, kinetics = choose_lag(data, n_states, rng)
        said = [notes.chosen_lag(lag)]
    else:
        kinetics, said = coarse_kinetics(data, data.pairs(lag), n_states, rng), []
    said += notes.components(data, kinetics)
    count = n_states or count_states(kinetics.markov_model, lag)
    said.append(notes.number_of_states(kinetics.markov_model, lag, count, chosen=n_states is None))

    while count > 1:
        for attempt in range(MAX_STARTS):
            result = _fit_states(data, lag, kinetics, count, warm_start, attempt == 0, device, rng)
            if result is not None:
                return replace(result, notes=said + result.notes)
            said.append(f"A start with {count} states merged two of them, and was dropped.")
        if n_states is not None:
            raise InputError(
                f"The data does not hold {n_states} states: {MAX_STARTS} starts each left one empty. "
                "Ask for fewer states, or leave their number to be chosen."
            )
        count -= 1
        said.append(f"The number of states was lowered to {count}.")
    return _one_state(data, lag, kinetics, said)


def _fit_states(
    data: Trajectories,
    lag: int,
    kinetics: Kinetics,
    n_states: int,
    previous: TrainedModel | None,
    inherit: bool,
    device: str | None,
    rng: np.random.Generator,
) -> FitResult | None:
    """One start. None if it merged or emptied a state."""
    from tsdar.network import choose_device  # here, because an answer of one state needs no torch
    from tsdar.training import train

    memberships = number_states(data, kinetics, kinetics.memberships(n_states), previous)
    plan = plan_sampling(data, lag, kinetics, memberships, rng)
    start, beta = [], None
    if inherit and previous is not None and previous.n_states > 1:
        start, beta = inherited_layers(data, kinetics, previous), previous.beta
    training = train(kinetics, memberships, plan, start, beta, choose_device(device), rng)

    expected = memberships.argmax(axis=1)[kinetics.microstates.labels]
    centres, scores = _find_centres(Encoder(training.layers)(kinetics.components), expected, n_states)
    agreeing = np.bincount(expected, scores.states == expected, n_states)
    if (agreeing <= MIN_AGREEMENT * np.bincount(expected, minlength=n_states)).any():
        return None

    projection = kinetics.projection
    threshold = sphere.ood_threshold(centres)
    pairs = connected_pairs(data, scores, threshold, kinetics.microstates)
    model = TrainedModel(
        projection.mean,
        projection.matrix,
        training.layers,
        centres,
        lag,
        training.beta,
        pairs,
        head=training.head,
    )
    points = projection.kinetic_map(kinetics.components)
    bottoms, cores = find_cores(points, scores, threshold, n_states)
    landscape = Landscape(
        data, scores, centres, points, cores, kinetics.markov_model.flux_between(memberships)
    )
    barriers = {pair: calibrate(landscape, pair) for pair in pairs}
    return FitResult(
        model=model,
        vamp2=training.held_out_vamp2,
        notes=[*notes.training(training, plan), *notes.barriers(barriers, n_states)],
        markov_model=kinetics.markov_model,
        vamp2_curve=[each.vamp2 for each in training.history],
        dispersion_curve=[each.dispersion for each in training.history],
        _data=data,
        _scores=scores,
        _bottoms=bottoms,
        _barriers=barriers,
    )


def _find_centres(embeddings: np.ndarray, states: np.ndarray, n_states: int) -> tuple[np.ndarray, Scores]:
    """The mean direction of each state, first as given and then as the centres themselves divide the frames."""
    for _ in range(2):
        centres = sphere.mean_directions(embeddings, states, n_states).astype(np.float32)
        scores = score_embeddings(embeddings, centres)
        states = scores.states
    return centres, scores


def _check_enough(data: Trajectories, lag: int, n_states: int) -> None:
    found, needed = len(data.pairs(lag)), PAIRS_PER_STATE * n_states
    if found < needed:
        raise TooLittleData(
            f"The trajectories hold {found} time-lagged pairs at a lag of {lag}, and at least {needed} "
            "are needed. Give more or longer trajectories, or use a shorter lag."
        )


def _one_state(data: Trajectories, lag: int, kinetics: Kinetics, said: list[str]) -> FitResult:
    model = TrainedModel.one_state(data.n_features, lag)
    scores = score_embeddings(np.repeat(model.centres, len(data), axis=0), model.centres)
    bottoms = np.array([find_bottom(kinetics.projection.kinetic_map(kinetics.components))])
    return FitResult(model, 1.0, said, kinetics.markov_model, [], [], data, scores, bottoms, {})
