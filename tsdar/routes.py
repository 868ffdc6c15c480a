"""Compare each transition state with the states on either side, as in Fig. 5 of Liu et al. (2025)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from tsdar.estimates import Ensemble
from tsdar.features import FeatureSet
from tsdar.mechanism import Changes, ResiduePair, Route, Stage, Step, TellingFeature
from tsdar.stages import FEWEST_LINEAGES, Bootstrap, Resampled, StageKey, barriers, is_weighted
from tsdar.surfaces import feature_coordinates, feature_values

LISTED_PAIRS = 50
SMALLEST_LISTED_CHANGE = 0.05
LISTED_FEATURES = 10


@dataclass(frozen=True)
class PairCounts:
    pairs: list[tuple[str, str]]  # of residues
    counts: csr_array  # (frames, pairs)


@dataclass(frozen=True)
class Energies:
    ensemble: Ensemble  # energies are dear, so they may be of fewer frames
    kj_mol: np.ndarray  # (frames, 2) Coulomb and van der Waals


@dataclass(frozen=True)
class Interactions:
    hydrogen_bonds: PairCounts | None = None
    contacts: PairCounts | None = None
    energies: Energies | None = None


def compare_stages(
    ensemble: Ensemble, features: FeatureSet | None, interactions: Interactions
) -> tuple[list[Route], list[str]]:
    """A route over each of the ensemble's transition states, and notes on how far to trust them."""
    rng = np.random.default_rng(0)
    bootstrap = Bootstrap(ensemble, rng)
    energies = interactions.energies
    of_energies = (Bootstrap(energies.ensemble, rng), energies.kj_mol) if energies else None
    means = {
        key: _StageMeans.of(key, bootstrap, interactions, of_energies)
        for key, rows in bootstrap.rows.items()
        if len(rows)
    }
    routes, notes = [], []
    for i, j in barriers(ensemble):
        keys = ((i,), (i, j), (j,))
        if missing := [_name(key) for key in keys if key not in means]:
            notes.append(f"{_name((i, j))} is left out: no frame of {' or '.join(missing)} was sampled.")
            continue
        start, top, end = (means[key] for key in keys)
        routes.append(
            Route(
                between=(i, j),
                stages=(start.stage, top.stage, end.stage),
                steps=(_step(start, top, interactions), _step(top, end, interactions)),
                features=_telling_features(bootstrap, keys, features),
            )
        )
    return routes, notes + _caveats([each.stage for each in means.values()])


def _name(key: StageKey) -> str:
    return f"state {key[0]}" if len(key) == 1 else f"TS {key[0]}-{key[1]}"


@dataclass(frozen=True)
class _StageMeans:
    stage: Stage
    hydrogen_bonds: Resampled | None  # a column for each pair of residues
    contacts: Resampled | None
    energy: Resampled | None

    @classmethod
    def of(
        cls,
        key: StageKey,
        bootstrap: Bootstrap,
        found: Interactions,
        energies: tuple[Bootstrap, np.ndarray] | None,
    ) -> "_StageMeans":
        bonds, contacts = (
            bootstrap.mean_counts(key, table.counts[bootstrap.rows[key]]) if table else None
            for table in (found.hydrogen_bonds, found.contacts)
        )
        terms = energies[0].means(key, energies[1][energies[0].rows[key]]) if energies else None
        stage = Stage(
            name=_name(key),
            frames=len(bootstrap.rows[key]),
            lineages=round(bootstrap.lineages(key), 6),
            weighted=is_weighted(bootstrap.ensemble, bootstrap.rows[key]),
            hydrogen_bonds=bonds.sum().average(floor=0) if bonds else None,
            contacts=contacts.sum().average(floor=0) if contacts else None,
            energy_kj_mol=terms.sum().average() if terms else None,
            coulomb_kj_mol=terms[0].average() if terms else None,
            van_der_waals_kj_mol=terms[1].average() if terms else None,
        )
        return cls(stage, bonds, contacts, terms.sum() if terms else None)


def _step(start: _StageMeans, end: _StageMeans, found: Interactions) -> Step:
    return Step(
        start=start.stage.name,
        end=end.stage.name,
        hydrogen_bonds=_changes(found.hydrogen_bonds, start.hydrogen_bonds, end.hydrogen_bonds),
        contacts=_changes(found.contacts, start.contacts, end.contacts),
        energy_kj_mol=(end.energy - start.energy).average() if start.energy and end.energy else None,
    )


