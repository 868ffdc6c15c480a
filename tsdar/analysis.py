"""One round's analysis: sample, train, score the frontier, and measure."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tsdar.chart import FRAMES_PER_ROUTE, Chart
from tsdar.errors import InputError, TooLittleData
from tsdar.findings import Analysis, Findings, FoundFrame, FoundTransitionState, TrainingSettings
from tsdar.fit_result import FitResult
from tsdar.fitting import fit
from tsdar.frontier import Frontier, rank_within
from tsdar.identity import are_basins, keeping_identities
from tsdar.markov_estimates import MarkovEstimates
from tsdar.markov_round import measure_sample
from tsdar.microstates import Microstates
from tsdar.pieces import Piece, apart_in_time
from tsdar.round_sample import Sample
from tsdar.state_links import Pair
from tsdar.trained_model import TrainedModel

REPORTED_FRAMES = 20  # per transition state
RANKED_FRAMES = 300  # of which the reported ones are the best that are distinct


def analyse(
    new: Iterable[Piece], kept: Iterable[Piece], earlier: Analysis | None, settings: TrainingSettings
) -> tuple[Analysis, list[Piece]]:
    """`new` is all that has arrived since the previous round, and `kept` is that round's sample.

    `new` is read twice, and need not fit in memory. Also returns the sample, for the next round to keep.
    """
    rng = np.random.default_rng(settings.random_seed)
    previous = earlier.frontier if earlier else None
    sample = Sample.draw(new, kept, previous, settings, rng)
    result, notes = _train(sample, earlier, settings, rng)
    if result is None:
        frontier = _frontier(new, sample, previous, saved_model=None, lag=1)
        return Analysis(frontier=frontier, findings=Findings(notes=notes), sample=sample.keys), sample.pieces
    if earlier and _merges_measured_states(result, earlier, settings):
        return _with_the_last_model(new, sample, earlier), sample.pieces

    saved_model = replace(result.model, features=settings.features).to_bytes()
    frontier = _frontier(new, sample, previous, saved_model, result.lag)
    passes = _passes(result, sample, frontier.microstates)
    bottoms = sample.features_at(result.representatives())
    interval_ps = sample.spacing * settings.frame_interval_ps
    markov, ensemble = measure_sample(result, sample.stretches, settings.ancestry, interval_ps, rng)
    return Analysis(
        frontier=frontier,
        findings=_findings(result, markov, sample, passes, notes, asked=settings.n_states),
        sample=sample.keys,
        bottoms=bottoms,
        chart=_chart(frontier, sample, bottoms, passes),
        ensemble=ensemble,
    ), sample.pieces


def _train(
    sample: Sample, earlier: Analysis | None, settings: TrainingSettings, rng: np.random.Generator
) -> tuple[FitResult | None, list[str]]:
    model = earlier.frontier.model if earlier else None
    result, notes = _fit_what_it_can(sample, model, settings, int(rng.integers(2**31)))
    if result and earlier and earlier.bottoms is not None and settings.n_states is None:
        random_seed = int(rng.integers(2**31))
        result = keeping_identities(
            result, sample, model, earlier.bottoms, settings.measured_from, random_seed
        )
    return result, notes + sample.notes


def _fit_what_it_can(
    sample: Sample, warm_start: TrainedModel | None, settings: TrainingSettings, random_seed: int
) -> tuple[FitResult | None, list[str]]:
    """A young campaign cannot yet give all that was asked of it. It settles for less, and says so."""
    lag = settings.lag and settings.lag // sample.spacing
    notes: list[str] = []
    for n_states in dict.fromkeys([settings.n_states, None]):
        try:
            return fit(sample.trajectories, lag, n_states, random_seed, warm_start=warm_start), notes
        except InputError as refusal:
            if settings.insist or not (n_states or isinstance(refusal, TooLittleData)):
                raise
            notes.append(
                f"model.n_states was not met. {refusal}" if n_states else f"No states yet. {refusal}"
            )
    return None, notes


def _merges_measured_states(result: FitResult, earlier: Analysis, settings: TrainingSettings) -> bool:
    if not settings.measured_from or earlier.bottoms is None:
        return False
    return not result.model.keeps_the_states(earlier.bottoms)


def _with_the_last_model(new: Iterable[Piece], sample: Sample, earlier: Analysis) -> Analysis:
    last = earlier.frontier
    frontier = _frontier(new, sample, last, last.saved_model, last.model.lag if last.model else 1)
    said = "This round's training merged states that are being measured, so the last round's model was kept."
    notes = list(dict.fromkeys([said, *earlier.findings.notes]))
    findings = earlier.findings.model_copy(update={"notes": notes})
    return earlier.model_copy(update={"frontier": frontier, "findings": findings, "sample": sample.keys})


def _frontier(
    new: Iterable[Piece], sample: Sample, previous: Frontier | None, saved_model: bytes | None, lag: int
) -> Frontier:
    microstates = Microstates.fit([*sample.trajectories, *sample.walked], lag)
    frontier = Frontier(microstates=microstates, saved_model=saved_model)
    return (frontier.inherit(previous) if previous else frontier).absorb(new)


def _passes(result: FitResult, sample: Sample, microstates: Microstates) -> dict[Pair, np.ndarray]:
    """For each pair, rows of (trajectory, frame) on the low parts of its ridge, best first."""
    passes = {}
    for pair, rows in result.transition_states(count=RANKED_FRAMES).items():
        if len(rows):
            points = sample.features_at(rows)
            # A walker that stands still leaves the same structure under several frame numbers.
            firsts = np.sort(np.unique(points, axis=0, return_index=True)[1])
            passes[pair] = rows[firsts[microstates.low_lying(microstates.assign(points[firsts]))]]
    return passes


def _findings(
    result: FitResult,
    markov: MarkovEstimates,
    sample: Sample,
    passes: dict[Pair, np.ndarray],
    notes: list[str],
    asked: int | None,
) -> Findings:
    scores = result.ood_scores

    def found(trajectory: int, row: int) -> FoundFrame:
        (segment, frame), whole = sample.stretches[trajectory].frame(row)
        return FoundFrame(segment=segment, frame=frame, ood_score=float(scores[trajectory][row]), whole=whole)

    return Findings(
        vamp2=result.vamp2,
        vamp2_curve=result.vamp2_curve,
        dispersion_curve=result.dispersion_curve,
        lag=result.lag * sample.spacing,
        notes=[*notes, *result.notes],
        estimates=markov.estimates,
        states=[found(*row) for row in markov.bottoms.tolist()],
        distinct=result.n_states != asked or are_basins(result),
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
    frontier: Frontier, sample: Sample, bottoms: np.ndarray, passes: dict[Pair, np.ndarray]
) -> Chart | None:
    """Every microstate counts alike, so that a leg ignores all of the room in a basin and along a ridge."""
    if frontier.saved_model is None or not passes:
        return None
    ridges = {pair: sample.features_at(rows) for pair, rows in passes.items()}
    if (pool := frontier.candidates) is not None:
        for pair in passes:
            if len(rows := frontier.low_lying(frontier.on_the_ridge(pair))) >= FRAMES_PER_ROUTE:
                best = rank_within(pool.cells[rows], pool.ood[rows]) < FRAMES_PER_ROUTE
                ridges[pair] = pool.features[rows[best]]
    cells = frontier.microstates
    return Chart.draw(frontier.saved_model, bottoms, cells.centres[cells.trained_visits > 1], ridges)
