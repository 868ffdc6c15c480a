from tests.server.chaos import VICTIMS, under_fire


def test_no_segment_is_lost_or_doubled_whichever_process_is_killed(postgres, tmp_path):
    chaos = under_fire(tmp_path, kills=len(VICTIMS), workers=1, campaigns=1, budget_ps=8, random_seed=1)
    assert set(chaos.kills) == set(VICTIMS)
    assert len(chaos.finished) >= 10
