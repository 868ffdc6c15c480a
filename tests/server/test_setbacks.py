"""Budgets of attempts, the reasons for a delay, and what a campaign keeps on disk, with the tasks run by hand."""

import time

import pytest
from sqlalchemy import select

from tests.support.in_process import InProcess
from tsdar.schemas import CampaignChange
from tsdar_server import campaigns, progress, tasks
from tsdar_server.controller import Controller
from tsdar_server.db.tables import BlobRow, PieceRow, RoundRow, TaskRow
from tsdar_server.dispatcher import Assignment, Dispatcher
from tsdar_server.sharing import Due
from tsdar_worker.messages import Failure
from tsdar_worker.setbacks import Setback
from tsdar_worker.tasks import analyse


@pytest.fixture
def run(new_database_url):
    run = InProcess(new_database_url(), {"model": "muller", "kT": 0.4})
    yield run
    run.database.close()


def fail(run, task, cause):
    with run.database.write() as session:
        row = session.get(TaskRow, task.id)
        tasks.record_failure(session, row, Failure(message=f"A {cause}."), cause)
        return row.status


def test_each_cause_has_its_own_budget_and_a_bundle_that_always_crashes_costs_only_its_own_seeds(run):
    task = run.start(sampling={"budget": "2 ps"}).next_bundle()
    for cause in ["kill"] * 9 + ["error", "hang", "crash"] * 2:
        assert fail(run, task, cause) == "pending"
    assert fail(run, task, "crash") == "failed"
    run.finish()
    assert [segment.error for segment in run.segments() if segment.status != "finished"] == ["A crash."]
    assert run.campaign.frames == 200


def test_a_failure_that_quotes_a_damaged_file_can_be_stored(run):
    task = run.start(sampling={"budget": "2 ps"}).next_bundle()
    with run.database.write() as session:
        tasks.record_failure(session, session.get(TaskRow, task.id), Failure(message="a\0", traceback="\0"))
    with run.database.read() as session:
        assert session.get(TaskRow, task.id).error.startswith("a\N{REPLACEMENT CHARACTER}")


def test_a_task_that_failed_waits_for_a_sound_slot_while_broken_ones_are_idle():
    dispatcher, sent = Dispatcher(lambda: None), []
    dispatcher._send = lambda task, slot, *_: sent.append((task.id, slot))
    dispatcher.workers = {name: {"status": "running"} for name in ("broken", "sound")}
    dispatcher.assignments = {"long": Assignment(Due("long", "simulate", "a"), "sound", None)}
    dispatcher._note(Setback(task_id="tried", cause="error", failure=Failure(message="ECC error")), "broken")
    tried, fresh = Due("tried", "simulate", "a"), Due("fresh", "simulate", "a")
    dispatcher.send({tried: 0, fresh: 0})
    dispatcher.assignments = {}
    dispatcher.send({tried: 0})
    assert sent == [("fresh", "broken"), ("tried", "sound")]


def test_a_slot_does_not_train_on_frames_that_a_restored_backup_no_longer_has(tmp_path):
    def extend(run, policy):
        with run.database.write() as session:
            change = CampaignChange.read({"sampling": {"budget": "4 ps", "policy": policy}})
            campaigns.change(campaigns.find(session, run.id), change)
        run.finish().database.close()

    run = InProcess(f"sqlite:///{tmp_path}/first.db", {"model": "muller", "kT": 0.4})
    run.start(sampling={"budget": "2 ps", "segment_length": "0.2 ps", "random_seed": 1}).finish()
    with run.database.engine.connect() as connection:
        connection.exec_driver_sql(f"VACUUM INTO '{tmp_path}/backup.db'")
    extend(run, "tsdar")
    restored = InProcess(f"sqlite:///{tmp_path}/backup.db", {"model": "muller"})
    restored.id = run.id
    extend(restored, "least-counts")
    _, sample = analyse._samples[run.id]
    assert [piece.pack() for piece in sample] == restored.features(run.id, [piece.key for piece in sample])
    restored.database.close()
    assert (tmp_path / "first.db").stat().st_mode & 0o777 == 0o600


def test_a_campaign_stops_at_its_disk_limit_goes_on_once_that_is_raised_and_drops_old_analyses(run):
    def stored():
        with run.database.read() as session:
            blobs = session.scalars(select(BlobRow).filter_by(owner=run.id)).all()
            pieces = session.scalars(select(PieceRow)).all()
            size = sum(len(blob.data) for blob in blobs) + sum(
                len(row.features + row.solute) for row in pieces
            )
            return size, {blob.name for blob in blobs}, session.scalars(select(RoundRow.findings)).all()

    run.start(sampling={"budget": "8 ps", "disk_limit": "10 kB", "shares": {"explore": 1}}).finish()
    assert run.campaign.stop_reason == "disk_limit" and run.campaign.frames < 800
    assert run.campaign.stored_bytes == stored()[0] >= 10_000

    with run.database.write() as session:
        change = CampaignChange.read({"sampling": {"disk_limit": "1 GB"}})
        campaigns.change(campaigns.find(session, run.id), change)
    run.finish()
    size, names, findings = stored()
    assert (run.campaign.stop_reason, run.campaign.frames, run.campaign.stored_bytes) == ("budget", 800, size)
    assert len(findings) > 2 and all(findings)
    assert {name for name in names if "analysis" in name} == {f"analysis-{len(findings) - n}" for n in (0, 1)}


def test_a_controller_that_keeps_failing_goes_on_and_says_so(run, monkeypatch):
    controller, passes = Controller(run.database), []

    def fault():
        passes.append(controller.stalled)
        controller.stop() if len(passes) == 3 else controller.wake()
        raise KeyError("what only the log should quote")

    monkeypatch.setattr("tsdar_server.outage.LASTING_S", 0)
    monkeypatch.setattr(controller.dispatcher, "take_stock", lambda: None)
    monkeypatch.setattr(controller, "_dispatch", fault)
    controller._reconcile_until_stopped()
    assert passes[1:] == ["The controller keeps failing: KeyError. See its log."] * 2


def test_a_campaign_that_is_held_up_says_why(run):
    controller, task = Controller(run.database), run.start(sampling={"budget": "2 ps"}).next_bundle()

    def reasons():
        controller._watch_slots()
        with run.database.read() as session:
            described = progress.describe_campaign(session, campaigns.find(session, run.id), controller)
        return described.stalled, described.delayed

    assert "No worker is connected" in reasons()[0]
    slot = {"name": "node-0", "last_seen": time.time()}
    controller.dispatcher.workers = {"address": slot}
    assert reasons() == (None, None)
    controller.dispatcher.assignments = {
        "other": Assignment(Due("other", "simulate", "another"), "address", None)
    }
    assert "Every slot is busy" in reasons()[1]
    controller.dispatcher.assignments = {
        task.id: Assignment(Due(task.id, task.kind, run.id), "address", None)
    }
    slot["last_seen"] -= 100
    assert "Slot node-0 has not answered for 1" in reasons()[1]
    controller.dispatcher.workers = {}
    assert reasons()[0] is None, "tsdar run would give up on a slot that is only being restarted"
