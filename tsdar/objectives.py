"""The two terms of the TS-DAR loss and its moving centres, as pure functions of tensors."""

import math
from typing import Any

import torch
from torch import Tensor

TEMPERATURE = 0.1  # σ of Eq. 2
CENTRE_MEMORY = 0.5  # θ of Eq. 5
EPSILON = 1e-6


def onto_sphere(vectors: Tensor) -> Tensor:
    """Rows of unit length; a row of zeros stays so."""
    columns = vectors.T  # sums over a short last axis are slow
    return (columns * ((columns * columns).sum(dim=0) + 1e-20).rsqrt()).T


def vamp2(
    before: Tensor,
    after: Tensor,
    weights: Tensor | None = None,
    *,
    epsilon: float = EPSILON,
    truncate: bool = False,
    symmetrized: bool = False,
) -> Tensor:
    """Eqs. 1 and 4 for (pairs, functions): at least 1, and at most 1 + the number of functions.

    Directions with a variance below `epsilon` are damped, or with `truncate` left out. Double precision
    keeps nearly dependent functions from scoring above that bound.
    """
    return _Vamp2.apply(torch.cat([before.T, after.T]), weights, epsilon, truncate, symmetrized)


class _Vamp2(torch.autograd.Function):
    """The gradient is written out, since autograd spends a quarter of a step on these tiny matrices."""

    @staticmethod
    def forward(
        context: Any,
        outputs: Tensor,
        weights: Tensor | None,
        epsilon: float,
        truncate: bool,
        symmetrized: bool,
    ) -> Tensor:
        size, both = len(outputs) // 2, outputs.double()
        shares = torch.ones_like(both[0]) if weights is None else weights.double()
        shares = shares / shares.sum()
        both = both - (both @ shares)[:, None]
        weighted = both * shares
        covariance = weighted @ both.T
        if symmetrized:  # as if every pair were also seen backwards
            covariance = (covariance + covariance.roll((size, size), (0, 1))) / 2
        instant = torch.stack([covariance[:size, :size], covariance[size:, size:]])
        if truncate:
            inverse = torch.linalg.pinv(instant, atol=epsilon, hermitian=True)
        else:
            instant.diagonal(dim1=1, dim2=2).add_(epsilon)
            inverse = torch.linalg.inv_ex(instant).inverse  # inv would wait for a GPU, to check
        lagged = covariance[:size, size:]
        forwards, backwards = inverse[0] @ lagged, lagged @ inverse[1]
        context.parts = forwards, backwards, forwards @ inverse[1], weighted
        return 1 + (forwards * backwards).sum()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        forwards, backwards, cross, weighted = context.parts
        by_covariance = torch.cat(
            [
                torch.cat([-cross @ forwards.T, cross], dim=1),
                torch.cat([cross.T, -cross.T @ backwards], dim=1),
            ]
        )
        return (2 * slope * by_covariance) @ weighted, None, None, None, None


def dispersion(centres: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """Eq. 2, for unit vectors (states, dimension)."""
    own = torch.full_like(centres[:, 0], -math.inf).diag()
    logits = torch.addmm(own, centres, centres.T, alpha=1 / temperature)
    return torch.logsumexp(logits, dim=1).mean() - math.log(len(centres) - 1)


def least_dispersion(n_states: int, temperature: float = TEMPERATURE) -> float:
    """Eq. 2 for a regular simplex."""
    return -1 / (n_states - 1) / temperature


def batch_centres(embeddings: Tensor, members: Tensor) -> Tensor:
    """The mean direction of each state, by weights (frames, states); zero for a state with no frame here."""
    return onto_sphere((embeddings.T @ members.to(embeddings.dtype)).T)


def move_centres(centres: Tensor, towards: Tensor, memory: float = CENTRE_MEMORY) -> Tensor:
    """Eq. 5, applied once per batch rather than once per frame."""
    return onto_sphere(torch.lerp(towards, centres, memory))
