"""What a round's order tells the Markov model of the segments before it."""

import pytest
from in_process import InProcess
from sqlalchemy import update

from tsdar.measuring_seeds import REASON
from tsdar_server import campaigns
from tsdar_server.db.tables import SegmentRow
from tsdar_server.loop import ancestry, recall, rounds
from tsdar_worker.messages import AnalyseOrder


@pytest.fixture
def run(new_database_url):
    """A campaign of a few segments, too short for any state to be trained on."""
    run = InProcess(new_database_url(), {"model": "muller", "kT": 0.4})
    yield run.start(sampling={"budget": "2 ps", "random_seed": 3}).finish()
    run.database.close()


def test_the_order_has_seeds_and_origins_and_a_measured_campaign_recalls_its_latest_dynamics(
    run, monkeypatch
):
    def last_order():
        with run.database.write() as session:
            rounds.start(session, campaigns.find(session, run.id), delay=0)
        return AnalyseOrder.unpack(run.order(run.due()[0]))

    segments = run.segments()
    with run.database.write() as session:
        for number, origin in enumerate(["biased", "seeded", "equilibrium"]):
            imported = update(SegmentRow).filter_by(number=number)
            session.execute(imported.values(kind="imported", source={"origin": origin}))
        session.execute(update(SegmentRow).filter_by(number=3).values(kind="sampling", reason=REASON))
        session.execute(update(SegmentRow).filter_by(number=len(segments) - 2).values(kind="walker"))
    dynamics = [segment for segment in run.segments() if segment.kind != "walker"]
    monkeypatch.setattr(ancestry, "TRACED_SEGMENTS", 6)
    monkeypatch.setattr(recall, "RECALLED_FRAMES", sum(segment.frames for segment in dynamics[-3:]))

    order = last_order()
    told = order.settings.ancestry
    assert (told.biased, told.seeded_elsewhere, len(told.parents)) == ([0], [1], 6)
    expected = [list(segment.parent or (-1, -1)) for segment in segments[told.first_segment :]]
    assert told.parents[:-1].tolist() == expected and told.parents.max() >= 0
    assert order.recalled == [(segment.number, 0) for segment in dynamics[-3:]]
