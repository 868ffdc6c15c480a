"""Data sets for Markov models: Brownian dynamics in model potentials, plain and adaptively seeded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tsdar.brownian import equilibrium_points, simulate
from tsdar.fitting import fit
from tsdar.frontier import Frontier
from tsdar.measuring_seeds import along_routes
from tsdar.microstates import Microstates
from tsdar.pieces import Piece
from tsdar.potentials import BROAD, MULLER, TWO_CHANNELS, Potential
from tsdar.round_sample import stretches
from tsdar.seeds import Policy
from tsdar.simple_policies import least_counts

SEGMENT_FRAMES = 50

# Four wells. Which of x = ±1 is the deeper depends on y, which changes about as rarely as x does.
COUPLED = Potential(
    terms=(
        (-7.0, -2.0, 0.0, -2.0, -1.0, -1.0),
        (-4.5, -2.0, 0.0, -2.0, 1.0, -1.0),
        (-4.5, -2.0, 0.0, -2.0, -1.0, 1.0),
        (-7.0, -2.0, 0.0, -2.0, 1.0, 1.0),
        (0.1, 0.6, 0.0, 0.6, 0.0, 0.0),
    ),
    walls=((-2.0, 2.0), (-2.0, 2.0)),
    minima=((-1.0, -1.0), (1.0, 1.0)),
    kT=1.0,
    timestep=2e-3,
    frame_interval=0.02,
)
# Two valleys, side by side in y, that overlap in x. A crossing in x alone is not a change of state.
OFFSET = replace(
    COUPLED,
    terms=((-8.0, -0.5, 0.0, -2.0, -0.8, -1.0), (-7.5, -0.5, 0.0, -2.0, 0.8, 1.0), COUPLED.terms[-1]),
    minima=((-0.8, -1.0), (0.8, 1.0)),
)


@dataclass(frozen=True)
class Case:
    potential: Potential
    run: Callable[["Case", np.random.Generator], list[Piece]]
    features: int = 2  # 1 hides y
    noise: float = 0.0  # added to the features: a fast motion that they mix in
    stride: int = 1
    n_states: int | None = None
    imported: bool = False  # then the seeds are not told, and the data is passed off as equilibrium


def plain(trajectories: int, frames: int, case: Case, rng: np.random.Generator) -> list[Piece]:
    runs = simulate(case.potential, equilibrium_points(case.potential, trajectories, rng), frames, rng)
    return [
        Piece(segment=number, first_frame=0, features=run[:, : case.features], whole=np.ones(frames, bool))
        for number, run in enumerate(runs)
    ]


class Campaign:
    """Segments from one structure, seeded in bundles by the shipped policies."""

    def __init__(self, case: Case, bundle: int, rng: np.random.Generator) -> None:
        self.case, self.bundle, self.rng = case, bundle, rng
        self.pieces: list[Piece] = []
        self.positions: list[np.ndarray] = []
        self.frontier: Frontier | None = None
        self._extend([None] * bundle)

    def sample(self, policy: Policy, bundles: int, train: bool = False) -> None:
        trajectories = [stretch.features() for stretch in stretches(self.pieces, 1)]
        model = fit(trajectories).model.to_bytes() if train else None
        frontier = Frontier(microstates=Microstates.fit(trajectories, 1), saved_model=model)
        self.frontier = frontier.absorb(self.pieces)
        for _ in range(bundles):
            seeds = [(seed.segment, seed.frame) for seed in policy(self.frontier, self.bundle, self.rng)]
            self._extend([seeds[index % len(seeds)] for index in range(self.bundle)])
            self.frontier = self.frontier.absorb(self.pieces[-self.bundle :])

    def _extend(self, parents: list) -> None:
        potential, frames = self.case.potential, SEGMENT_FRAMES
        starts = [self.positions[seed[0]][seed[1]] if seed else potential.minima[0] for seed in parents]
        for parent, run in zip(
            parents, simulate(potential, np.array(starts), frames + 1, self.rng), strict=True
        ):
            seen = run[:, : self.case.features]
            self.pieces.append(
                Piece(
                    segment=len(self.pieces),
                    first_frame=0,
                    features=seen[1:],
                    whole=np.ones(frames, bool),
                    parent=parent,
                    parent_features=seen[0] if parent else None,
                )
            )
            self.positions.append(run[1:])


def by_least_counts(bundles: int, case: Case, rng: np.random.Generator) -> list[Piece]:
    campaign = Campaign(case, 80, rng)
    for _ in range(2):
        campaign.sample(least_counts, bundles // 2)
    return campaign.pieces


def explored_then_measured(bundles: int, case: Case, rng: np.random.Generator) -> list[Piece]:
    campaign = Campaign(case, 32, rng)
    for _ in range(2):
        campaign.sample(least_counts, 10)
    campaign.sample(along_routes, bundles, train=True)
    return campaign.pieces


CASES = {
    "protein-like": Case(BROAD, partial(explored_then_measured, 40)),
    "protein-like, colder": Case(replace(BROAD, kT=0.7), partial(explored_then_measured, 40)),
    "broad, kT 2.2": Case(replace(BROAD, kT=2.2), partial(plain, 8, 12_000)),
    "Müller, kT 0.9": Case(MULLER, partial(plain, 160, 500)),
    "Müller, kT 1.2": Case(replace(MULLER, kT=1.2), partial(plain, 160, 300)),
    "Müller, three states": Case(replace(MULLER, kT=0.75), partial(plain, 200, 500), n_states=3),
    "two channels": Case(TWO_CHANNELS, partial(plain, 60, 1500)),
    "two channels, seeded": Case(replace(TWO_CHANNELS, kT=0.45), partial(explored_then_measured, 30)),
    "least counts, Müller, kT 0.4": Case(
        replace(MULLER, kT=0.4), partial(by_least_counts, 20), imported=True
    ),
    "least counts, broad": Case(BROAD, partial(by_least_counts, 24), imported=True),
    "hidden, coupled": Case(COUPLED, partial(plain, 30, 3000), features=1),
    "hidden, offset": Case(OFFSET, partial(plain, 30, 3000), features=1),
    "hidden, coupled, seeded": Case(
        replace(COUPLED, kT=0.6), partial(explored_then_measured, 40), features=1
    ),
    "hidden, coupled, imported": Case(
        replace(COUPLED, kT=0.6), partial(explored_then_measured, 40), features=1, imported=True
    ),
    "hidden, broad, seeded": Case(BROAD, partial(explored_then_measured, 40), features=1),
    "noisy features": Case(replace(BROAD, kT=2.2), partial(plain, 40, 2400), noise=0.5),
    "noisy features, seeded": Case(BROAD, partial(by_least_counts, 24), noise=0.2),
    "hidden, offset, coarse frames": Case(
        replace(OFFSET, kT=1.5), partial(plain, 30, 3000), features=1, stride=8
    ),
    "too short": Case(TWO_CHANNELS, partial(plain, 6, 700)),
    "too short, seeded": Case(BROAD, partial(by_least_counts, 6)),
}
