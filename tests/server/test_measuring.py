"""One whole campaign on two basins that are joined by two channels, held against exact answers."""

import shutil
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from in_process import InProcess, preempted_after

from tsdar import walker_estimates
from tsdar.brownian import energy
from tsdar.chart import Chart
from tsdar.estimates import Estimates, Passage, better_of
from tsdar.exact import ExactAnswers
from tsdar.flat_walkers import _to_ledges
from tsdar.potentials import TWO_CHANNELS
from tsdar.results import Estimate, Results
from tsdar.schemas import CampaignChange
from tsdar.summary import summary
from tsdar.survey import Pilot, Survey
from tsdar.walker_records import WalkerRecords, _passage_times
from tsdar_server import campaigns, conclusions, frames, tasks
from tsdar_server.api.shots import get_shots
from tsdar_server.ensembles import ensemble
from tsdar_server.loop import rounds, surveys, walkers
from tsdar_server.loop.frontiers import Frontiers
from tsdar_server.results import results
from tsdar_worker.link import Preempted
from tsdar_worker.messages import Failure
from tsdar_worker.probes import Shot

KT, BUDGET_PS = 0.45, 2000


def start(folder, budget, **sampling):
    run = InProcess(f"sqlite:///{folder}/tsdar.db", {"model": "two-channels", "kT": KT})
    return run.start(sampling={"budget": budget, "random_seed": 1} | sampling)


