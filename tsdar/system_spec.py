"""The campaign file's [system] table: what defines the OpenMM System."""

from typing import Literal

from pydantic import Field

from tsdar.table import Table
from tsdar.units import Length


class SystemSpec(Table):
    """A setting left as None is chosen from the files, and reported."""

    files: list[str] = []
    model: Literal["muller"] | None = None
    kT: float | None = Field(None, gt=0)
    forcefield: list[str] | None = None
    solvent: Literal["explicit", "implicit", "vacuum"] | None = None
    cutoff: Length | None = None
