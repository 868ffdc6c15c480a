"""The results document: results.json, and GET /campaigns/{id}/results."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Estimate(BaseModel):
    """A value with its 95% interval. Where the data cannot support one, the field is null and a note says why."""

    value: float
    low: float
    high: float


class Committor(Estimate):
    shots: int


class ReportedFrame(BaseModel):
    segment: int
    frame: int
    ood_score: float
    structure: str | None = Field(description="A PDB file beside results.json; null for feature arrays.")
    position: tuple[float, float] | None = Field(None, exclude_if=lambda position: position is None)


class State(ReportedFrame):
    id: int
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


class TransitionState(BaseModel):
    between: tuple[int, int]
    committor: Estimate | None = None
    frames: list[TransitionFrame]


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
    frames: int
    rounds: int
    stop_reason: str | None
    notes: list[str]
    provenance: Provenance
    states: list[State]
    transitions: list[Transition]
    transition_states: list[TransitionState]

    @property
    def reported_frames(self) -> list[ReportedFrame]:
        return [*self.states, *(frame for barrier in self.transition_states for frame in barrier.frames)]
