"""Moves newly built heavy atoms into a sound geometry, with the structure's own atoms held still.

pdbfixer's own relaxation leaves angles and contacts so far off that a later minimisation turns residues
into D-amino acids and peptide bonds cis.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import openmm
from openmm import app
from pdbfixer import PDBFixer
from scipy.spatial import KDTree

from tsdar_worker.periodic import pair_lengths
from tsdar_worker.systems import boxes
from tsdar_worker.systems.bonds import bond_array, is_hydrogen

_BOND_KJ_NM2 = 1e5
_ANGLE_KJ_RAD2 = 500.0
_VOLUME_KJ_NM6 = 1.5e8
_CONTACT_NM = 0.32
_CLASH_NM = 0.2
_TRANS_KJ = 500.0
_MOST_TWISTED_RAD = 2.5
_FLATTEST_CENTRE_NM3 = 1e-3  # a tetrahedral carbon spans about 2.5e-3
_REPULSIONS = (10.0, 300.0, 1e4)  # weak at first, so that atoms can pass each other
_SURROUNDINGS_NM = 1.5
_ATTEMPTS = 5
_RANDOM_SEED = 1

Centre = tuple[list[int], float]  # a carbon and three neighbours, and the signed volume that they span


def signed_volume(points: np.ndarray) -> float:
    return float(np.linalg.det(points[1:] - points[0]))


def dihedral(points: np.ndarray) -> float:
    first, axis, last = np.diff(points, axis=0)
    before, after = np.cross(first, axis), np.cross(axis, last)
    return float(np.arctan2(np.linalg.norm(axis) * first @ after, before @ after))


def relax(fixer: PDBFixer, built: list[app.Atom]) -> list[app.Residue]:
    """Update the fixer's positions. Returns the residues that are still deformed, if any."""
    positions = boxes.in_nm(fixer.positions)
    distances, _ = KDTree(positions[[atom.index for atom in built]]).query(positions)
    nearby = {atom.residue for atom in fixer.topology.atoms() if distances[atom.index] < _SURROUNDINGS_NM}
    kept = [a for a in fixer.topology.atoms() if a.residue in nearby and a.element and not is_hydrogen(a)]
    heavy = app.Modeller(fixer.topology, fixer.positions)
    heavy.delete(set(fixer.topology.atoms()) - set(kept))
    places = {atom: place for place, atom in enumerate(kept)}
    model = _Model(fixer, heavy.topology, sorted(places[atom] for atom in built))
    best = model.settle(boxes.in_nm(heavy.positions))
    positions[[atom.index for atom in kept]] = best
    fixer.positions = boxes.as_vectors(positions)
    return list(dict.fromkeys(kept[place].residue for place in sorted(model.deformed(best))))


