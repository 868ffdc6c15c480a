"""Faults on a real cluster, on each database: nothing is corrupted, and the cause can be seen."""

import resource
import socket
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from sqlalchemy import text

from tests.server.processes import Cluster, wait_for
from tsdar.errors import InputError
from tsdar_server.db.database import Database
from tsdar_worker.identity import Contact
from tsdar_worker.link import Link
from tsdar_worker.messages import Simulated
from tsdar_worker.slot import Job, perform

FULL_DISK = """
    CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$;
    CREATE TRIGGER full_disk BEFORE INSERT ON pieces EXECUTE FUNCTION full_disk()
"""


class Faulty(Cluster):
    """One slot, which meets the faults that it is given."""

    def inject(self, fault):
        (self.folder / "next").write_text(fault)
        (self.folder / "next").rename(self.folder / "fault")

    def bundle(self):
        """The task that has met the fault."""
        met = self.folder / "fault.met"
        return wait_for(lambda: met.exists() and met.read_text(), "a bundle")

    def release(self, then="wait"):
        """Let a waiting bundle go on."""
        self.inject(then) if then else (self.folder / "fault").unlink(missing_ok=True)
        (self.folder / "fault.met").unlink(missing_ok=True)

    def query(self, statement):
        with self.database.write() as session:
            result = session.execute(text(statement))
            return result.all() if result.returns_rows else None

    def task(self, task_id):
        return self.query(f"SELECT status, attempts, error FROM tasks WHERE id = '{task_id}'")[0]


@pytest.fixture(scope="module")
def slots(tmp_path_factory):
    """They outlive the controllers."""
    with Faulty(tmp_path_factory.mktemp("faults"), "") as cluster:
        cluster.start("scheduler")
        command = [sys.executable, Path(__file__).with_name("faulty_worker.py"), "worker"]
        cluster.spawn("worker", command, cluster.variables | {"FAULT": str(cluster.folder / "fault")})
        yield cluster


@pytest.fixture(scope="module")
def cluster(slots, new_database_url):
    slots.variables["TSDAR_DATABASE_URL"] = url = new_database_url()
    with closing(Database(url)) as slots.database:
        slots.start("controller")
        slots.wait_for_slots(1)
        slots.system = slots.api.system(settings='{"model": "muller", "kT": 0.4}')
        yield slots
        slots.kill("controller")


@pytest.fixture
def start(cluster):
    """Gives a campaign, and the task of its first bundle, which meets the fault. At the end, all is whole."""
    started = []

    def campaign(fault):
        cluster.inject(fault)
        started.append(cluster.api.start(cluster.system, "1000 ps", sampling={"segment_length": "0.5 ps"}))
        return started[-1], cluster.bundle()

    yield campaign
    assert cluster.api.ok("POST", f"{started[0]}/cancel")["failed_segments"] == 0
    cluster.api.until("/workers", lambda slots: not any(slot["task"] for slot in slots["items"]))
    cluster.release(then=None)
    frames = cluster.query("SELECT sum(frames) FROM campaigns")
    assert cluster.query("SELECT sum(frames) FROM pieces") == frames
    assert cluster.query("SELECT sum(frames) FROM segments WHERE status = 'finished'") == frames


