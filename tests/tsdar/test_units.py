import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsdar.errors import InputError
from tsdar.units import LENGTH, TIME, format_time


@pytest.mark.parametrize(
    "text",
    ["10ns", "10 ns", "0.01 µs", "0.01 μs", "0.01us", " 10\u00a0NS ", "1e4 ps", "10 nanoseconds", "1E7fs"],
)
def test_every_spelling_of_a_time_is_exactly_the_same_time(text):
    assert TIME.parse(text) == 10_000.0


def test_both_angstrom_signs_are_a_tenth_of_a_nanometre():
    assert LENGTH.parse("9 \u212b") == LENGTH.parse("9 \u00c5") == 0.9


@pytest.mark.parametrize(
    ("written", "cause"),
    [(10, "no unit"), ("10", "no unit"), ("10 nm", "not a unit of time"), ("-1 ps", "cannot be"),
     ("1,5 ns", "comma"), ("nan ps", "not a time"), ("1e999 ps", "cannot be"), ("10 s", "not a unit")],
)  # fmt: skip
def test_a_bad_time_is_refused_with_its_cause(written, cause):
    with pytest.raises(InputError, match=cause):
        TIME.parse(written)


@given(st.floats(1e-6, 1e12))
def test_a_written_time_reads_back(value):
    assert TIME.parse(TIME.write(value)) == pytest.approx(value, rel=1e-14)
    assert TIME.parse(format_time(value)) == pytest.approx(value, rel=1e-3)


@given(st.text())
def test_any_text_is_a_time_or_an_input_error(text):
    try:
        assert TIME.parse(text) >= 0
    except InputError as error:
        assert str(error)
