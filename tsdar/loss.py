"""The tutorial's loss modules, over the pure functions in `tsdar.objectives`."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from tsdar import objectives
from tsdar.errors import InputError


class _Scored(nn.Module):
    """A loss that can average its scores over the batches of an epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._latest = torch.tensor(torch.nan)
        self._saved: list[Tensor] = []

    def save(self) -> Self:
        self._saved.append(self._latest)
        return self

    def clear(self) -> Self:
        self._saved = []
        return self

    def output_mean_score(self) -> Tensor:
        return torch.stack(self._saved).mean()


class VAMPLoss(_Scored):
    """Minus the VAMP-2 score (Eq. 1) of outputs `[at t, at t + lag]`."""

    def __init__(
        self, epsilon: float = objectives.EPSILON, mode: str = "regularize", symmetrized: bool = False
    ) -> None:
        super().__init__()
        if mode not in ("regularize", "trunc"):
            raise InputError(f"mode must be 'regularize' or 'trunc', not {mode!r}.")
        self.score = partial(
            objectives.vamp2, epsilon=epsilon, truncate=mode == "trunc", symmetrized=symmetrized
        )

    def forward(self, data: Sequence[Tensor]) -> Tensor:
        before, after = data
        score = self.score(before, after).to(before.dtype)
        self._latest = score.detach()
        return -score


class DisLoss(_Scored):
    """Dispersion (Eq. 2) of moving centres (Eq. 5). They move once per batch, whatever `fast_mode` is."""

    prototypes: Tensor

    def __init__(
        self,
        feat_dim: int,
        n_states: int,
        device: str | torch.device | None = None,
        proto_update_factor: float = objectives.CENTRE_MEMORY,
        scaling_temperature: float = objectives.TEMPERATURE,
        fast_mode: bool = True,
    ) -> None:
        super().__init__()
        self.memory, self.temperature = proto_update_factor, scaling_temperature
        self.register_buffer("prototypes", torch.zeros(n_states, feat_dim, device=device))

    def forward(self, features: Tensor, labels: Tensor, fast_mode: bool | None = None) -> Tensor:
        seen = objectives.batch_centres(features, one_hot(labels.flatten(), len(self.prototypes)))
        centres = objectives.move_centres(self.prototypes.to(seen), seen, self.memory)
        loss = objectives.dispersion(centres, self.temperature)
        self.prototypes, self._latest = centres.detach(), loss.detach()
        return loss


class Prototypes(nn.Module):
    """The centres (states, dimension) of labelled embeddings, and their means over the calls so far."""

    def __init__(
        self,
        n_states: int,
        device: str | torch.device | None = None,
        scaling_temperature: float = objectives.TEMPERATURE,
    ) -> None:
        super().__init__()
        self.n_states, self.temperature = n_states, scaling_temperature
        self._seen: list[Tensor] = []

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        self._seen.append(
            objectives.batch_centres(features.detach(), one_hot(labels.flatten(), self.n_states))
        )
        return self._seen[-1]

    def clear(self) -> Self:
        self._seen = []
        return self

    def output_mean_prototypes(self) -> Tensor:
        return normalize(torch.stack(self._seen).mean(dim=0), dim=1)

    def output_mean_disloss(self) -> Tensor:
        return torch.stack([objectives.dispersion(each, self.temperature) for each in self._seen]).mean()
