"""Gradient steps on the TS-DAR loss. `tsdar.fit` and the tutorial's classes both train through this."""

from collections.abc import Callable, Iterable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.optim.adam import adam

from tsdar import objectives
from tsdar.network import Network


class Optimizer(Protocol):
    def step(self) -> object: ...


class Adam:
    """PyTorch's fused Adam without its Optimizer class, whose first use imports the compiler for a second."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self.parameters, self.lr = list(parameters), lr
        self.state = [
            (torch.zeros_like(each), torch.zeros_like(each), torch.zeros((), device=each.device))
            for each in self.parameters
        ]

    @torch.no_grad()
    def step(self) -> None:
        active = [
            (each, each.grad, *state)
            for each, state in zip(self.parameters, self.state, strict=True)
            if each.grad is not None
        ]
        parameters, gradients, means, squares, steps = map(list, zip(*active, strict=True))
        adam(
            parameters, gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.99, lr=self.lr, weight_decay=0.0, eps=1e-8,
        )  # fmt: skip


class Trainer:
    """A batch of `frames` is the first frames of its pairs, followed by their second frames."""

    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        score: Callable[..., Tensor] = objectives.vamp2,
        centre_memory: float = objectives.CENTRE_MEMORY,
        temperature: float = objectives.TEMPERATURE,
    ) -> None:
        self.network, self.optimizer, self.score = network, optimizer, score
        self.centre_memory, self.temperature = centre_memory, temperature
        self.centres = torch.zeros_like(network.head.weight)
        self._parameters = list(network.parameters())

    def step(
        self,
        frames: Tensor,
        beta: float,
        weights: Tensor | None = None,
        targets: Tensor | None = None,
        pull: float = 0.0,
    ) -> tuple[Tensor, Tensor]:
        """One step on −VAMP-2 + β · dispersion; returns both terms, the second as zero if β is.

        With `targets`, the first frames are also drawn towards those embeddings, with strength `pull`.
        """
        size = len(frames) // 2
        encoded = self.network.encoder(frames)
        embeddings = normalize(encoded, dim=1)
        outputs = self.network.classify(embeddings)
        score = self._score_outputs(outputs, weights)
        loss, spread = -score, torch.zeros_like(score)
        if beta:
            states = outputs[:size].detach().max(dim=1).indices
            seen = objectives.batch_centres(embeddings[:size], states, self.network.n_states, weights)
            centres = objectives.move_centres(self.centres, seen, self.centre_memory)
            spread = objectives.dispersion(centres, self.temperature)
            loss, self.centres = loss + beta * spread, centres.detach()
        if targets is not None:
            loss = loss + pull * torch.nn.functional.mse_loss(encoded[:size], targets)
        self._descend(loss)
        return score.detach(), spread.detach()

    def imitate(self, frames: Tensor, targets: Tensor) -> None:
        """One step towards given embeddings: a start from which no state is merged or empty."""
        self._descend(torch.nn.functional.mse_loss(self.network.encoder(frames), targets))

    @torch.no_grad()
    def evaluate(self, frames: Tensor, weights: Tensor | None = None) -> tuple[float, Tensor]:
        """The VAMP-2 score of a batch, and the centres of its states."""
        size = len(frames) // 2
        embeddings = torch.cat([self.network.embed(piece) for piece in frames.split(8192)])
        outputs = self.network.classify(embeddings)
        states = outputs[:size].max(dim=1).indices
        centres = objectives.batch_centres(embeddings[:size], states, self.network.n_states, weights)
        return float(self._score_outputs(outputs, weights)), centres

    def _score_outputs(self, outputs: Tensor, weights: Tensor | None) -> Tensor:
        before, after = outputs[:, :-1].chunk(2)  # outputs sum to one, so the last adds nothing
        return self.score(before, after, weights)

    def _descend(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        self.optimizer.step()
