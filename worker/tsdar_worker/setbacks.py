"""Why an attempt at a task gave no result. Each cause has its own budget of attempts on the controller."""

from typing import Literal

from tsdar.records import Record
from tsdar_worker.messages import Failure

# "error": the task raised. "crash", "hang", "kill": its process ended. "slot": the fault is the slot's.
Cause = Literal["error", "crash", "hang", "kill", "slot"]


class Setback(Record):
    task_id: str
    cause: Cause
    failure: Failure


class TaskFailed(Exception):
    """Carries a packed Setback. Dask keeps an exception on the scheduler, but a result on the slot."""


class SlotUnfit(Exception):
    """This slot can do no task for now."""
