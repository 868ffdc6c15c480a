"""The classes of the TS-DAR tutorial, on this package's trainer. `tsdar.fit` needs none of their settings."""

import builtins
import warnings
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from tsdar import objectives, sphere
from tsdar.clustering import Clusters
from tsdar.crossings import connected_pairs
from tsdar.dataprocessing import Batches, join_pair
from tsdar.errors import InputError, TooLittleData
from tsdar.lagged_data import Trajectories, check_whole_number
from tsdar.loss import VAMPLoss
from tsdar.network import Network, choose_device
from tsdar.state_repair import repair_states
from tsdar.trained_model import TrainedModel, score_embeddings
from tsdar.trainer import Adam, Trainer

SAMPLED_PAIRS = 50_000  # for the scale of the features, and the check of the states
OPTIMIZERS: dict[str, Any] = {"Adam": Adam, "SGD": torch.optim.SGD, "RMSprop": torch.optim.RMSprop}


class Standardise(nn.Module):
    """Centres and scales each feature, as it was in the first data that the network was trained on."""

    mean: Tensor
    gain: Tensor
    is_set: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("gain", torch.ones(n_features))
        self.register_buffer("is_set", torch.tensor(False))

    def set_from(self, frames: Tensor) -> None:
        if not self.is_set:
            deviation, self.mean = torch.std_mean(frames, dim=0)
            self.gain = torch.where(deviation > 0, 1 / deviation, 1)
            self.is_set.fill_(True)

    def check_width(self, n_features: int) -> None:
        if n_features != len(self.mean):
            raise InputError(
                f"The data has {n_features} features, and layer_sizes starts with {len(self.mean)}."
            )

    def forward(self, frames: Tensor) -> Tensor:
        return (frames - self.mean).mul_(self.gain)


class TSDARLayer(Network):
    """`layer_sizes` runs from the number of features to the dimension of the sphere, whose radius is `scale`."""

    activation = "relu"

    def __init__(self, layer_sizes: Sequence[int], n_states: int, scale: float = 1) -> None:
        sizes = [check_whole_number("A layer's size", size, 1) for size in layer_sizes]
        if len(sizes) < 2 or sizes[-1] < 2:
            raise InputError(f"layer_sizes needs two or more sizes, and the last at least 2. It is {sizes}.")
        super().__init__(sizes, check_whole_number("n_states", n_states, 2), scale)
        self.standardise = Standardise(sizes[0])
        self.hypersphere_embs: Tensor | None = None  # of the latest call

    def encode(self, features: Tensor) -> Tensor:
        return super().encode(self.standardise(features))

    def forward(self, features: Tensor) -> Tensor:
        embeddings = self.embed(features)
        self.hypersphere_embs = self.scale * embeddings
        return self.classify(embeddings)


class TSDARModel:
    """A trained network."""

    def __init__(
        self, lobe: TSDARLayer, device: str | torch.device | None = None, dtype: DTypeLike = np.float32
    ) -> None:
        self.lobe = _placed(lobe, device, dtype)
        self.lag = 1

    @torch.no_grad()
    def transform(self, data: Any, return_type: str = "probs") -> Any:
        """For (frames, features), the "probs", "states" or "hypersphere_embs". A list gives a list."""
        lobe = self.lobe
        outputs: dict[str, Callable[[Tensor], Tensor]] = {
            "probs": lobe.classify,
            "states": lambda embeddings: lobe.classify(embeddings).max(dim=1).indices,
            "hypersphere_embs": lambda embeddings: lobe.scale * embeddings,
        }
        if return_type not in outputs:
            raise InputError(f"return_type must be one of {', '.join(outputs)}, not {return_type!r}.")
        trajectories = _trajectories(data)
        lobe.standardise.check_width(trajectories.n_features)
        pieces = [
            outputs[return_type](lobe.embed(torch.tensor(chunk).to(lobe.head.weight))).numpy(force=True)
            for chunk in trajectories.chunks()
        ]
        return _shaped_like(data, trajectories.split(np.concatenate(pieces)))


