"""Many slots in one process, which wait instead of simulating and then upload recorded frames.

Each is a Dask worker, without heartbeats, and fetches and uploads over HTTPS. Other kinds of task really run, in
one child process. Every task is logged as a line of JSON. benchmarks/scale.py starts this.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import sqlite3
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import dask
from distributed import Worker

from tsdar.pieces import Piece
from tsdar_server import cluster
from tsdar_server.credentials import certificate_file
from tsdar_server.settings import WorkerSettings
from tsdar_worker import slot
from tsdar_worker.identity import Contact, set_contact
from tsdar_worker.link import Link
from tsdar_worker.logs import silence_dask
from tsdar_worker.messages import Simulated, SimulateOrder, StoredPiece
from tsdar_worker.slot_process import mutual_tls

SPREAD = 0.2  # a task takes up to this much more or less than the mean


class Recording:
    """The pieces of a real campaign, to be stored again under other numbers."""

    def __init__(self, database):
        with closing(sqlite3.connect(database)) as connection:
            rows = connection.execute("SELECT features, solute FROM pieces ORDER BY segment").fetchall()
        pieces = [(Piece.unpack(features), solute) for features, solute in rows]
        self.frames = max(len(piece.features) for piece, _ in pieces)
        self._pieces = [
            (piece, solute) for piece, solute in pieces if piece.parent and len(piece.features) == self.frames
        ]

    def piece(self, number, parent, walker=False):
        piece, solute = self._pieces[number % len(self._pieces)]
        unseeded = {} if parent else {"parent_features": None}
        piece = piece.model_copy(update={"segment": number, "parent": parent, "walker": walker} | unseeded)
        return StoredPiece(
            segment=number, first_frame=0, frames=self.frames, features=piece.pack(), solute=solute
        )


class CountingLink(Link):
    moved = 0

    def request(self, method, path, body=None, **options):
        answer = super().request(method, path, body, **options)
        CountingLink.moved += len(answer) + len(body or b"")
        return answer


class Packed(bytes):
    def pack(self):
        return bytes(self)


def really(kind, task_id, contact, order):
    began, CountingLink.moved = time.process_time(), 0
    result = slot.perform(kind, slot.Job(task_id, CountingLink(contact), lambda: None), order).pack()
    return result, {
        "cpu_s": time.process_time() - began,
        "bytes": len(order) + CountingLink.moved + len(result),
    }


def replace_dynamics(recording, segment_s, contact, log):
    child = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def perform(kind, job, order):
        began, costs = time.time(), {}
        if kind == "simulate":
            segments = SimulateOrder.unpack(order).segments
            costs["segments"] = len(segments)
            seconds = len(segments) * segment_s * random.uniform(1 - SPREAD, 1 + SPREAD)
        else:
            packed, costs = child.submit(really, kind, job.id, contact, order).result()
            seconds = time.time() - began
        # Logged ahead of the wait, so that tasks still running at the end count too.
        log.write(json.dumps({"kind": kind, "began": began, "ended": began + seconds} | costs) + "\n")
        if kind != "simulate":
            return Packed(packed)
        time.sleep(seconds)
        return Simulated(
            pieces=[recording.piece(each.number, each.parent, each.walker) for each in segments], errors=[]
        )

    slot.perform = perform
    slot.last_words.die_after = lambda seconds: None  # a deadline is the process's, and they share one


async def work(options, scheduler, certificate):
    began, workers = time.monotonic(), []
    for number in range(options.slots):
        await asyncio.sleep(began + options.joining_s * number / options.slots - time.monotonic())
        security = workers[0].security if workers else mutual_tls(certificate)
        worker = await Worker(
            scheduler,
            name=f"recorded-{number}",
            nthreads=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            security=security,
            local_directory=tempfile.mkdtemp(),
        )
        for callback in worker.periodic_callbacks.values():
            callback.stop()  # a thousand slots' heartbeats would keep this process from its uploads
        workers.append(worker)
    await workers[0].finished()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("log", type=Path)
    parser.add_argument("slots", type=int)
    parser.add_argument("segment_s", type=float)
    parser.add_argument("joining_s", type=float)
    options, settings = parser.parse_args(), WorkerSettings.read({})
    dask.config.set(cluster.SETTINGS)
    silence_dask()
    with certificate_file(settings.certificate) as certificate, options.log.open("w", buffering=1) as log:
        contact = Contact(settings.controller_url, settings.worker_token.get_secret_value(), certificate)
        set_contact(contact)
        replace_dynamics(Recording(options.recording), options.segment_s, contact, log)
        asyncio.run(work(options, f"tls://{settings.scheduler}", certificate))


if __name__ == "__main__":
    main()
