"""Campaigns on a cluster whose processes are killed at random, and started again as Docker would."""

import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime

import httpx
import psutil
import psycopg

from tests.server.processes import Cluster, running_postgres, wait_for

VICTIMS = ("worker", "slot", "controller", "scheduler", "database")
SIMULTANEOUS = 0.2  # the share of kills that come before the cluster has recovered from the last


class Chaos:
    def __init__(self, cluster, postgres, workers, campaigns, budget_ps, random_seed):
        self.cluster, self.postgres, self.rng = cluster, postgres, random.Random(random_seed)
        self.workers = [f"worker-{number}" for number in range(workers)]
        self.at_once, self.budget_ps = campaigns, budget_ps
        self.finished = {}  # each segment that was ever seen finished: a digest of its frames
        self.kills, self.resumed_s = Counter(), defaultdict(list)
        for name in ("scheduler", "controller", *self.workers):
            cluster.start(name)
        cluster.wait_for_slots(workers)
        self.system = cluster.api.system(settings='{"model": "muller", "kT": 0.6}')

    def query(self, statement, *values):
        with psycopg.connect(self.cluster.variables["TSDAR_DATABASE_URL"]) as connection:
            return connection.execute(statement, values).fetchall()

    def strike(self, count):
        """Each kind of victim comes once in every five kills."""
        victims = [
            victim for _ in range(0, count, len(VICTIMS)) for victim in self.rng.sample(VICTIMS, len(VICTIMS))
        ]
        recovering = False
        for left, victim in zip(reversed(range(count)), victims, strict=False):
            if not recovering:
                self._keep_busy()
            time.sleep(self.rng.random())
            self._look()
            killed_at = self._kill(victim)
            self.kills[victim] += 1
            if not (recovering := left and self.rng.random() < SIMULTANEOUS):
                wait_for(
                    lambda at=killed_at: self._resumed(at), f"work to resume after the {victim} was killed"
                )
                self.resumed_s[victim].append(time.time() - killed_at)
                print(
                    f"{left} kills left. The {victim} took {self.resumed_s[victim][-1]:.1f} s",
                    file=sys.stderr,
                )

    def verify(self):
        """Every campaign finishes, and holds each segment once, as it was when it was first seen."""
        for campaign in self.cluster.api.all("/campaigns"):
            ended = self.cluster.api.finished(f"/campaigns/{campaign['id']}")
            assert (ended["simulated_ps"], ended["failed_segments"]) == (self.budget_ps, 0), ended
            segments = self.query(
                "SELECT frames, random_seed, (SELECT coalesce(sum(frames), 0) FROM pieces WHERE campaign_id = %s "
                "AND segment = number) FROM segments WHERE campaign_id = %s AND probe IS NULL",
                *[campaign["id"]] * 2,
            )
            assert all(ordered == stored for ordered, _, stored in segments)
            assert sum(stored for *_, stored in segments) == ended["frames"]
            assert len({random_seed for _, random_seed, _ in segments}) == len(segments)
        self._look()

    def _look(self):
        rows = self.query(
            "SELECT s.campaign_id, number, string_agg(md5(features || solute), '' ORDER BY first_frame) "
            "FROM segments s LEFT JOIN pieces p ON p.campaign_id = s.campaign_id AND segment = number "
            "WHERE status = 'finished' GROUP BY 1, 2"
        )
        now = {(campaign, number): digest for campaign, number, digest in rows}
        assert not self.finished.items() - now.items(), "a finished segment was lost or changed"
        self.finished = now

    def _keep_busy(self):
        [(running,)] = self.query("SELECT count(*) FROM campaigns WHERE status = 'running'")
        for _ in range(self.at_once - running):
            sampling = {"random_seed": self.rng.randrange(2**31), "stop_when_converged": False}
            self.cluster.api.start(self.system, f"{self.budget_ps} ps", sampling=sampling)

    def _kill(self, victim):
        worker = self.rng.choice(self.workers)
        if victim == "slot":
            slots = wait_for(lambda: self.cluster.slot_pids(worker), "a slot to kill")
            with suppress(psutil.NoSuchProcess):
                psutil.Process(slots[0]).kill()
            return time.time()
        name = worker if victim == "worker" else victim
        self.postgres.kill() if victim == "database" else self.cluster.kill(name)
        killed_at = time.time()
        self.postgres.start() if victim == "database" else self.cluster.start(name)
        return killed_at

    def _resumed(self, killed_at):
        """Every slot is back, and a task that began after the kill has been stored."""
        with suppress(httpx.TransportError):
            answer = self.cluster.api.get("/workers")
            slots = answer.json()["items"] if answer.is_success else []
            alive = [
                slot for slot in slots if datetime.fromisoformat(slot["last_seen"]).timestamp() > killed_at
            ]
            if len(alive) == len(self.workers):
                self._keep_busy()
                return self.query("SELECT 1 FROM tasks WHERE finished_at - seconds > %s LIMIT 1", killed_at)


def under_fire(folder, kills, workers, campaigns, budget_ps, random_seed):
    with running_postgres(settings=()) as postgres, Cluster(folder, postgres.new_database()) as cluster:
        chaos = Chaos(cluster, postgres, workers, campaigns, budget_ps, random_seed)
        chaos.strike(kills)
        chaos.verify()
    return chaos
