"""A *survey*: all that shots and flat walkers have learned under one chart. It lasts as long as the states do."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from tsdar.chart import Chart
from tsdar.estimates import Ensemble, Estimates, ensemble_room
from tsdar.flat_walkers import WALKERS_PER_TEAM, Guide, Stint
from tsdar.pieces import FrameId
from tsdar.records import Record
from tsdar.results import Method
from tsdar.scouting import trim
from tsdar.state_links import Pair, first_apart
from tsdar.trained_model import TrainedModel
from tsdar.verification import Trial, better_tested
from tsdar.walker_estimates import Measurement, estimate
from tsdar.walker_records import NEGLIGIBLE

FEWEST_MOVE_STEPS = 15  # fresh velocities cost as much as a few steps, and too many of them add heat
SLOW_SHOT = 0.75  # of a segment. A transition path is two shots long.
RESOLVING_FRAMES = 10  # in a shot, from which segments show a barrier well enough for a Markov model
CHECKS_PER_SHOT = 25
FEWEST_MOVES, FEWEST_SHOTS = 60_000, 600  # below which flat walkers seldom pass their checks
WANTED_SHOTS = 20_000  # one-way. With these, the walkers' own error is the larger.
SHOOTING_SHARES = (0.1, 0.25)
FEWEST_SWEEPS = 100  # in a task
MARGIN_SHOTS = 30  # set aside in each, so that a screen that has begun can end
FEWEST_OFFERED, MOST_OFFERED, LIGHTEST = 8, 2000, 0.05
MOST_SETBACKS = 2
STINTS_TO_CONNECT = 5  # of each team
SCOUTING_STINTS = (3, 9)  # of each team: at least, and at most
BURN_IN = 0.15
ESTIMATE_GROWTH = 1.3
BARRIER_WEIGHT = 1e-6  # screened frames keep their weights among themselves, but are not counted twice


class Pilot(BaseModel, frozen=True):
    """How a few shots behaved, in steps. They were cut off at the length of a segment."""

    shot_steps: float
    move_steps: int
    slow: bool  # whether transition paths are well longer than a segment

    @classmethod
    def of(cls, lengths: Sequence[int], moves: Sequence[int], segment_steps: int) -> "Pilot":
        typical = float(np.median(lengths)) if lengths else segment_steps
        return cls(
            shot_steps=max(typical, float(np.mean(lengths)) if lengths else 0),
            move_steps=max(FEWEST_MOVE_STEPS, round(float(np.median(moves))) if moves else 0),
            slow=typical >= segment_steps * SLOW_SHOT,
        )

    @property
    def check_steps(self) -> int:
        return max(self.move_steps, round(self.shot_steps / CHECKS_PER_SHOT))

    @property
    def fewest_walking_steps(self) -> float:
        return FEWEST_MOVES * self.move_steps + FEWEST_SHOTS * self.shot_steps

    @property
    def shortest_stint(self) -> int:
        return FEWEST_SWEEPS * WALKERS_PER_TEAM * self.move_steps

    def shooting_share(self, steps: float) -> float:
        return float(np.clip(WANTED_SHOTS * self.shot_steps / steps, *SHOOTING_SHARES))


class Cost(BaseModel):
    shots: int = 0
    steps: int = 0

    def add(self, shots: int, steps: int) -> None:
        self.shots, self.steps = self.shots + shots, self.steps + steps

    def per_shot(self, guess: float) -> float:
        return (self.steps + 4 * guess) / (self.shots + 4)


class ExamplePath(BaseModel, frozen=True):
    segment: int
    pair: Pair
    duration_ps: float


class Survey(Record):
    model_config = ConfigDict(frozen=False)

    round: int  # that drew its first chart
    cores: str  # names the present one
    first_segment: int
    chart: Chart
    spent: dict[str, int]  # frame intervals by job, those under way and of earlier surveys included
    spent_before: dict[str, int]
    failed_tasks: int = 0  # in a row
    resting_until: int = 0  # planned frames: after several failures, only sampling goes on for a while

    piloted: bool = False  # or being so
    pilot: Pilot | None = None

    pairs: list[Pair]  # that are to be verified
    trials: list[Trial] = []
    inherited: list[Trial] = []  # from earlier surveys, between states that have not changed
    offered: list[Trial] = []  # by flat walkers
    in_flight: list[FrameId] = []
    costs: list[Cost]  # of verifying each of the chart's pairs

    scouting: bool = True  # until the chart has been trimmed
    teams: int = 0
    idle_teams: list[int] = []  # in the order of their return
    started_teams: list[int] = []
    stints: list[int] = []  # their segments, in order
    counts: np.ndarray
    passages: np.ndarray
    walkers_shots: Cost = Cost()
    paths: list[ExamplePath] = []
    estimated_stints: int = 0
    estimates: Estimates | None = None
    history: list[tuple[float, Estimates]] = []  # by simulated time, in ps
    setbacks: int = 0  # estimates in a row that showed a slow motion, or no way between two states
    attention: list[float] | None = None  # for each of the chart's pairs

    @classmethod
    def begin(cls, chart: Chart, round: int, first_segment: int, spent: dict[str, int]) -> "Survey":
        return cls(
            chart=chart,
            round=round,
            cores=str(round),
            first_segment=first_segment,
            spent=spent,
            costs=[Cost() for _ in chart.pairs],
            counts=np.zeros((chart.n_bins, chart.n_bins)),
            passages=np.zeros((chart.n_states, chart.n_states)),
            spent_before=dict(spent),
            pairs=chart.pairs,
        )

    def method(self, steps: float, steps_per_frame: int) -> Method | None:
        """How to measure, given so many steps to do it with. None if no way can use them."""
        if self.pilot is None:
            return None
        if self.pilot.slow or self.walkers_gave_up:
            return "Markov model"
        if self.teams:
            margin = MARGIN_SHOTS * self.walkers_shots.per_shot(self.pilot.shot_steps)
            return "flat walkers" if steps > self.pilot.shortest_stint + margin else None
        if steps > self.pilot.fewest_walking_steps:
            return "flat walkers"
        return "Markov model" if self.longest_shot_steps >= RESOLVING_FRAMES * steps_per_frame else None

    @property
    def walkers_gave_up(self) -> bool:
        return self.setbacks >= MOST_SETBACKS

    @property
    def longest_shot_steps(self) -> float:
        """The mean, on the barrier where that is longest."""
        assert self.pilot is not None
        return max(cost.per_shot(self.pilot.shot_steps) for cost in self.costs)

    def used(self, job: str) -> int:
        """A survey that replaces another has the jobs' shares anew, as far as the budget goes."""
        return self.spent[job] - self.spent_before[job]

    @property
    def weighed(self) -> bool:
        """Whether the walkers' weights have passed their checks, but perhaps for states that hold next to nothing."""
        known = self.estimates.populations if self.estimates else []
        return sum(population.value for population in known if population) > 1 - NEGLIGIBLE

    def offers(self, pair: Pair) -> list[Trial]:
        """None while they are too few for a draw by their weights to mean anything."""
        offered = [trial for trial in self.offered if trial.pair == pair]
        weights = np.array([trial.weight for trial in offered], float)
        # Drawing the pool dry would bring up frames that equilibrium all but never visits.
        least = LIGHTEST * (weights @ weights) / (weights.sum() + 1e-300)
        offered = [trial for trial, weight in zip(offered, weights, strict=True) if weight > least]
        return offered if len(offered) >= FEWEST_OFFERED else []

    def tried(self, pair: Pair) -> list[Trial]:
        return [trial for trial in self.trials if trial.pair == pair]

    def bequest(self, model: TrainedModel | None) -> list[Trial]:
        """What still holds under a later model: frames between two states that are unchanged, and still neighbours."""
        if model is None or model.features != self.chart.model.features:
            return []
        heirs = model.score(self.chart.bottoms).states.tolist()
        unchanged = {state for state, heir in enumerate(heirs) if heir == state and heirs.count(heir) == 1}
        tested = better_tested([trial for trial in self.trials if not trial.asked], self.inherited)
        return [trial for pair in model.pairs if unchanged.issuperset(pair) for trial in tested.get(pair, [])]

    def absorb(self, stint: Stint) -> None:
        self.stints.append(stint.segment)
        self.counts = self.counts + stint.counts(self.chart.n_bins)
        np.add.at(self.passages, tuple(stint.passages[:, 1:].T), 1)

    def scout(self, stints: Sequence[Stint]) -> bool:
        """Trim the chart from these, if they suffice. Walkers stay where they are, but count afresh."""
        chart = trim(self.chart, self.counts, stints)
        self.scouting = chart is None and len(self.stints) < SCOUTING_STINTS[1] * self.teams
        if chart is None:
            return False
        self.costs = [self.costs[self.chart.pairs.index(pair)] for pair in chart.pairs]
        self.pairs = [pair for pair in self.pairs if pair in chart.pairs]
        self.chart, self.cores, self.stints = chart, f"{self.round}.{self.stints[-1]}", []
        self.counts, self.passages = np.zeros((chart.n_bins, chart.n_bins)), np.zeros_like(self.passages)
        return True

    @property
    def scouting_due(self) -> bool:
        return self.scouting and len(self.stints) >= SCOUTING_STINTS[0] * self.teams

    @property
    def settled_stints(self) -> list[int]:
        """Those after the burn-in."""
        return self.stints[max(self.teams, round(BURN_IN * len(self.stints))) :]

    @property
    def estimate_due(self) -> bool:
        return not self.scouting and len(self.stints) >= max(
            ESTIMATE_GROWTH * self.estimated_stints, 3 * self.teams
        )

    def update_estimates(self, settled: Sequence[Stint], timestep_ps: float) -> Ensemble | None:
        """Also returns the frames with their Boltzmann weights, if those passed their checks."""
        assert self.pilot is not None
        found = estimate(self.chart, settled, self.pilot.check_steps * timestep_ps)
        self.estimated_stints, self.estimates = len(self.stints), found.estimates
        apart = len(self.stints) > STINTS_TO_CONNECT * self.teams and first_apart(self.passages > 0)
        self.setbacks = self.setbacks + 1 if found.slow_motion or apart else 0
        self.attention = Guide.of(self.chart, self.counts, self.passages).attention.tolist()
        ensemble, crossings = self._ensemble(settled, found)
        assert ensemble.weights is not None
        rows = np.flatnonzero((ensemble.on_barrier[:, 0] >= 0) & (ensemble.weights > 0))
        self._offer(ensemble, rows, crossings)
        return _thinned(ensemble) if self.weighed else None

    def _ensemble(self, stints: Sequence[Stint], found: Measurement) -> tuple[Ensemble, np.ndarray]:
        """Every kept frame; and for each, a name that frames of one arrival at a barrier share."""
        sizes = [len(stint.kept) for stint in stints]
        kept, screens = (
            np.concatenate([getattr(stint, name) for stint in stints]) for name in ("kept", "screens")
        )
        firsts = np.repeat(np.cumsum([0, *sizes[:-1]]), [len(stint.screens) for stint in stints])
        passed = screens[:, 4] >= 0
        rows = (firsts + screens[:, 4])[passed]
        weights, on_barrier = found.frame_weights.copy(), np.full((len(kept), 2), -1)
        weights[rows], on_barrier[rows] = BARRIER_WEIGHT * found.screen_weights[passed], screens[passed, 2:4]
        ensemble = Ensemble(
            ids=np.concatenate(
                [[(stint.segment, row) for row in range(len(stint.kept))] for stint in stints]
            ),
            features=np.concatenate([stint.features for stint in stints]),
            states=self.chart.state_of_bin[kept[:, 1]],
            on_barrier=on_barrier,
            lineages=kept[:, 0],
            weights=weights / weights.sum(),
        )
        return ensemble, np.column_stack([-1 - kept[:, 0], kept[:, 2]])

    def _offer(self, ensemble: Ensemble, rows: np.ndarray, crossings: np.ndarray) -> None:
        assert ensemble.weights is not None
        self.offered = []
        if len(rows := rows[-MOST_OFFERED:]):
            components = self.chart.model.components(ensemble.features[rows])
            scores = self.chart.model.score_components(components).ood
            self.offered = [
                Trial(
                    frame=tuple(ensemble.ids[row].tolist()),
                    pair=tuple(ensemble.on_barrier[row].tolist()),
                    components=components[index],
                    ood_score=scores[index],
                    crossing=tuple(crossings[row].tolist()),
                    weight=ensemble.weights[row],
                )
                for index, row in enumerate(rows)
            ]


def _thinned(ensemble: Ensemble) -> Ensemble:
    """Evenly, and the barriers' frames apart from the rest."""
    assert ensemble.weights is not None
    room = ensemble_room(ensemble.features.shape[1])
    rng, keep = np.random.default_rng(0), np.zeros(len(ensemble.ids), bool)
    on_barrier = ensemble.on_barrier[:, 0] >= 0
    for group, share in ((on_barrier, 0.1), (~on_barrier, 0.9)):
        keep |= group & (rng.random(len(keep)) < share * room / max(group.sum(), 1))
    columns = {name: column[keep] for name, column in ensemble}
    return Ensemble(**columns | {"weights": columns["weights"] / columns["weights"].sum()})
