"""A chart of the states and the routes between them: the cores that stop shots, and the bins of flat walkers.

The network tells which side of a barrier a frame is on, but squeezes each basin to a point. So the climb is
measured along *legs*: straight coordinates that are 0 at a state's bottom and 1 at one of its transition states.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from tsdar.clustering import squared_distances
from tsdar.records import Record
from tsdar.state_links import Pair, bridges
from tsdar.trained_model import TrainedModel

LEVELS = 24  # bins from a state's bottom to its transition state
LEG_LEVELS = 32  # and on, since that may have been placed short of the top
CREST_LEVELS = 2  # and beyond them, for frames that the network puts more than halfway to the barrier
BINS_PER_LEG = LEG_LEVELS + CREST_LEVELS
CORE_LEVELS = 6
WIDE_CORE_LEVELS = 12  # no result may depend on which of the two cores is used
PASSES_PER_PAIR = 3
FRAMES_PER_ROUTE = 3
# Against the climb to a ridge: the longest step that links the frames of one pass, and the spread that divides it.
SAME_PASS, WIDEST_ROUTE = 0.45, 0.3
SHRINKAGE = 0.05


class Chart(Record):
    """Route r has legs 2r and 2r + 1: up from its first state, and up from its second."""

    saved_model: bytes
    bottoms: np.ndarray  # (states, features)
    routes: list[Pair]
    directions: np.ndarray  # (components, legs)
    offsets: np.ndarray  # (legs,)
    tops: np.ndarray | None = None  # (legs, components). Without them, a crest goes by the legs' progress.

    @classmethod
    def draw(
        cls, saved_model: bytes, bottoms: np.ndarray, frames: np.ndarray, ridges: Mapping[Pair, np.ndarray]
    ) -> "Chart":
        """From the features of any frames, and of some on each barrier.

        States that no barrier joins to the rest get a straight route to the nearest of those.
        """
        model = TrainedModel.from_bytes(saved_model)
        points, origins = model.components(frames), model.components(bottoms).astype(float)
        scores = model.score_components(points)
        routes, directions, tops = [], [], []
        ridges = {pair: ridge for pair, ridge in ridges.items() if len(ridge)}
        for first, second in bridges(ridges, squared_distances(origins, origins)):
            ridges[first, second] = bottoms[[first, second]].mean(axis=0, keepdims=True)
        for pair, ridge in ridges.items():
            for top, whole in _routes_over(model.components(ridge), origins[list(pair)]):
                routes.append(pair)
                for state in pair:
                    basin = points[(scores.states == state) & (scores.ood < model.ood_threshold)]
                    directions.append(_discriminant(basin, origins[state], top, whole))
                    tops.append(top.mean(axis=0))
        offsets = -(origins[np.ravel(routes)] * directions).sum(axis=1)
        return cls(
            saved_model=saved_model,
            bottoms=bottoms,
            routes=routes,
            directions=np.transpose(directions),
            offsets=offsets,
            tops=np.array(tops),
        )

    @cached_property
    def model(self) -> TrainedModel:
        return TrainedModel.from_bytes(self.saved_model)

    @property
    def n_states(self) -> int:
        return len(self.bottoms)

    @property
    def n_bins(self) -> int:
        return len(self.offsets) * BINS_PER_LEG

    @property
    def pairs(self) -> list[Pair]:
        return list(dict.fromkeys(self.routes))

    @cached_property
    def state_of_bin(self) -> np.ndarray:
        return np.repeat(np.ravel(self.routes), BINS_PER_LEG)

    def cores(self, levels: int = CORE_LEVELS) -> np.ndarray:
        """For each bin, the state whose core it is in, or −1."""
        return np.where(np.arange(self.n_bins) % BINS_PER_LEG < levels, self.state_of_bin, -1)

    def progress(self, features: np.ndarray) -> np.ndarray:
        """(frames, legs)."""
        return self.model.components(features) @ self.directions + self.offsets

    def locate(self, features: np.ndarray) -> np.ndarray:
        """Each frame's bin: on whichever leg of its state it has climbed furthest, or at the crest, the nearest.

        The network may put one route's crest far down a slope. Its frames would swamp the others' in a shared bin.
        """
        components = self.model.components(features)
        cosines = self.model.embed(components) @ self.model.centres.T
        ranks = cosines.argsort(axis=1)
        states, neighbours = ranks[:, -1], ranks[:, -2]
        nearness = cosines.max(axis=1)
        high, highest = (nearness < cosine[states, neighbours] for cosine in self._crest_cosines)
        progress = components @ self.directions + self.offsets
        on_crest = self._legs_between[states, neighbours] & high[:, None]
        np.maximum(progress, 0.5, out=progress, where=on_crest)
        progress += self._other_states_legs[states]
        legs, rows = progress.argmax(axis=1), np.arange(len(progress))
        if self.tops is not None and (crested := on_crest[rows, legs]).any():
            own = on_crest & (self._other_states_legs[states] == 0)
            gaps = np.where(own, self._squared_tops - 2 * components @ self.tops.T, np.inf)
            legs = np.where(crested, gaps.argmin(axis=1), legs)
        linear = np.minimum(np.maximum(progress[rows, legs] * LEVELS, high * CORE_LEVELS), LEG_LEVELS - 1)
        levels = np.where(on_crest[rows, legs], LEG_LEVELS + highest, linear)
        return legs * BINS_PER_LEG + levels.astype(np.intp)

    def core_of(self, features: np.ndarray) -> int:
        """The core that one frame is in, or −1. Shots ask often, and the legs alone can usually say no."""
        climbed = zip(self._state_of_leg, self.progress(features).tolist(), strict=True)
        if len({state for state, progress in climbed if progress * LEVELS >= CORE_LEVELS}) == self.n_states:
            return -1
        leg, level = divmod(int(self.locate(features[None])[0]), BINS_PER_LEG)
        return self._state_of_leg[leg] if level < CORE_LEVELS else -1

    def has_the_states_of(self, model: TrainedModel | None) -> bool:
        return (
            model is not None
            and (model.n_states, model.n_features) == (self.n_states, self.model.n_features)
            and model.keeps_the_states(self.bottoms)
        )

    @cached_property
    def _other_states_legs(self) -> np.ndarray:
        return np.where(np.arange(self.n_states)[:, None] == np.ravel(self.routes), 0, -np.inf)

    @cached_property
    def _legs_between(self) -> np.ndarray:
        """(states, states, legs)."""
        legs = np.zeros((self.n_states, self.n_states, len(self.offsets)), bool)
        legs[*np.repeat(self.routes, 2, axis=0).T, np.arange(len(self.offsets))] = True
        return legs | legs.swapaxes(0, 1)

    @cached_property
    def _crest_cosines(self) -> list[np.ndarray]:
        """(states, states): to its own centre, of a frame that is half, or three quarters, of the way to a barrier."""
        half_angles = np.arccos(np.clip(self.model.centres @ self.model.centres.T, -1, 1)) / 2
        return [np.cos(share * half_angles) for share in (0.5, 0.75)]

    @cached_property
    def _squared_tops(self) -> np.ndarray:
        assert self.tops is not None
        return np.square(self.tops).sum(axis=1)

    @cached_property
    def _state_of_leg(self) -> list[int]:
        return np.ravel(self.routes).tolist()


def _routes_over(ridge: np.ndarray, bottoms: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each route's frames, and those of its whole pass.

    A wide pass gets two routes. Walkers would otherwise all take the side that begins lower, wherever it ends.
    """
    climb = np.sqrt(np.median(squared_distances(ridge, bottoms.astype(ridge.dtype)).min(axis=1)))
    _, groups = connected_components(
        squared_distances(ridge, ridge) <= (SAME_PASS * climb) ** 2, directed=False
    )
    sizes = np.bincount(groups)
    largest = [group for group in np.argsort(-sizes, kind="stable") if sizes[group] >= FRAMES_PER_ROUTE]
    passes = [ridge[groups == group] for group in largest[:PASSES_PER_PAIR]]
    if sum(map(len, passes)) < len(ridge) / 2:  # in many dimensions, nothing joins up
        passes = [ridge]
    for whole in passes:
        centred = whole - whole.mean(axis=0)
        along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        beyond = along > np.mean(np.quantile(along, [0.05, 0.95]))
        wide = (
            along.std() > WIDEST_ROUTE * climb
            and FRAMES_PER_ROUTE <= beyond.sum() <= len(whole) - FRAMES_PER_ROUTE
        )
        for top in (whole[beyond], whole[~beyond]) if wide else [whole]:
            yield top, whole


def _discriminant(basin: np.ndarray, bottom: np.ndarray, top: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Fisher's direction from `bottom` to `top`. It ignores whatever moves freely in the basin or along the pass."""
    climb = top.mean(axis=0) - bottom
    scatter = sum(
        deviations.T @ deviations / max(len(deviations), 1)
        for deviations in (basin - bottom, whole - whole.mean(axis=0))
    ) + np.zeros((len(bottom), len(bottom)))
    ridge = SHRINKAGE * np.trace(scatter) / len(bottom) + 1e-9
    direction = np.linalg.solve(scatter + ridge * np.eye(len(bottom)), climb)
    return direction / max(direction @ climb, 1e-12)
