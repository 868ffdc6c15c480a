import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsdar import verification
from tsdar.committors import Outcomes, describe_ensemble, ensemble_passes
from tsdar.verification import FIRST_SHOTS, MOST_SHOTS, Trial

PAIR = (0, 1)


def trial(segment, ends=(), position=0.0, weight=None, frame=0):
    return Trial(
        frame=(segment, frame),
        pair=PAIR,
        components=np.array([position]),
        ood_score=1,
        crossing=(segment, frame),
        weight=weight,
        ends=list(ends),
    )


def put_to_the_test(committors, rng):
    tried = []
    for number, committor in enumerate(committors):
        ends, enough = [], verification.enough_evidence(tried)
        while verification.keep_shooting(ends, PAIR, FIRST_SHOTS, MOST_SHOTS, enough):
            ends.append(int(rng.random() < committor))
        tried.append(trial(number, ends))
    return tried


def test_the_best_of_many_frames_just_outside_the_band_are_not_verified():
    rng = np.random.default_rng(0)
    batches = [put_to_the_test(rng.choice([0.29, 0.71], 60), rng) for _ in range(10)]
    runs = [each.ends for tried in batches for each in tried]
    lucky = [
        ends for ends in runs if any(Outcomes.of(ends[:n], PAIR).evidence > 10 for n in range(len(ends)))
    ]
    assert len(lucky) > 5  # judged alone, each of these would have passed
    assert sum(bool(verification.verified(tried)) for tried in batches) <= 1


def test_verified_frames_lie_in_the_band_and_their_intervals_hold():
    rng = np.random.default_rng(1)
    committors = rng.random(300)
    tried = put_to_the_test(committors, rng)
    passed = verification.verified(tried)
    truths = committors[[each.frame[0] for each in passed]]
    intervals = [each.outcomes.committor() for each in passed]
    assert len(passed) > 0.5 * (abs(committors - 0.5) < 0.1).sum()
    assert (abs(truths - 0.5) < 0.2).mean() >= 0.9
    assert (
        np.mean([found.low <= truth <= found.high for found, truth in zip(intervals, truths, strict=True)])
        >= 0.9
    )
    assert np.mean([len(each.ends) for each in tried if abs(committors[each.frame[0]] - 0.5) > 0.4]) < 11


@pytest.mark.parametrize(
    ("committors", "passes"), [([0.45, 0.55], True), ([0, 1], False), ([0.1, 0.2], False)]
)
def test_an_ensemble_passes_by_its_spread_and_never_by_its_mean_alone(committors, passes):
    rng = np.random.default_rng(2)
    hits = rng.binomial(FIRST_SHOTS, np.tile(committors, 24)).tolist()
    outcomes = [Outcomes(first=FIRST_SHOTS - each, second=each) for each in hits]
    _, spread = describe_ensemble(outcomes)
    assert ensemble_passes(outcomes) == passes
    assert spread.low <= np.std(committors) <= spread.high


@pytest.mark.parametrize("lost", [{"undecided": 4}, {"elsewhere": 4}])
def test_an_ensemble_whose_shots_often_reach_neither_core_does_not_pass(lost):
    assert ensemble_passes([Outcomes(first=2, second=2)] * 48)
    assert not ensemble_passes([Outcomes(first=2, second=2, **lost)] * 48)


def test_shots_that_reach_a_third_state_or_none_are_counted_apart_and_verify_nothing():
    even = [0, 1] * 30
    assert verification.verified([trial(0, even)])
    assert not verification.verified([trial(0, even + [2] * 40)])
    assert not verification.verified([trial(0, even + [-1] * 20)])
    committor = Outcomes.of([0, 1, 1, 2, -1], PAIR).committor()
    assert (committor.shots, committor.elsewhere, committor.undecided) == (3, 1, 1)


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.integers(-1, 2), max_size=300))
def test_an_interval_holds_wherever_the_undecided_shots_would_have_ended(ends):
    if committor := Outcomes.of(ends, PAIR).committor():
        for end in PAIR:
            decided = Outcomes.of([end if each < 0 else each for each in ends], PAIR).committor()
            assert 0 <= committor.low <= decided.low <= decided.value <= decided.high <= committor.high <= 1


def test_shots_move_the_next_choice_to_where_the_committor_is_a_half():
    rng = np.random.default_rng(3)
    places = rng.uniform(-1, 1, 230)
    committors = 1 / (1 + np.exp(-8 * (places - 0.5)))
    tried = [trial(i, (rng.random(8) < committors[i]).astype(int).tolist(), places[i]) for i in range(30)]
    offered = [trial(i, position=places[i]) for i in range(30, 230)]
    chosen = [each.frame[0] for each in verification.choose(offered, tried, 20, rng)]
    assert abs(committors[chosen] - 0.5).mean() < 0.2 < 0.35 < abs(committors - 0.5).mean()


def test_walkers_frames_are_drawn_by_their_weights_and_never_next_to_one_that_was_tried():
    offered = [trial(i, weight=(1, 0.2, 1e-3)[i % 3]) for i in range(300)]
    chosen = verification.choose(offered, [trial(0, frame=3)], 49, np.random.default_rng(4))
    assert 33 <= sum(each.weight == 1 for each in chosen) < 49
    assert (0, 0) not in [each.frame for each in chosen]
