"""The network of states, with their populations and the passage times between them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from tsdar.results import Results
from tsdar_server.views.figure import GREY, INK, TRANSITION, Figure, Json, colour, plain
from tsdar_server.views.picks import Pick
from tsdar_server.views.wording import duration, percent, rate, rough_duration, state_name

SMALLEST_NODE, LARGEST_NODE = 34, 76  # pixels
MOST_LABELLED_ARROWS = 8
APART = 0.09  # each arrow from the line between its states


def network(results: Results, picks: list[Pick]) -> Figure:
    count = len(results.states)
    places = _places(count, [barrier.between for barrier in results.transition_states])
    shares = np.array([state.population.value if state.population else 0.0 for state in results.states])
    sizes = SMALLEST_NODE + (LARGEST_NODE - SMALLEST_NODE) * np.sqrt(shares)

    joined = [set(barrier.between) for barrier in results.transition_states]
    steps = [step for step in results.transitions if {step.source, step.target} in joined]
    annotations = []
    for step in steps:
        start, end = places[step.source], places[step.target]
        aside = np.array([[0, -1], [1, 0]]) @ (end - start) / np.linalg.norm(end - start)
        gaps = sizes[step.source] / 2 + 3, sizes[step.target] / 2 + 3
        annotations.append(_arrow(start + APART * aside, end + APART * aside, *gaps))
        if step.mfpt_ps and len(steps) <= MOST_LABELLED_ARROWS:
            label = _text((start + end) / 2 + 2.1 * APART * aside, rough_duration(step.mfpt_ps.value))
            label["textangle"] = (90 - np.degrees(np.arctan2(*(end - start)[::-1]))) % 180 - 90
            annotations.append(label | {"hovertext": f"{duration(step.mfpt_ps)}<br>{rate(step.mfpt_ps)} s⁻¹"})
    for state, place, size in zip(results.states, places, sizes, strict=True):
        share = percent(state.population).partition(" ")[0] if state.population else None
        side = 1 if place[1] > 0.01 else -1
        text = "<br>".join(plain(part) for part in (state.name, share) if part)
        beside = {"yanchor": "bottom" if side > 0 else "top", "yshift": side * (size / 2 + 2)}
        annotations += [_text(place, text) | beside] if text else []

    best = {pick.group: row for row, pick in enumerate(picks) if pick.kind == "transition" and not pick.rank}
    middles = [places[list(results.transition_states[number].between)].mean(axis=0) for number in best]
    fills = [TRANSITION if picks[row].verified else "white" for row in best.values()]
    clickable = {"hoverinfo": "text", "cliponaxis": False}
    traces = [
        {
            "x": [x for x, _ in middles],
            "y": [y for _, y in middles],
            "mode": "markers",
            "marker": {
                "symbol": "diamond",
                "size": 12,
                "color": fills,
                "line": {"color": TRANSITION, "width": 1.5},
            },
            "customdata": list(best.values()),
            "hovertext": [plain(picks[row].title) for row in best.values()],
            **clickable,
        },
        {
            "x": places[:, 0],
            "y": places[:, 1],
            "mode": "markers+text",
            "text": [str(state) for state in range(count)],
            "textfont": {"color": "white", "size": 17},
            "marker": {"size": sizes, "color": [colour(state) for state in range(count)], "opacity": 1},
            "customdata": list(range(count)),
            "hovertext": [plain(state_name(results, state)) for state in range(count)],
            **clickable,
        },
    ]
    hidden = {"visible": False, "fixedrange": True}
    low, high = places.min(axis=0), places.max(axis=0)
    layout = {
        "xaxis": hidden | {"range": [low[0] - 0.4, high[0] + 0.4]},
        "yaxis": hidden | {"range": [low[1] - 0.55, high[1] + 0.5], "scaleanchor": "x"},
        "annotations": annotations,
        "showlegend": False,
        "margin": dict.fromkeys("lrtb", 4),
    }
    measured = any(step.mfpt_ps for step in results.transitions) or shares.any()
    caption = "Populations and mean passage times. " if measured else "Nothing has been measured on it. "
    return Figure(
        "The network of states", caption + "Arrows pass through transition states (◇).", traces, layout
    )


def _places(count: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    """(states, 2) round a circle, in an order that keeps neighbours together."""
    links = np.eye(count)
    for first, second in pairs:
        links[first, second] = links[second, first] = 1
    order = reverse_cuthill_mckee(csr_array(links))[::-1]
    turns = -np.pi / 2 - np.pi * (2 * np.argsort(order) + 1) / count
    return np.column_stack([np.cos(turns), np.sin(turns)])


def _arrow(start: np.ndarray, end: np.ndarray, start_gap: float, end_gap: float) -> Json:
    ends = {"ax": start[0], "ay": start[1], "x": end[0], "y": end[1], "axref": "x", "ayref": "y"}
    look = {"text": "", "arrowhead": 2, "arrowwidth": 1.6, "arrowcolor": GREY}
    return ends | look | {"startstandoff": start_gap, "standoff": end_gap}


def _text(place: np.ndarray, text: str) -> Json:
    centred = {"xanchor": "center", "yanchor": "middle", "showarrow": False}
    return {"x": place[0], "y": place[1], "text": text, "font": {"color": INK, "size": 13}} | centred
