"""CPU seconds on one thread: tsdar.fit against its peers, and an epoch through the tutorial's classes.

Usage: python -m benchmarks.library_speed [fit] [epoch] [--seeds 10] [--peers NAME...]

The TS-DAR of adaptivepy-sampling is timed if it can be imported.
"""

import argparse
import contextlib
import importlib.util
import sys
import time
from collections import defaultdict
from unittest import mock

import numpy as np
import torch
from deeptime.decomposition.deep import VAMPNet
from deeptime.util.data import TrajectoriesDataset
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, random_split

import tsdar
from benchmarks import library_cases as cases
from tsdar.dataprocessing import Preprocessing
from tsdar.model import TSDAR, TSDARLayer

TIME_LIMIT = 20  # seconds; a peer that runs out of time counts as having taken this long
NEARLY = 0.005
CHECK_EVERY = 1.0  # seconds of a peer's training


class Finished(Exception):
    pass


class Race:
    """Stops a peer's training as soon as it reaches a score. The time spent on checking is not counted."""

    def __init__(self, goal: float) -> None:
        self.goal, self.seconds, self.score = goal, 0.0, 0.0
        self.nearly_seconds, self.check_every = 0.0, CHECK_EVERY
        self.lobe: nn.Module

    def run(self, train) -> None:
        self.resumed = time.process_time()
        with register_optimizer_step_post_hook(self.check), contextlib.suppress(Finished):
            train(self)

    @torch.no_grad()
    def check(self, *_) -> None:
        if (spent := time.process_time() - self.resumed) < self.check_every:
            return
        self.seconds += spent
        if self.score < self.goal - NEARLY:
            self.nearly_seconds = self.seconds
        self.lobe.eval()
        self.score = max(
            self.score, cases.score_on_test_set(lambda xy: self.lobe(torch.from_numpy(xy)).numpy())
        )
        self.lobe.train()
        if self.score >= self.goal or self.seconds > TIME_LIMIT:
            raise Finished
        self.resumed = time.process_time()


def vampnet_lobe(seed):
    """Of the size that tsdar.fit uses."""
    torch.manual_seed(seed)
    hidden = [nn.BatchNorm1d(2), nn.Linear(2, 32), nn.ELU(), nn.Linear(32, 32), nn.ELU()]
    return nn.Sequential(*hidden, nn.Linear(32, 3), nn.Softmax(dim=1))


def deeptime_vampnet(trajectories, seed, race):
    """With deeptime's default optimiser, a DataLoader, and the paper's batch size."""
    race.lobe = vampnet_lobe(seed)
    loader = DataLoader(TrajectoriesDataset.from_numpy(1, trajectories), batch_size=1000, shuffle=True)
    VAMPNet(race.lobe).fit(loader, n_epochs=1000)


def tuned_vampnet(trajectories, seed, race):
    """With ten times deeptime's learning rate, and batches gathered by index."""
    race.lobe, race.check_every = vampnet_lobe(seed), CHECK_EVERY / 4
    estimator, rng = VAMPNet(race.lobe, learning_rate=5e-3), np.random.default_rng(seed)
    before = np.concatenate([each[:-1] for each in trajectories])
    after = np.concatenate([each[1:] for each in trajectories])
    while True:
        batch = rng.integers(len(before), size=1000)
        estimator.partial_fit((before[batch], after[batch]))


def adaptivepy_tsdar(trajectories, seed, race):
    """With its defaults."""
    from adaptivepy.policies import ts_dar as peer

    build = peer.build_tsdar_lobe

    def remember_lobe(**settings):
        race.lobe = build(**settings)
        return race.lobe

    with mock.patch.object(peer, "build_tsdar_lobe", remember_lobe):
        peer.fit_tsdar_estimator(
            trajectories, 2, 3, 2, peer.DEFAULT_HIDDEN_LAYERS, 1, peer.DEFAULT_LEARNING_RATE,
            peer.DEFAULT_BATCH_SIZE, peer.DEFAULT_EPOCHS, peer.DEFAULT_PRETRAIN, peer.DEFAULT_BETA,
            peer.DEFAULT_GAMMA, peer.DEFAULT_SCALING_TEMPERATURE, peer.DEFAULT_PROTO_UPDATE_FACTOR,
            peer.DEFAULT_OPTIMIZER, "cpu", 1, peer.DEFAULT_TRAIN_SPLIT, seed,
        )  # fmt: skip


PEERS = {"deeptime": deeptime_vampnet, "deeptime-tuned": tuned_vampnet}
if importlib.util.find_spec("adaptivepy"):
    PEERS["adaptivepy"] = adaptivepy_tsdar


def time_fits(n_seeds: int, names: list[str]) -> tuple[list[float], dict[str, list[float]]]:
    """The seconds of each fit, and how many times as long each peer took."""
    peers = {name: PEERS[name] for name in names}
    ratios: dict[str, list[float]] = defaultdict(list)
    own_seconds = []
    for seed in range(n_seeds):
        trajectories = list(cases.positions("muller", seed))
        start = time.process_time()
        result = tsdar.fit(trajectories, lag=1, n_states=3, random_seed=seed)
        own_seconds.append(seconds := time.process_time() - start)
        score = cases.score_on_test_set(result.model.softmax_outputs)
        line = f"seed {seed}: tsdar {seconds:.1f} s to {score:.4f}"
        for name, train in peers.items():
            race = Race(score)
            race.run(lambda race, train=train, data=trajectories, seed=seed: train(data, seed, race))
            ratios[f"{name}, to the same score"].append(race.seconds / seconds)
            ratios[f"{name}, to within {NEARLY} of it"].append(race.nearly_seconds / seconds)
            line += f"; {name} {race.seconds:.1f} s to {race.score:.4f}"
        print(line, file=sys.stderr)
    return own_seconds, ratios


def time_epochs(n_epochs: int = 10) -> float:
    """The tutorial's shapes and settings, with dispersion in every epoch."""
    xy = np.concatenate([cases.positions("muller", index) for index in range(3)])[:25]
    data = list(cases.hidden_in_noise(xy, np.random.default_rng(0), 28))
    dataset = Preprocessing(np.float32).create_dataset(data, lag_time=1)
    training, held_out = random_split(dataset, [0.9, 0.1])
    estimator = TSDAR(TSDARLayer([30, 30, 30, 30, 10, 2], n_states=3), beta=0.01, pretrain=0)
    start = time.process_time()
    loaders = DataLoader(training, batch_size=1000, shuffle=True), DataLoader(held_out, len(held_out))
    estimator.fit(loaders[0], n_epochs, validation_loader=loaders[1])
    return (time.process_time() - start) / n_epochs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["fit", "epoch"], help="fit, epoch or both")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    arguments = parser.parse_args()
    if "fit" in arguments.parts:
        for name, each in time_fits(arguments.seeds, arguments.peers)[1].items():
            print(f"{name}: median {np.median(each):.1f}× as long (from {min(each):.1f} to {max(each):.1f})")
    if "epoch" in arguments.parts:
        print(f"{time_epochs():.2f} s per epoch, set-up included")
