"""The tutorial's figures. Each takes arrays, or lists with one array per trajectory, and returns its axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from tsdar.errors import InputError
from tsdar.lagged_data import evenly

Frames = np.ndarray | Sequence[np.ndarray]
MAX_POINTS = 20_000  # of the highest scores, and as many of the rest
OOD_COLOURS = "coolwarm"


def plot_free_energy(
    points: Frames,
    ax: Axes | None = None,
    *,
    weights: Frames | None = None,
    bins: int = 100,
    highest: float = 12,
    filled: bool = True,
) -> Axes:
    """−ln of the density of (frames, 2), in kT up to `highest`. With `filled=False`, contour lines alone.

    That is a free energy only for equilibrium data. Adaptively sampled frames need `weights`.
    """
    xy = _plane(points)
    shares = None if weights is None else _per_frame(weights, len(xy), "weights")
    counts, x_edges, y_edges = np.histogram2d(xy[:, 0], xy[:, 1], bins, weights=shares)
    density = gaussian_filter(counts, 1.0, truncate=2).T
    energy = -np.ma.log(density / density.max())
    x, y = (x_edges[1:] + x_edges[:-1]) / 2, (y_edges[1:] + y_edges[:-1]) / 2
    levels = np.linspace(0, highest, 13)
    ax = ax or _new_axes()
    if filled:
        ax.figure.colorbar(ax.contourf(x, y, energy, levels, cmap="viridis"), ax=ax, label="Free energy / kT")
    ax.contour(x, y, energy, levels, colors="black", linewidths=0.5, alpha=0.4)
    return ax


def plot_ood(points: Frames, ood_scores: Frames, ax: Axes | None = None) -> Axes:
    """Frames (frames, 2) coloured by OOD score, with the highest on top."""
    ax = ax or _new_axes()
    _scatter(ax, _plane(points), ood_scores)
    return ax


def plot_embedding(
    embeddings: Frames, ood_scores: Frames, centres: np.ndarray, ax: Axes | None = None
) -> Axes:
    """The circle or the sphere, with a dashed line to each centre.

    A sphere is drawn in 3D, and on flat axes as its shadow. Higher dimensions are cut to the first three.
    """
    points, centres = _joined(embeddings), np.asarray(centres)
    if points.ndim != 2 or points.shape[1] < 2 or centres.shape[1:] != points.shape[1:]:
        raise InputError(
            f"Embeddings of shape {points.shape} do not go with centres of shape {centres.shape}."
        )
    ax = ax or _new_axes("3d" if points.shape[1] > 2 else None)
    shown = 3 if ax.name == "3d" else 2
    if shown > points.shape[1]:
        raise InputError("These embeddings lie on a circle. Give flat axes, not 3D ones.")
    turn = np.linspace(0, 2 * np.pi, 100)
    circle = np.array([np.cos(turn), np.sin(turn), np.zeros_like(turn)])
    for plane in range(3 if shown == 3 else 1):
        ax.plot(*np.roll(circle, plane, axis=0)[:shown], color="0.8", linewidth=0.8, zorder=0)
    _scatter(ax, points[:, :shown], ood_scores)
    for state, centre in enumerate(centres[:, :shown]):
        ax.plot(*np.outer(centre, [0, 1]), "k--", linewidth=1.2)
        place: Any = 1.15 * centre
        ax.text(*place, s=str(state), ha="center", va="center")  # type: ignore[misc]
    for number, axis in enumerate("xyz"[:shown], 1):
        ax.set(**{f"{axis}lim": (-1.25, 1.25), f"{axis}ticks": [-1, 0, 1], f"{axis}label": f"$z_{number}$"})
    ax.set_aspect("equal")
    return ax


def plot_vamp2_curve(
    scores: Sequence[float] | np.ndarray, ax: Axes | None = None, unit: str = "Epoch"
) -> Axes:
    return _curve(scores, ax, unit, "VAMP-2 score")


def plot_dispersion_curve(
    losses: Sequence[float] | np.ndarray, ax: Axes | None = None, unit: str = "Epoch"
) -> Axes:
    return _curve(losses, ax, unit, "Dispersion loss")


def _curve(values: Sequence[float] | np.ndarray, ax: Axes | None, unit: str, name: str) -> Axes:
    ax = ax or _new_axes()
    ax.plot(np.arange(1, len(values) + 1), values, marker="o", markerfacecolor="white")
    ax.set(xlabel=unit, ylabel=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    return ax


def _scatter(ax: Axes, points: np.ndarray, ood_scores: Frames) -> None:
    scores = _per_frame(ood_scores, len(points), "OOD scores")
    order = np.argsort(scores)
    rest = order[:-MAX_POINTS]
    order = np.concatenate([rest[evenly(len(rest), MAX_POINTS)], order[-MAX_POINTS:]])
    places: dict[str, Any] = {"zs": points[order, 2]} if points.shape[1] == 3 else {}
    dots = ax.scatter(
        points[order, 0], points[order, 1], s=5, c=scores[order], cmap=OOD_COLOURS, linewidths=0, rasterized=True,
        **places,
    )  # fmt: skip
    dots.set_clim(0, scores.max(initial=0.01))
    ax.figure.colorbar(dots, ax=ax, label="OOD score", pad=0.12 if ax.name == "3d" else 0.05)


def _new_axes(projection: str | None = None) -> Axes:
    from matplotlib import pyplot  # only here: a server passes its own axes, and wants no GUI

    return pyplot.figure(layout="constrained").add_subplot(projection=projection)


def _joined(frames: Frames) -> np.ndarray:
    is_list = isinstance(frames, list | tuple) and all(isinstance(each, np.ndarray) for each in frames)
    return np.concatenate(frames) if is_list else np.asarray(frames)


def _plane(points: Frames) -> np.ndarray:
    xy = _joined(points)
    if xy.ndim != 2 or xy.shape[1] != 2 or not len(xy):
        raise InputError(f"The points have shape {xy.shape}. Choose two coordinates to plot: (frames, 2).")
    return xy


def _per_frame(values: Frames, count: int, name: str) -> np.ndarray:
    joined = _joined(values)
    if joined.shape != (count,):
        raise InputError(f"There are {count} frames, but the {name} have shape {joined.shape}.")
    return joined
