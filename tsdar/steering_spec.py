"""The campaign file's [steering] table, and the seeds that a user pins or bans."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tsdar.errors import InputError
from tsdar.feature_spec import Selection
from tsdar.table import Table

START = "start"  # as a structure: the system's first starting structure
MAX_STRUCTURE_CHARACTERS = 900_000
MAX_MARKS = 1000

StateName = Annotated[str, Field(min_length=1, max_length=60, pattern=r"^[^\x00-\x1f\x7f]*$")]
Bound = Annotated[str, Field(max_length=64)] | Annotated[float, Field(strict=True)]
Number = Annotated[int, Field(ge=0, le=10**12, strict=True)]


class Range(Table):
    """A range of one feature, or of the RMSD from a structure."""

    feature: str | None = Field(None, min_length=1, max_length=200, examples=["phi ALA2"])
    structure: str | None = Field(
        None,
        min_length=1,
        max_length=MAX_STRUCTURE_CHARACTERS,
        description='A PDB file\'s text (in a campaign file, its path), or "start".',
    )
    selection: Selection | None = None
    min: Bound | None = None
    max: Bound | None = None

    @model_validator(mode="after")
    def _measures_one_thing(self) -> Self:
        if (self.feature is None) == (self.structure is None):
            raise InputError("give either 'feature' or 'structure'")
        if self.feature and self.selection:
            raise InputError("'selection' belongs to a structure, not to a feature. Remove it")
        if self.feature and self.min is None and self.max is None:
            raise InputError(f"give 'min' or 'max' for the feature {self.feature!r}")
        return self


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


# All of its ranges hold in a region.
Region = Annotated[
    list[Range], Field(max_length=32), BeforeValidator(_as_list, json_schema_input_type=Range | list[Range])
]


class Steering(Table):
    states: dict[StateName, Region] = Field(
        {}, max_length=12, description="Refining goes to the way between them."
    )
    goal: StateName | None = Field(None, description="One of `states`, which exploring heads for.")
    bounds: Region = Field([], description="No seed lies outside.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.goal is not None and self.goal not in self.states:
            raise InputError(f"the goal {self.goal!r} is not in steering.states. Describe it there")
        if empty := [name for name, region in self.states.items() if not region]:
            raise InputError(f"the state {empty[0]!r} needs a structure or a range of a feature")
        if any(each.min is None and each.max is None for each in self.bounds):
            raise InputError("each of the bounds needs a 'max' or a 'min'")
        return self


class Pin(Table):
    segment: Number
    frame: Number


class Ban(Table):
    segment: Number
    frame: Number | None = Field(None, description="Leave it out to ban the whole segment.")


class Marks(BaseModel):
    pins: list[Pin] = []
    bans: list[Ban] = []


class SteeringStatus(Marks):
    states: dict[str, list[int]] = Field(description="The ids of the states found so far under each name.")
    pairs: list[tuple[int, int]] | None = Field(description="Those being refined; null if all are.")
