import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsdar.errors import InputError
from tsdar.shares import Shares


@settings(derandomize=True, max_examples=60)
@given(
    st.dictionaries(st.sampled_from(["explore", "refine", "measure"]), st.floats(0.01, 0.5), max_size=2),
    st.integers(1, 10**12),
)
def test_the_jobs_divide_the_whole_budget_and_get_what_was_asked(given, budget):
    shares = Shares.read(given)
    allowances = shares.allowances(budget)
    assert sum(shares.of(job) for job in ("explore", "refine", "measure")) == pytest.approx(1)
    assert allowances.sampling + allowances.verifying + allowances.measuring == budget
    assert 0 <= allowances.head_start < budget
    if "measure" in given:
        assert allowances.most_measuring == int(given["measure"] * budget)


def test_exploring_gets_its_whole_share_of_the_seeds():
    shares = Shares.read({"explore": 0.1, "refine": 0.2})
    assert shares.allowances(1000).sampling * (1 - shares.refining_seeds) == pytest.approx(100, abs=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"explore": 0.7, "measure": 0.7}, "add up to 1.4"),
        ({"explore": 0.1, "refine": 0.1, "measure": 0.1}, "add up to 0.3"),
        ({"measure": 1}, "Leave explore a share"),
        ({"explore": 0, "refine": 0}, "Leave explore a share"),
        ({"measure": 50}, "less than or equal to 1"),
        ({"measuring": 0.5}, "Did you mean 'measure'"),
    ],
)
def test_shares_that_make_no_sense_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        Shares.read(given)