class TSDAR:
    """Trains `lobe` on VAMP-2 for `pretrain` epochs, and from then on with dispersion as well.

    `feat_dim` and `n_states` are read from the lobe, and checked if given. The centres always move once per
    batch, so `fast_mode` changes nothing.
    """

    def __init__(
        self,
        lobe: TSDARLayer,
        optimizer: str = "Adam",
        device: str | torch.device | None = None,
        learning_rate: float = 1e-3,
        epsilon: float = objectives.EPSILON,
        mode: str = "regularize",
        symmetrized: bool = False,
        dtype: DTypeLike = np.float32,
        feat_dim: int | None = None,
        n_states: int | None = None,
        proto_update_factor: float = objectives.CENTRE_MEMORY,
        scaling_temperature: float = objectives.TEMPERATURE,
        beta: float = 0.01,
        save_model_interval: int | None = None,
        pretrain: int = 0,
        print: bool = False,
        fast_mode: bool = True,
    ) -> None:
        self.lobe = _placed(lobe, device, dtype)
        for name, given, actual in zip(
            ("n_states", "feat_dim"), (n_states, feat_dim), lobe.head.weight.shape, strict=True
        ):
            if given not in (None, actual):
                raise InputError(f"{name} is {given}, but the lobe was built with {actual}.")
        if optimizer not in OPTIMIZERS:
            raise InputError(f"optimizer must be one of {', '.join(OPTIMIZERS)}, not {optimizer!r}.")
        self._new_optimizer = partial(OPTIMIZERS[optimizer], list(lobe.parameters()), lr=learning_rate)
        score = VAMPLoss(epsilon, mode, symmetrized).score
        self._trainer = Trainer(
            lobe, [self._new_optimizer()], score, proto_update_factor, scaling_temperature
        )
        self.beta, self.pretrain = beta, pretrain
        self._dtype, self._print, self._save_interval = dtype, print, save_model_interval
        self._epoch, self._lag = 0, 1
        self._steps: list[tuple[Tensor, Tensor]] = []
        self._validations: list[tuple[float, float, np.ndarray]] = []
        self.saved_models: list[TSDARModel] = []
        self._save_models = self.saved_models  # the name that the authors' training script reads
        self.notes: list[str] = []

    @property
    def training_vamp(self) -> np.ndarray:
        """One score per batch."""
        return np.array([float(score) for score, _ in self._steps])

    @property
    def training_dis(self) -> np.ndarray:
        return np.array([float(spread) for _, spread in self._steps])

    @property
    def validation_vamp(self) -> np.ndarray:
        """One score per epoch."""
        return np.array([score for score, _, _ in self._validations])

    @property
    def validation_dis(self) -> np.ndarray:
        return np.array([spread for _, spread, _ in self._validations])

    @property
    def validation_prototypes(self) -> np.ndarray:
        return np.array([centres for _, _, centres in self._validations])

    def partial_fit(self, data: Sequence[Any]) -> Self:
        """One step on a batch `(at t, at t + lag)`."""
        frames = join_pair(data, self.lobe.head.weight)
        self._check_batch(frames)
        self.lobe.standardise.set_from(frames)
        self._step(frames)
        return self

    def fit(
        self,
        train_loader: Iterable[Any],
        n_epochs: int = 1,
        validation_loader: Iterable[Any] | None = None,
        progress: Callable[..., Iterable[int]] | None = None,
    ) -> Self:
        """Trains for `n_epochs` more. `progress` wraps the epochs, as tqdm does."""
        batches = Batches(train_loader, self.lobe.head.weight)
        held_out = None if validation_loader is None else Batches(validation_loader, self.lobe.head.weight)
        self._lag = batches.lag or self._lag
        sample = batches.sample(SAMPLED_PAIRS)
        self._check_batch(sample)
        self.lobe.standardise.set_from(sample)
        epochs = range(check_whole_number("n_epochs", n_epochs, 0))
        for _ in progress(epochs, desc="epoch", total=n_epochs, leave=False) if progress else epochs:
            if self._epoch == self.pretrain and (change := repair_states(self.lobe, sample)):
                self.notes.append(change)
                self._trainer.optimizers = [self._new_optimizer()]
            for frames in self._usable(batches):
                self._step(frames)
            if not self._steps[-1][0].isfinite():
                raise InputError(f"Training diverged in epoch {self._epoch + 1}. Lower the learning_rate.")
            if held_out is not None:
                self._validate(held_out)
            self._epoch += 1
            if self._save_interval and self._epoch % self._save_interval == 0:
                self.saved_models.append(self.fetch_model())
        return self

    def fetch_model(self) -> TSDARModel:
        """A copy that further training leaves alone."""
        self.lobe.hypersphere_embs = None  # part of a graph, which cannot be copied
        model = TSDARModel(deepcopy(self.lobe), dtype=self._dtype)
        model.lag = self._lag
        return model

    def _step(self, frames: Tensor) -> None:
        self._steps.append(self._trainer.step(frames, self.beta if self._epoch >= self.pretrain else 0))

    def _validate(self, batches: Batches) -> None:
        scores, centres = zip(*map(self._trainer.evaluate, self._usable(batches)), strict=True)
        mean_centres = nn.functional.normalize(torch.stack(centres).mean(dim=0), dim=1)
        spread = float(objectives.dispersion(mean_centres, self._trainer.temperature))
        self._validations.append((float(np.mean(scores)), spread, mean_centres.numpy(force=True)))
        if self._print:
            builtins.print(f"epoch {self._epoch + 1}: VAMP-2 {np.mean(scores):.4f}, dispersion {spread:.3f}")

    def _usable(self, batches: Batches) -> Iterable[Tensor]:
        """Leaves out a last batch of a few pairs, which any network would fit perfectly."""
        for index, frames in enumerate(batches):
            if index == 0:
                self._check_batch(frames)
            if len(frames) // 2 > 2 * self.lobe.n_states:
                yield frames

    def _check_batch(self, frames: Tensor) -> None:
        self.lobe.standardise.check_width(frames.shape[1])
        if len(frames) // 2 <= 2 * self.lobe.n_states:
            raise TooLittleData(
                f"A batch of {len(frames) // 2} pairs cannot give a VAMP-2 score for {self.lobe.n_states} "
                "states. Use more data, and a batch_size in the hundreds or more."
            )


