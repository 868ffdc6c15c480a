"""The TS-DAR network: encoder, unit sphere, one linear layer, softmax."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from tsdar.errors import InputError
from tsdar.objectives import onto_sphere
from tsdar.trained_model import Activation, Layer

HEAD_GAIN = 2.5  # a centre then has a softmax output of about 0.9 for its own state


def choose_device(requested: str | torch.device | None = None) -> torch.device:
    """The device asked for, or else CUDA if there is one."""
    if requested is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(requested)
    except RuntimeError as error:
        raise InputError(f"{requested!r} is not a device. Use 'cpu', 'cuda' or 'cuda:N'.") from error
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Training on {requested!r} is not supported. Use 'cpu', 'cuda' or 'cuda:N'.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no device {requested!r}. Install a CUDA build of it, or use 'cpu'.")
    return device


class Network(nn.Module):
    """`layer_sizes` runs from the number of inputs to the dimension of the embedding."""

    activation: Activation = "silu"  # smooth, as a committor is

    def __init__(self, layer_sizes: Sequence[int], n_states: int, scale: float = 1) -> None:
        super().__init__()
        self.n_states, self.scale = n_states, scale
        self.encoder = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(layer_sizes))
        self.head = nn.Linear(layer_sizes[-1], n_states)
        self.reset_encoder()

    def reset_encoder(self) -> None:
        for linear in self.linears():
            linear.reset_parameters()
        for linear in self.linears()[:-1]:  # the default would shrink the signal at every layer
            nn.init.kaiming_uniform_(linear.weight, nonlinearity="relu")

    def linears(self) -> list[nn.Linear]:
        return cast(list[nn.Linear], list(self.encoder))

    def classify(self, embeddings: Tensor) -> Tensor:
        """Softmax outputs (frames, states) for unit vectors."""
        logits = torch.addmm(self.head.bias[:, None], self.head.weight, embeddings.T, alpha=self.scale)
        return logits.softmax(dim=0).T

    def encode(self, features: Tensor) -> Tensor:
        """(frames, dimension), not yet on the sphere."""
        activate = getattr(nn.functional, self.activation)
        values = features.T  # with the frames last in memory, narrow layers are vectorised over them
        for depth, linear in enumerate(self.linears()):
            values = torch.addmm(linear.bias[:, None], linear.weight, activate(values) if depth else values)
        return values.T

    def embed(self, features: Tensor) -> Tensor:
        return onto_sphere(self.encode(features))

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(self.embed(features))

    @torch.no_grad()
    def point_head_at(self, centres: np.ndarray) -> None:
        """Makes the outputs memberships of the states with these centres."""
        self.head.weight.copy_(torch.as_tensor(centres * HEAD_GAIN / self.scale))
        self.head.bias.zero_()

    def export_layers(self) -> list[Layer]:
        return [
            (linear.weight.numpy(force=True).copy(), linear.bias.numpy(force=True).copy())
            for linear in self.linears()
        ]

    def export_head(self) -> Layer:
        return self.scale * self.head.weight.numpy(force=True), self.head.bias.numpy(force=True).copy()

    @torch.no_grad()
    def import_layers(self, layers: list[Layer]) -> None:
        """Copies the leading layers, as far as their shapes agree."""
        for linear, (weight, bias) in zip(self.linears(), layers, strict=False):
            if linear.weight.shape != weight.shape:
                break
            linear.weight.copy_(torch.tensor(weight))
            linear.bias.copy_(torch.tensor(bias))
