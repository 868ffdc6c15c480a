"""The results document: results.json, and GET /campaigns/{id}/results."""

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Method = Literal["flat walkers", "Markov model", "shots"]
# JSON has no NaN, but a stored round may: for a state whose core had no weight.
Chance = Annotated[float, AfterValidator(lambda chance: chance if math.isfinite(chance) else 0.0)]


class Estimate(BaseModel):
    """A value with its 95% interval. Where the data cannot support one, the field is null and a note says why."""

    value: float
    low: float
    high: float
    method: Method


class Committor(Estimate):
    """The chance of reaching the core of a pair's second state before that of its first."""

    method: Method = "shots"
    shots: int = Field(description="That reached one of the two cores.")
    elsewhere: int = Field(0, description="Shots that reached a third state first.")
    undecided: int = Field(0, description="Shots that reached no core. The interval allows for either end.")


class ReportedFrame(BaseModel):
    segment: int
    frame: int
    ood_score: float
    structure: str | None = Field(description="A PDB file beside results.json; null for feature arrays.")
    position: tuple[float, float] | None = Field(None, exclude_if=lambda position: position is None)


class State(ReportedFrame):
    id: int
    name: str | None = Field(None, description="As the campaign file names it.")
    population: Estimate | None = None


class Transition(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    source: int = Field(alias="from")
    target: int = Field(alias="to")
    mfpt_ps: Estimate | None = None
    barrier_kj_mol: Estimate | None = None


class TransitionFrame(ReportedFrame):
    committor: Committor | None = None
    verified: bool = False


class TransitionPath(BaseModel):
    """Unbiased dynamics from the core of a pair's first state to that of its second."""

    segment: int
    duration_ps: float
    trajectory: str = Field(description="An XTC file of the solute, beside results.json.")


class Profile(BaseModel):
    """The free energy across a barrier, from the bottom of one state (−1) over the top (0) to the other (1)."""

    between: tuple[int, int]
    method: Method
    progress: list[float]
    free_energy_kt: list[float]
    error_kt: list[float] = Field(description="Half the width of the 95% interval.")


class TransitionState(BaseModel):
    between: tuple[int, int]
    committor: Estimate | None = Field(None, description="The mean over every frame that was tried.")
    committor_spread: Estimate | None = Field(None, description="Their standard deviation, less shot noise.")
    committor_histogram: list[int] = Field(
        [], description="Their committors as read, in equal bins of 0 to 1."
    )
    ensemble_verified: bool = False
    boltzmann_weighted: bool = Field(False, description="Whether the frames were drawn from equilibrium.")
    crossings: int | None = Field(None, description="Independent arrivals at the barrier behind the frames.")
    frames: list[TransitionFrame]
    paths: list[TransitionPath] = []


class MarkovChecks(BaseModel):
    """How well a Markov model holds, whether or not it was good enough to report from."""

    lag_ps: float
    lags_ps: list[float]
    timescales_ps: list[list[Estimate | None]] = Field(description="Implied: [process][lag].")
    test_times_ps: list[float] = Field(description="Of the Chapman–Kolmogorov test.")
    predicted: list[list[list[Chance]]] = Field(description="[from][to][time], by the model.")
    observed: list[list[list[Estimate | None]]] = Field(description="[from][to][time], in the data.")


class Check(BaseModel):
    """Whether one part of the answer has converged."""

    subject: Literal["states", "transition states", "estimates"]
    converged: bool
    reason: str
    advice: str | None = Field(None, description="What would help, where it has not.")


class Provenance(BaseModel):
    settings: dict[str, Any]
    platform: str | None
    features: str | None
    vamp2: float | None
    files: list[str] = Field(description="The system's.")
    imported: dict[int, str] = Field(description="The file behind each imported segment.")
    versions: dict[str, str]


class Results(BaseModel):
    name: str
    simulated_ps: float
    imported_ps: float
    spent_ps: dict[str, float] = Field({}, description="The budget that each job has used.")
    frames: int
    rounds: int
    stop_reason: str | None
    convergence: list[Check] = []
    notes: list[str]
    provenance: Provenance
    kt_kj_mol: float | None = Field(None, description="Null where the temperature is not known.")
    states: list[State]
    transitions: list[Transition]
    transition_states: list[TransitionState]
    profiles: list[Profile] = []
    markov_model: MarkovChecks | None = None

    @property
    def reported_frames(self) -> list[ReportedFrame]:
        return [*self.states, *(frame for barrier in self.transition_states for frame in barrier.frames)]
