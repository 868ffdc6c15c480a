"""Policies by name, built in or plugged in. Each chooses seeds, as a pure function of the frontier."""

from functools import cache
from importlib.metadata import entry_points
from itertools import islice

import numpy as np

from tsdar.default_policy import explore_and_refine
from tsdar.errors import InputError
from tsdar.frontier import Frontier
from tsdar.seeds import Policy, Seed
from tsdar.seeds import seed_of as seed_of  # for plug-ins
from tsdar.simple_policies import highest_scores, least_counts, max_entropy, plain

PLUG_INS = "tsdar.policies"  # the entry point group

POLICIES: dict[str, Policy] = {
    "tsdar": explore_and_refine,
    "ood": highest_scores,
    "least-counts": least_counts,
    "max-entropy": max_entropy,
    "plain": plain,
}


def find_policy(name: str) -> Policy:
    return POLICIES.get(name) or _plug_in(name)


@cache
def _plug_in(name: str) -> Policy:
    installed = entry_points(group=PLUG_INS)
    if name not in installed.names:
        names = ", ".join([*POLICIES, *sorted(installed.names - POLICIES.keys())])
        raise InputError(f"sampling.policy: there is no policy {name[:100]!r}. Choose one of: {names}")
    try:
        policy = installed[name].load()
    except Exception as error:
        raise InputError(
            f"the policy {name!r} ({installed[name].value}) cannot be loaded: {error!r}"
        ) from error
    if not callable(policy):
        raise InputError(f"the policy {name!r} ({installed[name].value}) is not a function")

    def checked(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
        try:
            seeds = list(islice(policy(frontier, count, rng), count))
        except Exception as error:
            raise InputError(f"The policy {name!r} failed: {error!r}") from error
        pool = frontier.candidates
        rows = {
            (segment, frame): row for row, (segment, frame) in enumerate(pool.ids.tolist() if pool else [])
        }
        for seed in seeds:
            if not isinstance(seed, Seed) or (seed.segment, seed.frame) not in rows:
                raise InputError(
                    f"The policy {name!r} returned {seed!r:.200}, which is no Seed among the frontier's candidates. "
                    "Make each with tsdar.policies.seed_of."
                )
        return seeds

    return checked
