"""What the TS-DAR network has learnt: its circle or sphere, and its training curves."""

import numpy as np

from tsdar.findings import Findings
from tsdar.trained_model import Scores
from tsdar_server.views.figure import GREY, Figure, Json, axis, colour, line
from tsdar_server.views.maps import landmarks, ood_trace
from tsdar_server.views.points import Points

REACH = 1.3
LABEL_RADIUS = 1.17


def embedding(points: Points, scores: Scores, centres: np.ndarray) -> Figure:
    names = "xyz"[: centres.shape[1]]
    sphere = len(names) == 3

    def placed(trace: Json, where: np.ndarray) -> Json:
        trace = trace | dict(zip(names, where.astype(float).round(3).T, strict=False))
        if sphere and "marker" in trace:  # WebGL draws markers at twice the size
            trace["marker"] = trace["marker"] | {"size": trace["marker"]["size"] / 2}
        if sphere and "text" in trace:  # a disc would hide the frames behind it
            trace |= {"mode": "text", "textfont": {"color": trace["marker"]["color"], "size": 20}}
            trace["textposition"] = "middle center"
        return trace | {"type": "scatter3d" if sphere else "scatter", "meta": None}

    def guide(where: np.ndarray, shade: str, dash: str) -> Json:
        style = {"color": shade, "width": 3 if sphere else 1.5, "dash": dash}
        return placed({"mode": "lines", "line": style, "hoverinfo": "skip", "showlegend": False}, where)

    turn = np.linspace(0, 2 * np.pi, 73)
    circle = np.column_stack([np.cos(turn), np.sin(turn), 0 * turn])
    traces = [
        guide(np.roll(circle, plane, axis=1), "#c9ced8", "solid") for plane in range(3 if sphere else 1)
    ]
    traces += [guide(np.outer([0, 1], centre), GREY, "dash") for centre in centres]
    where = scores.embeddings.copy()
    states = points.rows("state")
    where[states] = LABEL_RADIUS * centres[states]
    where[points.rows("transition")] *= 1.1  # clear of the frames, whose colours they would hide
    for trace in (ood_trace(points, scores.ood), *landmarks(points)):
        traces.append(placed(trace, where[trace["meta"]["rows"]]))

    extent = {"range": [-REACH, REACH], "tickvals": [-1, 0, 1]}
    axes = {
        f"{name}axis": {"title": {"text": f"z{n}"}, "showgrid": False, "zeroline": False, **extent}
        for name, n in zip(names, "₁₂₃", strict=False)
    }
    layout: Json = {"scene": axes | {"aspectmode": "cube"}, "margin": {"l": 0, "r": 0, "t": 12, "b": 0}}
    if not sphere:
        flat = {"showgrid": False, "constrain": "domain", **extent}
        layout = {"xaxis": axis("z₁", **flat), "yaxis": axis("z₂", scaleanchor="x", **flat)}
    caption = "Dashed lines point to the states' centres. Transition states lie between two of them."
    if centres.shape[1] > 3:
        caption += f" These are the first three of {centres.shape[1]} dimensions."
    return Figure("The sphere" if sphere else "The circle", caption, traces, layout)


def training(findings: Findings) -> Figure:
    stages = list(range(len(findings.vamp2_curve)))
    traces = [
        line(stages, findings.vamp2_curve, "VAMP-2", colour(0), yaxis="y2"),
        line(stages, findings.dispersion_curve, "dispersion", colour(1)),
    ]
    layout = {
        "xaxis": axis("Stage of training", dtick=max(1, len(stages) // 6)),
        "yaxis": axis("Dispersion loss", domain=[0, 0.45]),
        "yaxis2": axis("VAMP-2 score", domain=[0.55, 1]),
        "showlegend": False,
    }
    caption = (
        "Dispersion should fall to a floor while VAMP-2, which cannot exceed the number of states, holds."
    )
    return Figure("Training in the latest round", caption, traces, layout)
