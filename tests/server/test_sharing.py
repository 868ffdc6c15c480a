"""Which task each idle slot gets, on a clock that the test turns."""

import heapq
from collections import Counter
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsdar_server import sharing
from tsdar_server.sharing import Due, Sharing


@pytest.fixture(scope="module", autouse=True)
def clock():
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharing, "time", clock)
        yield clock


def slot_seconds(clock, slots, task_s, until):
    """Each campaign, named in `task_s`, always has more tasks than there are slots."""
    clock.now, numbers, shared, used, ends, switches = 0.0, count(), Sharing(), Counter(), [], 0
    last = dict.fromkeys(map(str, range(slots)))
    while clock.now < until:
        waiting = [Due(str(next(numbers)), "simulate", name) for name in task_s for _ in range(slots)]
        idle = [slot for slot in last if slot not in {slot for _, slot, _ in ends}]
        for task, slot in shared.place(waiting, [task for *_, task in ends], idle, last):
            heapq.heappush(ends, (clock.now + task_s[task.campaign_id], slot, task))
            used[task.campaign_id] += min(task_s[task.campaign_id], until - clock.now)
            switches += last[slot] not in (None, task.campaign_id)
            last[slot] = task.campaign_id
        assert len(ends) == slots, "a slot was left idle"
        clock.now = heapq.heappop(ends)[0]
    return used, switches


@settings(max_examples=20)
@given(st.integers(1, 5), st.lists(st.sampled_from([3, 10, 100]), min_size=2, max_size=3))
def test_campaigns_get_equal_time_however_long_their_tasks_are(clock, slots, seconds):
    used, _ = slot_seconds(clock, slots, dict(zip("abc", seconds, strict=False)), until=1000)
    assert len(used) == len(seconds)
    assert max(used.values()) - min(used.values()) <= 2 * max(seconds) + 2 * sharing.TURN_S


def test_a_slot_stays_with_its_campaign(clock):
    assert slot_seconds(clock, 4, {"a": 3, "b": 7}, until=100)[1] == 0
    assert slot_seconds(clock, 1, {"a": 3, "b": 3}, until=300)[1] <= 300 / sharing.TURN_S


def test_a_newcomer_gets_the_next_slots_until_it_has_its_share():
    running = [Due(f"a{n}", "simulate", "a") for n in range(2)]
    waiting = [Due(f"{name}{n}", "simulate", name) for name in "ab" for n in range(2, 9)]
    placed = Sharing().place(waiting, running, list("wxyz"), set("wxyz"))
    assert Counter(task.campaign_id for task, _ in placed) == {"b": 3, "a": 1}


def test_setting_up_and_analysis_go_before_dynamics():
    waiting = [
        Due("1", "simulate", "a"),
        Due("2", "import", "a"),
        Due("3", "analyse", "a"),
        Due("4", "prepare", None),
    ]
    assert {task.id for task, _ in Sharing().place(waiting, [], ["x", "y"], {"x", "y"})} == {"3", "4"}


def test_analysis_waits_for_a_gpu_while_other_slots_simulate():
    waiting, shared = [Due("1", "analyse", "a"), Due("2", "simulate", "a")], Sharing()
    assert list(shared.place(waiting, [], ["cpu"], ["gpu"])) == [(waiting[1], "cpu")]
    assert list(shared.place(waiting, [], ["cpu", "gpu"], ["gpu"])) == [
        (waiting[0], "gpu"),
        (waiting[1], "cpu"),
    ]


def test_analysis_does_not_wait_for_hours_for_a_gpu(clock):
    waiting, shared = [Due("1", "analyse", "a")], Sharing()
    assert not list(shared.place(waiting, [], ["cpu"], ["gpu"]))
    clock.now += sharing.GPU_WAIT_S + 1
    assert list(shared.place(waiting, [], ["cpu"], ["gpu"])) == [(waiting[0], "cpu")]


def test_a_large_cluster_keeps_one_slot_for_training():
    slots, shared = [str(n) for n in range(sharing.SLOTS_PER_TRAINER)], Sharing()
    [(_, trainer)] = shared.place([Due("first", "analyse", "a")], [], slots, slots)
    placed = shared.place([Due(str(n), "simulate", "a") for n in range(300)], [], slots, slots)
    assert set(slots) - {slot for _, slot in placed} == {trainer}


def test_analysis_returns_to_its_slot_but_does_not_wait_out_a_long_segment(clock):
    shared, first, second, third = Sharing(), *(Due(number, "analyse", "a") for number in "123")
    assert list(shared.place([first], [], ["y"], {"x", "y"})) == [(first, "y")]
    assert list(shared.place([second], [], ["x", "y"], {"x", "y"})) == [(second, "y")]
    assert list(shared.place([third], [], ["x"], {"x", "y"})) == []
    clock.now += sharing.TRAINER_WAIT_S + 1
    assert list(shared.place([third], [], ["x"], {"x", "y"})) == [(third, "x")]
