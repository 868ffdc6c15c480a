"""What a round's analysis is told, and what it leaves behind."""

import numpy as np
from pydantic import BaseModel

from tsdar.chart import Chart
from tsdar.estimates import Ensemble, Estimates
from tsdar.features import FeatureSet
from tsdar.frontier import Frontier
from tsdar.lineages import Ancestry
from tsdar.pieces import FrameId
from tsdar.records import Record


class TrainingSettings(Record):
    features: FeatureSet | None  # None where the features were given as arrays
    lag: int | None  # frames
    n_states: int | None
    max_frames: int
    random_seed: int
    frame_interval_ps: float = 1.0
    ancestry: Ancestry = Ancestry()
    insist: bool = False  # whether too little data is an error, since no more will come
    measured_from: int | None = None  # the segment at which measuring began


class FoundFrame(BaseModel):
    segment: int
    frame: int
    ood_score: float
    whole: bool


class FoundTransitionState(BaseModel):
    between: tuple[int, int]
    frames: list[FoundFrame]  # best first
    crossings: int | None = None  # independent arrivals at the barrier, behind those frames


class Findings(BaseModel):
    vamp2: float | None = None
    lag: int | None = None
    states: list[FoundFrame] = []  # a frame at the bottom of each
    distinct: bool = True  # False where a number of states was asked for that only splits a basin
    transition_states: list[FoundTransitionState] = []
    notes: list[str] = []
    vamp2_curve: list[float] = []
    dispersion_curve: list[float] = []
    estimates: Estimates | None = None  # by a Markov model


class Analysis(Record):
    frontier: Frontier
    findings: Findings
    sample: list[FrameId]  # the keys of the pieces that it trained on
    ensemble: Ensemble | None = None
    bottoms: np.ndarray | None = None  # (states, features)
    chart: Chart | None = None
