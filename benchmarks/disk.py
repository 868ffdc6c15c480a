"""The disk that 50 µs of 60,000 solvated atoms would take by default, scaled from a smaller solvated protein.

Usage: python -m benchmarks.disk PROTEIN.pdb
"""

import argparse
import shutil
import tempfile
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.database_size import database_size
from tests.server.processes import running_postgres
from tsdar.plan import plan_dynamics, plan_schedule
from tsdar.spec import CampaignSpec
from tsdar.system_spec import SystemSpec
from tsdar_server.db import pieces
from tsdar_server.db.database import Database
from tsdar_server.db.tables import CampaignRow
from tsdar_worker import xtc
from tsdar_worker.engine import Engine
from tsdar_worker.recorder import Recorder
from tsdar_worker.systems.prepare import prepare_system
from tsdar_worker.tasks.featurise import features_for
from tsdar_worker.traits import traits_of

ATOMS, BUDGET_PS, SEGMENTS = 60_000, 50e6, 40


class AlwaysAtATransition:
    """The worst case for the disk: a model under which any frame is worth its solvent."""

    pairs, ood_threshold = [(0, 1)], 0.0

    def score(self, features):
        self.ood = np.random.default_rng(len(features)).random(len(features))
        return self


def tiled(prepared, xyz):
    """Copies of the system, cut off at 60,000 atoms, with the same share of solute."""
    topology, rows = prepared.topology, np.arange(ATOMS) % len(prepared.topology.atoms)
    solute = np.flatnonzero(np.isin(rows, topology.solute))[
        : len(topology.solute) * ATOMS // len(topology.atoms)
    ]
    shifts = (np.arange(ATOMS) // len(topology.atoms))[:, None] * prepared.boxes[0][0]
    atoms = [topology.atoms[row] for row in rows]
    return topology.model_copy(update={"atoms": atoms, "solute": solute}), (xyz[:, rows] + shifts).astype(
        np.float32
    )


def growth(url, segment):
    """The bytes that a database takes for each such segment."""
    with closing(Database(url)) as database:
        with database.write() as session:
            session.add(CampaignRow(id="c", spec={}))
            session.flush()
            before = database_size(session)
            for number in range(SEGMENTS):
                session.add_all(
                    pieces.row_of("c", piece.model_copy(update={"segment": number})) for piece in segment
                )
        with database.read() as session:
            return (database_size(session) - before) / SEGMENTS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protein", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(parser.parse_args().protein, folder)
        prepared = prepare_system(Path(folder), SystemSpec())
    spec, traits = CampaignSpec(), traits_of(prepared)
    schedule, features = plan_schedule(spec, traits, BUDGET_PS), features_for(prepared, "auto")
    engine = Engine(prepared, plan_dynamics(spec.dynamics, traits))
    engine.start(engine.given[0], 1)
    engine.start(engine.minimise(30, lambda: None), 1)
    # Frames one step apart take as much room as any others.
    frames = list(
        islice(cycle(engine.advance(1, lambda: None) for _ in range(10)), schedule.frames_per_segment)
    )
    topology, xyz = tiled(prepared, np.array([frame.positions for frame in frames]))
    features = features.model_copy(update={"solute_atoms": len(topology.solute)})
    boxes = np.array([frame.box for frame in frames], np.float32)
    print(f"From {traits.atoms:,} atoms to {ATOMS:,}, of which {len(topology.solute):,} are solute")
    print(
        f"Segments of {len(frames)} frames, {schedule.frame_interval_ps:g} ps apart; {len(features.names)} features"
    )

    segments = schedule.budget_frames / schedule.frames_per_segment
    print(f"Every frame in full, as XTC: {len(xtc.encode(xyz, boxes)) * segments / 1e9:,.0f} GB")
    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres:
        for case, model in (("no segment", None), ("every segment", AlwaysAtATransition())):
            recorder = Recorder(topology, features, model)
            starts, most = range(0, len(xyz), recorder.frames_per_piece), recorder.frames_per_piece
            segment = [recorder.record((0, at), xyz[at : at + most], boxes[at : at + most]) for at in starts]
            stored = sum(len(piece.solute) + len(piece.whole or b"") for piece in segment)
            described = sum(len(piece.features) for piece in segment)
            print(f"If {case} meets a transition state:")
            urls = {"SQLite": f"sqlite:///{folder}/{case}", "PostgreSQL": postgres.new_database()}
            for name, url in urls.items():
                taken = growth(url, segment)
                ratio = (taken - described) / stored
                print(f"  {name:10} {taken * segments / 1e9:4.0f} GB, {ratio:.2f} × XTC + features")


if __name__ == "__main__":
    main()
