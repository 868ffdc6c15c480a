"""One round's analysis: sample, train, and score the frontier."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from tsdar.errors import InputError, TooLittleData
from tsdar.features import Dihedrals, FeatureSet
from tsdar.findings import Analysis, Findings, FoundFrame, FoundTransitionState, Overview, TrainingSettings
from tsdar.fit_result import FitResult
from tsdar.fitting import fit
from tsdar.frontier import Frontier
from tsdar.microstates import Microstates
from tsdar.pieces import FrameId, Piece, Stretch, best_spacing, stratified_sample, stretches

REPORTED_FRAMES = 20  # per transition state
RANKED_FRAMES = 300  # of which the reported ones are the best that are distinct
NEIGHBOUR_FRAMES = 10  # frames of one segment that are closer than this are not distinct
OVERVIEW_FRAMES = 4000
LATEST_WALKS = 500  # whose frames help to size the microstates


def analyse(
    new: Iterable[Piece], kept: Iterable[Piece], previous: Frontier | None, settings: TrainingSettings
) -> tuple[Analysis, list[Piece]]:
    """`new` is all that has arrived since the previous round, and `kept` is that round's sample.

    `new` is read twice, and need not fit in memory. Also returns the sample, for the next round to keep.
    """
    rng = np.random.default_rng(settings.random_seed)
    strata_of = previous.microstates.assign if previous else lambda starts: np.zeros(len(starts))
    walked: deque[np.ndarray] = deque(maxlen=LATEST_WALKS)
    pieces = stratified_sample(chain(kept, _dynamics(new, walked)), settings.max_frames, strata_of, rng)
    spacing = best_spacing(pieces, settings.lag)
    sample = stretches(pieces, spacing)
    trajectories = [stretch.features() for stretch in sample]

    result, notes = _train(trajectories, spacing, previous, settings, int(rng.integers(2**31)))
    notes += _spacing_notes(pieces, spacing)
    saved_model = dataclasses.replace(result.model, features=settings.features).to_bytes() if result else None

    microstates = Microstates.fit([*trajectories, *walked], result.lag if result else 1)
    frontier = Frontier(microstates=microstates, saved_model=saved_model)
    frontier = (frontier.inherit(previous) if previous else frontier).absorb(new)

    findings = (
        _findings(result, sample, frontier.microstates, spacing, notes) if result else Findings(notes=notes)
    )
    overview = _overview(frontier, trajectories, settings.features, rng)
    keys = [piece.key for piece in pieces]
    return Analysis(frontier=frontier, findings=findings, overview=overview, sample=keys), pieces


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


def _findings(
    result: FitResult, sample: list[Stretch], microstates: Microstates, spacing: int, notes: list[str]
) -> Findings:
    def found(trajectory: int, row: int) -> FoundFrame:
        (segment, frame), whole = sample[trajectory].frame(row)
        score = float(result.ood_scores[trajectory][row])
        return FoundFrame(segment=segment, frame=frame, ood_score=score, whole=whole)

    def at_the_passes(rows: np.ndarray) -> list[FoundFrame]:
        features = {trajectory: sample[trajectory].features() for trajectory in set(rows[:, 0].tolist())}
        points = np.stack([features[trajectory][row] for trajectory, row in rows.tolist()])
        # A walker that stands still leaves the same structure under several frame numbers.
        firsts = np.sort(np.unique(points, axis=0, return_index=True)[1])
        low = microstates.low_lying(microstates.assign(points[firsts]))
        return [found(*row) for row in rows[firsts[low]].tolist()]

    return Findings(
        vamp2=result.vamp2,
        vamp2_curve=result.vamp2_curve,
        dispersion_curve=result.dispersion_curve,
        lag=result.lag * spacing,
        notes=[*notes, *result.notes],
        states=[found(*row) for row in result.representatives().tolist()],
        transition_states=[
            FoundTransitionState(between=pair, frames=_distinct(at_the_passes(rows)))
            for pair, rows in result.transition_states(count=RANKED_FRAMES).items()
            if len(rows)
        ],
    )


def _distinct(ranked: list[FoundFrame]) -> list[FoundFrame]:
    """The best frames that are not neighbours in time; with their solvent, if any of them has it."""
    reported: list[FoundFrame] = []
    taken: list[FrameId] = []
    for found in [found for found in ranked if found.whole] or ranked:
        if not any(
            found.segment == segment and abs(found.frame - frame) < NEIGHBOUR_FRAMES
            for segment, frame in taken
        ):
            reported.append(found)
            taken.append((found.segment, found.frame))
    return reported[:REPORTED_FRAMES]


def _overview(
    frontier: Frontier,
    trajectories: list[np.ndarray],
    definition: FeatureSet | None,
    rng: np.random.Generator,
) -> Overview:
    share = OVERVIEW_FRAMES / sum(map(len, trajectories))
    shown = [frames[rng.random(len(frames)) < share] for frames in trajectories]
    if (pool := frontier.candidates) is not None:
        shown.append(pool.features)
    features = np.concatenate(shown)

    match definition.groups if definition else []:
        case [Dihedrals(labels=[_, _] as angles)]:
            coordinates = np.degrees(np.arctan2(features[:, ::2], features[:, 1::2]))
            names = [f"{angle} (°)" for angle in angles]
        case _ if features.shape[1] <= 2:
            coordinates, names = features, definition.names if definition else ["feature 1", "feature 2"]
        case _:
            coordinates = frontier.microstates.project(features)[:, :2]
            names = ["slow component 1", "slow component 2"]
    scores = frontier.model.score(features) if frontier.model else None
    return Overview(
        coordinates=coordinates,
        names=names,
        ood=scores.ood if scores else np.zeros(len(features)),
        embeddings=scores.embeddings if scores else None,
    )
