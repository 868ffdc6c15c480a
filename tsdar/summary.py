"""A campaign's results in a few lines of text."""

from collections.abc import Callable

from tsdar.results import Estimate, Results
from tsdar.units import counted, format_time


def summary(results: Results) -> str:
    states = len(results.states)
    found = {0: "too little data to find states", 1: "one state, no barrier crossed yet"}.get(
        states, f"{states} states"
    )
    lines = [f"{format_time(results.simulated_ps)} in {results.frames:,} frames: {found}."]
    for barrier in results.transition_states:
        verified = sum(frame.verified for frame in barrier.frames)
        judged = (
            f"{verified} verified"
            if verified
            else "verified as an ensemble"
            if barrier.ensemble_verified
            else "not verified"
        )
        lines.append(
            "Transition state between {} and {}: ".format(*barrier.between)
            + f"{counted(len(barrier.frames), 'frame')}, {judged}."
        )
    for check in results.convergence:
        if not check.converged:
            lines.append(f"Not converged ({check.subject}): {check.reason} {check.advice}")
    for state in results.states:
        if state.population:
            name = f" ({state.name})" if state.name else ""
            lines.append(
                f"State {state.id}{name}: population {_with_interval(state.population, '{:.3g}'.format)}."
            )
    for step in results.transitions:
        parts = []
        if step.barrier_kj_mol:
            parts.append(f"barrier {_with_interval(step.barrier_kj_mol, '{:.1f}'.format)} kJ/mol")
        if step.mfpt_ps:
            time = _with_interval(step.mfpt_ps, lambda ps: format_time(float(f"{ps:.3g}")))
            parts.append(f"passage time {time}, rate {1e12 / step.mfpt_ps.value:.2g} /s")
        if parts:
            lines.append(f"{step.source} -> {step.target}: {'; '.join(parts)}.")
    return "\n".join(lines)


def _with_interval(estimate: Estimate, written: Callable[[float], str]) -> str:
    return f"{written(estimate.value)} ({written(estimate.low)} to {written(estimate.high)})"
