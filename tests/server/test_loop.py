"""The controller's decisions, with the tasks run by hand, so that their order and their failures can be chosen."""

import itertools
from types import SimpleNamespace

import pytest
from in_process import InProcess
from sqlalchemy import func, select

from tsdar.errors import InputError
from tsdar.schemas import CampaignChange
from tsdar.spec import SamplingSpec
from tsdar_server import campaigns, conclusions, systems, tasks
from tsdar_server.db import blobs
from tsdar_server.db.tables import PieceRow, TaskRow
from tsdar_server.errors import Gone
from tsdar_server.loop import advance as loop
from tsdar_server.loop import stopping
from tsdar_server.loop.frontiers import Frontiers
from tsdar_worker.messages import PREPARED_BLOB, Failure, Simulated
from tsdar_worker.tasks.equilibrate import budget_of


class ByHand(InProcess):
    def __init__(self, url, budget):
        super().__init__(url, {"model": "muller", "kT": 0.4})
        self.start(sampling={"budget": budget, "random_seed": 3}).next_bundle()

    def blow_up(self, task):
        numbers = [segment.number for segment in self.segments() if segment.task_id == task.id]
        self.commit(task, Simulated(pieces=[], errors=[(number, "It blew up.") for number in numbers]))

    def stored_frames(self):
        with self.database.read() as session:
            return session.scalar(select(func.sum(PieceRow.frames)))


@pytest.fixture
def start(new_database_url):
    started = []
    yield lambda budget="5 ps": started.append(ByHand(new_database_url(), budget)) or started[-1]
    for run in started:
        run.database.close()


def test_a_random_seed_repeats_a_run_whatever_finishes_first_and_however_often_the_controller_restarts(start):
    def lineage(run):
        return [(s.parent, s.random_seed, s.round, s.ood_score, s.reason) for s in run.segments()]

    orderly, shuffled = start("12 ps"), start("12 ps")
    orderly.finish()
    while due := shuffled.due():
        shuffled.frontiers = Frontiers()
        shuffled.run(due[-1])
    assert lineage(orderly) == lineage(shuffled)
    assert len({segment.round for segment in orderly.segments()}) > 3


def test_a_result_that_comes_twice_counts_once(start):
    run = start()
    task = run.due()[0]
    result = run.result(task)
    run.commit(task, result)
    with pytest.raises(Gone):
        run.commit(task, result)
    run.finish()
    assert run.campaign.frames == run.stored_frames() == 500


def test_a_result_with_frames_missing_is_not_stored(start):
    run = start()
    with pytest.raises(ValueError, match="does not hold the frames"):
        run.commit(run.due()[0], Simulated(pieces=[], errors=[]))
    assert {segment.status for segment in run.segments()} == {"pending"}


def test_a_segment_that_blows_up_is_no_data_and_its_seed_gets_three_attempts(start):
    run = start()
    while not any(segment.parent for segment in run.segments()):
        run.run(run.due()[0])
        run.due()
    first = next(segment for segment in run.segments() if segment.parent)
    while due := run.due():
        doomed = [
            s
            for s in run.segments()
            if s.task_id == due[0].id and (s.number == first.number or s.attempt > 1)
        ]
        (run.blow_up if doomed else run.run)(due[0])

    failed = [segment for segment in run.segments() if segment.status == "failed"]
    assert [(segment.parent, segment.attempt) for segment in failed] == [(first.parent, n) for n in (1, 2, 3)]
    assert len({segment.random_seed for segment in failed}) == 3
    assert (run.campaign.status, run.campaign.failed_segments) == ("finished", 3)
    assert run.campaign.frames == run.stored_frames() == 500


def test_a_campaign_whose_segments_all_fail_stops_says_why_and_can_be_resumed(start):
    run = start()
    while (due := run.due()) and run.campaign.status == "running":
        run.blow_up(due[0])
    assert run.campaign.status == "failed"
    assert "11 of the last 11 segments failed. The latest: It blew up." in run.campaign.error
    with run.database.write() as session:
        campaigns.resume(campaigns.find(session, run.id))
    run.finish()
    assert run.campaign.frames == 500


