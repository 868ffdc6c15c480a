"""The campaign file's [system] table: what defines the OpenMM System."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tsdar.errors import InputError
from tsdar.table import Table
from tsdar.units import CONCENTRATION, LENGTH, MASS, Concentration, Dimension, Length, Mass


def _between(low: float, high: float, dimension: Dimension) -> AfterValidator:
    def check(value: float) -> float:
        if not low <= value <= high:
            raise InputError(f"{dimension.write(value)} is not between {low:g} and {dimension.write(high)}")
        return value

    return AfterValidator(check)


_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

_Names = Annotated[list[Annotated[str, Field(min_length=1, max_length=255)]], Field(max_length=1000)]
_Range = Annotated[Length, _between(0.4, 10, LENGTH)]
_BoxEdge = Annotated[Length, _between(1, 100, LENGTH)]
_BoxAngle = Annotated[float, Field(ge=30, le=150)]


class SystemSpec(Table):
    """A setting left as None is chosen from the files, and reported."""

    files: Annotated[list[str], _ONE_OR_MORE] = Field(default_factory=list)
    model: Literal["muller", "two-channels", "broad"] | None = None
    kT: float | None = Field(None, gt=0)

    solvent: Annotated[Literal["explicit", "implicit", "vacuum"] | None, _ANY_CASE] = None
    implicit_model: Annotated[Literal["hct", "obc1", "obc2", "gbn", "gbn2"] | None, _ANY_CASE] = None
    ionic_strength: Annotated[Concentration, _between(0, 5, CONCENTRATION)] | None = None
    periodic: bool | None = None
    box: tuple[_BoxEdge, _BoxEdge, _BoxEdge] | None = None
    box_angles: tuple[_BoxAngle, _BoxAngle, _BoxAngle] | None = None  # degrees
    cutoff: _Range | None = None
    switch_distance: _Range | None = None
    constraints: Annotated[Literal["none", "h-bonds", "all-bonds"] | None, _ANY_CASE] = None
    hydrogen_mass: Annotated[Mass, _between(1, 4.1, MASS)] | None = None
    max_models: int | None = Field(None, ge=1, le=100)

    # For a structure that comes without parameters.
    forcefield: Annotated[Annotated[_Names, Field(min_length=1)] | None, _ONE_OR_MORE] = None
    ph: float | None = Field(None, ge=0, le=14)
    remove: Annotated[_Names | None, _ONE_OR_MORE] = None
    gaps: Annotated[Literal["build", "split"] | None, _ANY_CASE] = None
    replace_modified: bool | None = None
    keep_water: bool | None = None
    padding: Annotated[Length, _between(0.3, 10, LENGTH)] | None = None
    box_shape: Annotated[Literal["cube", "dodecahedron", "octahedron"] | None, _ANY_CASE] = None
    positive_ion: Literal["Na+", "K+", "Li+", "Rb+", "Cs+"] | None = None

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that have a value."""
        return [key for key in keys if getattr(self, key) not in (None, [])]

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.model:
            if extra := self.given(*(key for key in type(self).model_fields if key not in ("model", "kT"))):
                raise InputError(f"a model potential takes only kT. Leave out: {', '.join(extra)}")
        elif self.kT is not None:
            raise InputError("kT belongs to a model potential. For a molecule, set dynamics.temperature")
        if self.implicit_model and self.solvent not in (None, "implicit"):
            raise InputError(f'implicit_model has no effect with solvent = "{self.solvent}". Leave one out')
        if (self.solvent, self.periodic) in (("explicit", False), ("implicit", True)):
            raise InputError("explicit solvent is always periodic, and implicit never. Leave periodic out")
        if self.box_angles and not self.box:
            raise InputError("box_angles needs box, the lengths of the three edges")
        if self.box and (extra := self.given("padding", "box_shape")):
            raise InputError(f"box already fixes the size and shape. Leave out: {', '.join(extra)}")
        return self
