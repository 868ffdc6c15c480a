"""Which task each idle slot gets: campaigns share the slots equally, and training goes where it is fastest."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsdar_worker.messages import DYNAMICS

BULK = (*DYNAMICS, "import")  # every other kind is short, or has slots waiting for it, and goes first
TRAINER_WAIT_S = 5.0  # about what it costs another slot to load PyTorch and fetch the sample
GPU_WAIT_S = 60.0  # after which analysis takes any slot, since a GPU's task may last hours
TURN_S = 30.0  # a campaign keeps a slot until it is this far ahead, since loading another system takes time
SLOTS_PER_TRAINER = 200  # among so many, the slot that trains does nothing else, and no round waits for it


class Due(NamedTuple):
    id: str
    kind: str
    campaign_id: str | None


class Sharing:
    def __init__(self) -> None:
        self._used_s: dict[str | None, float] = {}  # by the campaigns that want slots now
        self._counted_at = time.monotonic()
        self._held: Counter[str | None] = Counter()
        self._last_campaign: dict[str, str | None] = {}
        self._trainer: str | None = None
        self._analyses_since: dict[str, float] = {}

    def place(
        self,
        waiting: Sequence[Due],
        running: Sequence[Due],
        idle: Sequence[str],
        trainers: Collection[str],
        barred: Mapping[str, Collection[str]] = {},
    ) -> Iterator[tuple[Due, str]]:
        """`waiting` is oldest first. `trainers` are the slots, idle or not, that are best for analysis.

        `barred` has the slots that some tasks must not go to.
        """
        now, free = time.monotonic(), list(idle)
        self._count_time(now, {task.campaign_id for task in (*waiting, *running)})
        self._held = held = Counter(task.campaign_id for task in running)
        self._analyses_since = {
            task.id: self._analyses_since.get(task.id, now) for task in waiting if task.kind == "analyse"
        }
        queues: dict[str | None, deque[Due]] = defaultdict(deque)
        for task in sorted(waiting, key=lambda task: task.kind in BULK) if free else ():
            queues[task.campaign_id].append(task)

        reserved = self._trainer if len(running) + len(idle) >= SLOTS_PER_TRAINER else None
        loaded = {self._last_campaign.get(slot) for slot in free}
        served = {key: seconds - TURN_S * (key in loaded) for key, seconds in self._used_s.items()}
        while free and queues:
            turn = min(queues, key=lambda key: (queues[key][0].kind in BULK, held[key], served[key]))
            task = queues[turn].popleft()
            if not queues[turn]:
                del queues[turn]
            allowed = [slot for slot in free if slot not in barred[task.id]] if task.id in barred else free
            slot = (
                self._for_analysis(task, allowed, trainers, now)
                if task.kind == "analyse"
                else self._for(task, allowed, reserved)
            )
            if slot is None and task.kind != "analyse" and task.id not in barred:
                queues.pop(turn, None)
            if slot is not None:
                free.remove(slot)
                held[turn] += 1
                self._last_campaign[slot] = turn
                yield task, slot

    def forget(self, slot: str) -> None:
        self._last_campaign.pop(slot, None)

    def _count_time(self, now: float, wanting: set[str | None]) -> None:
        """Slot-seconds settle who gets the odd slot. A newcomer starts level with the least served."""
        used = {
            key: seconds + self._held[key] * (now - self._counted_at)
            for key, seconds in self._used_s.items()
            if key in wanting
        }
        self._used_s = dict.fromkeys(wanting, min(used.values(), default=0.0)) | used
        self._counted_at = now

    def _for(self, task: Due, free: list[str], reserved: str | None) -> str | None:
        """A slot that has the campaign's system loaded, if one is free."""
        usable = [slot for slot in free if slot != reserved]
        return min(usable, key=lambda slot: self._last_campaign.get(slot) != task.campaign_id, default=None)

    def _for_analysis(self, task: Due, free: list[str], trainers: Collection[str], now: float) -> str | None:
        """The slot that trained last, which holds the previous sample, unless a long segment keeps it."""
        if self._trainer in free and self._trainer in trainers:
            return self._trainer
        if self._trainer in trainers and now < self._analyses_since[task.id] + TRAINER_WAIT_S:
            return None
        slot = next((slot for slot in free if slot in trainers), None)
        self._trainer = slot or self._trainer
        return slot or (next(iter(free), None) if now > self._analyses_since[task.id] + GPU_WAIT_S else None)