def test_one_resume_is_enough_however_many_failures_were_still_queued(start):
    run = start("40 ps")
    run.slots = 32
    while run.campaign.status == "running":
        for task in [task for task in run.due() if task.kind == "simulate"][::-1]:
            run.blow_up(task)
    assert run.campaign.failed_segments > 20
    with run.database.write() as session:
        campaigns.resume(campaigns.find(session, run.id))
    run.blow_up(run.due()[0])
    assert run.due() and run.campaign.status == "running"


def test_resuming_prepares_the_system_again_unless_its_files_were_at_fault(start):
    run = start("1 ps").finish()
    for bad_input, expected in ((True, []), (False, ["pending"])):
        with run.database.write() as session:
            campaign = campaigns.find(session, run.id)
            blobs.remove(session, run.system_id, PREPARED_BLOB)
            systems.abandon(session, None, campaign.system, Failure(message="A fault.", bad_input=bad_input))
            campaigns.resume(campaign)
            again = session.scalars(select(TaskRow).filter_by(kind="prepare", finished_at=None)).all()
        assert [task.status for task in again] == expected
    run.run(*again)
    assert run.finish().campaign.system.status == "ready"


def test_a_campaign_that_has_begun_to_simulate_keeps_a_budget(start):
    run = start()
    with run.database.write() as session, pytest.raises(InputError, match="pause it"):
        campaigns.change(
            campaigns.find(session, run.id), CampaignChange.read({"sampling": {"budget": "0 ps"}})
        )
    assert run.finish().campaign.frames == 500


def test_an_analysis_that_keeps_failing_fails_the_campaign_and_is_run_again_on_resuming(start):
    run = start()
    while not (analyses := [task for task in run.due() if task.kind == "analyse"]):
        run.run(run.due()[0])
    for attempt in range(tasks.ATTEMPTS):
        with run.database.write() as session:
            assert campaigns.find(session, run.id).status == "running"
            tasks.record_failure(
                session, tasks.pending(session, analyses[0].id), Failure(message=f"Fault {attempt}")
            )
    with run.database.write() as session:
        campaign = campaigns.find(session, run.id)
        assert campaign.error == "Fault 2"
        campaigns.resume(campaign)
    run.finish()


def test_a_wall_time_without_a_budget_sizes_the_budget():
    hour, night = (budget_of(SamplingSpec.read(given), 240) for given in ({}, {"wall_time": "12 h"}))
    assert (hour, night) == (10_000, 120_000)


def test_a_campaign_stops_on_its_wall_time_and_goes_on_if_given_more(start, monkeypatch):
    run = start("1000 ps")
    clock = itertools.count(step=10)
    monkeypatch.setattr(stopping, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(stopping, "_ticks", {})
    frames = []
    for limit in ("1 min", "0.05 h"):
        with run.database.write() as session:
            change = CampaignChange.read({"sampling": {"wall_time": limit}})
            campaigns.change(campaigns.find(session, run.id), change)
        run.finish()
        assert run.campaign.stop_reason == "wall_time"
        with run.database.read() as session:
            checks = conclusions.of(session, campaigns.find(session, run.id)).checks
        assert checks[1].advice == "Raise sampling.wall_time." and "budget" not in checks[2].advice
        frames.append(run.campaign.frames)
    assert 0 < frames[0] < frames[1] < 5000


def test_an_overdue_bundle_holds_up_no_other_and_still_counts(start, monkeypatch):
    monkeypatch.setattr(loop, "OVERDUE_S", -1)
    run = start()
    slow = run.due()[0]
    while others := [task for task in run.due() if task.id != slow.id]:
        run.run(others[0])
    assert [segment.task_id for segment in run.segments() if segment.status == "pending"] == [slow.id]
    assert run.campaign.planned_frames == 500
    run.finish()
    assert run.campaign.taken_frames == 500