def test_a_truncated_upload_stores_nothing_and_a_duplicate_or_late_one_counts_once(cluster, start):
    campaign, task = start("wait")
    token, path = cluster.secrets["TSDAR_WORKER_TOKEN"], f"/tasks/{task}/result?seconds=1"
    link = Link(Contact(cluster.api.root, token))
    result = perform("simulate", Job(task, link, lambda: None), link.order(task)).pack()

    with socket.create_connection(("127.0.0.1", cluster.api.base_url.port)) as cut:
        headers = f"Host: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(result)}"
        cut.sendall(f"PUT /api/v1/worker{path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + result[:100])
    logged = f"{task}/result is not whole, and none of it was stored: the connection closed"
    wait_for(lambda: logged in cluster.log("controller"), "the cause to be logged")
    for partial in (result[:-1], result[:1], b"", Simulated(pieces=[], errors=[]).pack()):
        refused = link.contact.http().put(path, content=partial)
        assert refused.status_code == 400 and "none of it was stored" in refused.json()["detail"]
    assert cluster.api.ok("GET", campaign)["frames"] == 0

    assert [link.contact.http().put(path, content=result).status_code for _ in range(2)] == [204, 410]
    cluster.release()
    assert cluster.bundle() != task
    assert cluster.api.ok("GET", campaign)["frames"] == 50
    assert f"{task}, which has ended" in cluster.log("controller")


def test_a_full_disk_is_named_and_the_finished_segment_is_stored_once_there_is_room(cluster, start):
    def set_full(full):
        if cluster.database.engine.name == "sqlite":
            controller = psutil.Process(cluster.processes["controller"].pid)
            controller.rlimit(resource.RLIMIT_FSIZE, (1 if full else -1, -1))
        else:
            cluster.query(FULL_DISK if full else "DROP FUNCTION full_disk CASCADE")

    campaign, task = start("wait")
    set_full(True)
    try:
        cluster.release()
        assert "Is its disk full?" in cluster.api.until(campaign, lambda answer: answer["stalled"])["stalled"]
        assert cluster.api.get(f"{cluster.api.root}/readyz").status_code == 503
    finally:
        set_full(False)
    assert cluster.bundle() != task, "the segment was simulated again"
    assert cluster.task(task) == ("finished", 0, None)
    cluster.api.until(campaign, lambda answer: not answer["stalled"])


def test_a_slot_with_a_full_disk_says_so_and_costs_the_task_no_attempt(cluster, start):
    campaign, task = start("disk")
    stalled = cluster.api.until(campaign, lambda answer: answer["stalled"])["stalled"]
    assert stalled == "No slot can work. The disk of its temporary folder is full."
    assert "full" in cluster.api.all("/workers")[0]["trouble"]
    cluster.release(then=None)
    cluster.api.until(campaign, lambda answer: answer["frames"] and not answer["stalled"])
    assert cluster.task(task) == ("finished", 0, None)


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash", "crashed: Segmentation fault"), ("hang", "hung, and was ended after")]
)
def test_a_bundle_that_ends_its_process_is_run_again_and_the_cause_is_kept(cluster, start, fault, cause):
    campaign, task = start(fault)
    assert (
        cause in cluster.api.until(campaign, lambda answer: "failed" in (answer["delayed"] or ""))["delayed"]
    )
    assert cause in cluster.log("controller")
    wait_for(lambda: not (cluster.folder / "fault").exists(), "the second attempt")
    wait_for(lambda: cluster.release(then=None) or cluster.task(task).status == "finished", "the bundle")
    assert cluster.task(task).attempts == 1 and "in perform_with_faults" in cluster.task(task).error


def test_a_segment_whose_slot_is_told_to_stop_goes_on_from_where_it_stood(cluster, start):
    _, task = start("preempt")
    wait_for(lambda: cluster.release(then=None) or cluster.task(task).status == "finished", "the bundle")
    assert cluster.task(task).attempts == 0
    pieces = cluster.query(
        "SELECT p.frames FROM pieces p JOIN segments s ON s.campaign_id = p.campaign_id AND number = segment "
        f"WHERE task_id = '{task}' ORDER BY first_frame"
    )
    assert len(pieces) == 2 and pieces[0].frames + pieces[1].frames == 50


def test_a_second_controller_is_refused_and_a_running_segment_outlives_the_first(cluster, start):
    _, task = start("wait")
    with pytest.raises(InputError, match="nother controller is using"):
        Database(cluster.variables["TSDAR_DATABASE_URL"], sole=True)

    cluster.kill("controller")
    cluster.start("controller")
    cluster.wait_for_slots(1)
    cluster.api.until("/workers", lambda slots: slots["items"][0]["task"])
    cluster.release()
    assert cluster.bundle() != task, "the segment was simulated again"
    assert cluster.task(task) == ("finished", 0, None)
