"""The one function that Dask runs. It fetches a task's order, does it, and uploads the result."""

import atexit
import errno
import gc
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module

from distributed import Worker, get_worker

from tsdar.errors import InputError
from tsdar.records import Record
from tsdar_worker import last_words
from tsdar_worker.identity import contact
from tsdar_worker.link import Link, Preempted, Withdrawn
from tsdar_worker.messages import DYNAMICS, PREPARED_BLOB, Failure, TaskKind
from tsdar_worker.prepared import PreparedSystem
from tsdar_worker.setbacks import Cause, Setback, SlotUnfit, TaskFailed

PULSE_S = 0.2
# A task has hung when it has not pulsed for this long. Dynamics is silent only while it makes a Context.
DYNAMICS_SILENCE_S, OTHER_SILENCE_S, SILENCE_PER_ATOM_S = 120, 900, 0.002
SILENCE_AFTER_A_HANG = 4  # times as long, so that work that is only slow gets through


@dataclass(frozen=True)
class Job:
    """What a task works with. It calls `pulse` often, which raises Withdrawn or Preempted when it should stop."""

    id: str
    link: Link
    pulse: Callable[[], None]
    allow_silence: Callable[[float], None] = lambda seconds: None  # so much longer between pulses

    def system(self, system_id: str) -> PreparedSystem:
        prepared = _prepared_system(self.link, system_id)
        self.allow_silence(SILENCE_PER_ATOM_S * len(prepared.topology.atoms))
        return prepared


def dask_setup(worker: Worker) -> None:
    """Dask calls this as a slot starts."""
    atexit.register(gc.freeze)  # collecting torch's objects would hold up the exit for seconds


def run_task(kind: TaskKind, task_id: str, hangs: int) -> None:
    """Raises only TaskFailed, so that the controller need not import what failed."""
    began, worker = time.monotonic(), get_worker()
    watch = _Watch(worker, DYNAMICS_SILENCE_S if kind in DYNAMICS else OTHER_SILENCE_S, hangs)
    link = Link(contact(), watch.calling)
    try:
        last_words.begin(task_id)
        watch.pulse()
        result = perform(kind, Job(task_id, link, watch.pulse, watch.allow), link.order(task_id))
        link.finish(task_id, result, time.monotonic() - began)
    except Withdrawn:
        pass
    except Exception as error:
        raise TaskFailed(_setback(task_id, error).pack()) from None
    finally:
        last_words.end()


def perform(kind: TaskKind, job: Job, packed_order: bytes) -> Record:
    module = "import_files" if kind == "import" else kind
    return import_module(f"tsdar_worker.tasks.{module}").run(job, packed_order)


def _setback(task_id: str, error: Exception) -> Setback:
    cause: Cause = "error"
    if isinstance(error, InputError):
        failure = Failure(message=str(error), bad_input=True)
    elif isinstance(error, SlotUnfit):
        cause, failure = "slot", Failure(message=str(error))
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause, failure = "slot", Failure(message="The disk of its temporary folder is full.")
    else:
        failure = Failure(message=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
    return Setback(task_id=task_id, cause=cause, failure=failure)


@lru_cache(maxsize=4)
def _prepared_system(link: Link, system_id: str) -> PreparedSystem:
    return PreparedSystem.unpack(link.blob(system_id, PREPARED_BLOB))


class _Watch:
    """Dask neither stops a cancelled task nor notices a hung one, so each task looks after both."""

    def __init__(self, worker: Worker, silence_s: float, hangs: int) -> None:
        self._worker, self._key = worker, worker.get_current_task()
        self._silence_s, self._extra_s, self._leniency = silence_s, 0.0, SILENCE_AFTER_A_HANG**hangs
        self._due = 0.0

    def pulse(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + PULSE_S
        if self._leaving():
            raise Preempted
        self.check()

    def allow(self, seconds: float) -> None:
        self._extra_s = max(self._extra_s, seconds)
        self.check()

    @contextmanager
    def calling(self) -> Iterator[None]:
        """A slow controller is not a hung task, and a request has its own timeout."""
        self.check()
        last_words.spare()
        try:
            yield
        finally:
            self._set_deadline()

    def check(self) -> None:
        self._set_deadline()
        task = self._worker.state.tasks.get(self._key)
        if (task is None or task.state == "cancelled") and not self._leaving():
            raise Withdrawn

    def _set_deadline(self) -> None:
        last_words.die_after((self._silence_s + self._extra_s) * self._leniency)

    def _leaving(self) -> bool:
        return self._worker.status.name.startswith("clos")
