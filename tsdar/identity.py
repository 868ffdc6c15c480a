"""States keep their identities from round to round."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tsdar.errors import InputError
from tsdar.fit_result import FitResult
from tsdar.fitting import fit
from tsdar.kinetics import count_states, has_barriers
from tsdar.round_sample import Sample
from tsdar.trained_model import TrainedModel

# A state needs twice this gap in timescales to be found, so one on the border does not flicker.
KEEPING_GAP = 2.0
SLOW_LAGS = (
    10  # a state behind a barrier that lasts this long is kept, even where frames on the walls fill its gap
)
HOLDING_LAGS = 5
FEWEST_KNOWN_FRAMES = 20


def keeping_identities(
    result: FitResult,
    sample: Sample,
    model: TrainedModel | None,
    bottoms: np.ndarray,
    measured_from: int | None,
    random_seed: int,
) -> FitResult:
    """A round's first fit, or a second one that holds the states of the last round's `model` and `bottoms`."""
    since = measured_from or 0

    def was_known(state: int) -> int:
        visits = zip(result.states, sample.stretches, strict=True)
        return sum(
            int((states == state).sum()) for states, stretch in visits if stretch.pieces[0].segment < since
        )

    if model and not since and (holding := holding_states(model, sample.trajectories, result.lag)).any():
        bottoms = bottoms[holding]
    count = number_to_keep(result, bottoms, was_known if since else None)
    if count != result.n_states or (since and not result.model.keeps_the_states(bottoms)):
        with suppress(InputError):  # the data no longer holds that many
            kept = fit(sample.trajectories, result.lag, count, random_seed, warm_start=model)
            # Something slower, such as a high plateau, may have taken an old state's place.
            if not since and _merges(kept, bottoms) and _lasts_behind_barriers(result, count + 1):
                with suppress(InputError):
                    more = fit(sample.trajectories, result.lag, count + 1, random_seed, warm_start=model)
                    kept = kept if _merges(more, bottoms) else more
            said = f"The states of the last round were kept: this round's data alone would give {result.n_states}."
            return replace(kept, notes=[said, *kept.notes])
    return result


def number_to_keep(result: FitResult, bottoms: np.ndarray, was_known: Callable[[int], int] | None) -> int:
    """How many states a round should have, given the `bottoms` of the last round's and its own first fit.

    A state that the fit lost is kept while it is still slow to leave, which a small or unconnected one is.
    While states are being measured, `was_known` counts a state's frames from before that began. Then none is
    lost, and one is added only if it lies in new territory: a known state is not split.
    """
    heirs = set(result.model.score(bottoms).states.tolist())
    new = [state for state in range(result.n_states) if state not in heirs]
    if was_known:
        return len(bottoms) + sum(was_known(state) < FEWEST_KNOWN_FRAMES for state in new)
    timescales = np.maximum(np.append(result.timescales, np.zeros(len(bottoms) + len(new))), result.lag / 2)
    for count in range(len(bottoms) + len(new), result.n_states, -1):
        if timescales[count - 2] >= KEEPING_GAP * max(timescales[count - 1], result.lag):
            return count
        if _lasts_behind_barriers(result, count):
            return count
    return result.n_states


def _lasts_behind_barriers(result: FitResult, count: int) -> bool:
    """Whether so many states would all be slow to leave, and not only by diffusion along one basin."""
    slow = np.count_nonzero(result.timescales >= SLOW_LAGS * result.lag)
    return count - 1 <= int(slow) and has_barriers(result.markov_model, count)


def are_basins(result: FitResult) -> bool:
    """Whether states whose number was asked for are more than parts of one basin."""
    count, model = result.n_states, result.markov_model
    if count_states(model, result.lag) >= count:
        return True
    slow, fast = np.append(result.timescales, np.zeros(count))[count - 2 : count]
    return bool(slow >= KEEPING_GAP * fast) and has_barriers(model, count)


def _merges(result: FitResult, bottoms: np.ndarray) -> bool:
    return len(set(result.model.score(bottoms).states.tolist())) < len(bottoms)


def holding_states(model: TrainedModel, trajectories: Sequence[np.ndarray], lag: int) -> np.ndarray:
    """Which states keep most of their frames for a few lags. A place on a wall does not, however slow it looks."""
    states = np.split(
        model.score(np.concatenate(trajectories)).states, np.cumsum([len(x) for x in trajectories])
    )
    now = np.concatenate([each[: -HOLDING_LAGS * lag] for each in states])
    later = np.concatenate([each[HOLDING_LAGS * lag :] for each in states])
    return 2 * np.bincount(now, now == later, model.n_states) >= np.bincount(now, minlength=model.n_states)
