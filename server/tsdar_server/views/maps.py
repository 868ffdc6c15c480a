"""The paper's maps: free energy and OOD scores on a plane of the reader's choice.

Their traces name rows of the points in `meta`. The page fills in x and y from the chosen coordinates' values.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tsdar.results import Results
from tsdar.surfaces import Coordinate, Surface
from tsdar_server.landscape import Landscape
from tsdar_server.views.figure import (
    INK,
    OOD_SCALE,
    TRANSITION,
    Figure,
    Json,
    axis,
    colour,
    colour_bar,
    plain,
)
from tsdar_server.views.points import Points
from tsdar_server.views.wording import labelled, state_name

CARRIED_COORDINATES = 6  # whose values, and surfaces in pairs, come with the page


@dataclass(frozen=True)
class Maps:
    figures: list[Figure]
    labels: dict[str, str]  # of every coordinate, by name
    seed_rounds: list[int]
    planes: Json  # for each carried coordinate its axis and values, and for each pair of them a surface


def maps(landscape: Landscape, points: Points, results: Results, wanted: list[str]) -> Maps:
    """`wanted` names coordinates to carry besides the usual ones. One that has gone is passed over."""
    atlas = landscape.atlas
    states = points.scores.states if points.scores else np.zeros(len(points.features))
    usual = atlas.coordinates[:2] + atlas.slow[:2] + atlas.most_telling(points.features, states)
    carried = dict(list({each.name: each for each in usual}.items())[:CARRIED_COORDINATES])
    carried |= {each.name: each for each in atlas.coordinates if each.name in wanted}
    surfaces: dict[str, Json] = defaultdict(dict)
    for x, y in combinations(carried.values(), 2):
        if surface := landscape.surface(x, y):
            surfaces[x.name][y.name] = _heights(surface, results.kt_kj_mol or 1)
    axes = {name: _axis(each, atlas.values(each, points.features)) for name, each in carried.items()}
    seeds = _seed_traces(points)
    marks = [*seeds.values(), *landmarks(points)]
    figures = [_free_energy(results, marks) if surfaces else _visited(points, results, marks)]
    if points.scores:
        caption = "Highest where the network places a frame between two states."
        traces = [ood_trace(points, points.scores.ood), *landmarks(points)]
        figures.append(Figure("OOD score", caption, traces, {}))
    labels = {each.name: labelled(each.name, each.unit) for each in atlas.coordinates}
    return Maps(
        figures, labels, list(seeds), {"axes": axes, "surfaces": surfaces, "picks": len(points.picks)}
    )


def ood_trace(points: Points, scores: np.ndarray) -> Json:
    marker = {"size": 5, "color": scores[points.sample].astype(float).round(3), "cmin": 0}
    marker |= {"colorscale": OOD_SCALE, "colorbar": colour_bar("OOD score")}
    return _dots(points.sample, marker, showlegend=False, hoverinfo="skip")


def landmarks(points: Points) -> list[Json]:
    """The transition-state frames and the states."""
    traces = []
    for verified, name in ((False, "TS candidate"), (True, "verified TS")):
        if rows := [row for row in points.rows("transition") if points.picks[row].verified == verified]:
            fill, edge = (TRANSITION, "white") if verified else ("white", TRANSITION)
            marker = {"symbol": "diamond", "size": 9, "color": fill, "line": {"color": edge, "width": 1.2}}
            traces.append(_clickable(points, rows, marker, name=name))
    if rows := points.rows("state"):
        marker = {"size": 22, "color": [colour(row) for row in rows], "line": {"color": "white", "width": 2}}
        numbers = {"mode": "markers+text", "text": list(map(str, rows)), "textfont": {"color": "white"}}
        traces.append(_clickable(points, rows, marker, showlegend=False) | numbers)
    return traces


def _dots(rows: np.ndarray | list[int], marker: Json, **settings: object) -> Json:
    return {"mode": "markers", "meta": {"rows": rows}, "marker": marker, **settings}


def _clickable(points: Points, rows: list[int], marker: Json, **settings: object) -> Json:
    titles = [plain(points.picks[row].title) for row in rows]
    return _dots(rows, marker, customdata=rows, hovertext=titles, hoverinfo="text", **settings)


def _seed_traces(points: Points) -> dict[int, Json]:
    by_round = defaultdict(list)
    for row in points.rows("seed"):
        by_round[points.picks[row].group].append(row)
    marker = {"size": 6, "color": INK, "line": {"color": "white", "width": 1}}
    return {
        number: _clickable(points, rows, marker, name="seed", legendgroup="seeds")
        | {"meta": {"rows": rows, "round": number}}
        for number, rows in sorted(by_round.items())
    }


def _free_energy(results: Results, marks: list[Json]) -> Figure:
    unit = "kJ/mol" if results.kt_kj_mol else "kT"
    heights = {
        "type": "contour",
        "connectgaps": False,
        "ncontours": 16,
        "line": {"width": 0.4, "color": "rgba(255, 255, 255, 0.45)"},
        "meta": {"surface": True},
        "colorscale": "Viridis",
        "colorbar": colour_bar(f"Free energy ({unit})"),
        "hoverinfo": "skip",
    }
    caption = "Reweighted to equilibrium. Blank where there are too few frames."
    return Figure("Free energy", caption, [heights, *marks], {"showlegend": True})


def _visited(points: Points, results: Results, marks: list[Json]) -> Figure:
    states = points.scores.states[points.sample] if points.scores else np.zeros(len(points.sample), int)
    traces = [
        _dots(
            points.sample[states == state],
            {"size": 5, "color": colour(state), "opacity": 0.35},
            name=plain(state_name(results, state)),
            showlegend=False,
            hoverinfo="skip",
        )
        for state in np.unique(states).tolist()
    ]
    caption = (
        "Not a free energy: these frames have no equilibrium weights, and rare ones are over-represented."
    )
    return Figure("Where the campaign has been", caption, traces + marks, {"showlegend": True})


def _axis(coordinate: Coordinate, values: np.ndarray) -> Json:
    spread = float(np.ptp(values)) or 1.0
    extent = {"range": [float(values.min()) - spread / 20, float(values.max()) + spread / 20]}
    if coordinate.kind == "angle":
        extent = {"range": [-180, 180], "tickvals": [-180, -90, 0, 90, 180]}
    layout = axis(labelled(coordinate.name, coordinate.unit), mirror=True, showgrid=False, **extent)
    return {"layout": layout, "values": values.astype(float).round(4 - int(np.log10(spread)))}


def _heights(surface: Surface, kt: float) -> Json:
    heights = (np.array(surface.free_energy_kt, float) * kt).round(2)
    centres = {"x": surface.x_centres, "y": surface.y_centres}
    for name, along, coordinate in (("x", 1, surface.x), ("y", 0, surface.y)):
        if coordinate.kind == "angle":  # one more cell at each end, so that contours reach ±180°
            heights = heights.take(range(-1, heights.shape[along] + 1), along, mode="wrap")
            centres[name] = [centres[name][-1] - 360, *centres[name], centres[name][0] + 360]
    return centres | {"z": heights}
