"""The tutorial's datasets of time-lagged pairs, and fast batches from a DataLoader over them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler, SequentialSampler, Subset, default_collate

from tsdar.errors import InputError
from tsdar.lagged_data import Trajectories, check_whole_number


class LaggedDataset(Dataset):
    """Pairs (x_t, x_{t+lag}) within trajectories. Each frame is stored once."""

    def __init__(self, data: Trajectories, lag: int, dtype: DTypeLike) -> None:
        self.lag, self.starts = lag, data.pairs(lag).starts
        self.frames = np.concatenate(data.arrays, dtype=dtype)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Subset(self, range(len(self))[index])
        start = self.starts[index]
        return self.frames[start], self.frames[start + self.lag]


class Preprocessing:
    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self.dtype = dtype

    def create_dataset(self, data: Sequence[np.ndarray] | np.ndarray, lag_time: int) -> LaggedDataset:
        """For one (frames, features) array or a list of them. `lag_time` is in frames."""
        return LaggedDataset(Trajectories(data), check_whole_number("lag_time", lag_time, 1), self.dtype)

    def transform2pw(self, data: Sequence[np.ndarray] | np.ndarray) -> list[np.ndarray] | np.ndarray:
        """All distances between two atoms, from (frames, atoms, 3). A list gives a list."""
        if isinstance(data, list | tuple):
            return [self._distances(each) for each in data]
        return self._distances(data)

    def _distances(self, coordinates: Any) -> np.ndarray:
        xyz = np.asarray(coordinates, dtype=self.dtype)
        if xyz.ndim != 3 or xyz.shape[1] < 2 or xyz.shape[2] != 3:
            raise InputError(f"Coordinates have shape {xyz.shape}, not (frames, two or more atoms, 3).")
        return np.hstack(
            [np.linalg.norm(xyz[:, i + 1 :] - xyz[:, i, None], axis=2) for i in range(xyz.shape[1] - 1)]
        )


class Batches:
    """A loader's batches, each as its first frames followed by its second frames.

    A plain DataLoader over a LaggedDataset is not run, since it collates pair by pair in Python: its batches
    are gathered by index, on the device. Any other loader is run as it is.
    """

    def __init__(self, loader: Any, like: Tensor) -> None:
        if isinstance(loader, Iterator):
            raise InputError("This loader can be read only once. Give a DataLoader, or a list of batches.")
        self.loader, self.like = loader, like
        self.lag: int | None = None
        if _is_plain(loader):
            dataset, chosen = _unwrap(loader.dataset)
            if type(dataset) is LaggedDataset:
                self.lag = dataset.lag
                self.frames = torch.from_numpy(dataset.frames).to(like)
                self.starts = torch.from_numpy(dataset.starts[chosen]).to(like.device)

    def __iter__(self) -> Iterator[Tensor]:
        batches = self._batches()
        if (first := next(batches, None)) is None:
            raise InputError("A loader gives no batch. Check its dataset, batch_size and drop_last.")
        yield first
        yield from batches

    def _batches(self) -> Iterator[Tensor]:
        if self.lag is None:
            yield from (join_pair(pair, self.like) for pair in self.loader)
            return
        loader, starts = self.loader, self.starts
        if isinstance(loader.sampler, RandomSampler):
            starts = starts[torch.randperm(len(starts), generator=loader.sampler.generator)]
        for batch in starts.split(loader.batch_size)[: len(loader)]:
            yield self.frames.index_select(0, torch.cat([batch, batch + self.lag]))

    def sample(self, count: int) -> Tensor:
        """One batch of at most about `count` pairs, from all over the data."""
        batches = len(self.loader) if hasattr(self.loader, "__len__") else 1
        kept = [batch.unflatten(0, (2, -1))[:, : -(-count // batches)].clone() for batch in self]
        return torch.cat(kept, dim=1).flatten(0, 1)


def join_pair(pair: Sequence[Any], like: Tensor) -> Tensor:
    before, after = (torch.as_tensor(half).to(like) for half in pair)
    if before.ndim != 2 or before.shape != after.shape:
        raise InputError(
            f"A batch has halves of shape {tuple(before.shape)} and {tuple(after.shape)}. "
            "Both must be (pairs, features)."
        )
    frames = torch.cat([before, after])
    if not frames.isfinite().all():
        raise InputError("A batch has a NaN or infinite value. Remove those frames or features.")
    return frames


def _unwrap(dataset: Any) -> tuple[Any, np.ndarray]:
    """The dataset beneath any number of splits, and the indices into it."""
    if type(dataset) is not Subset:
        return dataset, np.arange(len(dataset))
    base, chosen = _unwrap(dataset.dataset)
    return base, chosen[np.asarray(dataset.indices, dtype=np.intp)]


def _is_plain(loader: Any) -> bool:
    if (
        type(loader) is not DataLoader
        or loader.batch_size is None
        or loader.collate_fn is not default_collate
    ):
        return False
    sampler: Any = loader.sampler
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    return type(sampler) is SequentialSampler