def read(run, function):
    with run.database.read() as session:
        return function(session, campaigns.find(session, run.id))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The checks withhold about one run in seven of so small a budget, and which one differs with the CPU.

    So this is the first of three that gives estimates, right or wrong. The benchmarks count the nulls.
    """
    shares = {"explore": 0.15, "refine": 0.15}
    for random_seed in (1, 2, 3):
        run = start(
            tmp_path_factory.mktemp("measured"), f"{BUDGET_PS} ps", shares=shares, random_seed=random_seed
        )
        with closing(run.finish().database):
            if all(step.mfpt_ps for step in read(run, results).transitions):
                yield run
                return
    pytest.fail("No run gave passage times.")


@pytest.fixture(scope="module")
def folder(run):
    return Path(run.database.engine.url.database).parent


@pytest.fixture(scope="module")
def found(run):
    return read(run, results)


@pytest.fixture(scope="module")
def exact(found):
    return ExactAnswers(replace(TWO_CHANNELS, kT=KT), [state.position for state in found.states], size=120)


@pytest.fixture(scope="module")
def walked(run):
    def load(session, campaign):
        survey = surveys.stored(session, campaign)
        stints = [walkers._stint(session, campaign, segment) for segment in survey.settled_stints]
        return survey.chart, stints, survey.pilot.check_steps * TWO_CHANNELS.timestep

    return read(run, load)


def near(estimate, truth):
    """Within one and a half times its 95% interval, so that a sound method does not fail by chance."""
    return (
        1.5 * np.log(estimate.low / estimate.value)
        <= np.log(truth / estimate.value)
        <= 1.5 * np.log(estimate.high / estimate.value)
    )


def test_populations_passage_times_and_barriers_are_the_exact_ones(found, exact):
    for state in found.states:
        assert near(state.population, exact.populations[state.id])
    assert len(found.transitions) == 2
    for step in found.transitions:
        assert step.mfpt_ps.method == "flat walkers"
        assert step.mfpt_ps.high / step.mfpt_ps.low < 8
        assert near(step.mfpt_ps, exact.mfpt(step.source, step.target))
        if step.barrier_kj_mol:
            assert near(step.barrier_kj_mol, KT * exact.barrier_kt(step.source, step.target))
        else:  # so short a run does not always screen enough frames
            assert any("too few frames on it were screened" in note for note in found.notes)
    assert "passage time" in summary(found)


def test_the_screened_frames_weigh_what_the_exact_committor_says(walked, exact):
    barriers = WalkerRecords.join(*walked).measure(np.ones(64, bool))["barriers"]
    assert barriers[0, 1] == pytest.approx(exact.barrier_kt(0, 1), abs=1.2)


def test_the_profile_peaks_between_the_states(found):
    profile = found.profiles[0]
    assert abs(profile.progress[np.argmax(profile.free_energy_kt)]) < 0.3
    assert 8 < max(profile.free_energy_kt) < 14


def test_weighted_frames_are_distributed_as_at_equilibrium(run):
    weighted = read(run, ensemble)
    x, y = np.meshgrid(*(np.linspace(*ends, 300) for ends in TWO_CHANNELS.walls))

    energies = energy(TWO_CHANNELS, np.column_stack([x.ravel(), y.ravel()]))
    mean = np.average(energies, weights=np.exp(-energies / KT))
    assert weighted.weights @ energy(TWO_CHANNELS, weighted.features) == pytest.approx(mean, abs=0.3 * KT)


def test_verified_frames_are_transition_states_and_their_intervals_hold(found, exact):
    [barrier] = found.transition_states
    truths = exact.committor(0, 1)(np.array([frame.position for frame in barrier.frames]))
    verified = np.array([frame.verified for frame in barrier.frames])
    assert verified.any()
    assert abs(truths[verified] - 0.5).mean() < 0.2
    held = [
        f.committor.low <= truth <= f.committor.high for f, truth in zip(barrier.frames, truths, strict=True)
    ]
    assert sum(held) >= len(held) - 2
    assert 1 <= barrier.crossings <= len(barrier.frames)


def test_verified_frames_outlast_a_new_state_unless_it_changes_their_own_two(run, monkeypatch):
    before = read(run, conclusions.of)
    survey, model, best = before.survey, before.survey.chart.model, before.barriers[0].frames[0]
    third = replace(model, centres=np.vstack([model.centres, model.centres[0] @ [[0, 1], [-1, 0]]]))
    assert survey.bequest(replace(third, pairs=[(0, 2), (1, 2)])) == []  # an intermediate
    assert survey.bequest(replace(model, centres=model.centres[:1])) == []  # a merger

    monkeypatch.setattr("tsdar_server.loop.rounds.model", lambda *_: third)
    after = read(run, conclusions.of)
    assert after.survey is None and not after.estimates.known
    assert after.barriers[0].frames == before.barriers[0].frames and not after.barriers[0].weighted
    shots = read(run, lambda session, row: get_shots(row, best.found.segment, best.found.frame, session))
    assert shots.verified and shots.committor == best.committor
    following = read(run, lambda session, row: surveys.begin(session, row, row.round))
    assert not following.trials and len(following.inherited) == sum(bool(t.ends) for t in survey.trials)


def test_a_stored_round_that_predicts_nan_still_gives_results_in_json(run):
    checks = {"lag_ps": 1, "lags_ps": [], "timescales_ps": [], "test_times_ps": [1], "observed": [[[None]]]}

    def spoiled(session, campaign):  # and rolled back
        row = rounds.latest(session, campaign)
        row.findings = row.findings | {"estimates": {"markov_model": checks | {"predicted": [[[np.nan]]]}}}
        return results(session, campaign).model_dump_json()

    assert Results.model_validate_json(read(run, spoiled)).markov_model.predicted == [[[0]]]


def test_walkers_start_from_every_starting_structure(run, monkeypatch):
    def starts(session, campaign):
        survey, frontier = surveys.stored(session, campaign), Frontiers().current(session, campaign)
        return [
            start
            for team in range(survey.teams)
            for start in walkers._starts(campaign, survey, frontier, team)
        ]

    monkeypatch.setattr("tsdar_server.systems.traits", lambda system: SimpleNamespace(starting_structures=3))
    assert {start for start in read(run, starts) if isinstance(start, int)} == {0, 1, 2}


@pytest.mark.parametrize(("shot_frames", "method"), [(2, None), (20, "Markov model")])
def test_a_budget_too_small_for_walkers_goes_to_a_markov_model_if_frames_resolve_the_barrier(
    walked, shot_frames, method
):
    survey = Survey.begin(walked[0], 1, 0, {})
    survey.pilot = Pilot.of([100 * shot_frames], [15], segment_steps=5000)
    assert survey.method(10**5, steps_per_frame=100) == method
    assert survey.method(10**8, steps_per_frame=100) == "flat walkers"


def test_an_example_path_runs_from_core_to_core(run, found, walked):
    path = found.transition_states[0].paths[0]
    count = run.segments()[path.segment].frames
    [(xyz, _)] = read(run, lambda *campaign: list(frames.solute_frames(*campaign, path.segment, count)))
    chart, _, check_ps = walked
    cores = chart.cores()[chart.locate(xyz[:, 0, :2])]
    assert (cores[0], cores[-1]) == (0, 1) and (cores[2:-2] == -1).all()
    assert np.linalg.norm(np.diff(xyz[:, 0], axis=0), axis=1).max() < 0.7
    assert path.duration_ps == pytest.approx((count - 1) * check_ps)


def test_every_step_counts_against_the_budget(run, found):
    lengths = [
        s.probe["length_ps"] if s.probe else s.frames * TWO_CHANNELS.frame_interval for s in run.segments()
    ]
    assert found.simulated_ps == BUDGET_PS == pytest.approx(sum(found.spent_ps.values()))
    assert BUDGET_PS - 2 < sum(lengths) <= BUDGET_PS
    assert found.spent_ps["verifying"] <= 0.1126 * BUDGET_PS
    pilot = [s.probe["length_ps"] for s in run.segments() if s.reason.startswith("pilot")]
    assert 0 < sum(pilot) <= 0.02 * BUDGET_PS


def test_a_run_that_is_far_too_short_gives_nothing_and_says_why(walked):
    chart, stints, check_ps = walked
    estimates = walker_estimates.estimate(chart, stints[:3], check_ps).estimates
    assert not estimates.known and "too seldom" in estimates.doubts[0]


def test_walkers_that_are_stuck_apart_in_a_motion_that_matters_give_nothing_that_depends_on_it(walked, exact):
    """As if the features hid a motion that is slower than the run, and that makes one climb steeper."""
    chart, stints, check_ps = walked

    def stuck(stint, tilt):
        moves = stint.moves * [1, 1, 1, 10]
        climbs = (moves[:, 2] > moves[:, 1]) & (chart.state_of_bin[moves[:, 1]] == 0) & (moves[:, 0] % 4 < 2)
        moves[climbs, 3] = moves[climbs, 3] * tilt
        return stint.model_copy(update={"moves": moves, "shapes": 0.1 * (stint.kept[:, :1] % 4 < 2)})

    measured = walker_estimates.estimate(chart, [stuck(stint, 0.5) for stint in stints], check_ps)
    assert measured.estimates.hidden_motion and not any(measured.estimates.populations)
    for passage in measured.estimates.passages:  # the climb from state 1 is the same in both camps
        assert passage.mfpt_ps is None or (passage.source == 1 and near(passage.mfpt_ps, exact.mfpt(1, 0)))
    assert "slow motion" in measured.estimates.doubts[0]
    markov = walker_estimates.estimate(*walked).estimates  # as if one had passed its own checks
    assert better_of(measured.estimates, markov) is measured.estimates

    def shown(stint):
        return stint.model_copy(update={"features": stint.features + stint.shapes})

    measured = walker_estimates.estimate(chart, [shown(stuck(stint, 0.5)) for stint in stints], check_ps)
    assert measured.slow_motion and better_of(measured.estimates, markov) is markov


def test_a_narrower_interval_does_not_cost_the_barriers():
    def estimates(reach, barrier):
        time = Estimate(value=1, low=1 / reach, high=reach, method="flat walkers")
        return Estimates(
            passages=[Passage(source=0, target=1, mfpt_ps=time, barrier_kt=time if barrier else None)]
        )

    assert better_of(estimates(1.35, True), estimates(1.3, False)).known_barriers == 1
    assert better_of(estimates(1.35, True), estimates(1.3, True)).widest == pytest.approx(1.3**2)


def test_a_slight_state_that_no_shot_reached_does_not_hide_the_others_passage_times():
    flux = np.array([[0, 2, 0], [2, 0, 0], [0, 0, 0.0]])
    times = _passage_times(flux, np.array([0.8, 0.2, 1e-8]))
    assert (times[0, 1], times[1, 0]) == (0.4, 0.1) and np.isnan(times[2]).all()
    assert np.isnan(_passage_times(flux, np.array([0.8, 0.1, 0.1]))).all()


def test_a_time_needs_no_link_to_a_dead_end_but_both_links_to_a_trap_that_either_state_can_fall_into():
    links, populations = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], bool), np.array([0.01, 0.01, 0.98])
    chain, ring = [(0, 1), (1, 2)], [(0, 1), (1, 2), (0, 2)]
    assert walker_estimates.timeable(links, chain, populations)[0].tolist() == [True, True, False]
    assert not walker_estimates.timeable(links, ring, populations)[0, 1]
    assert walker_estimates.timeable(links, ring, np.array([0.5, 0.5, 1e-8]))[0, 1]


@pytest.mark.parametrize(
    ("routes", "wanted"), [([(0, 1), (0, 2)], [False, True]), ([(0, 2), (1, 2)], [False, False])]
)
def test_a_high_plateau_is_a_ledge_only_if_it_leads_nowhere(routes, wanted):
    chart = Chart(
        saved_model=b"",
        bottoms=np.zeros((3, 2)),
        routes=routes,
        directions=np.zeros((2, 4)),
        offsets=np.zeros(4),
    )
    populations = np.where(chart.cores() < 0, 1e-6, np.where(chart.cores() == 2, 1e-9, 0.1))
    links = np.zeros((3, 3))
    links[*np.transpose(routes)] = 1
    assert _to_ledges(chart, populations, links + links.T).tolist() == wanted


def test_with_no_shots_to_verify_the_structures_still_come_from_the_walkers(run):
    concluded = read(run, conclusions.of)
    [barrier] = replace(concluded, survey=concluded.survey.model_copy(update={"trials": []})).barriers
    reported = {(frame.found.segment, frame.found.frame) for frame in barrier.frames}
    assert barrier.weighted and reported and reported <= {trial.frame for trial in concluded.survey.offered}


def test_the_advice_names_what_is_missing_and_states_can_settle_in_a_long_campaign(run):
    concluded = read(run, conclusions.of)
    unmeasured = replace(
        concluded, findings=concluded.findings.model_copy(update={"estimates": Estimates(doubts=["Markov"])})
    )
    assert "must begin again" in replace(unmeasured, survey=None, superseded=True).checks[2].advice
    too_poor = replace(unmeasured, survey=concluded.survey.model_copy(update={"estimates": None}))
    assert "flat walkers need at least" in too_poor.checks[2].advice
    late = [(10**7 + 10**5 * number, 2) for number in range(30)]
    assert replace(concluded, history=late).checks[0].converged
    assert not replace(concluded, history=[(late[0][0], 3), *late[1:]]).checks[0].converged


def test_transition_states_have_not_converged_while_a_state_is_joined_by_none(run, monkeypatch):
    monkeypatch.setattr("tsdar.conclusions.FEWEST_VERIFIED", 0)
    monkeypatch.setattr("tsdar.conclusions.FEWEST_CROSSINGS", 0)
    concluded = read(run, conclusions.of)
    with_an_island = concluded.findings.model_copy(update={"states": concluded.findings.states[:1] * 3})

    def check(*wanted):
        survey = concluded.survey.model_copy(update={"pairs": wanted})
        return replace(concluded, findings=with_an_island, survey=survey, history=[(1, 3)]).checks[1]

    assert check((0, 1)).converged and not check((0, 1), (1, 2)).converged
    assert check((0, 1), (1, 2)).reason.endswith("No transition state leads from state 1 to 2.")


def test_a_much_larger_budget_is_measured_on_a_chart_from_its_own_sampling(tmp_path):
    """The first chart may lack a route, which would make passage times too long."""
    run = start(tmp_path, "100 ps").finish()
    first = read(run, surveys.stored)
    assert first.piloted
    with run.database.write() as session:
        campaigns.change(
            campaigns.find(session, run.id), CampaignChange.read({"sampling": {"budget": "800 ps"}})
        )
    while (due := run.due()[0]).kind not in ("shoot", "survey"):
        run.run(due)
    assert due.details["since"] > first.first_segment and "pilot" in due.details
    run.database.close()


def test_it_says_what_has_converged_and_stops_there_if_asked(run, found, folder, tmp_path, monkeypatch):
    assert found.stop_reason == "budget"
    assert [check.subject for check in found.convergence] == ["states", "transition states", "estimates"]
    assert all(check.converged or check.advice for check in found.convergence)
    assert not found.convergence[2].converged

    reached = read(run, conclusions.of).estimates.widest
    monkeypatch.setattr("tsdar.conclusions.WIDEST", 2 * reached)
    monkeypatch.setattr(walker_estimates, "MOST_DRIFT", np.inf)  # a few more stints could tip it
    monkeypatch.setattr("tsdar.conclusions.FEWEST_VERIFIED", 1)
    monkeypatch.setattr("tsdar.conclusions.FEWEST_CROSSINGS", 1)
    longer = InProcess(
        f"sqlite:///{shutil.copytree(folder, tmp_path / 'copy')}/tsdar.db", {"model": "two-channels"}
    )
    longer.id = run.id
    with longer.database.write() as session:
        change = CampaignChange.read({"sampling": {"budget": "2600 ps", "stop_when_converged": True}})
        campaigns.change(campaigns.find(session, run.id), change)
    ended = read(longer.finish(), results)
    assert ended.stop_reason == "converged" and ended.simulated_ps < 2600
    assert all(check.converged for check in ended.convergence)
    assert read(longer, surveys.stored).round == read(run, surveys.stored).round, (
        "a little more goes on measuring"
    )
    longer.database.close()


def test_shots_and_walkers_repeat_whatever_finishes_first_and_outlast_a_failed_task(
    tmp_path_factory, monkeypatch
):
    monkeypatch.setattr("tsdar.survey.FEWEST_MOVES", 0)
    monkeypatch.setattr("tsdar.survey.FEWEST_SHOTS", 0)
    stories = []
    for pick in (0, -1):
        run = start(tmp_path_factory.mktemp("run"), "250 ps", shares={"explore": 0.4, "refine": 0.2})
        while due := run.due():
            run.frontiers = Frontiers() if pick and due[pick].kind != "simulate" else run.frontiers
            if (
                due[pick].kind == "survey"
                and due[pick].details["team"] == 1
                and not run.campaign.failed_segments
            ):
                with run.database.write() as session:
                    failure = Failure(message="No luck.", bad_input=True)
                    tasks.record_failure(session, tasks.pending(session, due[pick].id), failure)
            else:
                run.run(due[pick])
        stories.append([(s.kind, s.status, s.parent, s.random_seed, s.probe) for s in run.segments()])
        assert (run.campaign.status, run.campaign.failed_segments) == ("finished", 2)
        assert read(run, results).simulated_ps == 250
        run.database.close()
    assert stories[0] == stories[1]
    assert sum(kind == "walker" and bool(probe) for kind, *_, probe in stories[0]) > 4


def test_shots_and_walkers_finish_though_every_attempt_is_pre_empted(tmp_path, monkeypatch):
    for name in (
        "tsdar.survey.FEWEST_MOVES",
        "tsdar.survey.FEWEST_SHOTS",
        "tsdar_worker.tasks.simulate.WORTH_SAVING_S",
    ):
        monkeypatch.setattr(name, 0)
    run, attempts, stints = start(tmp_path, "250 ps", shares={"explore": 0.4, "refine": 0.2}), Counter(), []
    while len(stints) < 2:
        task = run.due()[0]
        attempts[task.id] += 1
        before = run.campaign.blob_bytes
        assert attempts[task.id] < 40
        with suppress(Preempted):
            result = run.result(task, preempted_after(300 if task.kind in ("shoot", "survey") else np.inf))
            run.commit(task, result)
            if task.kind == "survey":
                assert read(run, lambda _, row: row.blob_bytes) == before + len(result.stint.pack())
                stints.append(result.steps / task.details["steps"])
            elif "pilot" in (task.details or {}):
                pilot, tries, ordered = result, attempts[task.id], task.details
    assert tries > 1 and max(len(volley.ends) for volley in pilot.volleys) == ordered["rules"][0]["most"]
    assert all(volley.steps >= sum(volley.lengths) for volley in pilot.volleys)
    assert 0 < max(stints) < 1
    run.database.close()


def test_a_task_of_shots_that_is_given_up_keeps_those_that_it_uploaded(tmp_path, monkeypatch):
    monkeypatch.setattr("tsdar_worker.tasks.simulate.SAVE_EVERY_S", 0)
    run = start(tmp_path, "250 ps", shares={"explore": 0.4, "refine": 0.2})
    while (task := run.due()[0]).kind != "shoot":
        run.run(task)
    uploads, upload = [], run.save_progress

    def crash_in_the_third_volley(task_id, packed):
        upload(task_id, packed)
        uploads.append(Shot.unpack(packed).volleys)
        if len(uploads[-1]) == 3:
            raise Preempted

    monkeypatch.setattr(run, "save_progress", crash_in_the_third_volley)
    with pytest.raises(Preempted):
        run.result(task)
    with run.database.write() as session:
        for _ in range(tasks.ATTEMPTS):
            tasks.record_failure(session, tasks.pending(session, task.id), Failure(message="A crash."))
    shots = [segment for segment in run.segments() if segment.task_id == task.id]
    assert [segment.error for segment in shots] == [None] * 2 + ["A crash."] * (len(shots) - 2)
    assert [segment.probe["ends"] for segment in shots[:3]] == [volley.ends for volley in uploads[-1]]
    run.database.close()


def test_a_user_can_ask_for_shots_from_any_frame_of_a_finished_campaign(run, found, folder, tmp_path, serve):
    with serve(shutil.copytree(folder, tmp_path / "copy"), "--workers", "1") as api:
        shoot_over_rest(api, run, found)


def shoot_over_rest(api, run, found):
    state = found.states[1]
    path = f"/campaigns/{run.id}/segments/{state.segment}/frames/{state.frame}/shots"
    assert api.get(path).json()["committor"] is None
    assert api.post(path, json={"count": 12}).json()["pending"]
    assert api.finished(f"/campaigns/{run.id}")["stop_reason"] == "budget"
    shots = api.get(path).json()
    assert (shots["arrivals"], shots["committor"]["value"], shots["verified"]) == ([0, 12], 1, False)
    assert api.post(path, json={"count": 10**6}).status_code == 422
    assert api.post(path.replace(f"/frames/{state.frame}/", "/frames/9999/"), json={}).status_code == 404