class TSDAREstimator:
    """The centres of a model's states in some data, and that data's OOD scores (Eq. 3)."""

    state_centers: np.ndarray  # after fit: (states, dimension)
    ood_scores: Any  # after fit: an array, or a list of them

    def __init__(self, tsdar_model: TSDARModel) -> None:
        self.model = tsdar_model

    def fit(self, data: Any) -> Self:
        self._data = _trajectories(data)
        states = np.concatenate(self.model.transform(self._data.arrays, "states"))
        embeddings = sphere.normalised(
            np.concatenate(self.model.transform(self._data.arrays, "hypersphere_embs"))
        )
        n_states = self.model.lobe.n_states
        if empty := sorted(set(range(n_states)) - set(np.unique(states).tolist())):
            warnings.warn(
                f"No frame is in state {empty[0]}. Train longer, or use fewer states.", stacklevel=2
            )
        self.state_centers = sphere.mean_directions(embeddings, states, n_states).astype(embeddings.dtype)
        self._scores = score_embeddings(embeddings, self.state_centers)
        self.ood_scores = _shaped_like(data, self._data.split(self._scores.ood))
        return self

    def export(self) -> TrainedModel:
        """The network and its centres as a model that can be saved, and that scores without torch."""
        lobe, threshold = self.model.lobe, sphere.ood_threshold(self.state_centers)
        return TrainedModel(
            mean=lobe.standardise.mean.numpy(force=True),
            projection=np.diag(lobe.standardise.gain.numpy(force=True)),
            layers=lobe.export_layers(),
            activation=lobe.activation,
            head=lobe.export_head(),
            centres=self.state_centers,
            lag=self.model.lag,
            pairs=connected_pairs(
                self._data, self._scores, threshold, Clusters(self.state_centers, self._scores.states)
            ),
        )


def _placed(lobe: TSDARLayer, device: str | torch.device | None, dtype: DTypeLike) -> TSDARLayer:
    """Without a device, the lobe stays where it is."""
    if not isinstance(lobe, TSDARLayer):
        raise InputError(f"lobe must be a TSDARLayer, not a {type(lobe).__name__}.")
    precision = torch.float64 if np.dtype(dtype) == np.float64 else torch.float32
    return lobe.to(choose_device(device or lobe.head.weight.device), precision)


def _trajectories(data: Any) -> Trajectories:
    return Trajectories(data if isinstance(data, list | tuple) else [data])


def _shaped_like(data: Any, arrays: list[np.ndarray]) -> Any:
    return arrays if isinstance(data, list | tuple) else arrays[0]
