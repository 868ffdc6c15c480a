"""Numbers and names as a reader sees them."""

import math
import re

from tsdar.mechanism import Average
from tsdar.results import Estimate, Results
from tsdar.units import TIME_UNITS, format_time

NO_VALUE = "–"
GREEK = {"phi": "φ", "psi": "ψ", "omega": "ω", "chi1": "χ₁", "chi2": "χ₂"}


def interval(estimate: Estimate | Average | None, unit: str = "", scale: float = 1) -> str:
    """Such as "2.9 µs (1.4–5.8)", with no more digits than the interval supports."""
    if estimate is None:
        return NO_VALUE
    value = estimate.value * scale
    if estimate.low is None or estimate.high is None:
        return f"{value:.3g}{unit}".replace("-", "−")
    low, high = estimate.low * scale, estimate.high * scale
    finest = min((size for size in (high - low, 10 * low) if 0 < size < math.inf), default=1)
    decimals = 1 - math.floor(math.log10(finest))

    def written(number: float) -> str:
        if math.isinf(number):
            return "∞"
        if decimals > 6 and abs(number) < 1e-3:
            return f"{number:.2g}"
        return f"{round(number, decimals) + 0.0:,.{min(max(decimals, 0), 9)}f}".replace("-", "−")

    return f"{written(value)}{unit} ({written(low)}{' to ' if low < 0 else '–'}{written(high)})"


def percent(estimate: Estimate | None) -> str:
    return interval(estimate, "%", 100)


def time_unit(time_ps: float) -> tuple[str, float]:
    """The unit that suits a time, and its size in ps."""
    return next((unit for unit in TIME_UNITS if time_ps >= unit[1]), TIME_UNITS[-1])


def duration(estimate_ps: Estimate | None) -> str:
    unit, size = time_unit(estimate_ps.value if estimate_ps else 0)
    return interval(estimate_ps, f" {unit}", 1 / size)


def rough_duration(time_ps: float) -> str:
    return format_time(float(f"{time_ps:.2g}"))


def rate(mfpt_ps: Estimate | None) -> str:
    if mfpt_ps is None or mfpt_ps.value <= 0:
        return NO_VALUE
    mantissa, exponent = f"{1e12 / mfpt_ps.value:.1e}".split("e")
    return f"{mantissa} × 10{str(int(exponent)).translate(str.maketrans('-0123456789', '⁻⁰¹²³⁴⁵⁶⁷⁸⁹'))}"


def state_name(results: Results, state: int) -> str:
    name = results.states[state].name if state < len(results.states) else None
    return name or f"state {state}"


def between(results: Results, pair: tuple[int, int]) -> str:
    names = [state_name(results, state) for state in pair]
    numbered = names == [f"state {state}" for state in pair]
    return "between states {} and {}".format(*pair) if numbered else "between {} and {}".format(*names)


def labelled(feature: str, unit: str) -> str:
    name = re.sub(r"^\w+", lambda word: GREEK.get(word[0], word[0]), feature)
    return f"{name} ({unit})" if unit else name


def wall_time(seconds: float | None) -> str:
    if seconds is None:
        return NO_VALUE
    units = (("days", 86400), ("h", 3600), ("min", 60))
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / size:,.0f} {unit}"


def speed(ns_per_day: float | None) -> str:
    if not ns_per_day:
        return NO_VALUE
    return f"{ns_per_day:,.0f}" if ns_per_day >= 100 else f"{ns_per_day:.3g}"


def setting(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {setting(each)}" for key, each in value.items() if each is not None)
    return ", ".join(map(setting, value)) if isinstance(value, list | tuple) else str(value)
