"""One round's analysis: sample, train, and score the frontier."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from tsdar.chart import FRAMES_PER_ROUTE, Chart, Pair
from tsdar.errors import InputError, TooLittleData
from tsdar.findings import Analysis, Findings, FoundFrame, FoundTransitionState, TrainingSettings
from tsdar.fit_result import FitResult
from tsdar.fitting import fit
from tsdar.frontier import Frontier, rank_within
from tsdar.identity import holding_states, keeps_the_states, number_to_keep
from tsdar.markov_estimates import MarkovEstimates
from tsdar.markov_round import measure_sample
from tsdar.microstates import Microstates
from tsdar.pieces import Piece, Stretch, best_spacing, stratified_sample, stretches
from tsdar.verification import apart_in_time

REPORTED_FRAMES = 20  # per transition state
RANKED_FRAMES = 300  # of which the reported ones are the best that are distinct
LATEST_WALKS = 500  # whose frames help to size the microstates


def analyse(
    new: Iterable[Piece], kept: Iterable[Piece], earlier: Analysis | None, settings: TrainingSettings
) -> tuple[Analysis, list[Piece]]:
    """`new` is all that has arrived since the previous round, and `kept` is that round's sample.

    `new` is read twice, and need not fit in memory. Also returns the sample, for the next round to keep.
    """
    rng = np.random.default_rng(settings.random_seed)
    previous = earlier.frontier if earlier else None
    strata_of = previous.microstates.assign if previous else lambda starts: np.zeros(len(starts))
    walked: deque[np.ndarray] = deque(maxlen=LATEST_WALKS)
    pieces = stratified_sample(chain(kept, _dynamics(new, walked)), settings.max_frames, strata_of, rng)
    spacing = best_spacing(pieces, settings.lag)
    sample = stretches(pieces, spacing)
    trajectories = [stretch.features() for stretch in sample]

    result, notes = _train(trajectories, spacing, previous, settings, int(rng.integers(2**31)))
    held = None  # the last round, if its model must serve again
    if result and earlier and earlier.bottoms is not None:
        if settings.n_states is None:
            result = _keeping_identities(
                result, trajectories, sample, earlier, settings, int(rng.integers(2**31))
            )
        if settings.measured_from and not keeps_the_states(result, earlier.bottoms):
            result, held = None, earlier
    notes += _spacing_notes(pieces, spacing)
    saved_model = dataclasses.replace(result.model, features=settings.features).to_bytes() if result else None

    saved_model = held.frontier.saved_model if held else saved_model

    microstates = Microstates.fit([*trajectories, *walked], result.lag if result else 1)
    frontier = Frontier(microstates=microstates, saved_model=saved_model)
    frontier = (frontier.inherit(previous) if previous else frontier).absorb(new)

    findings, bottoms, chart, ensemble = Findings(notes=notes), None, None, None
    if result:
        passes = _passes(result, trajectories, frontier.microstates)
        bottoms = _features_at(trajectories, result.representatives())
        chart = _chart(frontier, trajectories, bottoms, passes)
        interval_ps = spacing * settings.frame_interval_ps
        markov, ensemble = measure_sample(result, sample, settings.ancestry, interval_ps, rng)
        findings = _findings(result, markov, sample, passes, spacing, notes)
    keys = [piece.key for piece in pieces]
    if held:
        said = (
            "This round's training merged states that are being measured, so the last round's model was kept."
        )
        findings = held.findings.model_copy(
            update={"notes": list(dict.fromkeys([said, *held.findings.notes]))}
        )
        return held.model_copy(update={"frontier": frontier, "findings": findings, "sample": keys}), pieces
    analysis = Analysis(
        frontier=frontier,
        findings=findings,
        sample=keys,
        bottoms=bottoms,
        chart=chart,
        ensemble=ensemble,
    )
    return analysis, pieces


def _dynamics(pieces: Iterable[Piece], walked: deque[np.ndarray]) -> Iterator[Piece]:
    """The pieces that can be trained on. Walkers' features are set aside."""
    for piece in pieces:
        if piece.walker:
            walked.append(piece.features)
        else:
            yield piece


def _spacing_notes(pieces: list[Piece], spacing: int) -> list[str]:
    notes = []
    if spacing > 1:
        notes.append(f"To match imported frames, training counts {spacing} frame intervals as one frame.")
    if coarse := sorted({piece.segment for piece in pieces if spacing % piece.spacing}):
        listed = ", ".join(map(str, coarse[:20]))
        notes.append(
            f"Imported segments whose frames are too far apart were scored, but not trained on: {listed}."
        )
    return notes


