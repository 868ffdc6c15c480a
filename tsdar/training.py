"""How `tsdar.fit` trains: where it starts, when it stops, and which β it uses."""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tsdar import objectives, sphere
from tsdar.kinetics import Kinetics
from tsdar.lagged_data import Pairs
from tsdar.network import Network
from tsdar.sampling_plan import SamplingPlan
from tsdar.trained_model import Layer
from tsdar.trainer import Adam, Hints, Trainer

HIDDEN_SIZES = (32, 32)
BATCH_SIZE = 512
IMITATION_STEPS = 300
IMITATION_RATE = 2e-2
STAGE_STEPS = 150
WARM_STAGE_STEPS = 100
STAGE_RATE = 5e-3
HEAD_SPEED = 10  # the head's few weights have further to go than any of the encoder's
MAX_STAGES = 8
MONITORED_PAIRS = 30_000
PAPER_BETA = 0.01
BETA_FACTOR = 3
MAX_BETA = 0.1
MIN_GAIN = 0.003  # in VAMP-2, for another stage to be worth its time
MAX_DROP = 0.01  # in VAMP-2, that dispersion may cost
DISPERSION_TOLERANCE = 0.05  # of its least value


class Measure(NamedTuple):
    vamp2: float
    dispersion: float


@dataclass(frozen=True)
class Training:
    layers: list[Layer]
    head: Layer
    beta: float
    held_out_vamp2: float
    history: list[Measure]  # at the start, and after each stage that was kept
    centres_are_even: bool
    converged: bool


def train(
    kinetics: Kinetics,
    memberships: np.ndarray,
    plan: SamplingPlan,
    start: list[Layer],
    beta: float | None,
    device: torch.device,
    rng: np.random.Generator,
) -> Training:
    """Imitates the Markov model's `memberships`, then trains in stages on the TS-DAR loss.

    β follows the paper's two criteria: it rises until dispersion reaches its minimum, and a stage that
    costs VAMP-2 is undone and run again with less. Training ends with the first stage that gains nothing.
    """
    run = _Run(kinetics, memberships, plan, start, device, rng)
    run.imitate(IMITATION_STEPS // 2 if start else IMITATION_STEPS)
    history = [run.measure()]
    even = objectives.least_dispersion(memberships.shape[1]) * (1 - DISPERSION_TOLERANCE)
    beta = kept_beta = beta or PAPER_BETA
    undone, converged = 0, True
    for _ in range(MAX_STAGES):
        before = deepcopy(run.network.state_dict())
        run.stage(WARM_STAGE_STEPS if start else STAGE_STEPS, beta)
        now = run.measure()
        if not now.vamp2 >= max(history).vamp2 - MAX_DROP:
            run.network.load_state_dict(before)
            beta, undone = beta / BETA_FACTOR, undone + 1
            if undone == 2:
                break
            continue
        history.append(now)
        kept_beta = beta
        if now.dispersion > even and not undone and beta * BETA_FACTOR <= MAX_BETA:
            beta *= BETA_FACTOR
        elif now.vamp2 - history[-2].vamp2 < MIN_GAIN:
            break
    else:
        converged = False
    layers, head = run.network.export_layers(), run.network.export_head()
    return Training(
        layers, head, kept_beta, run.held_out_score(), history, history[-1].dispersion <= even, converged
    )


def imitate(network: Network, inputs: Tensor, frames: Tensor, targets: Tensor) -> None:
    """Teaches the encoder `targets` (steps, batch, dimension) for the rows `frames` (steps, batch)."""
    optimizer = Adam(network.encoder.parameters(), 0)
    trainer = Trainer(network, [optimizer])
    for step in range(len(frames)):
        optimizer.lr = IMITATION_RATE * _envelope(step / len(frames))
        trainer.imitate(inputs.index_select(0, frames[step]), targets[step])


class _Run:
    """One network, and its data on the device."""

    def __init__(
        self,
        kinetics: Kinetics,
        memberships: np.ndarray,
        plan: SamplingPlan,
        start: list[Layer],
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        n_states = memberships.shape[1]
        dimension = sphere.embedding_dimension(n_states)
        with torch.random.fork_rng(devices=[]):  # leaves the caller's random numbers alone
            torch.default_generator.manual_seed(int(rng.integers(2**62)))
            self.network = Network([kinetics.components.shape[1], *HIDDEN_SIZES, dimension], n_states)
        self.network.import_layers(start)
        self.network.point_head_at(sphere.even_centres(n_states, dimension))
        self.network.to(device, torch.float32)
        self.encoder_steps = Adam(self.network.encoder.parameters(), 0)
        self.head_steps = Adam(self.network.head.parameters(), 0)
        self.trainer = Trainer(self.network, [self.encoder_steps, self.head_steps])
        self.plan, self.rng, self.device = plan, rng, device
        self.components = self._tensor(kinetics.components)
        self.microstates = kinetics.microstates.labels
        self.members = np.eye(n_states, dtype=np.float32)[memberships.argmax(axis=1)]
        self.places = sphere.place_memberships(memberships, dimension).astype(np.float32)

    def imitate(self, steps: int) -> None:
        frames = self.plan.draw((steps, BATCH_SIZE), self.rng).starts
        targets = self._tensor(self.places[self.microstates[frames]])
        imitate(self.network, self.components, self._tensor(frames), targets)

    def stage(self, steps: int, beta: float) -> None:
        pairs = self.plan.draw((steps, BATCH_SIZE), self.rng)
        origins = self.microstates[pairs.starts]
        frames = self._tensor(np.hstack([pairs.starts, pairs.ends]))
        undrawn = self.plan.visits / np.maximum(self.plan.chances, 1e-12)  # centres are means over the data
        tables = (self.plan.weights, self.members * undrawn[:, None].astype(np.float32), self.places)
        for step, hints in enumerate(zip(*(self._tensor(table[origins]) for table in tables), strict=True)):
            self.encoder_steps.lr = STAGE_RATE * _envelope(step / steps)
            self.head_steps.lr = HEAD_SPEED * self.encoder_steps.lr
            self.trainer.step(self.components.index_select(0, frames[step]), beta, Hints(*hints))

    def measure(self) -> Measure:
        pairs = self.plan.held_out.thinned(MONITORED_PAIRS)
        members = self._tensor(self.members[self.microstates[pairs.starts]])
        score, centres = self.trainer.evaluate(self._batch(pairs), members)
        return Measure(score, float(objectives.dispersion(centres)))

    def held_out_score(self) -> float:
        return self.trainer.evaluate(self._batch(self.plan.held_out))[0]

    def _batch(self, pairs: Pairs) -> Tensor:
        return self.components.index_select(0, self._tensor(np.concatenate([pairs.starts, pairs.ends])))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _envelope(progress: float) -> float:
    """A short warm-up, then a linear fall to zero, which averages out the noise of small batches."""
    return min(0.1 + 10 * progress, 1 - progress)
