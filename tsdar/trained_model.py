"""A trained TS-DAR model as plain data: it scores frames with numpy alone, and is stored as safetensors."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tsdar import sphere
from tsdar.errors import InputError
from tsdar.lagged_data import CHUNK_ROWS, check_features, chunks
from tsdar.projection import project

if TYPE_CHECKING:
    from tsdar.features import FeatureSet

FORMAT_VERSION = 1

Layer = tuple[np.ndarray, np.ndarray]  # weight (outputs, inputs) and bias
Activation = Literal["silu", "relu"]


@dataclass(frozen=True)
class Scores:
    states: np.ndarray  # (frames,) the nearest centre
    ood: np.ndarray  # (frames,) Eq. 3
    embeddings: np.ndarray  # (frames, dimension) unit vectors
    pairs: np.ndarray  # (frames, 2) the two nearest centres, ascending


class Encoder:
    """Linear layers with the activation between them, then onto the unit sphere."""

    def __init__(self, layers: list[Layer], activation: Activation = "silu") -> None:
        # Both activations are (x/2)(1 + gate(x/2)), which cannot overflow.
        self._hidden = [(weight.T / 2, bias / 2) for weight, bias in layers[:-1]]
        self._gate = np.tanh if activation == "silu" else np.sign
        self._weight, self._bias = layers[-1]

    def __call__(self, components: np.ndarray) -> np.ndarray:
        if len(components) > CHUNK_ROWS:
            return np.concatenate([self(chunk) for chunk in chunks(components)])
        values = components
        for weight, bias in self._hidden:
            values = values @ weight + bias
            values += values * self._gate(values)
        return sphere.normalised(values @ self._weight.T + self._bias)


def score_embeddings(embeddings: np.ndarray, centres: np.ndarray) -> Scores:
    cosines = embeddings @ centres.T
    states = cosines.argmax(axis=1)
    cosines[np.arange(len(states)), states] = -np.inf
    second = cosines.argmax(axis=1)
    pairs = np.column_stack([np.minimum(states, second), np.maximum(states, second)])
    return Scores(states, sphere.ood_scores(embeddings, centres), embeddings, pairs)


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """Features → `(features - mean) @ projection` → `layers` → a unit vector, compared with `centres`."""

    mean: np.ndarray
    projection: np.ndarray
    layers: list[Layer]
    centres: np.ndarray  # (n_states, dimension)
    lag: int  # in frames
    beta: float = 0.0
    pairs: list[tuple[int, int]] = field(default_factory=list)  # states that trajectories cross between
    features: "FeatureSet | None" = None
    activation: Activation = "silu"
    head: Layer | None = None  # from the unit vector to the logits; scoring does not need it

    @classmethod
    def one_state(cls, n_features: int, lag: int) -> "TrainedModel":
        """Puts every frame on its only centre."""
        centres = np.array([[1, 0]], dtype=np.float32)
        constant = (np.zeros((2, 1), dtype=np.float32), centres[0])
        return cls(np.zeros(n_features), np.zeros((n_features, 1)), [constant], centres, lag)

    @property
    def n_states(self) -> int:
        return len(self.centres)

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def ood_threshold(self) -> float:
        """Eq. 8."""
        return sphere.ood_threshold(self.centres)

    def score(self, features: np.ndarray) -> Scores:
        """Scores (frames, features)."""
        features = check_features(features, "The array to score")
        if features.shape[1] != self.n_features:
            raise InputError(
                f"The model was trained on {self.n_features} features, and these frames have "
                f"{features.shape[1]}. Compute the features as they were for training."
            )
        return self.score_components(np.concatenate([self.components(each) for each in chunks(features)]))

    def keeps_the_states(self, bottoms: np.ndarray) -> bool:
        """Whether the states with these (states, features) bottoms are still apart, under the same numbers."""
        return self.score(bottoms).states.tolist() == list(range(len(bottoms)))

    def components(self, features: np.ndarray) -> np.ndarray:
        """The slow linear combinations that the network reads, each of unit variance in its training data."""
        return project(features, self.mean, self.projection)

    def score_components(self, components: np.ndarray) -> Scores:
        return score_embeddings(self.embed(components), self.centres)

    @cached_property
    def embed(self) -> Encoder:
        """From components to unit vectors."""
        return Encoder(self.layers, self.activation)

    def softmax_outputs(self, features: np.ndarray) -> np.ndarray:
        """(frames, states): the slow functions that VAMP-2 judges. They span memberships, but are not those."""
        embeddings = self.score(features).embeddings
        weight, bias = self.head or (self.centres, 0)
        logits = embeddings @ weight.T + bias
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def score_coordinates(self, xyz: np.ndarray, boxes: np.ndarray | None = None) -> Scores:
        """Scores (frames, atoms, 3) in nm, through the model's feature definition."""
        if self.features is None:
            raise InputError("This model has no feature definition. Compute its features, and call score().")
        return self.score(self.features.compute(xyz, boxes))

    def to_bytes(self) -> bytes:
        tensors = {"mean": self.mean, "projection": self.projection, "centres": self.centres}
        for i, (weight, bias) in enumerate(self.layers):
            tensors |= {f"layers.{i}.weight": weight, f"layers.{i}.bias": bias}
        if self.head is not None:
            tensors |= {"head.weight": self.head[0], "head.bias": self.head[1]}
        description = {
            "format_version": FORMAT_VERSION,
            "n_layers": len(self.layers),
            "activation": self.activation,
            "lag": self.lag,
            "beta": self.beta,
            "pairs": self.pairs,
            "features": None if self.features is None else self.features.model_dump(mode="json"),
        }
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        return save(contiguous, metadata={"tsdar": json.dumps(description)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrainedModel":
        try:
            tensors = load(content)
            # safetensors reads metadata from files only. Its header is a length, then JSON.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            description = json.loads(header["__metadata__"]["tsdar"])
            version = description["format_version"]
            if version <= FORMAT_VERSION:
                return cls._from_parts(tensors, description)
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a tsdar model, or it is damaged ({error!r}).") from error
        raise InputError(
            f"The model has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade tsdar."
        )

    @classmethod
    def _from_parts(cls, tensors: dict[str, np.ndarray], description: dict) -> "TrainedModel":
        features = None
        if description["features"] is not None:
            from tsdar.features import FeatureSet

            features = FeatureSet.model_validate(description["features"])
        return cls(
            mean=tensors["mean"],
            projection=tensors["projection"],
            layers=[
                (tensors[f"layers.{i}.weight"], tensors[f"layers.{i}.bias"])
                for i in range(description["n_layers"])
            ],
            centres=tensors["centres"],
            activation=description.get("activation", "silu"),
            lag=description["lag"],
            beta=description["beta"],
            pairs=[(i, j) for i, j in description["pairs"]],
            features=features,
            head=(tensors["head.weight"], tensors["head.bias"]) if "head.bias" in tensors else None,
        )

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "TrainedModel":
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
        return cls.from_bytes(content)
