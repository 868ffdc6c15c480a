"""A campaign's settings as used: what the user gave, then what the files say, then the defaults."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tsdar.errors import InputError
from tsdar.potentials import POTENTIALS
from tsdar.spec import CampaignSpec, DynamicsSpec, whole_multiple
from tsdar.system_spec import SystemSpec
from tsdar.table import Table
from tsdar.units import TIME, Pressure, Rate, Temperature, Time, format_time

FRAMES_PER_SEGMENT = 50
MOST_CHOSEN_FRAMES = 5_000
MAX_FRAMES_PER_SEGMENT = 100_000
MAX_STEPS_PER_FRAME = 100_000_000
MAX_BUDGET_FRAMES = 10**12
FEWEST_SEGMENTS = 10  # a small budget is cut finer, so that there is still something to adapt to
LAGS_PER_SEGMENT = 5
# A fit tries lags up to a tenth of a segment. This leaves it room to double the one that it has found.
FOUND_LAGS_PER_SEGMENT = 25
MOST_LENGTHENING = 20
FRAMES_PER_RELAXATION = 5
COARSENINGS = (1, 2, 5, 10)
# The finest that are worth storing: (solute atoms at most, time between frames in ps).
FRAME_INTERVALS = ((50, 0.2), (200, 1.0), (math.inf, 10.0))


class SystemTraits(BaseModel):
    """What the defaults depend on."""

    atoms: int
    solute_atoms: int
    starting_structures: int
    periodic: bool
    can_simulate: bool
    settings: SystemSpec
    dynamics: DynamicsSpec
    notes: list[str]
    ignored_files: list[str]


class Dynamics(Table):
    """A model potential has no temperature or friction here: it has kT, and unit friction."""

    integrator: Literal["LangevinMiddle", "Brownian"]
    timestep: Time
    temperature: Temperature | None = None
    friction: Rate | None = None
    ensemble: Literal["NVT", "NPT"] = "NVT"
    pressure: Pressure | None = None

    def as_used(self, given: DynamicsSpec, equilibration_ps: float) -> dict[str, object]:
        before = {
            "minimisation_steps": given.minimisation_steps,
            "equilibration": TIME.write(equilibration_ps),
        }
        return self.model_dump(mode="json", exclude_none=True) | before


@dataclass(frozen=True)
class Schedule:
    steps_per_frame: int
    frames_per_segment: int
    budget_frames: int
    equilibration_steps: int
    timestep_ps: float

    @property
    def frame_interval_ps(self) -> float:
        return round(self.steps_per_frame * self.timestep_ps, 12)


def plan_dynamics(given: DynamicsSpec, system: SystemTraits) -> Dynamics:
    if not system.can_simulate:
        raise InputError(
            'This system is only a topology, so it cannot be simulated. Set the budget to "0 ps".'
        )
    if system.settings.model:
        for key in ("temperature", "friction", "ensemble", "pressure"):
            if getattr(given, key) is not None:
                raise InputError(
                    f"dynamics.{key} has no meaning in a model potential. Set system.kT instead."
                )
        potential = POTENTIALS[system.settings.model]
        timestep = given.timestep or potential.timestep
        # The walls would hide an unstable step, by folding the particle back.
        stiffness = max(
            abs(height) * (abs(a + c) + math.hypot(a - c, b)) for height, a, b, c, *_ in potential.terms
        )
        if timestep > (longest := float(f"{0.2 / stiffness:.1g}")):
            raise InputError(
                f"A time step of {timestep:g} ps distorts this potential's narrowest basin. "
                f'Use at most dynamics.timestep = "{longest:g} ps".'
            )
        return Dynamics.read({"integrator": "Brownian", "timestep": f"{timestep} ps"})

    at_pressure = given.pressure is not None
    if given.ensemble == "NVT" and at_pressure:
        raise InputError('dynamics.pressure is set, but dynamics.ensemble is "NVT". Remove one of them.')
    solvated = system.periodic and system.settings.solvent == "explicit"
    chosen = {"integrator": "LangevinMiddle", "temperature": "300 K", "timestep": "2 fs", "friction": "1 /ps"}
    chosen |= {"pressure": "1 bar", "ensemble": "NPT" if solvated else "NVT"}
    chosen |= system.dynamics.model_dump(include=set(Dynamics.model_fields), exclude_none=True)
    chosen |= {"ensemble": "NPT"} if at_pressure else {}
    chosen |= given.model_dump(include=set(Dynamics.model_fields), exclude_none=True)
    if chosen["ensemble"] == "NVT":
        del chosen["pressure"]
    elif not system.periodic:
        raise InputError(
            'Constant pressure needs a periodic box, and this system has none. Use ensemble = "NVT".'
        )
    return Dynamics.read(chosen)


def plan_schedule(
    spec: CampaignSpec,
    system: SystemTraits,
    budget_ps: float,
    frame_interval_ps: float | None = None,
    relaxation_ps: float = 0,
) -> Schedule:
    """Fit frames, segments and equilibration to the time step and the budget.

    `frame_interval_ps` is that of the frames already stored, if there are any. Otherwise features that take
    `relaxation_ps` to forget their values may make frames coarser than usual.
    """
    timestep = plan_dynamics(spec.dynamics, system).timestep

    def steps(name: str, time_ps: float) -> int:
        return whole_multiple(name, time_ps, "the time step", timestep)

    length, lag = spec.sampling.segment_length, spec.model.lag
    given = {"sampling.segment_length": length, "model.lag": lag}
    if interval := frame_interval_ps or spec.sampling.frame_interval:
        per_frame = steps("sampling.frame_interval", interval)
    else:
        finest = usual_interval_ps(system)
        suited = max(
            finest * c for c in COARSENINGS if c == 1 or finest * c <= relaxation_ps / FRAMES_PER_RELAXATION
        )
        wanted = min(suited, (length or math.inf) / 10, budget_ps / (10 * FEWEST_SEGMENTS))
        common = reduce(math.gcd, (steps(name, time) for name, time in given.items() if time), 0)
        per_frame = _round_steps(wanted / timestep, dividing=common)
    interval = per_frame * timestep
    length_frames, lag_frames = (
        whole_multiple(name, time, "the frame interval", interval) if time else 0
        for name, time in given.items()
    )
    budget_frames = math.floor(min(budget_ps / interval + 1e-6, 2 * MAX_BUDGET_FRAMES))
    # A small first budget makes frames finer than usual. Once it is extended, segments get their usual length.
    usual = FRAMES_PER_SEGMENT
    if spec.sampling.frame_interval is None:
        usual = min(round(usual * max(usual_interval_ps(system) / interval, 1)), MOST_CHOSEN_FRAMES)
    per_segment = length_frames or max(
        min(usual, max(budget_frames // FEWEST_SEGMENTS, 10)), LAGS_PER_SEGMENT * lag_frames
    )
    _check_limits(per_frame, per_segment, budget_frames, lag_frames, interval)

    equilibration = spec.dynamics.equilibration
    if equilibration is None:
        equilibration = min(100.0 if system.periodic else 10.0, budget_ps / 10 / system.starting_structures)
        equilibration = 0.0 if system.settings.model else equilibration
    return Schedule(per_frame, per_segment, budget_frames, round(equilibration / timestep), timestep)


def segment_frames(usual: int, found_lag: int, budget_frames: int) -> int:
    """Longer than usual where a round has found that the features need a long lag."""
    longest = min(MOST_LENGTHENING * usual, MOST_CHOSEN_FRAMES, budget_frames // FEWEST_SEGMENTS)
    return max(usual, min(FOUND_LAGS_PER_SEGMENT * found_lag, longest))


def relaxation_frames(features: np.ndarray) -> int:
    """When the autocorrelation of (frames, features), summed over them, has fallen to 1/e."""
    spread = 2 * features.var(axis=0).sum()
    for lag in range(1, len(features) // 2):
        if np.square(features[lag:] - features[:-lag]).mean(axis=0).sum() >= (1 - 1 / math.e) * spread:
            return lag
    return len(features) // 2


def interval_under_imports(imported_ps: float, given: DynamicsSpec, system: SystemTraits | None) -> float:
    """The frame interval for a campaign that begins with imports: theirs, or a part of it if they are coarse."""
    if system is None or not system.can_simulate:
        return imported_ps
    timestep = plan_dynamics(given, system).timestep
    steps = round(imported_ps / timestep)
    if abs(steps * timestep / imported_ps - 1) > 1e-6:
        return imported_ps
    return round(_round_steps(usual_interval_ps(system) / timestep, dividing=steps) * timestep, 12)


def usual_interval_ps(system: SystemTraits) -> float:
    if system.settings.model:
        return POTENTIALS[system.settings.model].frame_interval
    return next(interval for atoms, interval in FRAME_INTERVALS if system.solute_atoms <= atoms)


def _round_steps(wanted: float, dividing: int) -> int:
    """The most steps, up to `wanted`, that divide `dividing`; or a round number if that is 0."""
    most = max(1, math.floor(wanted + 1e-6))
    if dividing:
        return next(steps for steps in range(min(most, dividing), 0, -1) if dividing % steps == 0)
    magnitude = 10 ** (len(str(most)) - 1)
    return most // magnitude * magnitude


def _check_limits(per_frame: int, per_segment: int, budget: int, lag: int, interval_ps: float) -> None:
    frames = f"frames of {format_time(interval_ps)}"
    if per_frame > MAX_STEPS_PER_FRAME:
        raise InputError(f"A frame would take more than {MAX_STEPS_PER_FRAME:,} steps. Lower frame_interval.")
    if per_segment > MAX_FRAMES_PER_SEGMENT:
        raise InputError(
            f"A segment would hold {per_segment:,} {frames}; the limit is {MAX_FRAMES_PER_SEGMENT:,}. "
            "Raise sampling.frame_interval or shorten the segments."
        )
    if per_segment < 2:
        raise InputError(f"A segment needs at least two {frames}. Lengthen sampling.segment_length.")
    if budget > MAX_BUDGET_FRAMES:
        raise InputError(f"The budget is more than {MAX_BUDGET_FRAMES:,} {frames}. Check its unit.")
    if budget <= max(lag, 1):
        raise InputError(
            f"The budget holds {budget} {frames}, too few for one time-lagged pair. "
            "Raise sampling.budget, or lower sampling.frame_interval and model.lag."
        )
