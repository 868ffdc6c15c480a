import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from tsdar import plots, sphere
from tsdar.errors import InputError


def axes(projection=None):
    return Figure().add_subplot(projection=projection)


def test_the_free_energy_is_lowest_in_the_deepest_basin(muller):
    ax = axes()
    assert plots.plot_free_energy(list(muller), ax) is ax
    lowest = ax.collections[0].get_paths()[0]
    assert lowest.contains_point((-0.558, 1.442))
    assert not lowest.contains_point((0.623, 0.028))


def test_the_overlay_keeps_the_highest_scores_and_draws_them_last(muller, muller_fit):
    drawn = plots.plot_ood(list(muller), muller_fit.ood_scores, axes()).collections[0].get_array()
    assert len(drawn) == 2 * plots.MAX_POINTS
    np.testing.assert_array_equal(drawn[-500:], np.sort(np.concatenate(muller_fit.ood_scores))[-500:])


@pytest.mark.parametrize(("n_states", "projection"), [(1, None), (3, None), (4, "3d"), (4, None), (6, "3d")])
def test_every_centre_gets_a_dashed_line(n_states, projection):
    centres = sphere.even_centres(max(n_states, 2), sphere.embedding_dimension(n_states))[:n_states]
    embeddings = sphere.normalised(np.random.default_rng(0).normal(size=(50, centres.shape[1])))
    ax = plots.plot_embedding(embeddings, sphere.ood_scores(embeddings, centres), centres, axes(projection))
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert sum(line.get_linestyle() == "--" for line in ax.lines) == n_states


@pytest.mark.parametrize("plot", [plots.plot_vamp2_curve, plots.plot_dispersion_curve])
def test_a_curve_has_one_point_per_epoch(plot):
    assert plot([1.5, 1.9], axes()).lines[0].get_xydata().tolist() == [[1, 1.5], [2, 1.9]]


def test_arrays_that_do_not_match_are_refused():
    with pytest.raises(InputError, match="two coordinates"):
        plots.plot_free_energy(np.zeros((5, 3)), axes())
    with pytest.raises(InputError, match="5 frames"):
        plots.plot_ood(np.zeros((5, 2)), np.zeros(4), axes())
