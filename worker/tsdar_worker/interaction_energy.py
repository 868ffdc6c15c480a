"""The Coulomb and van der Waals energy between two sets of atoms, by a System's own parameters.

It is a sum over every pair with an atom in each set, with no periodic images and no solvent between. Pairs that the
force field excludes or scales, those within three bonds, are left out.
"""

import copy

import numpy as np
import openmm
from openmm import unit
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

COULOMB_KJ_NM = 138.935457644382  # per mole, for two elementary charges

_NOT_PAIRWISE = ("Amoeba", "Hippo", "Drude", "GayBerne", "ConstantPotential")
_PAIRS_PER_BLOCK = 32_768  # whose temporaries stay in the processor's cache
_COST_OF_AN_UNCUT_CUSTOM_PAIR = 6  # beside a standard one


def why_no_energy(system: openmm.System) -> str | None:
    for force in system.getForces():
        if (name := type(force).__name__).startswith(_NOT_PAIRWISE):
            return f"the System has {name}, whose energy is not a sum over pairs of atoms"
        if (name == "NonbondedForce" and force.getNumParticleParameterOffsets()) or (
            name == "CustomNonbondedForce" and force.getNumInteractionGroups()
        ):
            return "the System treats some atoms specially, as an alchemical one does"
    if not any(isinstance(force, openmm.NonbondedForce) for force in system.getForces()):
        return "the System has no NonbondedForce to take charges from"
    return None


class InteractionEnergy:
    def __init__(self, system: openmm.System, first: np.ndarray, second: np.ndarray) -> None:
        """`first` and `second` are indices of the System's particles."""
        # In this order, each pair is an atom of the first set with a later one of the second.
        alone, shared = np.setdiff1d(first, second), np.intersect1d(first, second)
        self.atoms = np.concatenate([alone, shared, np.setdiff1d(second, first)])
        places = {atom: place for place, atom in enumerate(self.atoms.tolist())}
        sides = range(len(first)), range(len(alone), len(self.atoms))

        forces = system.getForces()
        self._standard = [
            _StandardSum(f, places, *sides) for f in forces if isinstance(f, openmm.NonbondedForce)
        ]
        custom = [force for force in forces if isinstance(force, openmm.CustomNonbondedForce)]
        self._context = _custom_context(custom, places, *sides) if custom else None

        uncut = sum(force.getNonbondedMethod() == force.NoCutoff for force in custom)
        pairs = len(first) * len(second) - len(shared) ** 2 // 2
        self.cost = pairs * (len(self._standard) + len(custom) + _COST_OF_AN_UNCUT_CUSTOM_PAIR * uncut)

    def __call__(self, xyz: np.ndarray) -> np.ndarray:
        """Coulomb and van der Waals, in kJ/mol, from the positions of `atoms`."""
        xyz = xyz.astype(float)
        energies = np.sum([term(xyz) for term in self._standard], axis=0)
        if self._context:
            self._context.setPositions(xyz)
            energy = self._context.getState(energy=True).getPotentialEnergy()
            energies[1] += energy.value_in_unit(unit.kilojoule_per_mole)
        return energies


def _pairs_among(places: dict[int, int], pairs: list[list[int]]) -> list[list[int]]:
    return [sorted((places[a], places[b])) for a, b in pairs if a in places and b in places]


class _StandardSum:
    """A NonbondedForce, without a cutoff. OpenMM takes ten times as long over two sets of atoms."""

    def __init__(
        self, force: openmm.NonbondedForce, places: dict[int, int], first: range, second: range
    ) -> None:
        self._charges, sigmas, epsilons = np.array(
            [
                [
                    value.value_in_unit_system(unit.md_unit_system)
                    for value in force.getParticleParameters(atom)
                ]
                for atom in places
            ]
        ).T
        self._radii, self._depths = sigmas / 2, 2 * np.sqrt(epsilons)
        exceptions = [force.getExceptionParameters(index)[:2] for index in range(force.getNumExceptions())]
        ends = np.array(_pairs_among(places, exceptions), int).reshape(-1, 2).T
        excluded = csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(places), len(places)))

        self._blocks = []
        height = max(1, _PAIRS_PER_BLOCK // len(second))
        for top in first[::height]:
            rows, columns = (
                slice(top, min(top + height, first.stop)),
                slice(max(top, second.start), second.stop),
            )
            size = rows.stop - top, columns.stop - columns.start
            earlier = np.tril_indices(size[0], top - columns.start, min(size))
            skipped = tuple(np.hstack([earlier, excluded[rows, columns].nonzero()]))
            self._blocks.append((rows, columns, skipped))

    def __call__(self, xyz: np.ndarray) -> tuple[float, float]:
        coulomb = lennard_jones = 0.0
        for rows, columns, skipped in self._blocks:
            distances = cdist(xyz[rows], xyz[columns])
            distances[skipped] = np.inf
            nearness = np.reciprocal(distances, out=distances)
            coulomb += self._charges[rows] @ nearness @ self._charges[columns]
            squares = np.square((self._radii[rows, None] + self._radii[columns]) * nearness)
            sixths = squares * squares * squares
            lennard_jones += self._depths[rows] @ (sixths * (sixths - 1)) @ self._depths[columns]
        return COULOMB_KJ_NM * coulomb, lennard_jones


def _custom_context(
    forces: list[openmm.CustomNonbondedForce], places: dict[int, int], first: range, second: range
) -> openmm.Context:
    """Such as CHARMM's tables of Lennard-Jones terms. Each keeps its cutoff, which its formula may rely on."""
    system = openmm.System()
    for _ in places:
        system.addParticle(1.0)
    for force in forces:
        term = openmm.CustomNonbondedForce(force.getEnergyFunction())
        for index in range(force.getNumPerParticleParameters()):
            term.addPerParticleParameter(force.getPerParticleParameterName(index))
        for index in range(force.getNumGlobalParameters()):
            term.addGlobalParameter(
                force.getGlobalParameterName(index), force.getGlobalParameterDefaultValue(index)
            )
        for index in range(force.getNumComputedValues()):
            term.addComputedValue(*force.getComputedValueParameters(index))
        for index in range(force.getNumTabulatedFunctions()):
            function = copy.deepcopy(force.getTabulatedFunction(index))
            term.addTabulatedFunction(force.getTabulatedFunctionName(index), function)
        for atom in places:
            term.addParticle(force.getParticleParameters(atom))
        for pair in _pairs_among(
            places, [force.getExclusionParticles(i) for i in range(force.getNumExclusions())]
        ):
            term.addExclusion(*pair)
        if force.getNonbondedMethod() != force.NoCutoff:
            term.setNonbondedMethod(term.CutoffNonPeriodic)
            term.setCutoffDistance(force.getCutoffDistance())
            term.setUseSwitchingFunction(force.getUseSwitchingFunction())
            term.setSwitchingDistance(force.getSwitchingDistance())
        term.addInteractionGroup(list(first), list(second))
        system.addForce(term)
    platform = openmm.Platform.getPlatformByName("CPU")
    return openmm.Context(system, openmm.VerletIntegrator(0.001), platform, {"Threads": "1"})
