"""The tutorial's `set_random_seed`."""

import random

import numpy as np
import torch


def set_random_seed(seed: int) -> None:
    """Seeds Python, numpy and torch. `tsdar.fit` ignores these, and takes its own `random_seed`."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
