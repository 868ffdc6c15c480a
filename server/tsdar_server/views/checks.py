"""The figures that the answer is judged by: committors, profiles, and the tests of a Markov model."""

import numpy as np

from tsdar.results import MarkovChecks, Profile, Results, TransitionState
from tsdar.units import counted
from tsdar_server.views.figure import GREY, TRANSITION, Figure, axis, colour, line, plain, with_intervals
from tsdar_server.views.wording import between, interval, state_name, time_unit


def committors(results: Results, barrier: TransitionState) -> Figure:
    frames = barrier.committor_histogram
    bars = {
        "type": "bar",
        "x": (np.arange(len(frames)) + 0.5) / len(frames),
        "y": frames,
        "marker": {"color": TRANSITION},
        "hovertemplate": "%{y} frames<extra></extra>",
    }
    half = {"type": "line", "x0": 0.5, "x1": 0.5, "y0": 0, "y1": 1, "yref": "paper"}
    layout = {
        "xaxis": axis(f"Committor to {state_name(results, barrier.between[1])}", range=[0, 1], dtick=0.25),
        "yaxis": axis("Frames", **({"dtick": 1} if max(frames) < 6 else {})),
        "bargap": 0.06,
        "shapes": [half | {"line": {"color": GREY, "dash": "dash", "width": 1.5}}],
    }
    caption = f"Of the {counted(sum(frames), 'frame')} tried. A true transition state gives one peak, at ½."
    if barrier.committor_spread:
        caption += f" Their spread, less shot noise, is {interval(barrier.committor_spread)}."
    return Figure("Committors", caption, [bars], layout)


def profile(results: Results, along: Profile) -> Figure:
    kt, unit = (results.kt_kj_mol, "kJ/mol") if results.kt_kj_mol else (1, "kT")
    height, error = kt * np.array(along.free_energy_kt), kt * np.array(along.error_kt)
    band = {
        "x": [*along.progress, *along.progress[::-1]],
        "y": [*(height + error), *(height - error)[::-1]],
        "mode": "none",
        "fill": "toself",
        "fillcolor": "rgba(0, 114, 178, 0.18)",
        "hoverinfo": "skip",
    }
    first, second = (plain(state_name(results, state)) for state in along.between)
    layout = {
        "xaxis": axis("Progress along the route", tickvals=[-1, 0, 1], ticktext=[first, "top", second]),
        "yaxis": axis(f"Free energy ({unit})"),
        "margin": {"l": 56, "r": 32, "t": 12, "b": 46},
        "showlegend": False,
    }
    caption = f"By {along.method}, with its 95% band. A profile's height depends on its coordinate."
    curve = line(
        along.progress, height, between(results, along.between), colour(0), mode="lines", hoverinfo="y"
    )
    return Figure("Free-energy profile", caption, [band, curve], layout)


def implied_timescales(checks: MarkovChecks) -> Figure:
    unit, size = time_unit(checks.lag_ps)
    lags = np.array(checks.lags_ps) / size
    traces = [
        with_intervals(lags.tolist(), times, f"process {process + 1}", colour(process), 1 / size)
        for process, times in enumerate(checks.timescales_ps)
    ]
    floor = {"mode": "lines", "fill": "tozeroy", "showlegend": False, "hoverinfo": "skip"}
    used = {"type": "line", "x0": checks.lag_ps / size, "x1": checks.lag_ps / size, "y0": 0, "y1": 1}
    layout = {
        "xaxis": axis(f"Lag ({unit})", type="log", tickvals=lags),
        "yaxis": axis(f"Timescale ({unit})", type="log"),
        "shapes": [used | {"yref": "paper", "line": {"color": GREY, "dash": "dash", "width": 1.5}}],
    }
    caption = "They should be level from the lag in use (dashed) on. The grey is too fast to resolve."
    unresolved = line(lags.tolist(), lags.tolist(), "lag", "#c9ced8", **floor)
    return Figure("Implied timescales", caption, [unresolved, *traces], layout)


def chapman_kolmogorov(results: Results, checks: MarkovChecks) -> list[Figure]:
    """One figure for each starting state. Staying is left out: it is the rest, and would flatten these."""
    if not checks.test_times_ps:
        return []
    unit, size = time_unit(checks.test_times_ps[-1])
    times = [time / size for time in checks.test_times_ps]
    figures = []
    for source, rows in enumerate(zip(checks.predicted, checks.observed, strict=True)):
        traces = []
        for target, (predicted, observed) in enumerate(zip(*rows, strict=True)):
            if target != source:
                name, shade = f"in {state_name(results, target)}", colour(target)
                traces.append(line(times, predicted, name, shade, mode="lines", showlegend=False))
                traces.append(with_intervals(times, observed, name, shade, mode="markers"))
        layout = {
            "xaxis": axis(f"Time ({unit})"),
            "yaxis": axis("Probability", rangemode="tozero", exponentformat="power"),
            "showlegend": True,
        }
        title = f"Chapman–Kolmogorov test, from {state_name(results, source)}"
        figures.append(
            Figure(title, "The model (lines) should pass through the data (points).", traces, layout)
        )
    return figures
