"""Bonds for files that list few or none, and the links that an OpenMM System implies."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np
import openmm
from openmm import app, unit
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tsdar_worker.periodic import close_pairs, pair_lengths
from tsdar_worker.systems.solute import is_water

# Covalent radii in nm. Metals have none here, so that they are never bonded by distance.
_RADII = {"H": 0.031, "B": 0.084, "C": 0.076, "N": 0.071, "O": 0.066, "F": 0.057, "Si": 0.111}
_RADII |= {"P": 0.107, "S": 0.105, "Cl": 0.102, "As": 0.119, "Se": 0.12, "Br": 0.12, "I": 0.139}
_TOLERANCE_NM = 0.04
_LONGEST_TO_HYDROGEN_NM = 0.17
_LONGEST_BETWEEN_RESIDUES_NM = 0.3
_LONGEST_LINK_NM = 0.5  # a longer harmonic bond is a restraint

Pair = tuple[int, int]


def bond_array(topology: app.Topology) -> np.ndarray:
    return np.array([(a.index, b.index) for a, b in topology.bonds()], dtype=int).reshape(-1, 2)


def is_hydrogen(atom: app.Atom) -> bool:
    return atom.element is app.element.hydrogen


def rebuilt(
    topology: app.Topology, bonds: Iterable[Pair], chain_starts: Collection[int] = ()
) -> app.Topology:
    """The same atoms with these bonds, and a new chain from each residue in `chain_starts`."""
    copy = app.Topology()
    atoms = []
    for old_chain in topology.chains():
        for place, old in enumerate(old_chain.residues()):
            if place == 0 or old.index in chain_starts:
                chain = copy.addChain(old_chain.id)
            residue = copy.addResidue(old.name, chain, old.id, old.insertionCode)
            atoms += [copy.addAtom(atom.name, atom.element, residue) for atom in old.atoms()]
    for first, second in bonds:
        copy.addBond(atoms[first], atoms[second])
    return copy


def complete_bonds(topology: app.Topology, positions: np.ndarray, box: np.ndarray | None) -> app.Topology:
    """Keep the listed and standard bonds that the coordinates bear out, and guess the others by distance."""
    topology.createStandardBonds()
    atoms = list(topology.atoms())
    pairs = bond_array(topology)
    bonds = {
        (min(first, second), max(first, second))
        for (first, second), length in zip(pairs.tolist(), pair_lengths(positions, pairs, box), strict=True)
        if _is_possible(atoms[first], atoms[second], length)
    }
    bonded = set(itertools.chain.from_iterable(bonds))
    unsure = [
        atom.index
        for atom in atoms
        if len(atom.residue) > 1
        and atom.element is not None
        and (atom.index not in bonded or _may_have_more_bonds(atom))
    ]
    for first, second in _within_bonding_distance(atoms, unsure, positions, box):
        if not any(is_hydrogen(atoms[index]) and index in bonded for index in (first, second)):
            bonds.add((first, second))
            bonded.update((first, second))
    return rebuilt(topology, sorted(bonds | _disulfides(atoms, bonds, positions, box)))


def _is_standard(residue: app.Residue) -> bool:
    return residue.name in app.Topology._standardBonds and residue.name != "UNK"


def _may_have_more_bonds(atom: app.Atom) -> bool:
    closes_a_ring = atom.name == "N" and atom.residue is next(atom.residue.chain.residues())
    return closes_a_ring or not (_is_standard(atom.residue) or is_hydrogen(atom))


def _is_possible(first: app.Atom, second: app.Atom, length_nm: float) -> bool:
    if first.element is None or second.element is None or (is_hydrogen(first) and is_hydrogen(second)):
        return False
    if is_hydrogen(first) or is_hydrogen(second):
        return length_nm < _LONGEST_TO_HYDROGEN_NM
    if first.residue is second.residue:
        return True
    lone_ion = min(len(first.residue), len(second.residue)) == 1 and not (
        first.element.symbol in _RADII and second.element.symbol in _RADII
    )
    return length_nm < _LONGEST_BETWEEN_RESIDUES_NM and not lone_ion


def _within_bonding_distance(
    atoms: list[app.Atom], unsure: list[int], positions: np.ndarray, box: np.ndarray | None
) -> list[Pair]:
    """Pairs with an atom of `unsure` that are near enough to be bonded, the nearest first."""
    if not unsure:
        return []
    radii = np.array([_RADII.get(atom.element.symbol if atom.element else "", np.nan) for atom in atoms])
    reach = 2 * max(_RADII.values()) + _TOLERANCE_NM
    places, far, vectors = close_pairs(positions[unsure], positions, box, reach)
    near, lengths = np.array(unsure)[places], np.linalg.norm(vectors, axis=1)
    bonding = (near != far) & (lengths < radii[near] + radii[far] + _TOLERANCE_NM)
    pairs = np.column_stack([near, far])[bonding][np.argsort(lengths[bonding])].tolist()
    return [(min(i, j), max(i, j)) for i, j in pairs if _may_bond(atoms[i], atoms[j])]


def _may_bond(first: app.Atom, second: app.Atom) -> bool:
    if first.residue is second.residue:
        return not (is_hydrogen(first) and is_hydrogen(second))
    if all(_is_standard(atom.residue) for atom in (first, second)):
        return {first.name, second.name} == {"N", "C"} and first.residue.chain is second.residue.chain
    return not any(is_hydrogen(a) or len(a.residue) == 1 or is_water(a.residue) for a in (first, second))


def _disulfides(
    atoms: list[app.Atom], bonds: set[Pair], positions: np.ndarray, box: np.ndarray | None
) -> set[Pair]:
    """Pair the cysteine sulfurs that have only their one bond, the nearest first."""
    partners = np.bincount(np.array(list(bonds), dtype=int).ravel(), minlength=len(atoms))
    free = {a.index for a in atoms if a.name == "SG" and a.residue.name == "CYS" and partners[a.index] == 1}
    pairs = np.array(list(itertools.combinations(sorted(free), 2)), dtype=int).reshape(-1, 2)
    lengths = pair_lengths(positions, pairs, box)
    found = set()
    for index in np.argsort(lengths)[: np.count_nonzero(lengths < _LONGEST_BETWEEN_RESIDUES_NM)]:
        first, second = pairs[index].tolist()
        if {first, second} <= free:
            free -= {first, second}
            found.add((first, second))
    return found


def system_links(system: openmm.System) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 2) pairs that a System holds at a bond's distance, and those distances in nm."""
    links = [system.getConstraintParameters(index) for index in range(system.getNumConstraints())]
    for force in system.getForces():
        if isinstance(force, openmm.HarmonicBondForce):
            links += [force.getBondParameters(index)[:3] for index in range(force.getNumBonds())]
    pairs = np.array([link[:2] for link in links], dtype=int).reshape(-1, 2)
    lengths = np.array([link[2].value_in_unit(unit.nanometer) for link in links])
    order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths < _LONGEST_LINK_NM)]
    return pairs[order], lengths[order]


def site_links(system: openmm.System) -> list[Pair]:
    """Each virtual site, after the first of the atoms that place it."""
    sites = filter(system.isVirtualSite, range(system.getNumParticles()))
    return [(system.getVirtualSite(site).getParticle(0), site) for site in sites]


def molecule_numbers(count: int, bonds: np.ndarray) -> np.ndarray:
    """The molecule of each of `count` atoms, from 0."""
    graph = coo_array((np.ones(len(bonds)), tuple(bonds.astype(np.int32).T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def join_fragments(topology: app.Topology, links: Iterable[Pair]) -> None:
    """Add each link that joins two pieces which no bond joins, so that molecules can be made whole."""
    atoms = list(topology.atoms())
    piece_of = molecule_numbers(len(atoms), bond_array(topology)).tolist()
    pieces = DisjointSet(piece_of)
    for first, second in links:
        if pieces.merge(piece_of[first], piece_of[second]):
            topology.addBond(atoms[first], atoms[second])
