"""The two terms of the TS-DAR loss and its moving centres, as pure functions of tensors."""

import math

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
    size = before.shape[1]
    both = torch.cat([before.T, after.T]).double()
    if weights is None:
        both = both - both.mean(dim=1, keepdim=True)
        covariance = both @ both.T / len(before)
    else:
        shares = weights.double() / weights.sum()
        both = both - (both @ shares)[:, None]
        covariance = (both * shares) @ both.T
    blocks = covariance.reshape(2, size, 2, size)
    instant = blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    lagged = blocks[0, :, 1]
    if symmetrized:
        instant, lagged = instant.mean(dim=0).expand(2, size, size), (lagged + lagged.T) / 2
    if truncate:
        inverse = torch.linalg.pinv(instant, atol=epsilon, hermitian=True)
    else:
        ridge = epsilon * torch.eye(size, dtype=both.dtype, device=both.device)
        inverse = torch.linalg.inv_ex(instant + ridge).inverse  # inv would wait for a GPU, to check
    return 1 + ((inverse[0] @ lagged) * (lagged @ inverse[1])).sum()


def dispersion(centres: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """Eq. 2, for unit vectors (states, dimension)."""
    own = torch.full_like(centres[:, 0], -math.inf).diag()
    logits = torch.addmm(own, centres, centres.T, alpha=1 / temperature)
    return torch.logsumexp(logits, dim=1).mean() - math.log(len(centres) - 1)


def least_dispersion(n_states: int) -> float:
    """Eq. 2 for a regular simplex."""
    return -1 / (n_states - 1) / TEMPERATURE


def batch_centres(embeddings: Tensor, members: Tensor) -> Tensor:
    """The mean direction of each state, by weights (frames, states); zero for a state with no frame here."""
    return onto_sphere((embeddings.T @ members.to(embeddings.dtype)).T)


def move_centres(centres: Tensor, towards: Tensor, memory: float = CENTRE_MEMORY) -> Tensor:
    """Eq. 5, applied once per batch rather than once per frame."""
    return onto_sphere(torch.lerp(towards, centres, memory))
