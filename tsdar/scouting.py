"""Trim a chart to the legs that flat walkers cross by. Sampling finds a whole ridge, but cannot weigh its parts."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from tsdar.chart import BINS_PER_LEG, CORE_LEVELS, LEG_LEVELS, Chart
from tsdar.flat_walkers import Stint, equilibrium_flux
from tsdar.state_links import first_apart

LEAST_SHARE = 0.01  # of the best leg's crest. Scouting is brief, so its populations are rough.
FEWEST_CREST_FRAMES = 3


def trim(chart: Chart, counts: np.ndarray, stints: Sequence[Stint]) -> Chart | None:
    """Drop the legs that lead up walls, and end the rest at their crests. None until all states are joined."""
    populations = equilibrium_flux(counts).sum(axis=1).reshape(-1, BINS_PER_LEG)
    crests, slopes = populations[:, LEG_LEVELS:].sum(axis=1), populations[:, CORE_LEVELS:LEG_LEVELS]
    # A leg that walkers have not yet climbed as high as the best crest may still lead over.
    lowest = np.where(slopes > 0, slopes, np.inf).min(axis=1)
    unfinished = (crests == 0) & (slopes[:, -1] == 0) & np.isfinite(lowest)

    routes, legs, links = [], [], np.zeros((chart.n_states, chart.n_states), bool)
    for pair in chart.pairs:
        firsts = 2 * np.flatnonzero([route == pair for route in chart.routes])
        if all(best := [crests[firsts + side].max() for side in (0, 1)]):
            sides = [
                [
                    leg
                    for leg in firsts + side
                    if crests[leg] >= LEAST_SHARE * top or (unfinished[leg] and lowest[leg] > top)
                ]
                for side, top in enumerate(best)
            ]
            paired = list(islice(zip(*map(cycle, sides), strict=False), max(map(len, sides))))
            routes += [pair] * len(paired)
            legs += np.ravel(paired).tolist()
            links[pair] = True
    if first_apart(links):
        return None
    lengths = _lengths(chart, stints)[legs]
    return Chart(
        saved_model=chart.saved_model,
        bottoms=chart.bottoms,
        routes=routes,
        directions=chart.directions[:, legs] / lengths,
        offsets=chart.offsets[legs] / lengths,
        tops=None if chart.tops is None else chart.tops[legs],
    )


def _lengths(chart: Chart, stints: Sequence[Stint]) -> np.ndarray:
    """How far along each leg its crest was met."""
    bins = np.concatenate([stint.kept[:, 1] for stint in stints])
    progress = chart.progress(np.concatenate([stint.features for stint in stints]))
    lengths = np.ones(len(chart.offsets))
    for leg in range(len(lengths)):
        met = progress[(bins // BINS_PER_LEG == leg) & (bins % BINS_PER_LEG >= LEG_LEVELS), leg]
        if len(met) >= FEWEST_CREST_FRAMES:
            lengths[leg] = max(np.quantile(met, 0.75), 0.75)
    return lengths
