"""The controller's view of Dask: which slots there are, what each runs, and how each attempt ended.

A slot is sent one task at a time, so that Dask queues nothing and the campaigns can share the slots. A task
outlives the controller that sent it, and the next controller takes it over.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, fire_and_forget

from tsdar_server.sharing import Due, Sharing
from tsdar_worker.link import ORDER_WAIT_S
from tsdar_worker.messages import Failure
from tsdar_worker.setbacks import Setback, TaskFailed
from tsdar_worker.slot import run_task

CENSUS_S, CENSUS_PER_SLOT_S = 1.0, 0.005
SCHEDULER_TIMEOUT_S = 30
# A slot that fails while others do not is rested, for longer each time.
FAILURES_BEFORE_REST, REST_S, LONGEST_REST_S = 2, 5.0, 600.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    task: Due
    slot: str
    future: Future


@dataclass(frozen=True)
class Trouble:
    message: str
    failures: int
    rests_until: float
    unfit_until: float  # by when the fault would have shown again


class Dispatcher:
    """Only the controller's thread changes it. Other threads copy a dictionary before they walk it."""

    def __init__(self, wake: Callable[..., None]) -> None:
        self.workers: dict[str, dict[str, Any]] = {}  # by address, as the scheduler describes them
        self.assignments: dict[str, Assignment] = {}  # by task
        self.troubles: dict[str, Trouble] = {}  # by address
        self.unrecorded: list[Setback] = []
        self.setbacks: Counter[str] = Counter()
        self._wake = wake
        self._sharing = Sharing()
        self._unwanted: list[Future] = []
        self._failed: set[str] = set()  # tasks
        self._census_due = 0.0

    def attach(self, dask: Client) -> None:
        self._dask = dask
        self.workers = self._ask("identity", n_workers=-1)["workers"]
        for slot, keys in self._ask("processing").items():
            for key in keys:
                kind, task_id, campaign_id, _ = key
                task = Due(task_id, kind, campaign_id or None)
                self._send(task, slot, 0, key)  # under the key that it has, which joins it

    def detach(self) -> None:
        self.workers, self.assignments, self.troubles, self._unwanted = {}, {}, {}, []

    def take_stock(self) -> None:
        """Free the slots whose attempts have ended. A task that succeeded has committed its result by then."""
        if time.monotonic() > self._census_due:
            self._count_slots()
        for assignment in [each for each in self.assignments.values() if each.future.done()]:
            self.assignments.pop(assignment.task.id, None)
            match assignment.future.exception() if assignment.future.status == "error" else None:
                case None:
                    self.troubles.pop(assignment.slot, None)
                case TaskFailed(args=[packed]):
                    self._note(Setback.unpack(packed), assignment.slot)
                case KilledWorker():
                    self._lose(assignment)
                    self._count_slots()
                case error:
                    failure = Failure(message=f"{type(error).__name__}: {error}")
                    self._note(
                        Setback(task_id=assignment.task.id, cause="error", failure=failure), assignment.slot
                    )

    def keep_only(self, wanted: set[str]) -> None:
        self._failed &= wanted
        for task_id in self.assignments.keys() - wanted:
            assignment = self.assignments.pop(task_id)
            self._unwanted.append(assignment.future)
            self.troubles.pop(assignment.slot, None)

    def idle(self) -> list[str]:
        taken = {assignment.slot for assignment in self.assignments.values()} | self._resting()
        return [
            slot for slot, about in self.workers.items() if slot not in taken and about["status"] == "running"
        ]

    def send(self, due: Mapping[Due, int]) -> None:
        """Give the idle slots some of these tasks, each of which comes with how often it has hung."""
        waiting = [task for task in due if task.id not in self.assignments]
        running = [assignment.task for assignment in self.assignments.values()]
        usable = self.workers.keys() - self._resting()
        gpus = {slot for slot in usable if self.workers[slot].get("slot", {}).get("gpu")}
        # Broken slots are the first to come free, and would use up a task's attempts while sound ones are busy.
        barred = (
            dict.fromkeys(self._failed, self.troubles) if self.workers.keys() - self.troubles.keys() else {}
        )
        for task, slot in self._sharing.place(waiting, running, self.idle(), gpus or usable, barred):
            self._send(task, slot, due[task], (task.kind, task.id, task.campaign_id or "", time.time_ns()))

    def _send(self, task: Due, slot: str, hangs: int, key: tuple) -> None:
        future = self._dask.submit(run_task, task.kind, task.id, hangs, key=key, workers=[slot])
        fire_and_forget(future)
        future.add_done_callback(self._wake)
        if twin := self.assignments.get(task.id):
            self._unwanted.append(twin.future)
        self.assignments[task.id] = Assignment(task, slot, future)

    def _count_slots(self) -> None:
        before, self.workers = self.workers, self._ask("identity", n_workers=-1)["workers"]
        self._census_due = time.monotonic() + max(CENSUS_S, CENSUS_PER_SLOT_S * len(self.workers))
        for slot in self.workers.keys() - before.keys():
            if last_words := self.workers[slot].get("last_words"):
                self._note(Setback.model_validate_json(last_words), slot)
        for slot in before.keys() - self.workers.keys():
            self.troubles.pop(slot, None)
            self._sharing.forget(slot)
        for assignment in [each for each in self.assignments.values() if each.slot not in self.workers]:
            del self.assignments[assignment.task.id]
            self._unwanted.append(assignment.future)
            self._lose(assignment)
        if unfinished := [future for future in self._unwanted if not future.done()]:
            self._dask.cancel(unfinished, force=True)
        self._unwanted = []

    def _lose(self, assignment: Assignment) -> None:
        self.setbacks["lost"] += 1
        logger.info(
            "A %s task (%s) lost its slot, and is sent again.", assignment.task.kind, assignment.task.id
        )

    def _note(self, setback: Setback, slot: str) -> None:
        self.setbacks[setback.cause] += 1
        if unfit := setback.cause == "slot":
            logger.warning(
                "Slot %s cannot work. %s", self.workers.get(slot, {}).get("name"), setback.failure.message
            )
        else:
            self.unrecorded.append(setback)
            self._failed.add(setback.task_id)
        if setback.failure.bad_input or slot not in self.workers:
            return
        failures = self.troubles[slot].failures + 1 if slot in self.troubles else 1
        suspect = failures >= FAILURES_BEFORE_REST and self.workers.keys() - self.troubles.keys()
        rest_s = min(REST_S * (failures - 1) ** 2, LONGEST_REST_S) if suspect else REST_S * unfit
        rests_until = time.monotonic() + rest_s
        unfit_until = rests_until + 2 * ORDER_WAIT_S if unfit else 0
        self.troubles[slot] = Trouble(setback.failure.message, failures, rests_until, unfit_until)

    def _resting(self) -> set[str]:
        return {slot for slot, trouble in self.troubles.items() if trouble.rests_until > time.monotonic()}

    def _ask(self, question: str, **arguments: Any) -> Any:
        """Unlike Client.scheduler_info, this neither waits for ever nor answers from memory."""
        if self._dask.status != "running":
            raise ConnectionError("the connection was lost")
        asking = getattr(self._dask.scheduler, question)
        return self._dask.sync(asking, callback_timeout=SCHEDULER_TIMEOUT_S, **arguments)
