"""What the service is doing, for Prometheus and for the log."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tsdar.schemas import CampaignStatus
from tsdar_server import campaigns
from tsdar_server.api.workers import slots_of
from tsdar_server.controller import Controller
from tsdar_server.db.tables import CampaignRow, TaskRow

router = APIRouter(tags=["health"])
logger = logging.getLogger(__name__)


class Exposition(Response):
    media_type = "text/plain"


@router.get("/metrics", response_class=Exposition)
def get_metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def new_registry(controller: Controller) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Service(controller))
    return registry


class _Service:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        controller = self._controller
        yield GaugeMetricFamily("tsdar_stalled", "1 while no campaign can advance.", bool(controller.stalled))
        slots = GaugeMetricFamily("tsdar_slots", "Slots that have joined.", labels=["device", "status"])
        counts = Counter(("gpu" if slot.gpu else "cpu", slot.status) for slot in slots_of(controller))
        for device in ("cpu", "gpu"):
            for status in ("idle", "busy", "leaving"):
                slots.add_metric([device, status], counts[device, status])
        yield slots
        setbacks = CounterMetricFamily("tsdar_setbacks", "Attempts at tasks that failed.", labels=["cause"])
        for cause, count in controller.setbacks.items():
            setbacks.add_metric([cause], count)
        yield setbacks
        stored: list[Metric] = []
        with suppress(OperationalError):  # the rest matters most when the database is away
            stored = list(self._stored())
        yield GaugeMetricFamily("tsdar_database_up", "1 if the database answers.", bool(stored))
        yield from stored

    def _stored(self) -> Iterator[Metric]:
        with self._controller.database.read() as session:
            rows = session.scalars(select(CampaignRow)).all()
            pending = session.execute(
                select(TaskRow.kind, func.count()).filter_by(status="pending").group_by(TaskRow.kind)
            ).all()
        by_status = GaugeMetricFamily("tsdar_campaigns", "Campaigns.", labels=["status"])
        for status in get_args(CampaignStatus):
            by_status.add_metric([status], sum(row.status == status for row in rows))
        yield by_status
        tasks = GaugeMetricFamily("tsdar_pending_tasks", "Tasks that run or wait.", labels=["kind"])
        for kind, count in pending:
            tasks.add_metric([kind], count)
        yield tasks
        for name, meaning, value in (
            ("frames", "Frames stored.", lambda row: row.frames),
            ("simulated_picoseconds", "Dynamics held.", lambda row: campaigns.totals(row)["simulated_ps"]),
            ("failed_segments", "Segments that failed for good.", lambda row: row.failed_segments),
            ("stored_bytes", "Size in the database.", lambda row: row.stored_bytes),
        ):
            family = GaugeMetricFamily(f"tsdar_campaign_{name}", meaning, labels=["campaign"])
            for row in rows:
                family.add_metric([row.id], value(row))
            yield family


class RequestRecorder:
    """Times each request, and logs who changed what. It names the route, never the URL, which holds a user's text."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "tsdar_request_seconds", "Time until the answer begins.", ["route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.perf_counter(), False

        async def noting(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                self._record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except Exception:
            if not answered:
                self._record(scope, 500, time.perf_counter() - began)
            raise

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", "none")
        self._seconds.labels(route, status).observe(seconds)
        caller = scope.get("state", {}).get("caller")
        if caller and caller.role != "worker" and scope["method"] not in ("GET", "HEAD"):
            fields = {"caller": caller.name, "route": route, "status": status, "seconds": round(seconds, 4)}
            # A refused request's path may hold any text.
            subject = scope.get("path_params", {}) if status < 400 else {}
            asked = " ".join([route, *subject.values()])
            logger.info("%s asked for %s: %d", caller.name, asked, status, extra=fields | subject)
