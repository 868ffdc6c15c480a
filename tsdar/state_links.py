"""Which states are joined, directly or by way of others."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse.csgraph import connected_components

Pair = tuple[int, int]


def links_of(pairs: Iterable[Pair], n_states: int) -> np.ndarray:
    links = np.zeros((n_states, n_states), bool)
    for i, j in pairs:
        links[i, j] = links[j, i] = True
    return links


def joined(links: np.ndarray) -> np.ndarray:
    """(states, states): whether any chain of these links leads from one to the other."""
    _, sets = connected_components(links, directed=False)
    return sets[:, None] == sets


def first_apart(links: np.ndarray) -> Pair | None:
    """Two states that these links do not join."""
    apart = ~joined(links)[0]
    return (0, int(apart.argmax())) if apart.any() else None


def bridges(pairs: Iterable[Pair], gaps: np.ndarray) -> list[Pair]:
    """The shortest further pairs that join all the states. `gaps` is (states, states), and may be infinite."""
    links, added = links_of(pairs, len(gaps)), []
    while np.isfinite((across := np.where(joined(links), np.inf, gaps)).min()):
        i, j = sorted(divmod(int(across.argmin()), len(gaps)))
        links[i, j] = True
        added.append((i, j))
    return added
