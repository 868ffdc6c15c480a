"""The answer, in plain sentences."""

from dataclasses import dataclass

from tsdar.results import Results, TransitionState
from tsdar.units import counted, format_time
from tsdar_server.views.wording import between, duration, interval, percent, state_name

MOST_DESCRIBED = 4  # transition states; the tables have the rest


@dataclass(frozen=True)
class Answer:
    headline: str
    findings: list[str]
    next_steps: list[str]


def answer(results: Results) -> Answer:
    barriers = results.transition_states
    findings = [_verification(results, barrier) for barrier in barriers[:MOST_DESCRIBED]]
    if rest := barriers[MOST_DESCRIBED:]:
        verified = sum(any(frame.verified for frame in barrier.frames) for barrier in rest)
        findings.append(
            f"Below: {counted(len(rest), 'more transition state')}, {verified} with verified frames."
        )
    if len(results.states) > 1:
        findings += _measurements(results)
    return Answer(_headline(results), findings, _next_steps(results))


def _headline(results: Results) -> str:
    data = f"{format_time(results.simulated_ps)} of dynamics"
    states, barriers = len(results.states), len(results.transition_states)
    so_far = "" if results.stop_reason else " so far"
    if states > 1:
        found = counted(barriers, "transition state") if barriers else "no transition state"
        return f"In {data}{so_far}, tsdar found {states} states and {found}."
    if states:
        return f"In {data}{so_far}, tsdar found one state: no barrier has been crossed."
    if not results.frames:
        return "No frames were stored." if results.stop_reason else "There are no frames yet."
    if not results.rounds:
        return f"No analysis of the {data} has finished{so_far}."
    return f"The {data}{so_far} are too little to find states in."


def _verification(results: Results, barrier: TransitionState) -> str:
    subject = f"The transition state {between(results, barrier.between)}"
    frames, verified = len(barrier.frames), sum(frame.verified for frame in barrier.frames)
    if barrier.committor is None and not any(frame.committor for frame in barrier.frames):
        return f"{subject} is not verified: no shots have tested its {counted(frames, 'candidate frame')}."
    mean = f"Its mean committor is {interval(barrier.committor)}." if barrier.committor else ""
    singly = counted(verified, "single frame")
    if barrier.ensemble_verified:
        verdict = f"is verified as an ensemble, and in {singly if verified else 'no single frame'}"
    elif verified:
        verdict = f"is verified in {singly}, but not as an ensemble"
    else:
        verdict = "is not verified: shots have confirmed none of its frames"
    return f"{subject} {verdict}. {mean}".strip()


def _measurements(results: Results) -> list[str]:
    shares = [
        f"{percent(state.population)} in {state_name(results, state.id)}"
        for state in results.states
        if state.population
    ]
    timed = [(transition, transition.mfpt_ps) for transition in results.transitions if transition.mfpt_ps]
    sentences = [f"The populations, with 95% intervals, are {', '.join(shares)}."] if shares else []
    if timed:
        slowest, time = max(timed, key=lambda pair: pair[1].value)
        back = [t for other, t in timed if (other.target, other.source) == (slowest.source, slowest.target)]
        sentences.append(
            f"The slowest step, from {state_name(results, slowest.source)} to "
            f"{state_name(results, slowest.target)}, takes {duration(time)} on average"
            + (f", and the way back {duration(back[0])}." if back else ".")
        )
    missing = [name for name, known in (("populations", shares), ("rates", timed)) if not known]
    if missing:
        sentences.append(f"No {' or '.join(missing)} are reported. The notes say why.")
    return sentences


def _next_steps(results: Results) -> list[str]:
    if results.stop_reason == "failed" and not results.frames:
        return ["Mend the cause of the failure, and start again."]
    if results.stop_reason == "failed":
        return ["Mend the cause of the failure, then resume the campaign. What it stored is kept."]
    if results.stop_reason is None:
        return ["The campaign has not finished, so all of this may change."]
    if advice := [check.advice for check in results.convergence if check.advice and not check.converged]:
        return list(dict.fromkeys(advice))
    return ["Nothing more is needed for these states. A slower process could still lie beyond them."]