class _Model:
    """pdbfixer's bonded terms made stiff, with repulsion, fixed handedness and trans peptide bonds."""

    def __init__(self, fixer: PDBFixer, topology: app.Topology, mobile: list[int]) -> None:
        self.mobile = mobile
        moves = set(mobile).intersection
        self.centres = [centre for centre in _centres(topology, fixer.templates) if moves(centre[0])]
        self.peptides = [atoms for atoms in _peptide_bonds(topology) if moves(atoms[::3])]
        bonds = bond_array(topology)
        self.bonds = bonds[np.isin(bonds, mobile).any(axis=1)]
        self.residues = np.array([atom.residue.index for atom in topology.atoms()])
        self.system = fixer._createForceField(topology, False).createSystem(topology, removeCMMotion=False)
        for index in set(range(topology.getNumAtoms())) - set(mobile):
            self.system.setParticleMass(index, 0)
        for index in reversed(range(self.system.getNumForces())):
            if isinstance(self.system.getForce(index), openmm.CustomNonbondedForce):
                self.system.removeForce(index)
            else:
                self._stiffen(self.system.getForce(index))
        self._add_repulsion(bonds)
        self._add_restraints()

    def _stiffen(self, force: openmm.Force) -> None:
        if isinstance(force, openmm.HarmonicBondForce):
            for index in range(force.getNumBonds()):
                force.setBondParameters(index, *force.getBondParameters(index)[:3], _BOND_KJ_NM2)
        elif isinstance(force, openmm.HarmonicAngleForce):
            for index in range(force.getNumAngles()):
                force.setAngleParameters(index, *force.getAngleParameters(index)[:4], _ANGLE_KJ_RAD2)

    def _add_repulsion(self, bonds: np.ndarray) -> None:
        force = openmm.CustomNonbondedForce(f"C*({_CONTACT_NM}-r)^2")
        force.addGlobalParameter("C", _REPULSIONS[0])
        for _ in range(self.system.getNumParticles()):
            force.addParticle([])
        force.setNonbondedMethod(force.CutoffNonPeriodic)
        force.setCutoffDistance(_CONTACT_NM)
        force.createExclusionsFromBonds(bonds.tolist(), 3)
        force.addInteractionGroup(self.mobile, range(force.getNumParticles()))
        self.system.addForce(force)

    def _add_restraints(self) -> None:
        arms = "; ".join(f"{axis}{arm}={axis}{n}-{axis}1" for n, arm in enumerate("abc", 2) for axis in "xyz")
        volume = "xa*(yb*zc-zb*yc)+ya*(zb*xc-xb*zc)+za*(xb*yc-yb*xc)"
        hands = openmm.CustomCompoundBondForce(4, f"{_VOLUME_KJ_NM6}*({volume}-wanted)^2; {arms}")
        hands.addPerBondParameter("wanted")
        for atoms, wanted in self.centres:
            hands.addBond(atoms, [wanted])
        trans = openmm.PeriodicTorsionForce()
        for atoms in self.peptides:
            trans.addTorsion(*atoms, 1, 0, _TRANS_KJ)
        self.system.addForce(hands)
        self.system.addForce(trans)

    def settle(self, positions: np.ndarray) -> np.ndarray:
        """Minimise, and shake the atoms loose for as long as some are trapped. Returns the best attempt."""
        integrator = openmm.LangevinMiddleIntegrator(1500, 10, 0.001)
        integrator.setRandomNumberSeed(_RANDOM_SEED)
        context = openmm.Context(self.system, integrator, openmm.Platform.getPlatformByName("CPU"))
        context.setPositions(positions)
        attempts = []
        for _ in range(_ATTEMPTS):
            for repulsion in _REPULSIONS:
                context.setParameter("C", repulsion)
                openmm.LocalEnergyMinimizer.minimize(context, 10, 300)
            attempts.append(boxes.in_nm(context.getState(positions=True).getPositions(asNumpy=True)))
            if self._faults(attempts[-1]) == (0, 0):
                break
            try:
                for repulsion in _REPULSIONS[:2]:
                    context.setParameter("C", repulsion)
                    integrator.step(600)
            except openmm.OpenMMException:  # strained beyond what dynamics can bear
                break
        return min(attempts, key=self._faults)

    def _faults(self, positions: np.ndarray) -> tuple[int, int]:
        return len(self.deformed(positions)), len(self._clashing(positions))

    def deformed(self, positions: np.ndarray) -> set[int]:
        """The atoms at an inverted centre, a cis peptide bond or a stretched bond, which no minimiser mends."""
        atoms = {
            centre[0] for centre, wanted in self.centres if signed_volume(positions[centre]) / wanted < 0.5
        }
        atoms.update(bond[1] for bond in self.peptides if abs(dihedral(positions[bond])) < _MOST_TWISTED_RAD)
        atoms.update(self.bonds[pair_lengths(positions, self.bonds, None) > 0.2].ravel().tolist())
        return atoms

    def _clashing(self, positions: np.ndarray) -> list[int]:
        contacts = KDTree(positions).query_ball_point(positions[self.mobile], _CLASH_NM)
        return [
            atom
            for atom, near in zip(self.mobile, contacts, strict=True)
            if any(abs(self.residues[other] - self.residues[atom]) > 1 for other in near)
        ]


def _centres(topology: app.Topology, templates: dict[str, Any]) -> Iterator[Centre]:
    """Each tetrahedral carbon with three heavy neighbours, with the volume that its template spans."""
    known = {name: list(_template_centres(template)) for name, template in templates.items()}
    for residue in topology.residues():
        indices = {atom.name: atom.index for atom in residue.atoms()}
        for names, volume in known.get(residue.name, []):
            if indices.keys() >= set(names):
                yield [indices[name] for name in names], volume


def _template_centres(template: Any) -> Iterator[tuple[list[str], float]]:
    neighbours = defaultdict(list)
    for first, second in template.topology.bonds():
        neighbours[first].append(second)
        neighbours[second].append(first)
    positions = boxes.in_nm(template.positions)
    for atom, others in neighbours.items():
        if atom.element is app.element.carbon and len(others) == 3:
            volume = signed_volume(positions[[member.index for member in (atom, *others)]])
            if abs(volume) > _FLATTEST_CENTRE_NM3:
                yield [member.name for member in (atom, *others)], volume


def _peptide_bonds(topology: app.Topology) -> Iterator[list[int]]:
    """The atoms CA, C, N and CA of each."""
    alphas = {atom.residue: atom.index for atom in topology.atoms() if atom.name == "CA"}
    for bond in topology.bonds():
        carbon, nitrogen = sorted(bond, key=lambda atom: atom.name)
        if (carbon.name, nitrogen.name) == ("C", "N") and alphas.keys() >= {carbon.residue, nitrogen.residue}:
            yield [alphas[carbon.residue], carbon.index, nitrogen.index, alphas[nitrogen.residue]]
