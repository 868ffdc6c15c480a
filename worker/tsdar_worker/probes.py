"""The orders and results of *probes*: shots and flat walkers, the dynamics that is counted but hardly stored."""

import numpy as np

from tsdar.chart import Chart
from tsdar.features import FeatureSet
from tsdar.flat_walkers import Stint
from tsdar.plan import Dynamics
from tsdar.records import Record
from tsdar.state_links import Pair
from tsdar.survey import Cost
from tsdar_worker.messages import Snapshot, StoredPiece


class Probe(Record):
    system_id: str
    dynamics: Dynamics
    features: FeatureSet
    chart: Chart
    check_steps: int  # between looks at whether a shot has reached a core
    longest_shot: int  # steps
    most_steps: int  # in the whole task


class Target(Record):
    start: Snapshot
    random_seed: int
    pair: Pair
    ends: list[int]  # of its earlier shots
    fewest: int
    most: int
    enough: float


class Volley(Record):
    """The shots from one frame."""

    ends: list[int] = []
    lengths: list[int] = []  # steps
    steps: int = 0  # with those of the pilot's trial move, and of a shot that was cut short
    move_steps: int | None = None  # that carried it as far along its legs as a walker's move should
    error: str | None = None


class Shot(Record):
    volleys: list[Volley]


class ShootOrder(Record):
    probe: Probe
    targets: list[Target]
    pilot: bool
    done: list[Volley]  # by earlier attempts. The last may be unfinished.


class Team(Record):
    """Walkers between tasks."""

    positions: list[Snapshot]
    last_cores: list[int]
    passages: list[int]


class Experience(Record):
    """Of all teams so far."""

    counts: np.ndarray  # (bins, bins)
    passages: np.ndarray  # (states, states)
    scouting: bool


class WalkOrder(Record):
    probe: Probe
    team: Team
    first_walker: int
    segment: int  # for the walkers' frames; the next is for a transition path
    random_seed: int
    move_steps: int
    steps: int  # to aim for
    shot_steps: float  # that one has usually taken
    shooting_share: float  # of the steps
    experience: Experience


class Walked(Record):
    team: Team
    stint: Stint
    pieces: list[StoredPiece]
    path: Pair | None  # that the stored transition path joins
    steps: int
    shooting: Cost
