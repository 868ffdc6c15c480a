import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsdar.mechanism import Average
from tsdar.results import Check, Estimate, Provenance, Results, State
from tsdar_server.views.answer import answer
from tsdar_server.views.wording import duration, interval, percent


def estimate(value, low, high):
    return Estimate(value=value, low=low, high=high, method="shots")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (duration(estimate(2.912e6, 1.41e6, 5.83e6)), "2.9 µs (1.4–5.8)"),
        (duration(estimate(92e3, 50e3, math.inf)), "90 ns (50–∞)"),
        (percent(estimate(0.99991, 0.99985, 0.99997)), "99.991% (99.985–99.997)"),
        (percent(estimate(2e-12, 1e-12, 4e-12)), "2e-10% (1e-10–4e-10)"),
        (interval(Average(value=-0.001, low=-12.3, high=11.6)), "0 (−12 to 12)"),
        (interval(Average(value=0, low=0, high=0)), "0.0 (0.0–0.0)"),
        (interval(Average(value=-1.2345)), "−1.23"),
        (duration(None), "–"),
    ],
)
def test_a_number_has_the_digits_that_its_interval_supports(written, expected):
    assert written == expected


@given(st.floats(1e-12, 1e12), st.floats(1.001, 100))
def test_rounding_moves_a_value_by_little_and_never_to_zero(value, factor):
    shown = float(interval(estimate(value, value / factor, value * factor)).split()[0].replace(",", ""))
    assert shown > 0 and shown == pytest.approx(value, rel=0.51)


def results(states=0, **fields):
    made = Provenance(
        settings={}, platform=None, features=None, vamp2=None, files=[], imported={}, versions={}
    )
    usual = {"simulated_ps": 2000, "imported_ps": 0, "frames": 10, "rounds": 1, "stop_reason": "budget"}
    found = [State(id=i, segment=0, frame=i, ood_score=0, structure=None) for i in range(states)]
    return Results(
        name="",
        notes=[],
        provenance=made,
        states=found,
        transitions=[],
        transition_states=[],
        **usual | fields,
    )


def test_the_answer_claims_no_more_than_was_found():
    assert answer(results(frames=0, stop_reason=None)).headline == "There are no frames yet."
    assert "too little to find states" in answer(results()).headline
    assert "one state: no barrier has been crossed" in answer(results(1)).headline
    assert answer(results(2)).findings == ["No populations or rates are reported. The notes say why."]


def test_the_next_step_is_the_advice_of_what_has_not_converged():
    checks = [
        Check(subject="states", converged=True, reason=""),
        Check(subject="estimates", converged=False, reason="", advice="Extend the budget."),
    ]
    assert answer(results(2, convergence=checks)).next_steps == ["Extend the budget."]
    assert "Nothing more is needed" in answer(results(2, convergence=checks[:1])).next_steps[0]
    assert "has not finished" in answer(results(2, convergence=checks[:1], stop_reason=None)).next_steps[0]
