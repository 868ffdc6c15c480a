"""The reconciler: it reads what is due from the database, and keeps Dask's slots fed with it."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from distributed import Client
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from tsdar.errors import InputError
from tsdar_server import campaigns, tasks
from tsdar_server.db.database import Database
from tsdar_server.db.tables import CampaignRow, TaskRow
from tsdar_server.dispatcher import Dispatcher
from tsdar_server.loop.advance import Capacity, advance
from tsdar_server.loop.frontiers import Frontiers
from tsdar_server.sharing import Due
from tsdar_worker.messages import Failure

IDLE_S = 1.0
BREATH_PER_SLOT_S = 1e-4  # between passes, so that a large cluster's results are dealt with a few at a time
TURN_S = 0.05  # for which one campaign may keep other writers waiting
SLOTS_RETURN_WITHIN_S = 30  # as they do after a crash
SILENT_S = 30
NO_SLOTS = "No worker is connected. Start one with 'tsdar worker'."

logger = logging.getLogger(__name__)


class Controller:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.frontiers = Frontiers()
        self.dispatcher = Dispatcher(self.wake)
        self.started_at = time.time()
        self._cluster_fault: str | None = None
        self._slots_missed_at = 0.0
        self._capacity = 0
        self._behind = False
        self._woken = threading.Event()
        self._stopping = threading.Event()

    @property
    def workers(self) -> dict[str, dict[str, Any]]:
        return self.dispatcher.workers

    @property
    def slots(self) -> list[str]:
        return list(self.workers)

    @property
    def setbacks(self) -> Counter[str]:
        return self.dispatcher.setbacks.copy()

    @property
    def stalled(self) -> str | None:
        """Why no campaign can advance until someone acts. Kept here, since it may be the database that fails."""
        return self.database.outage.message or self._cluster_fault

    def delay_of(self, campaign_id: str, system_is_ready: bool) -> str | None:
        workers, assignments = self.workers, list(self.dispatcher.assignments.values())
        if not workers:
            return NO_SLOTS
        owner = campaign_id if system_is_ready else None  # preparing is no campaign's task
        held = [assignment.slot for assignment in assignments if assignment.task.campaign_id == owner]
        if not held and len(assignments) >= len(workers):
            return "Every slot is busy with other work. It gets its share as they come free."
        for slot in filter(None, map(workers.get, held)):
            if (silent_s := time.time() - slot["last_seen"]) > SILENT_S:
                return f"Slot {slot['name']} has not answered for {silent_s:.0f} s."
        return None

    def wake(self, *_: object) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Tasks that are under way go on, for the next controller to take over."""
        self._stopping.set()
        self.wake()

    def run(self, connect: Callable[[], Client]) -> None:
        """`connect` makes a new client of the scheduler, or raises OSError."""
        while not self._stopping.is_set():
            try:
                with connect() as dask:
                    self.dispatcher.attach(dask)
                    self._reconcile_until_stopped()
            except Exception as error:
                fault = f"The Dask scheduler does not answer ({error or type(error).__name__})."
                if fault != self._cluster_fault and not self._stopping.is_set():
                    logger.warning(fault, exc_info=not isinstance(error, OSError))
                self._cluster_fault = fault
            self.dispatcher.detach()
            self._stopping.wait(IDLE_S)

    def _reconcile_until_stopped(self) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            self._behind = False
            self.dispatcher.take_stock()
            self._watch_slots()
            try:
                self._record_setbacks()
                unsent = self._dispatch()  # first, since slots are waiting
                self._advance_campaigns()
                if len(self.dispatcher.idle()) > unsent:
                    self._dispatch()
            except OperationalError as error:
                self.database.note_outage(error)
            except Exception as error:
                logger.exception("The controller will try again")
                self.database.outage.note(
                    f"The controller keeps failing: {type(error).__name__}. See its log."
                )
            if not self._behind:
                time.sleep(BREATH_PER_SLOT_S * len(self.workers))
                self._woken.wait(IDLE_S)

    def _watch_slots(self) -> None:
        """A slot that is only being restarted still counts, so that the same work is planned as without the crash."""
        now, slots = time.monotonic(), len(self.workers)
        if slots >= self._capacity or now > self._slots_missed_at + SLOTS_RETURN_WITHIN_S:
            self._capacity, self._slots_missed_at = slots, now
        unfit = [
            trouble.message for trouble in self.dispatcher.troubles.values() if trouble.unfit_until > now
        ]
        if slots and len(unfit) == slots:
            self._cluster_fault = f"No slot can work. {unfit[0]}"
        else:
            self._cluster_fault = None if self._capacity else NO_SLOTS

    def _record_setbacks(self) -> None:
        while setbacks := self.dispatcher.unrecorded:
            setback = setbacks.pop(0)  # one that can never be recorded must not hold up every campaign
            try:
                with self.database.write() as session:
                    if (task := session.get(TaskRow, setback.task_id)) and task.status == "pending":
                        tasks.record_failure(session, task, setback.failure, setback.cause)
            except OperationalError:
                setbacks.insert(0, setback)
                raise

    def _advance_campaigns(self) -> None:
        with self.database.read() as session:
            running = session.scalars(select(CampaignRow.id).filter_by(status="running")).all()
        for campaign_id in running:
            try:
                self._advance(campaign_id)
            except OperationalError:
                raise
            except OSError as error:  # frames are decoded through a file
                self.database.outage.note(f"The controller cannot use its disk: {error}.")
            except Exception as error:
                if not (bad_input := isinstance(error, InputError)):
                    logger.exception("Campaign %s cannot advance", campaign_id)
                with self.database.write() as session:
                    message = str(error) if bad_input else f"{type(error).__name__}: {error}"
                    campaigns.fail(
                        campaigns.find(session, campaign_id), Failure(message=message, bad_input=bad_input)
                    )

    def _advance(self, campaign_id: str) -> None:
        try:
            with self.database.write() as session:
                if (campaign := session.get(CampaignRow, campaign_id)) and campaign.status == "running":
                    capacity = Capacity(max(self._capacity, 1), self.started_at, time.monotonic() + TURN_S)
                    advance(session, campaign, capacity, self.frontiers)
                    self._behind |= time.monotonic() > capacity.until
        except Exception:
            self.frontiers = Frontiers()  # it may hold results whose taking in was rolled back
            raise

    def _dispatch(self) -> int:
        """Returns how many tasks still wait for a slot."""
        featurised = CampaignRow.features.is_not(None) | CampaignRow.system_id.is_(None)
        query = select(TaskRow.id, TaskRow.kind, TaskRow.campaign_id, CampaignRow.status, TaskRow.setbacks)
        query = query.outerjoin(CampaignRow).where(
            TaskRow.status == "pending", (TaskRow.kind != "import") | featurised
        )
        with self.database.read() as session:
            pending = session.connection().execute(query.order_by(TaskRow.id)).all()
        # An import needs the features, and the frame interval that equilibration may settle.
        unsettled = {campaign_id for _, kind, campaign_id, *_ in pending if kind == "equilibrate"}
        wanted, due = set(), {}
        for task_id, kind, campaign_id, status, setbacks in pending:
            if kind == "import" and campaign_id in unsettled:
                continue
            if status in (None, "running") or kind in campaigns.ON_REQUEST:
                due[Due(task_id, kind, campaign_id)] = setbacks.get("hang", 0) if setbacks else 0
            elif status != "paused":  # a paused campaign finishes the tasks that it has out
                continue
            wanted.add(task_id)
        self.dispatcher.keep_only(wanted)
        self.dispatcher.send(due)
        return sum(task.id not in self.dispatcher.assignments for task in due)
