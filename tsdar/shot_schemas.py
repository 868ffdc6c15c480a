"""Asking for shots over REST, and reading what they found."""

from pydantic import BaseModel, Field, StrictInt

from tsdar.results import Committor
from tsdar.table import Table

MOST_ASKED_SHOTS = 1000


class NewShots(Table):
    count: StrictInt = Field(20, ge=1, le=MOST_ASKED_SHOTS)


class Shots(BaseModel):
    """All the shots from one frame that were stopped by the present cores."""

    segment: int
    frame: int
    between: tuple[int, int] | None = Field(description="The pair of states that the committor is for.")
    arrivals: list[int] = Field(description="The shots that reached each state's core.")
    committor: Committor | None
    verified: bool
    pending: bool = Field(description="Whether more are under way.")
