"""A task's life on the controller's side: its order, its one commit, and its attempts."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from tsdar.records import Record
from tsdar_server import mechanisms, storage, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import TaskRow
from tsdar_server.errors import Gone
from tsdar_server.loop import bundles, imports, rounds, setup, shots, walkers
from tsdar_worker.messages import Failure, StoredPiece
from tsdar_worker.setbacks import Cause

ATTEMPTS = 3
# A kill is seldom the task's doing. A slot that is unfit, pre-empted or lost with its node costs it nothing.
BUDGETS: dict[Cause, int] = {"error": ATTEMPTS, "crash": ATTEMPTS, "hang": ATTEMPTS, "kill": 10}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kind:
    """Each function takes the session, the task, and the system or campaign that it is for."""

    order: Callable[[Session, TaskRow, Any], Record]
    commit: Callable[[Session, TaskRow, Any, bytes], None]
    abandon: Callable[[Session, TaskRow, Any, Failure], None]
    save_progress: Callable[[Session, TaskRow, bytes], None] = bundles.save_progress  # takes no owner


KINDS = {
    "prepare": Kind(systems.order, systems.commit, systems.abandon),
    "featurise": Kind(setup.featurise_order, setup.commit_features, setup.abandon),
    "equilibrate": Kind(setup.equilibrate_order, setup.commit_equilibration, setup.abandon),
    "simulate": Kind(bundles.order, bundles.commit, bundles.abandon),
    "shoot": Kind(shots.order, shots.commit, shots.abandon, shots.save_progress),
    "survey": Kind(walkers.order, walkers.commit, walkers.abandon),
    "import": Kind(imports.order, imports.commit, imports.abandon),
    "analyse": Kind(rounds.order, rounds.commit, rounds.abandon),
    "mechanism": Kind(mechanisms.order, mechanisms.commit, mechanisms.abandon),
}


def pending(session: Session, task_id: str) -> TaskRow:
    """Delivery is at least once, so whatever comes for a task that has ended is turned away here."""
    task = session.get(TaskRow, task_id)
    if task is None or task.status != "pending":
        logger.info("A slot has called about task %s, which has ended.", task_id)
        raise Gone(f"Task {task_id} has ended.")
    return task


def order(session: Session, task: TaskRow) -> Record:
    return KINDS[task.kind].order(session, task, task.campaign or task.system)


def add_piece(session: Session, task: TaskRow, piece: StoredPiece) -> None:
    assert task.campaign_id is not None
    session.merge(pieces.row_of(task.campaign_id, piece))


def save_progress(session: Session, task: TaskRow, packed: bytes) -> None:
    KINDS[task.kind].save_progress(session, task, packed)
    task.setbacks = task.error = None  # the budgets are for attempts that get nowhere


def commit(session: Session, task: TaskRow, result: bytes, seconds: float) -> None:
    owner = task.campaign or task.system
    task.status, task.seconds, task.finished_at = "finished", seconds, time.time()
    KINDS[task.kind].commit(session, task, owner, result)
    _clear_up(session, task)


def record_failure(session: Session, task: TaskRow, failure: Failure, cause: Cause = "error") -> None:
    setbacks = task.setbacks or {}
    task.setbacks = setbacks = setbacks | {cause: setbacks.get(cause, 0) + 1}
    task.attempts += 1
    task.error = f"{failure.message}\n\n{failure.traceback}"
    if not failure.bad_input:
        logger.warning(
            "Attempt %d of a %s task (%s) failed: %s", task.attempts, task.kind, task.id, failure.message
        )
    if failure.bad_input or setbacks[cause] >= BUDGETS[cause]:
        task.status, task.finished_at = "failed", time.time()
        KINDS[task.kind].abandon(session, task, task.campaign or task.system, failure)
        _clear_up(session, task)


def _clear_up(session: Session, task: TaskRow) -> None:
    blobs.remove(session, task.id)
    if task.campaign is not None:
        storage.settle(session, task, task.campaign)
