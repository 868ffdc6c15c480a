"""The time between a file's frames, where the file truly gives it."""

import math

import numpy as np

from tsdar.errors import InputError
from tsdar.units import format_time
from tsdar_worker.trajectories.source import Source

_ASK = 'Give the time between its frames with --frame-interval (frame_interval over REST), such as "10 ps".'
_RELATIVE_JITTER = 1e-3


class Clock:
    """Settles a file's interval, and then checks its times against it, chunk by chunk."""

    def __init__(self, source: Source, given_ps: float | None, stride: int) -> None:
        self.notes: list[str] = []
        self._given_ps, self._stride = given_ps, stride
        self._stored_ps, lack = _stored_interval(source)
        interval_ps = given_ps or self._stored_ps
        if interval_ps is None:
            raise InputError(f"{lack}. {_ASK}")
        self.interval_ps = float(f"{interval_ps * stride:.12g}")
        if self._stored_ps and not math.isclose(interval_ps, self._stored_ps, rel_tol=_RELATIVE_JITTER):
            self.notes.append(
                f"says that its frames are {format_time(self._stored_ps)} apart, which contradicts the given "
                f"frame interval of {format_time(interval_ps)}. The given one is used."
            )

    def check(self, times_ps: np.ndarray, first_frame: int) -> None:
        """Name the first uneven step in `times_ps`, the times of every stride-th frame from `first_frame`."""
        if self._stored_ps is None:
            return
        expected = self._stored_ps * self._stride
        steps = np.diff(times_ps)
        even = np.abs(steps - expected) <= _RELATIVE_JITTER * self._stored_ps + _rounding(times_ps[1:])
        if even.all():
            return
        at = int(even.argmin())
        fault = (
            f"has {'repeated' if steps[at] == 0 else 'uneven'} times: it goes from {times_ps[at]:.8g} ps to "
            f"{times_ps[at + 1]:.8g} ps at frame {first_frame + (at + 1) * self._stride:,}, where a step of "
            f"{format_time(expected)} is due."
        )
        if self._given_ps is None:
            raise InputError(
                f"{fault} If it joins separate runs, give them as separate files; if it repeats frames, "
                f"remove them (gmx trjcat does). Or is it one unbroken run with wrong times? {_ASK}"
            )
        self.notes.append(f"{fault} It is read as one unbroken run, at the given frame interval.")
        self._stored_ps = None  # once is enough


def _rounding(times_ps: np.ndarray) -> np.ndarray:
    """How far a difference of times can be off, since they are stored in single precision."""
    return np.abs(times_ps) * 2.0**-22


def _stored_interval(source: Source) -> tuple[float | None, str]:
    """The interval, or else what the file lacks."""
    if source.header_interval_ps:
        return _simplest(source.header_interval_ps, source.header_interval_ps * 1e-6), ""
    opening = source.read(0, min(2, source.frames)).times_ps
    ending = source.read(source.frames - 1, source.frames).times_ps
    if opening is None or ending is None:
        return None, "stores no times, and no frame interval that can be trusted"
    if source.frames == 1:
        return None, "has a single frame, and so no frame interval"
    times = np.array([*opening, *ending], float)
    if not (np.abs(times) < 1e30).all() or times[0] == times[1] == times[2]:
        return None, "gives no frame interval: its times never advance"
    if times.tolist() == [0, 1, source.frames - 1] and not source.counts_steps:
        return None, "has the times 0, 1, 2…, which may be mere frame numbers, as converters write them"

    step, mean = times[1] - times[0], (times[2] - times[0]) / (source.frames - 1)
    error = float(_rounding(times).max())
    if mean > 0 and abs(step - mean) <= _rounding(times[1]) + error / (source.frames - 1):
        return _simplest(mean, error / (source.frames - 1)), ""
    if step > 0:  # the times are uneven, or have drifted: reading will tell
        return _simplest(step, float(_rounding(times[1]))), ""
    return None, f"has repeated or uneven times: it starts with {times[0]:.8g} ps and {times[1]:.8g} ps"


def _simplest(value: float, error: float) -> float:
    """The number with the fewest digits within `error` of `value`."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - value) <= error)
