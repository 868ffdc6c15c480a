"""How the budget is shared among a campaign's three jobs."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from tsdar.errors import InputError
from tsdar.table import AUTO, Table

USUAL = {"explore": 0.1, "refine": 0.2, "measure": 0.7}

VERIFYING = 0.75  # of refining; its seeds get the rest
# Sampling comes first. A small budget gives it more than its share, since there is nothing to measure until
# the states are found, and a large one goes on with it later. In frames, and as a share of the budget:
HEAD_START, MOST_OF_A_SMALL_BUDGET = (25_000, 100_000), 0.7
SOON = 0.2  # of the budget: with nothing to measure, verifying need wait no longer

Share = Annotated[Annotated[float, Field(ge=0, le=1, strict=True)] | None, AUTO]


@dataclass(frozen=True)
class Allowances:
    """In frame intervals."""

    head_start: int
    sampling: int
    verifying: int
    measuring: int
    most_measuring: int  # with what the other jobs leave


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

    def allowances(self, budget: int) -> Allowances:
        verifying, measuring = int(budget * VERIFYING * self.of("refine")), int(budget * self.of("measure"))
        sampling = budget - verifying - measuring
        head_start = 0.8 * (sampling if measuring else min(sampling, SOON * budget))
        if self.explore is None and self.refine is None and not self.measure:
            head_start = max(head_start, min(HEAD_START[0], MOST_OF_A_SMALL_BUDGET * budget))
        leftovers = measuring and self.measure is None
        return Allowances(
            int(min(head_start, HEAD_START[1])),
            sampling,
            verifying,
            measuring,
            budget - sampling if leftovers else measuring,
        )

    @property
    def refining_seeds(self) -> float | None:
        """The share of a policy's seeds that refine. None leaves it to what has been paying."""
        if self.explore is None and self.refine is None:
            return None
        refining = (1 - VERIFYING) * self.of("refine")
        return refining / (refining + self.of("explore"))
