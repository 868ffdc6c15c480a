import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from tsdar.errors import InputError
from tsdar.plan import (
    SystemTraits,
    interval_under_imports,
    plan_dynamics,
    plan_schedule,
    relaxation_frames,
    segment_frames,
)
from tsdar.spec import CampaignSpec, DynamicsSpec
from tsdar.system_spec import SystemSpec


def system(solute=22, solvent="vacuum", **from_files):
    return SystemTraits(
        atoms=solute + 3000 * (solvent == "explicit"),
        solute_atoms=solute,
        starting_structures=1,
        periodic=solvent == "explicit",
        can_simulate=True,
        settings={"solvent": solvent},
        dynamics=from_files,
        notes=[],
        ignored_files=[],
    )


def test_the_user_overrides_the_files_which_override_the_defaults():
    given = DynamicsSpec.read({"temperature": "310 K"})
    dynamics = plan_dynamics(given, system(temperature="280 K", timestep="4 fs"))
    assert (dynamics.temperature, dynamics.timestep, dynamics.friction) == (310, 0.004, 1)


def test_solvent_brings_constant_pressure_unless_someone_says_otherwise():
    assert plan_dynamics(DynamicsSpec(), system(solvent="explicit")).pressure == 1
    assert plan_dynamics(DynamicsSpec(), system(solvent="explicit", ensemble="NVT")).pressure is None
    assert plan_dynamics(DynamicsSpec(), system()).pressure is None


def test_pressure_without_a_box_is_refused():
    with pytest.raises(InputError, match="periodic box"):
        plan_dynamics(DynamicsSpec.read({"pressure": "1 bar"}), system())


@given(st.integers(1, 100_000), st.sampled_from([1, 2, 2.5, 4]), st.floats(0.05, 1e8), st.integers(0, 5))
def test_a_schedule_never_overspends_and_its_segments_hold_the_lag(solute, step_fs, budget_ps, lag_steps):
    model = {"lag": f"{lag_steps * step_fs} fs"} if lag_steps else {}
    spec = CampaignSpec.read({"dynamics": {"timestep": f"{step_fs} fs"}, "model": model})
    schedule = plan_schedule(spec, system(solute), budget_ps)
    spent_ps = schedule.budget_frames * schedule.frame_interval_ps
    assert budget_ps - schedule.frame_interval_ps <= spent_ps <= budget_ps * (1 + 1e-6)
    assert lag_steps % schedule.steps_per_frame == 0
    assert schedule.frames_per_segment * schedule.steps_per_frame > lag_steps


def test_an_extended_campaign_keeps_its_frame_interval():
    short = plan_schedule(CampaignSpec(), system(), 2.0)
    long = plan_schedule(CampaignSpec(), system(), 2000.0, short.frame_interval_ps)
    assert long.steps_per_frame == short.steps_per_frame
    assert long.frames_per_segment * long.frame_interval_ps == pytest.approx(10)


def test_a_step_that_a_model_potentials_walls_would_hide_is_refused():
    muller = system(1).model_copy(update={"settings": SystemSpec(model="muller")})
    assert plan_dynamics(DynamicsSpec.read({"timestep": "0.001 ps"}), muller).timestep == 0.001
    with pytest.raises(InputError, match=r"at most .*0\.001 ps"):
        plan_dynamics(DynamicsSpec.read({"timestep": "0.05 ps"}), muller)


@pytest.mark.parametrize(
    ("imported_ps", "interval_ps"), [(100, 0.2), (0.5, 0.1), (0.05, 0.05), (0.001, 0.001)]
)
def test_coarse_imports_do_not_coarsen_the_campaign(imported_ps, interval_ps):
    assert interval_under_imports(imported_ps, DynamicsSpec(), system()) == interval_ps


def test_a_budget_shorter_than_the_lag_is_refused():
    with pytest.raises(InputError, match="too few for one time-lagged pair"):
        plan_schedule(CampaignSpec.read({"model": {"lag": "10 ps"}}), system(), 5.0)


@pytest.mark.parametrize(("memory_frames", "interval_ps"), [(1, 0.2), (15, 0.4), (30, 1.0), (300, 2.0)])
def test_frames_are_further_apart_where_features_relax_slowly(memory_frames, interval_ps):
    noise = np.random.default_rng(0).normal(size=(20_000, 4))
    relaxation_ps = 0.2 * relaxation_frames(lfilter([1], [1, -np.exp(-1 / memory_frames)], noise, axis=0))
    schedule = plan_schedule(CampaignSpec(), system(), 1e5, relaxation_ps=relaxation_ps)
    assert (schedule.frame_interval_ps, schedule.frames_per_segment) == (interval_ps, 50)
    given = CampaignSpec.read({"sampling": {"frame_interval": "0.1 ps"}})
    assert plan_schedule(given, system(), 1e5, relaxation_ps=relaxation_ps).frame_interval_ps == 0.1


def test_segments_grow_with_the_lag_that_a_round_finds_within_the_budget():
    assert [segment_frames(50, lag, 10**6) for lag in (1, 2, 4, 16, 512)] == [50, 50, 100, 400, 1000]
    assert segment_frames(50, 16, 2000) == 200
