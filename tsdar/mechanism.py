"""The mechanism: what changes on the way from a state, through a transition state, to the next state.

These are the campaign file's [mechanism] table, and the document that GET /campaigns/{id}/mechanism returns.
"""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from tsdar.errors import InputError
from tsdar.feature_spec import Selection
from tsdar.table import Table
from tsdar.units import Length

LONGEST_CONTACT_NM = 1.2


class MechanismSpec(Table):
    """The two selections whose interactions are followed. Left out, they are chosen from the molecules."""

    first: Selection | None = Field(None, description="In mdtraj's language.")
    second: Selection | None = Field(None, description="By default, the rest of the solute.")
    contact_cutoff: Length | None = Field(None, description="Between heavy atoms. By default, 0.45 nm.")

    @model_validator(mode="after")
    def _refuse_what_cannot_work(self) -> Self:
        if self.second and not self.first:
            raise InputError("'second' names one side. Name the other with 'first'")
        if self.contact_cutoff is not None and not 0 < self.contact_cutoff <= LONGEST_CONTACT_NM:
            raise InputError(f"contact_cutoff must be above zero, and at most {LONGEST_CONTACT_NM} nm")
        return self


class Average(BaseModel):
    """A value with its 95% interval. The ends are null where too few lineages lie behind it."""

    value: float
    low: float | None = None
    high: float | None = None


class Stage(BaseModel):
    """A state or a transition state, and its averages. One that cannot be computed is null."""

    name: str = Field(description="Such as 'state 0' or 'TS 0-1'.")
    frames: int
    lineages: float = Field(description="How many independent ones the frames are worth.")
    weighted: bool = Field(description="False: plain averages of the sampled frames, not equilibrium ones.")
    hydrogen_bonds: Average | None = None
    contacts: Average | None = None
    energy_kj_mol: Average | None = Field(None, description="The sum of the next two.")
    coulomb_kj_mol: Average | None = None
    van_der_waals_kj_mol: Average | None = None


class ResiduePair(BaseModel):
    """The mean number of hydrogen bonds between two residues, or the share of frames in which they touch."""

    first: str
    second: str
    before: float
    after: float
    change: Average


class Changes(BaseModel):
    broken: Average = Field(description="The sum of the losses of all pairs of residues.")
    formed: Average = Field(description="The sum of their gains.")
    net: Average = Field(description="Formed, less broken.")
    pairs: list[ResiduePair] = Field(description="Those that change most, largest first.")


class Step(BaseModel):
    start: str = Field(description="The name of a stage.")
    end: str
    hydrogen_bonds: Changes | None = None
    contacts: Changes | None = None
    energy_kj_mol: Average | None = Field(None, description="The change in the interaction energy.")


class TellingFeature(BaseModel):
    name: str
    unit: str
    averages: tuple[Average, Average, Average] = Field(description="In each stage of the route.")
    separation: Average = Field(
        description="From the more similar of the two states, in standard deviations."
    )


class Route(BaseModel):
    """From the first state of a pair to the second. The way back swaps broken and formed."""

    between: tuple[int, int]
    stages: tuple[Stage, Stage, Stage]
    steps: tuple[Step, Step]
    features: list[TellingFeature] = Field(description="Those that best tell the transition state from both.")


class Side(BaseModel):
    description: str
    atoms: int


class Mechanism(BaseModel):
    status: Literal["absent", "pending", "ready", "failed"] = Field(
        description="Of the latest request. While that is pending, or if it failed, the rest is from the one before."
    )
    error: str | None = None
    bad_input: bool = Field(False, description="Whether the error lies in the selections or the files.")
    round: int | None = Field(None, description="The round whose states these are.")
    outdated: bool = Field(False, description="Whether the campaign has moved on since.")
    settings: MechanismSpec = MechanismSpec()
    sides: tuple[Side, Side] | None = Field(None, description="Null where there are no atoms to select.")
    routes: list[Route] = []
    notes: list[str] = []