def _changes(table: PairCounts | None, before: Resampled | None, after: Resampled | None) -> Changes | None:
    if table is None or before is None or after is None:
        return None
    change = after - before
    # Noise alone makes some pairs gain and some lose. It can add this much to either sum, and takes nothing.
    by_chance = float(np.abs(change.values[1:] - change.values[0]).sum(axis=1).mean() / 2)
    broken, formed = (
        replace(change, values=np.maximum(sign * change.values, 0)).sum().average(0, by_chance)
        for sign in (-1, 1)
    )
    sizes = np.abs(change.values[0])
    pairs = [
        ResiduePair(
            first=table.pairs[column][0],
            second=table.pairs[column][1],
            before=before.values[0, column],
            after=after.values[0, column],
            change=change[column].average(),
        )
        for column in np.argsort(-sizes, kind="stable")[:LISTED_PAIRS]
        if sizes[column] >= SMALLEST_LISTED_CHANGE
    ]
    return Changes(broken=broken, formed=formed, net=change.sum().average(), pairs=pairs)


def _telling_features(
    bootstrap: Bootstrap, keys: tuple[StageKey, ...], definition: FeatureSet | None
) -> list[TellingFeature]:
    """Ranked by the low end of their separation, so that one which is merely noisy does not come first."""
    rows = [bootstrap.rows[key] for key in keys]
    features = bootstrap.ensemble.features[np.concatenate(rows)].astype(float)
    coordinates = list(feature_coordinates(definition, features.shape[1]))
    values = np.column_stack([feature_values(each, features) for each in coordinates])
    angular = np.array([each.kind == "angle" for each in coordinates])

    def wrapped(differences: np.ndarray) -> np.ndarray:
        return np.where(angular, (differences + 180) % 360 - 180, differences)

    means, variances = [], []
    for key, own in zip(keys, np.split(values, np.cumsum([len(each) for each in rows[:-1]])), strict=True):
        turns = bootstrap.means(key, np.exp(1j * np.radians(own * angular))).values[0]
        centre = np.where(angular, np.degrees(np.angle(turns)), bootstrap.means(key, own).values[0])
        offsets = wrapped(own - centre)
        drift = bootstrap.means(key, offsets)
        means.append(Resampled(centre + drift.values, drift.lineages))
        variances.append(bootstrap.means(key, (offsets - drift.values[0]) ** 2).values[0])

    # The floor keeps a feature that is fixed within each stage, such as a flag, finite.
    floor = 1e-6 * values.var(axis=0) + 1e-30
    gaps = [
        np.abs(wrapped((means[1] - means[side]).values))
        / np.sqrt((variances[1] + variances[side]) / 2 + floor)
        for side in (0, 2)
    ]
    separation = Resampled(np.minimum(*gaps), min(mean.lineages for mean in means))
    errors = separation.half_widths()
    ranked = np.argsort((0 if errors is None else errors) - separation.values[0], kind="stable")
    return [
        TellingFeature(
            name=coordinates[column].name,
            unit="degrees" if angular[column] else coordinates[column].unit,
            averages=(means[0][column].average(), means[1][column].average(), means[2][column].average()),
            separation=separation[column].average(floor=0),
        )
        for column in ranked[np.ptp(values, axis=0)[ranked] > 0][:LISTED_FEATURES]
    ]


def _caveats(stages: list[Stage]) -> list[str]:
    notes = []
    if plain := [stage.name for stage in stages if not stage.weighted]:
        which = "The averages" if len(plain) == len(stages) else f"The averages of {', '.join(plain)}"
        notes.append(
            f"{which} are unweighted, since no equilibrium weights passed their checks. They describe the frames "
            "that were sampled."
        )
    if thin := [stage.name for stage in stages if stage.lineages < FEWEST_LINEAGES]:
        notes.append(
            f"There are no intervals for {', '.join(thin)}: the frames come from fewer than {FEWEST_LINEAGES} "
            "independent lineages. Read those values as examples, and sample more."
        )
    return notes
