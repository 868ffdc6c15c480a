"""Transition states from molecular dynamics, by TS-DAR (Liu et al., Nat. Commun. 16, 349, 2025)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for type checkers and editors, which do not follow __getattr__
    from tsdar.client import Client as Client
    from tsdar.connection import NotFound as NotFound
    from tsdar.connection import ServiceError as ServiceError
    from tsdar.errors import InputError as InputError
    from tsdar.errors import TooLittleData as TooLittleData
    from tsdar.fit_result import FitResult as FitResult
    from tsdar.fitting import fit as fit
    from tsdar.markov_estimates import MarkovEstimates as MarkovEstimates
    from tsdar.markov_estimates import estimate_kinetics as estimate_kinetics
    from tsdar.trained_model import TrainedModel as TrainedModel

# Loaded on first use, so that importing tsdar does not import torch.
_HOMES = {
    "Client": "tsdar.client",
    "FitResult": "tsdar.fit_result",
    "InputError": "tsdar.errors",
    "MarkovEstimates": "tsdar.markov_estimates",
    "NotFound": "tsdar.connection",
    "ServiceError": "tsdar.connection",
    "TooLittleData": "tsdar.errors",
    "TrainedModel": "tsdar.trained_model",
    "estimate_kinetics": "tsdar.markov_estimates",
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
