"""Plain chains, and long bundles that are cut short and resumed. Without friction, any break would show."""

import numpy as np
import pytest
from in_process import InProcess, preempted_after
from sqlalchemy import func, select

from tsdar_server import frames
from tsdar_server.db.tables import BlobRow, PieceRow
from tsdar_server.errors import Gone
from tsdar_worker.link import Preempted
from tsdar_worker.messages import Simulated
from tsdar_worker.tasks import simulate

VACUUM = {"forcefield": ["amber14/protein.ff14SB.xml"], "solvent": "vacuum"}


@pytest.fixture(scope="module")
def alanine(tmp_path_factory, examples):
    url = f"sqlite:///{tmp_path_factory.mktemp('unbroken')}/tsdar.db"
    loop = InProcess(url, VACUUM, [examples / "alanine-dipeptide" / "alanine-dipeptide.pdb"], slots=1)
    yield loop
    loop.database.close()


def start(loop, length="0.2 ps", budget="8 ps"):
    sampling = {"policy": "plain", "budget": budget, "frame_interval": "0.02 ps", "segment_length": length}
    return loop.start(
        dynamics={"friction": "1e-9 /ps", "equilibration": "0.1 ps"},
        sampling=sampling | {"random_seed": 1},
        model={"n_states": 1},
    )


def path_to(loop, segment, frame):
    with loop.database.read() as session:
        return np.concatenate([xyz for xyz, _ in frames.ancestry(session, loop.campaign, segment, frame)])


def first_segment_unbroken(loop, length):
    loop.run(start(loop, length).next_bundle())
    return path_to(loop, 0, loop.segments()[0].frames - 1)


def test_plain_segments_join_into_the_trajectory_that_one_long_segment_gives(alanine):
    whole = first_segment_unbroken(alanine, "1 ps")
    segments = start(alanine).finish().segments()
    assert [segment.number for segment in segments if segment.parent is None] == [0, 1]
    assert len({segment.parent for segment in segments}) == len(segments) - 1  # no frame is continued twice
    assert len({segment.task_id for segment in segments}) < len(segments) == 40

    tip = 0
    for segment in segments:
        tip = segment.number if segment.parent == (tip, 9) else tip
    assert np.abs(path_to(alanine, tip, 9)[:50] - whole).max() <= 0.002
    with alanine.database.read() as session:
        ends = select(func.count()).where(BlobRow.owner == alanine.id, BlobRow.name.startswith("chain-end"))
        assert session.scalar(ends) == 2


def test_a_chain_goes_on_from_its_last_sound_segment(alanine):
    start(alanine)
    while len(chain := [s for s in alanine.segments() if s.task_id == alanine.next_bundle().id]) < 2:
        alanine.run(alanine.next_bundle())
    alanine.commit(alanine.next_bundle(), Simulated(pieces=[], errors=[(chain[0].number, "It blew up.")]))
    segments = alanine.finish().segments()
    assert [segments[link.number].status for link in chain[:2]] == ["failed", "cancelled"]
    assert [s.parent for s in segments if s.attempt == 2] == [chain[0].parent]
    assert (alanine.campaign.frames, alanine.campaign.failed_segments) == (400, 1)


def test_a_preempted_segment_resumes_where_it_stood(alanine, monkeypatch):
    whole = first_segment_unbroken(alanine, "1 ps")
    monkeypatch.setattr(simulate, "WORTH_SAVING_S", 0)
    task = start(alanine, "1 ps").next_bundle()
    for _ in range(2):
        with pytest.raises(Preempted):
            alanine.result(task, preempted_after(17))
    assert [(piece.first_frame, piece.frames) for piece in alanine.run(task).pieces] == [(34, 16)]
    assert np.abs(path_to(alanine, 0, 49) - whole).max() <= 0.002


def test_a_short_segment_that_is_preempted_saves_nothing_and_so_repeats_exactly(alanine):
    task = start(alanine, "1 ps").next_bundle()
    with pytest.raises(Preempted):
        alanine.result(task, preempted_after(17))
    assert [(piece.first_frame, piece.frames) for piece in alanine.run(task).pieces] == [(0, 50)]


def test_of_two_slots_on_one_segment_only_one_is_heard_and_a_failure_leaves_no_frames(alanine, monkeypatch):
    task = start(alanine, "1 ps").next_bundle()
    from_scratch = alanine.result(task)
    monkeypatch.setattr(simulate, "WORTH_SAVING_S", 0)
    monkeypatch.setattr(simulate, "SAVE_EVERY_S", 0)
    upload = alanine.save_progress
    monkeypatch.setattr(alanine, "save_progress", lambda *sent: (upload(*sent), upload(*sent)))
    last = alanine.result(task)
    assert [piece.first_frame for piece in last.pieces] == [49]
    with pytest.raises(Gone, match="Another slot"):
        alanine.commit(task, from_scratch)

    alanine.commit(task, Simulated(pieces=[], errors=[(0, "It blew up.")], follows=last.follows))
    with alanine.database.read() as session:
        assert session.scalar(select(func.count()).where(PieceRow.campaign_id == alanine.id)) == 0
