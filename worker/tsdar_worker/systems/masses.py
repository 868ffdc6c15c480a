"""A topology for a System whose atoms no file names: elements from masses, and a residue for each molecule."""

import itertools

import numpy as np
import openmm
from openmm import app, unit

from tsdar_worker.systems.bonds import molecule_numbers, site_links, system_links
from tsdar_worker.systems.solute import is_water

_HEAVIEST_HYDROGEN_DA = 4.5
_HYDROGEN_DA = 1.008


def topology_from_masses(system: openmm.System) -> app.Topology:
    count = system.getNumParticles()
    masses = np.array([system.getParticleMass(index).value_in_unit(unit.dalton) for index in range(count)])
    links, lengths = system_links(system)
    # Repartitioning can leave a methyl carbon lighter than its hydrogens.
    light = (masses < _HEAVIEST_HYDROGEN_DA) & (
        np.bincount(links[lengths < 0.12].ravel(), minlength=count) < 2
    )
    # Links between the two ends of an angle are longer than any bond of the same elements.
    longest = np.array([0.215, 0.14, 0])[light[links].sum(axis=1)]
    bonds = np.unique(np.sort(links[lengths < longest], axis=1), axis=0)
    for hydrogen, heavy in itertools.chain(bonds, bonds[:, ::-1]):
        if light[hydrogen]:
            masses[heavy] += masses[hydrogen] - _HYDROGEN_DA
    molecules = molecule_numbers(count, np.array([*links, *site_links(system)], dtype=int).reshape(-1, 2))
    topology = app.Topology()
    chain = topology.addChain("A")
    atoms = []
    for _, members in itertools.groupby(range(count), key=lambda index: molecules[index]):
        residue = topology.addResidue("MOL", chain)
        for number, index in enumerate(members, 1):
            mass = _HYDROGEN_DA if light[index] else masses[index]
            element = app.Element.getByMass(mass) if masses[index] else None
            atoms.append(topology.addAtom(f"{element.symbol if element else 'M'}{number}", element, residue))
        if is_water(residue):
            residue.name = "HOH"
    for first, second in bonds:
        topology.addBond(atoms[first], atoms[second])
    return topology
