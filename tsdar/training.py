"""How `tsdar.fit` trains: where it starts, when it stops, and which β it uses."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tsdar import objectives, sphere
from tsdar.kinetics import Kinetics
from tsdar.lagged_data import Pairs
from tsdar.network import Network
from tsdar.sampling_plan import SamplingPlan
from tsdar.trained_model import Layer
from tsdar.trainer import Adam, Trainer

HIDDEN_SIZES = (32, 32)
BATCH_SIZE = 512
IMITATION_STEPS = 300
IMITATION_RATE = 2e-2
STAGE_STEPS = 150
STAGE_RATE = 5e-3
MAX_STAGES = 8
PULL = 0.3
PAPER_BETA = 0.01
MIN_GAIN = 0.002  # in held-out VAMP-2, for another stage to be worth its time
MAX_DROP = 0.01  # in held-out VAMP-2, that dispersion may cost
DISPERSION_TOLERANCE = 0.05  # of its least value


@dataclass(frozen=True)
class Training:
    layers: list[Layer]
    beta: float
    vamp2: float
    vamp2_curve: list[float]  # held out, at the start and after each stage
    dispersion_curve: list[float]
    notes: list[str]


def train(
    kinetics: Kinetics,
    memberships: np.ndarray,
    plan: SamplingPlan,
    start: list[Layer],
    device: torch.device,
    rng: np.random.Generator,
) -> Training:
    """Imitates the Markov model's `memberships`, then trains in stages until a stage gains nothing."""
    n_states = memberships.shape[1]
    run = _Run(kinetics, memberships, plan, start, device, rng)
    run.imitate(IMITATION_STEPS // 2 if start else IMITATION_STEPS)
    history = [run.measure()]
    beta, least = PAPER_BETA, objectives.least_dispersion(n_states)
    for _ in range(MAX_STAGES):
        run.stage(beta)
        history.append(run.measure())
        score, spread = history[-1]
        gain = score - history[-2][0]
        if spread > least * (1 - DISPERSION_TOLERANCE) and gain > -MAX_DROP and beta < 25 * PAPER_BETA:
            beta *= 5
        elif gain < MIN_GAIN:
            break
    scores, spreads = map(list, zip(*history, strict=True))
    return Training(run.network.export_layers(), beta, run.held_out_score(), scores, spreads, [])


class _Run:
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
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**62)))
            self.network = Network([kinetics.components.shape[1], *HIDDEN_SIZES, dimension], n_states)
        self.network.import_layers(start)
        self.network.point_head_at(sphere.even_centres(n_states, dimension))
        self.network.to(device, torch.float32)
        self.optimizer = Adam(self.network.parameters(), IMITATION_RATE)
        self.trainer = Trainer(self.network, self.optimizer)
        self.plan, self.rng, self.device = plan, rng, device
        self.components = self._tensor(kinetics.components)
        self.labels = kinetics.microstates.labels
        self.places = sphere.place_memberships(memberships, dimension).astype(np.float32)
        self.check = (plan.held_out if len(plan.held_out) >= 20 else plan.training).thinned(20_000)

    def imitate(self, steps: int) -> None:
        pairs = self.plan.training[self.plan.draw(steps * BATCH_SIZE, self.rng)]
        batches = zip(self._tensor(pairs.starts).chunk(steps), self._targets(pairs).chunk(steps), strict=True)
        for step, (frames, targets) in enumerate(batches):
            self.optimizer.lr = IMITATION_RATE * _envelope(step / steps)
            self.trainer.imitate(self.components.index_select(0, frames), targets)

    def stage(self, beta: float) -> None:
        drawn = self.plan.draw(STAGE_STEPS * BATCH_SIZE, self.rng)
        pairs = self.plan.training[drawn]
        frames = self._tensor(
            np.hstack([each.reshape(STAGE_STEPS, -1) for each in (pairs.starts, pairs.ends)])
        )
        weights = self._tensor(self.plan.weights[drawn]).chunk(STAGE_STEPS)
        targets = self._targets(pairs).chunk(STAGE_STEPS)
        for step in range(STAGE_STEPS):
            self.optimizer.lr = STAGE_RATE * _envelope(step / STAGE_STEPS)
            batch = self.components.index_select(0, frames[step])
            self.trainer.step(batch, beta, weights[step], targets[step], PULL)

    def measure(self) -> tuple[float, float]:
        score, centres = self.trainer.evaluate(self._frames(self.check))
        return score, float(objectives.dispersion(centres))

    def held_out_score(self) -> float:
        pairs = self.plan.held_out if len(self.plan.held_out) >= 20 else self.plan.training
        return self.trainer.evaluate(self._frames(pairs))[0]

    def _targets(self, pairs: Pairs) -> Tensor:
        return self._tensor(self.places[self.labels[pairs.starts]])

    def _frames(self, pairs: Pairs) -> Tensor:
        return self.components[self._tensor(np.concatenate([pairs.starts, pairs.ends]))]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _envelope(progress: float) -> float:
    """A short warm-up, then a linear fall to zero, which averages out the noise of small batches."""
    return min(0.1 + 10 * progress, 1 - progress)
