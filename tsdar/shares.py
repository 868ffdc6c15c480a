"""How the budget is shared among a campaign's three jobs."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tsdar.errors import InputError
from tsdar.table import AUTO, Table

USUAL = {"explore": 0.15, "refine": 0.2, "measure": 0.65}

Share = Annotated[Annotated[float, Field(ge=0, le=1, strict=True)] | None, AUTO]


class Shares(Table):
    """Fractions of the budget. Those left out divide the rest, and what a job does not need goes to sampling."""

    explore: Share = None
    refine: Share = None
    measure: Share = None

    @model_validator(mode="after")
    def _make_one_whole(self) -> Self:
        given = [share for _, share in self if share is not None]
        if sum(given) > 1.001 or (len(given) == len(USUAL) and sum(given) < 0.999):
            raise InputError(f"the shares are fractions of the budget, but add up to {sum(given):g}, not 1")
        if self.of("measure") > 0.999:
            raise InputError("nothing can be measured until states are found. Leave explore a share")
        return self

    def of(self, job: str) -> float:
        if (given := getattr(self, job)) is not None:
            return given
        left = 1 - sum(share or 0 for _, share in self)
        return max(left, 0) * USUAL[job] / sum(USUAL[name] for name, share in self if share is None)

    @property
    def refining_seeds(self) -> float | None:
        """The share of a policy's seeds that refine. None leaves it to what has been paying."""
        if self.explore is None and self.refine is None:
            return None
        return self.of("refine") / (self.of("refine") + self.of("explore"))
