"""Gradient steps on the TS-DAR loss. `tsdar.fit` and the tutorial's classes both train through this."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.optim.adam import adam

from tsdar import objectives
from tsdar.network import Network

PULL = 0.1  # towards the hints' targets, beside VAMP-2


class Optimizer(Protocol):
    def step(self) -> object: ...


class Hints(NamedTuple):
    """What a Markov model says about the first frames of a batch."""

    weights: Tensor  # that restore equilibrium
    members: Tensor  # (frames, states): each frame's weight in the centre of its state
    targets: Tensor  # embeddings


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
        optimizers: Sequence[Optimizer],
        score: Callable[..., Tensor] = objectives.vamp2,
        centre_memory: float = objectives.CENTRE_MEMORY,
        temperature: float = objectives.TEMPERATURE,
    ) -> None:
        self.network, self.optimizers, self.score = network, optimizers, score
        self.centre_memory, self.temperature = centre_memory, temperature
        self.centres = torch.zeros_like(network.head.weight)
        self._parameters = list(network.parameters())

    def step(self, frames: Tensor, beta: float, hints: Hints | None = None) -> tuple[Tensor, Tensor]:
        """One step on −VAMP-2 + β · dispersion. Returns both terms; the second is zero if β is."""
        encoded = self.network.encode(frames)
        embeddings = objectives.onto_sphere(encoded)
        outputs = self.network.classify(embeddings)
        score = self._score_outputs(outputs, hints.weights if hints else None)
        loss, spread = -score, torch.zeros_like(score)
        if beta:
            seen = self._centres_of(embeddings, outputs, hints.members if hints else None)
            centres = objectives.move_centres(self.centres, seen, self.centre_memory)
            spread = objectives.dispersion(centres, self.temperature)
            loss, self.centres = loss + beta * spread, centres.detach()
        if hints:  # VAMP-2 hardly feels frames on a high barrier, and would let them drift
            loss = loss + PULL * mse_loss(encoded[: len(hints.targets)], hints.targets)
        self._descend(loss)
        return score.detach(), spread.detach()

    def imitate(self, frames: Tensor, targets: Tensor) -> None:
        """One step towards given embeddings, for a start in which no state is merged or empty."""
        self._descend(mse_loss(self.network.encode(frames), targets))

    @torch.no_grad()
    def evaluate(self, frames: Tensor, members: Tensor | None = None) -> tuple[float, Tensor]:
        """The VAMP-2 score of a batch, and the centres of its states."""
        embeddings = torch.cat([self.network.embed(piece) for piece in frames.split(8192)])
        outputs = self.network.classify(embeddings)
        return float(self._score_outputs(outputs, None)), self._centres_of(embeddings, outputs, members)

    def _centres_of(self, embeddings: Tensor, outputs: Tensor, members: Tensor | None) -> Tensor:
        size = len(embeddings) // 2
        if members is None:
            first = outputs.detach().T[:, :size]
            members = (first == first.amax(dim=0)).T
        return objectives.batch_centres(embeddings.T[:, :size].T, members)

    def _score_outputs(self, outputs: Tensor, weights: Tensor | None) -> Tensor:
        before, after = outputs.T[:-1].chunk(2, dim=1)  # outputs sum to one, so the last adds nothing
        return self.score(before.T, after.T, weights)

    def _descend(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
