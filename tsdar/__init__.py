"""Transition states from molecular dynamics, by TS-DAR (Liu et al., Nat. Commun. 16, 349, 2025)."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that importing tsdar does not import torch.
_HOMES = {
    "Client": "tsdar.client",
    "FitResult": "tsdar.fit_result",
    "InputError": "tsdar.errors",
    "TooLittleData": "tsdar.errors",
    "TrainedModel": "tsdar.trained_model",
    "fit": "tsdar.fitting",
}
_MODULES = (
    "baselines",
    "brownian",
    "dataprocessing",
    "features",
    "loss",
    "model",
    "plots",
    "potentials",
    "utils",
)
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"tsdar.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tsdar' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
