"""Redraw a chart from where flat walkers cross. Sampling finds the whole ridge, but cannot weigh its parts."""

from collections.abc import Sequence

import numpy as np

from tsdar.chart import BINS_PER_LEG, LEG_LEVELS, Chart
from tsdar.flat_walkers import Stint, equilibrium_flux
from tsdar.walker_estimates import first_apart

FEWEST_CREST_FRAMES = 8  # for a pair
RIDGE_FRAMES = 100


def redraw(chart: Chart, counts: np.ndarray, stints: Sequence[Stint]) -> Chart | None:
    """None until the walkers have joined every state. A pair that they hardly cross gets no route."""
    kept, features = (
        np.concatenate([getattr(stint, name) for stint in stints]) for name in ("kept", "features")
    )
    bins, features = kept[kept[:, 3] > 0, 1], features[kept[:, 3] > 0]
    weights = equilibrium_flux(counts).sum(axis=1)[bins] / np.bincount(bins)[bins]
    on_crest, pairs = (
        (bins % BINS_PER_LEG >= LEG_LEVELS) & (weights > 0),
        np.array(chart.routes)[bins // (2 * BINS_PER_LEG)],
    )
    ridges, links = {}, np.zeros((chart.n_states, chart.n_states), bool)
    for pair in chart.pairs:
        rows = np.flatnonzero(on_crest & (pairs == pair).all(axis=1))
        if len(rows) >= FEWEST_CREST_FRAMES and len(set(chart.state_of_bin[bins[rows]])) == 2:
            rows = rows[np.argsort(weights[rows])]
            shares = weights[rows].cumsum() / weights[rows].sum()
            ridges[pair] = features[
                rows[np.searchsorted(shares, (np.arange(RIDGE_FRAMES) + 0.5) / RIDGE_FRAMES)]
            ]
            links[pair] = True
    return None if first_apart(links) else Chart.draw(chart.saved_model, chart.bottoms, features, ridges)
