"""The REST API's requests and answers, shared by the server and the client."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, ByteSize, Field

from tsdar.mechanism import MechanismSpec
from tsdar.shares import Shares
from tsdar.spec import CampaignSpec, ModelSpec, Name, Origin, PolicyName
from tsdar.steering_spec import Steering
from tsdar.system_spec import SystemSpec
from tsdar.table import Table
from tsdar.units import Time, WallTime

Item = TypeVar("Item")
Id = Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{1,64}$")]
CampaignStatus = Literal["running", "paused", "finished", "cancelled", "failed"]
StructureFormat = Literal["pdb", "cif", "gro", "rst7", "xml"]
TrajectoryFormat = Literal["xtc", "dcd"]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(None, description="Pass this as `cursor` for the next page.")


class Problem(BaseModel):
    """An error, as RFC 9457 has it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


class SystemFile(BaseModel):
    name: str
    sha256: str
    used: bool = Field(description="False for a file that turned out not to be part of the system.")


class System(BaseModel):
    id: str
    status: Literal["preparing", "ready", "failed"]
    error: str | None
    bad_input: bool = Field(description="Whether the error lies in what was submitted.")
    files: list[SystemFile]
    atoms: int | None
    settings: SystemSpec
    settings_used: SystemSpec | None
    notes: list[str]
    created_at: datetime


class NewCampaign(CampaignSpec):
    system_id: Id


class SamplingChange(Table):
    budget: Time | None = None
    policy: PolicyName | None = None
    shares: Shares | None = None
    wall_time: WallTime | None = None
    stop_when_converged: bool | None = None
    disk_limit: ByteSize | None = None


class CampaignChange(Table):
    """What can change in a stored campaign. Keys that are left out keep their values."""

    name: Name | None = None
    sampling: SamplingChange | None = None
    model: ModelSpec | None = None
    mechanism: MechanismSpec | None = Field(None, description="Replaces the whole table.")
    steering: Steering | None = Field(None, description="Replaces the whole table.")


class Campaign(BaseModel):
    id: str
    system_id: str | None
    name: str
    status: CampaignStatus
    stage: (
        Literal["preparing", "equilibrating", "importing", "sampling", "verifying", "measuring", "analysing"]
        | None
    )
    error: str | None
    bad_input: bool = Field(description="Whether the error lies in the settings or the system.")
    stalled: str | None = Field(description="Why a running campaign cannot advance, if it cannot.")
    delayed: str | None = Field(
        None, description="What holds a running campaign up, and should pass by itself."
    )
    stop_reason: str | None
    rounds: int
    n_states: int | None
    frames: int
    frame_interval_ps: float | None
    simulated_ps: float = Field(description="All the dynamics that the campaign holds.")
    imported_ps: float = Field(description="The part of it that was imported, outside the budget.")
    budget_ps: float | None
    failed_segments: int
    stored_bytes: int = Field(0, description="Of its frames, features and models.")
    ns_per_day: float | None
    seconds_left: float | None
    settings: CampaignSpec
    notes: list[str]
    created_at: datetime


class Round(BaseModel):
    number: int
    frames: int
    simulated_ps: float
    n_states: int | None
    transition_states: list[tuple[int, int]]
    vamp2: float | None
    lag_ps: float | None
    notes: list[str]
    seconds: float
    finished_at: datetime


class FrameRef(BaseModel):
    segment: int
    frame: int


class Seed(FrameRef):
    ood_score: float
    state: int
    between: tuple[int, int] | None
    reason: str
    structure_url: str


class Segment(BaseModel):
    number: int
    kind: Literal["sampling", "walker", "shot", "imported"]
    status: Literal["pending", "finished", "failed", "cancelled"]
    round: int = Field(description="The round that seeded it; 0 before the first.")
    frames: int
    length_ps: float | None = Field(description="Of shots and flat walkers, which store few of their frames.")
    parent: FrameRef | None
    ood_score: float | None = Field(description="Of the parent frame, when it was chosen.")
    reason: str
    random_seed: int | None
    attempt: int
    error: str | None
    file: str | None
    origin: Origin | None
    notes: list[str]
