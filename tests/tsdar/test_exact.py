from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from tsdar.brownian import energy
from tsdar.exact import ExactAnswers
from tsdar.potentials import MULLER


def test_muller_has_its_known_population_and_waiting_time():
    exact = ExactAnswers(replace(MULLER, kT=0.4), size=100)
    assert exact.populations[0] == pytest.approx(0.9908, abs=2e-4)
    assert exact.mfpt(0, 1) == pytest.approx(51_000, rel=0.04)


def test_a_potential_in_one_coordinate_agrees_with_quadrature():
    terms = ((-5.0, -3.0, 0.0, 0.0, -1.0, 0.0), (-4.0, -3.0, 0.0, 0.0, 1.0, 0.0))
    potential = replace(MULLER, terms=terms, walls=((-2, 2), (0, 1)), kT=0.7)
    exact = ExactAnswers(potential, [(-1, np.nan), (1, np.nan)], size=120)

    x = np.linspace(-2, 2, 8001)
    weights = np.exp(-energy(potential, np.column_stack([x, x])) / 0.7)
    resistance = cumulative_trapezoid((np.abs(x) < 0.9) / weights / 0.7, x, initial=0)
    committor = resistance / resistance[-1]
    source = weights @ (1 - committor)
    assert exact.mfpt(0, 1) == pytest.approx(source * (x[1] - x[0]) * resistance[-1], rel=0.01)
    top = weights[np.abs(committor - 0.5) < 0.1].sum()
    assert exact.barrier_kt(0, 1) == pytest.approx(np.log(source / top), abs=0.06)
