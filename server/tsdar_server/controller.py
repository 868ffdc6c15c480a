"""The reconciler: it reads what is due from the database, and keeps Dask's slots fed with it."""

import logging
import threading
import time
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from tsdar.errors import InputError
from tsdar_server import campaigns, tasks
from tsdar_server.db.database import Database
from tsdar_server.db.tables import CampaignRow, TaskRow
from tsdar_server.loop.advance import Capacity, advance
from tsdar_server.loop.frontiers import Frontiers
from tsdar_worker.link import Link
from tsdar_worker.messages import DYNAMICS, Failure
from tsdar_worker.slot import run_task

if TYPE_CHECKING:
    from distributed import Client, Future

IDLE_S = 2.0
CENSUS_S = 5.0
STALLED_AFTER_S = 3.0

logger = logging.getLogger(__name__)


class Controller:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.frontiers = Frontiers()
        self.started_at = time.time()
        self.slots: list[str] = []
        self.stalled: str | None = None  # kept here, since it is the database that fails
        self._futures: dict[str, Future] = {}
        self._pins: dict[str, str] = {}
        self._census_due = 0.0
        self._woken = threading.Event()
        self._stopping = False

    def wake(self, *_: object) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run(self, dask: "Client", link: Link) -> None:
        failing_since = None
        while not self._stopping:
            self._woken.clear()
            try:
                self._count_slots(dask)
                self._collect_failures()
                self._advance_campaigns()
                self._dispatch(dask, link)
                self.stalled, failing_since = None, None
            except OperationalError as error:
                failing_since = failing_since or time.monotonic()
                if self.stalled is None and time.monotonic() > failing_since + STALLED_AFTER_S:
                    self.stalled = f"The database cannot be written ({error.orig}). Is its disk full?"
                    logger.warning(self.stalled)
            except Exception:
                logger.exception("The controller will try again")
            self._woken.wait(IDLE_S)
        self._futures.clear()

    def _count_slots(self, dask: "Client") -> None:
        if time.monotonic() > self._census_due or not self.slots:
            workers = dask.scheduler_info(n_workers=-1)["workers"]
            self.slots = sorted(workers, key=lambda address: str(workers[address]["name"]))
            self._census_due = time.monotonic() + CENSUS_S
            # Dask leaves a task waiting for good if its slot went while there was no other. It is sent again.
            self._pins = {task_id: slot for task_id, slot in self._pins.items() if task_id in self._futures}
            for task_id, slot in self._pins.items():
                if slot not in self.slots:
                    del self._futures[task_id]

    def _collect_failures(self) -> None:
        """A task that succeeds has committed its result before its future ends."""
        for task_id, future in list(self._futures.items()):
            if not future.done():
                continue
            with self.database.write() as session:
                task = session.get(TaskRow, task_id)
                if task and task.status == "pending" and (failure := _failure_of(future)):
                    tasks.record_failure(session, task, failure)
            del self._futures[task_id]  # only now, or a task whose failure cannot be recorded would run again

    def _advance_campaigns(self) -> None:
        capacity = Capacity(max(len(self.slots), 1), self.started_at)
        with self.database.read() as session:
            running = session.scalars(select(CampaignRow.id).filter_by(status="running")).all()
        for campaign_id in running:
            try:
                with self.database.write() as session:
                    if (campaign := session.get(CampaignRow, campaign_id)) and campaign.status == "running":
                        advance(session, campaign, capacity, self.frontiers)
            except OperationalError:
                raise
            except Exception as error:
                if not (bad_input := isinstance(error, InputError)):
                    logger.exception("Campaign %s cannot advance", campaign_id)
                with self.database.write() as session:
                    message = str(error) if bad_input else f"{type(error).__name__}: {error}"
                    campaigns.fail(
                        campaigns.find(session, campaign_id), Failure(message=message, bad_input=bad_input)
                    )

    def _dispatch(self, dask: "Client", link: Link) -> None:
        featurised = CampaignRow.features.is_not(None) | CampaignRow.system_id.is_(None)
        query = select(TaskRow.id, TaskRow.kind, TaskRow.campaign_id, CampaignRow.status).outerjoin(
            CampaignRow
        )
        query = query.where(TaskRow.status == "pending", (TaskRow.kind != "import") | featurised)
        with self.database.read() as session:
            due = session.execute(query.order_by(TaskRow.id)).all()
        # An import needs the features, and the frame interval that equilibration may settle.
        unsettled = {task.campaign_id for task in due if task.kind == "equilibrate"}
        due = [task for task in due if task.kind != "import" or task.campaign_id not in unsettled]

        # Dropping a future withdraws its task. A paused campaign finishes the tasks that it has out.
        futures, self._futures = self._futures, {}
        for task_id, kind, _, status in due:
            if task_id in futures and status in (None, "running", "paused"):
                self._futures[task_id] = futures[task_id]
            elif status in (None, "running"):
                self._futures[task_id] = self._submit(dask, link, kind, task_id)

    def _submit(self, dask: "Client", link: Link, kind: str, task_id: str) -> "Future":
        options = {} if kind in DYNAMICS else {"priority": 1}
        self._pins.pop(task_id, None)
        if kind == "analyse" and self.slots:
            self._pins[task_id] = self.slots[0]
            # Always the same slot, which has torch loaded and the previous sample in memory.
            options |= {"workers": self.slots[:1], "allow_other_workers": True}  # type: ignore[dict-item]
        key = (kind, task_id, time.time_ns())
        future = dask.submit(run_task, link, kind, task_id, key=key, pure=False, **options)
        future.add_done_callback(self.wake)
        return future


def _failure_of(future: "Future") -> Failure | None:
    """None if the task was merely withdrawn or lost, and can simply be sent again."""
    if future.status == "error":
        return Failure(message=f"The worker's process died or hung ({type(future.exception()).__name__}).")
    return future.result() if future.status == "finished" else None
