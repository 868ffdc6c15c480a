"""A figure as plotly.js takes it, and the look that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from tsdar.mechanism import Average
from tsdar.results import Estimate

Json = dict[str, Any]

INK, GREY, GRID = "#1c2430", "#667085", "#e8ebf0"
TRANSITION = "#d55e00"
# Okabe and Ito's palette, then Tol's muted one: both stay apart under colour blindness.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#332288"),
    *("#999933", "#882255", "#44aa99", "#aa4499", "#117733", "#ddcc77"),
)
# Moreland's cool to warm, as in the paper.
OOD_SCALE = [[0, "#3b4cc0"], [0.25, "#8db0fe"], [0.5, "#d5d3d2"], [0.75, "#f4987a"], [1, "#b40426"]]
_LAYOUT = {
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
    "margin": {"l": 56, "r": 12, "t": 12, "b": 46},
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "hovermode": "closest",
    "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "font": {"size": 12}},
}


@dataclass(frozen=True)
class Figure:
    """A point whose `customdata` is the number of a pick opens that frame when it is clicked."""

    title: str
    caption: str
    traces: list[Json]
    layout: Json

    @property
    def spec(self) -> Json:
        return {"data": self.traces, "layout": _LAYOUT | self.layout}


def plain(text: str) -> str:
    """Plotly reads its labels as HTML, links included."""
    return escape(text, quote=False)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def axis(title: str, **settings: Any) -> Json:
    look = {"gridcolor": GRID, "linecolor": GREY, "ticks": "outside", "zeroline": False, "automargin": True}
    logarithmic = {"tickformat": "~g", "minorloglabels": "complete"} if settings.get("type") == "log" else {}
    return {
        "title": {"text": plain(title), "standoff": 8, "font": {"size": 13}},
        **look,
        **logarithmic,
        **settings,
    }


def colour_bar(title: str) -> Json:
    return {
        "title": {"text": title, "side": "right", "font": {"size": 13}},
        "thickness": 12,
        "outlinewidth": 0,
        "xpad": 4,
    }


def line(x: Sequence[Any], y: Sequence[Any], name: str, shade: str, **settings: Any) -> Json:
    return {
        "x": x,
        "y": y,
        "name": plain(name),
        "mode": "lines+markers",
        "marker": {"color": shade},
        **settings,
    }


def with_intervals(
    x: Sequence[Any],
    estimates: Sequence[Estimate | Average | None],
    name: str,
    shade: str,
    scale: float = 1,
    **settings: Any,
) -> Json:
    def reach(end: str) -> list[float | None]:
        ends: list[Any] = [getattr(each, end, None) for each in estimates]
        return [
            None if each is None or at is None else abs(at - each.value) * scale
            for each, at in zip(estimates, ends, strict=True)
        ]

    bars = {"array": reach("high"), "arrayminus": reach("low"), "thickness": 1.2, "width": 3}
    bars["color"] = INK if settings.get("type") == "bar" else shade
    return line(x, [each and each.value * scale for each in estimates], name, shade, error_y=bars, **settings)
