"""A task's life on the controller's side: its order, its one commit, and its attempts."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from tsdar.records import Record
from tsdar_server import systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import TaskRow
from tsdar_server.errors import Gone
from tsdar_server.loop import bundles, imports, rounds, setup
from tsdar_worker.messages import Failure, StoredPiece

ATTEMPTS = 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kind:
    """Each function takes the session, the task, and the system or campaign that it is for."""

    order: Callable[[Session, TaskRow, Any], Record]
    commit: Callable[[Session, TaskRow, Any, bytes], None]
    abandon: Callable[[Session, TaskRow, Any, Failure], None]


KINDS = {
    "prepare": Kind(systems.order, systems.commit, systems.abandon),
    "featurise": Kind(setup.featurise_order, setup.commit_features, setup.abandon),
    "equilibrate": Kind(setup.equilibrate_order, setup.commit_equilibration, setup.abandon),
    "simulate": Kind(bundles.order, bundles.commit, bundles.abandon),
    "import": Kind(imports.order, imports.commit, imports.abandon),
    "analyse": Kind(rounds.order, rounds.commit, rounds.abandon),
}


def pending(session: Session, task_id: str) -> TaskRow:
    """Delivery is at least once, so whatever comes for a task that has ended is turned away here."""
    task = session.get(TaskRow, task_id)
    if task is None or task.status != "pending":
        raise Gone(f"Task {task_id} has ended.")
    return task


def order(session: Session, task: TaskRow) -> Record:
    return KINDS[task.kind].order(session, task, task.campaign or task.system)


def add_piece(session: Session, task: TaskRow, piece: StoredPiece) -> None:
    assert task.campaign_id is not None
    session.merge(pieces.row_of(task.campaign_id, piece))


def commit(session: Session, task: TaskRow, result: bytes, seconds: float) -> None:
    task.status, task.seconds, task.finished_at = "finished", seconds, time.time()
    KINDS[task.kind].commit(session, task, task.campaign or task.system, result)
    blobs.remove(session, task.id)


def record_failure(session: Session, task: TaskRow, failure: Failure) -> None:
    task.attempts += 1
    task.error = failure.traceback or failure.message
    if not failure.bad_input:
        logger.warning(
            "Attempt %d of a %s task (%s) failed: %s", task.attempts, task.kind, task.id, failure.message
        )
    if failure.bad_input or task.attempts >= ATTEMPTS:
        task.status, task.finished_at = "failed", time.time()
        KINDS[task.kind].abandon(session, task, task.campaign or task.system, failure)
        blobs.remove(session, task.id)
