"""The shipped loop in one process: this stands where Dask and HTTP would. For tests and benchmarks."""

import io
import time
from itertools import count
from pathlib import Path

from sqlalchemy import select

from tsdar.spec import CampaignSpec
from tsdar.system_spec import SystemSpec
from tsdar_server import campaigns, systems, tasks
from tsdar_server.db import blobs, pieces
from tsdar_server.db.database import Database
from tsdar_server.db.tables import SegmentRow, TaskRow
from tsdar_server.loop import advance
from tsdar_server.loop.frontiers import Frontiers
from tsdar_worker.link import Preempted
from tsdar_worker.messages import StoredPiece
from tsdar_worker.slot import Job, perform


def preempted_after(pulses):
    counter = count()

    def pulse():
        if next(counter) >= pulses:
            raise Preempted

    return pulse


class InProcess:
    """One system, and one campaign on it at a time."""

    def __init__(self, url, settings, files=(), slots=2):
        self.database, self.frontiers, self.slots, self.id = Database(url), Frontiers(), slots, None
        parts = [(Path(path).name, io.BytesIO(Path(path).read_bytes())) for path in files]
        system = systems.store_files(self.database, parts, SystemSpec.read(settings))
        with self.database.write() as session:
            systems.submit(session, system, topology_only=False)
        self.system_id = system.id
        with self.database.read() as session:
            preparing = session.scalars(select(TaskRow).filter_by(system_id=self.system_id)).one()
        self.run(preparing)

    def start(self, **tables):
        with self.database.write() as session:
            system = systems.find(session, self.system_id)
            self.id = campaigns.start(session, system, CampaignSpec.read(tables)).id
        return self

    def due(self):
        with self.database.write() as session:
            self.campaign = campaigns.find(session, self.id)
            if self.campaign.status == "running":
                advance.advance(
                    session, self.campaign, advance.Capacity(self.slots, time.time()), self.frontiers
                )
            pending = select(TaskRow).filter_by(campaign_id=self.id, status="pending")
            return session.scalars(pending.order_by(TaskRow.id)).all()

    def next_bundle(self):
        """Runs whatever comes before it."""
        while (task := self.due()[0]).kind != "simulate":
            self.run(task)
        return task

    def order(self, task):
        with self.database.read() as session:
            return tasks.order(session, tasks.pending(session, task.id)).pack()

    def result(self, task, pulse=lambda: None):
        return perform(task.kind, Job(task.id, self, pulse), self.order(task))

    def commit(self, task, result):
        with self.database.write() as session:
            tasks.commit(session, tasks.pending(session, task.id), result.pack(), 0.1)

    def run(self, task):
        self.commit(task, result := self.result(task))
        return result

    def finish(self):
        while due := self.due():
            self.run(due[0])
        assert self.campaign.status == "finished", self.campaign.error
        return self

    def segments(self):
        with self.database.read() as session:
            query = select(SegmentRow).filter_by(campaign_id=self.id).order_by(SegmentRow.number)
            return session.scalars(query).all()

    # What a task asks of its link to the controller.

    def blob(self, owner, name):
        with self.database.read() as session:
            return blobs.get(session, owner, name)

    def download(self, owner, name, path):
        path.write_bytes(self.blob(owner, name))

    def features(self, campaign_id, keys):
        with self.database.read() as session:
            return list(pieces.packed_features(session, campaign_id, keys))

    def add_piece(self, task_id, packed):
        with self.database.write() as session:
            tasks.add_piece(session, tasks.pending(session, task_id), StoredPiece.unpack(packed))

    def save_progress(self, task_id, packed):
        with self.database.write() as session:
            tasks.save_progress(session, tasks.pending(session, task_id), packed)