def _train(
    trajectories: list[np.ndarray],
    spacing: int,
    previous: Frontier | None,
    settings: TrainingSettings,
    random_seed: int,
) -> tuple[FitResult | None, list[str]]:
    """A young campaign cannot yet give all that was asked of it. It settles for less, and says so."""
    lag = settings.lag and settings.lag // spacing
    notes: list[str] = []
    for n_states in dict.fromkeys([settings.n_states, None]):
        try:
            warm_start = previous.model if previous else None
            return fit(trajectories, lag, n_states, random_seed, warm_start=warm_start), notes
        except InputError as refusal:
            if settings.insist or not (n_states or isinstance(refusal, TooLittleData)):
                raise
            notes.append(
                f"model.n_states was not met. {refusal}" if n_states else f"No states yet. {refusal}"
            )
    return None, notes


def _keeping_identities(
    result: FitResult,
    trajectories: list[np.ndarray],
    sample: list[Stretch],
    earlier: Analysis,
    settings: TrainingSettings,
    random_seed: int,
) -> FitResult:
    assert earlier.bottoms is not None

    def was_known(state: int) -> int:
        early = (
            s for s, stretch in zip(result.states, sample, strict=True) if stretch.pieces[0].segment < since
        )
        return sum(int((states == state).sum()) for states in early)

    since = settings.measured_from or 0
    bottoms, model = earlier.bottoms, earlier.frontier.model
    if model and not since and (holding := holding_states(model, trajectories, result.lag)).any():
        bottoms = bottoms[holding]
    count = number_to_keep(result, bottoms, was_known if since else None)
    if count != result.n_states or (since and not keeps_the_states(result, earlier.bottoms)):
        with suppress(InputError):  # the data no longer holds that many
            kept = fit(trajectories, result.lag, count, random_seed, warm_start=earlier.frontier.model)
            said = f"The states of the last round were kept: this round's data alone would give {result.n_states}."
            return dataclasses.replace(kept, notes=[said, *kept.notes])
    return result


def _features_at(trajectories: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.stack([trajectories[trajectory][row] for trajectory, row in rows.tolist()])


def _passes(
    result: FitResult, trajectories: list[np.ndarray], microstates: Microstates
) -> dict[Pair, np.ndarray]:
    """For each pair, rows of (trajectory, frame) on the low parts of its ridge, best first."""
    passes = {}
    for pair, rows in result.transition_states(count=RANKED_FRAMES).items():
        if len(rows):
            points = _features_at(trajectories, rows)
            # A walker that stands still leaves the same structure under several frame numbers.
            firsts = np.sort(np.unique(points, axis=0, return_index=True)[1])
            passes[pair] = rows[firsts[microstates.low_lying(microstates.assign(points[firsts]))]]
    return passes


def _findings(
    result: FitResult,
    markov: MarkovEstimates,
    sample: list[Stretch],
    passes: dict[Pair, np.ndarray],
    spacing: int,
    notes: list[str],
) -> Findings:
    scores = result.ood_scores

    def found(trajectory: int, row: int) -> FoundFrame:
        (segment, frame), whole = sample[trajectory].frame(row)
        return FoundFrame(segment=segment, frame=frame, ood_score=float(scores[trajectory][row]), whole=whole)

    return Findings(
        vamp2=result.vamp2,
        vamp2_curve=result.vamp2_curve,
        dispersion_curve=result.dispersion_curve,
        lag=result.lag * spacing,
        notes=[*notes, *result.notes],
        estimates=markov.estimates,
        states=[found(*row) for row in markov.bottoms.tolist()],
        transition_states=[
            FoundTransitionState(between=pair, frames=_distinct([found(*row) for row in rows.tolist()]))
            for pair, rows in passes.items()
        ],
    )


def _distinct(ranked: list[FoundFrame]) -> list[FoundFrame]:
    """The best frames that are not neighbours in time; with their solvent, if any of them has it."""
    ranked = [found for found in ranked if found.whole] or ranked
    return [ranked[row] for row in apart_in_time([(f.segment, f.frame) for f in ranked])[:REPORTED_FRAMES]]


def _chart(
    frontier: Frontier, trajectories: list[np.ndarray], bottoms: np.ndarray, passes: dict[Pair, np.ndarray]
) -> Chart | None:
    """Every microstate counts alike, so that a leg ignores all of the room in a basin and along a ridge."""
    model, pool, cells = frontier.model, frontier.candidates, frontier.microstates
    if model is None or frontier.saved_model is None or not passes:
        return None
    ridges = {pair: _features_at(trajectories, rows) for pair, rows in passes.items()}
    for pair in ridges:
        if pool is None:
            break
        rows = pool.between(pair)
        rows = rows[pool.ood[rows] >= model.ood_threshold]
        rows = rows[cells.low_lying(pool.cells[rows])]
        if len(rows) >= FRAMES_PER_ROUTE:
            ridges[pair] = pool.features[
                rows[rank_within(pool.cells[rows], pool.ood[rows]) < FRAMES_PER_ROUTE]
            ]
    return Chart.draw(frontier.saved_model, bottoms, cells.centres[cells.trained_visits > 1], ridges)
