"""From a structure as deposited to one that a force field accepts, with every change reported."""

import io
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import openmm
from openmm import app

from tsdar.errors import InputError
from tsdar_worker.systems import boxes, chains, naming
from tsdar_worker.systems.bonds import is_hydrogen
from tsdar_worker.systems.forcefields import ForceField
from tsdar_worker.systems.report import Report, counted, listed
from tsdar_worker.systems.structures import Structure

DEFAULT_PH = 7.0
TERMINAL_PHOSPHATE = "5'-phosphate"

_PHOSPHATE = {"P", "OP1", "OP2", "OP3", "HOP2", "HOP3"}
_ANY_PDB = "ATOM      1  O   HOH A   1       0.000   0.000   0.000\n"
_SEED = 1


def without(structure: Structure, doomed: Iterable[app.Atom | app.Residue]) -> Structure:
    if not (doomed := list(doomed)):
        return structure
    modeller = as_modeller(structure)
    modeller.delete(doomed)
    if not modeller.topology.getNumAtoms():
        raise InputError(
            f"Nothing would be left of {structure.name}. Check system.remove and system.solvent."
        )
    return edited(structure, modeller)


def as_modeller(structure: Structure) -> app.Modeller:
    return app.Modeller(structure.topology, boxes.as_vectors(structure.positions))


def edited(structure: Structure, editor: Any) -> Structure:
    """The structure with the atoms that a Modeller or a PDBFixer now holds."""
    return replace(structure, topology=editor.topology, positions=boxes.in_nm(editor.positions))


def tally(residues: Iterable[app.Residue]) -> str:
    return listed(f"{count} {name}" for name, count in Counter(residue.name for residue in residues).items())


def remove_requested(structures: list[Structure], report: Report) -> list[Structure]:
    """Apply system.remove. An entry that matches nothing in any structure is a mistake."""
    entries = report.settings.remove or []
    unused, kept = set(entries), []
    for structure in structures:
        doomed: list[app.Atom | app.Residue] = []
        for entry in entries:
            if entry == TERMINAL_PHOSPHATE:
                residues = _phosphorylated_ends(chains.split_chains(structure.topology)[0])
                atoms = list(structure.topology.atoms())
                doomed += [atoms[a.index] for end in residues for a in end.atoms() if a.name in _PHOSPHATE]
                what = f"the {entry} of {listed(map(naming.label, residues))}"
            else:
                residues = [r for r in structure.topology.residues() if _is_meant(entry, r)]
                doomed += residues
                what = tally(residues) if len(residues) > 6 else listed(map(naming.label, residues))
            if residues:
                unused.discard(entry)
                report.note(f"Removed {what}, as system.remove asks.")
        kept.append(without(structure, doomed))
    if unused:
        present = dict.fromkeys(residue.name for residue in structures[0].topology.residues())
        raise InputError(
            f"system.remove names {listed(sorted(unused))}, which {structures[0].name} does not have. Give a "
            f'residue name ({listed(reversed(present))}), a residue such as "A:45", or "chain A".'
        )
    return kept


def _is_meant(entry: str, residue: app.Residue) -> bool:
    name = naming.standard_names(entry.upper(), [])[0]
    return name == residue.name.upper() or entry in (naming.address(residue), f"chain {residue.chain.id}")


def _phosphorylated_ends(topology: app.Topology) -> list[app.Residue]:
    linked = {atom for a, b in topology.bonds() if a.residue is not b.residue for atom in (a, b)}
    firsts = (next(chain.residues()) for chain in topology.chains())
    return [
        first
        for first in firsts
        if first.name in app.Topology._standardBonds
        and any(atom.name == "P" and atom not in linked for atom in first.atoms())
    ]


class Repairer:
    """Repairs the starting structures of one system, and gives them all the protonation of the first."""

    def __init__(self, forcefield: ForceField, report: Report) -> None:
        self.forcefield, self.report = forcefield, report
        self.ph_given = report.settings.ph is not None
        self.protonations: dict[int, str] = {}

    def repair(self, structure: Structure) -> Structure:
        topology, gaps = chains.split_chains(structure.topology, at_gaps=self.report.settings.gaps == "split")
        structure = replace(structure, topology=topology)
        if self.report.settings.gaps == "split":
            for gap in gaps:
                self.report.note(f"Split the chain at the gap {gap}; both new ends are charged termini.")
            structure, gaps = self._without_new_phosphates(structure, gaps), []
        unmatched = self.forcefield.unmatched(structure.topology)
        if not unmatched and not gaps and not self.ph_given:
            return structure
        parents = self._modified(structure, unmatched)
        self._refuse_obstacles(structure, unmatched, gaps, parents)
        structure = self._add_heavy_atoms(structure, gaps, parents)
        if self.ph_given:
            structure = self._without_hydrogens(structure, structure.topology.residues())
        structure = self._add_hydrogens(structure)
        if unmatched := self.forcefield.unmatched(structure.topology):
            # Hydrogens that the file has, but that the force field does not expect.
            structure = self._add_hydrogens(self._without_hydrogens(structure, unmatched))
        if unmatched := self.forcefield.unmatched(structure.topology):
            raise InputError(f"{structure.name}: {self._lacking_parameters(unmatched)}")
        return structure

    def _without_new_phosphates(self, structure: Structure, gaps: list[chains.Gap]) -> Structure:
        atoms = [atom for gap in gaps for atom in gap.after.atoms() if atom.name in _PHOSPHATE]
        if atoms:
            self.report.note("Removed the phosphate from each 5' end that splitting made.")
        return without(structure, atoms)

    def _modified(self, structure: Structure, unmatched: list[app.Residue]) -> dict[app.Residue, str]:
        """The residues of a chain that the force field does not know, with their standard parents."""
        from pdbfixer.pdbfixer import substitutions

        unknown = [
            r for r in unmatched if not self._is_known(r) and chains.is_polymer(r) and len(r.chain) > 1
        ]
        parents = substitutions | chains.read_parents(structure.file) if unknown else {}
        return {r: parents[r.name] for r in unknown if parents.get(r.name) in app.PDBFile._standardResidues}

    def _is_known(self, residue: app.Residue) -> bool:
        return residue.name in (*app.PDBFile._standardResidues, "ACE", "NME", "NH2") or bool(
            self._template_hydrogens(residue)
        )

    def _template_hydrogens(self, residue: app.Residue) -> list[tuple[str, str]]:
        """Each hydrogen and its parent, from a template with the residue's name and heavy atoms."""
        template = self.forcefield.template(residue.name)
        if template is None or residue.name in app.PDBFile._standardResidues:
            return []
        heavy = {atom.name for atom in template.atoms if atom.element and not is_hydrogen(atom)}
        if heavy != {atom.name for atom in residue.atoms() if atom.element and not is_hydrogen(atom)}:
            return []
        return [(a.name, template.atoms[a.bondedTo[0]].name) for a in template.atoms if is_hydrogen(a)]

    def _refuse_obstacles(
        self,
        structure: Structure,
        unmatched: list[app.Residue],
        gaps: list[chains.Gap],
        parents: dict[app.Residue, str],
    ) -> None:
        """Name, in one message, all that would change the chemistry and so is the user's to decide."""
        spec, obstacles = self.report.settings, []
        foreign = [residue for residue in unmatched if not self._is_known(residue) and residue not in parents]
        if foreign:
            obstacles.append(self._lacking_parameters(foreign))
        ends = [end for end in _phosphorylated_ends(structure.topology) if end in unmatched]
        if ends and not any(name.startswith("charmm") for name in self.forcefield.names):
            obstacles.append(
                f"The {TERMINAL_PHOSPHATE} of {listed(map(naming.label, ends))} has no parameters. Add "
                f'"{TERMINAL_PHOSPHATE}" to system.remove to end the strand in a hydroxyl group.'
            )
        # Selenomethionine is put in only to solve the structure.
        if not spec.replace_modified and (changed := [r for r in parents if r.name != "MSE"]):
            obstacles.append(
                f"Modified residues have no parameters: {listed(map(naming.label, changed))}. Set "
                "system.replace_modified = true to replace them by their standard parents, or add a "
                "force-field XML file for them."
            )
        if gaps and not spec.gaps:
            obstacles.append(
                f'The chain has a gap {listed(gaps)}. Set system.gaps = "build" to model the missing '
                'residues roughly, or "split" to end the chain on either side; or give a complete model.'
            )
        if obstacles:
            raise InputError("\n".join([f"{structure.name} cannot be simulated as it is.", *obstacles]))

    def _lacking_parameters(self, residues: list[app.Residue]) -> str:
        problem = (
            f"{listed(self.forcefield.names)} has no parameters for {listed(map(naming.label, residues))}."
        )
        if all(residue.name in app.PDBFile._standardResidues for residue in residues):
            return (
                f"{problem} Check their atoms, and their bonds to other residues, or choose a "
                "system.forcefield that covers them."
            )
        names = json.dumps(sorted({r.name for r in residues if r.name not in app.PDBFile._standardResidues}))
        return (
            f"{problem} Add a force-field XML file for them, give a parameterised system (Amber, GROMACS, "
            f"CHARMM or System XML), or drop them with system.remove = {names}."
        )

    def _add_heavy_atoms(
        self, structure: Structure, gaps: list[chains.Gap], parents: dict[app.Residue, str]
    ) -> Structure:
        from pdbfixer import PDBFixer

        # Only methods that work from pdbfixer's own templates are called: others download definitions.
        fixer = PDBFixer(pdbfile=io.StringIO(_ANY_PDB), platform=openmm.Platform.getPlatformByName("CPU"))
        fixer.topology, fixer.positions = structure.topology, boxes.as_vectors(structure.positions)
        fixer.missingResidues = self._residues_to_build(structure, gaps, fixer.templates)
        if parents:
            changes = (f"{naming.label(residue)} by {parent}" for residue, parent in parents.items())
            self.report.note(f"Replaced {listed(changes, 100)}.")
            fixer.nonstandardResidues = list(parents.items())
            fixer.replaceNonstandardResidues()
        fixer.findMissingAtoms()
        complete = set(fixer.topology.residues()) - set(self.forcefield.unmatched(fixer.topology))
        fixer.missingAtoms = {r: atoms for r, atoms in fixer.missingAtoms.items() if r not in complete}
        fixer.missingTerminals = {
            r: atoms for r, atoms in fixer.missingTerminals.items() if r not in complete
        }
        added = {residue: [atom.name for atom in atoms] for residue, atoms in fixer.missingAtoms.items()}
        for residue, names in fixer.missingTerminals.items():
            added.setdefault(residue, []).extend(names)
        if added:
            details = (f"{naming.label(residue)} ({' '.join(names)})" for residue, names in added.items())
            self.report.note(f"Added missing heavy atoms to {listed(details, 100)}.")
        if added or fixer.missingResidues or parents:
            fixer.addMissingAtoms(seed=_SEED)
        return edited(structure, fixer)

    def _residues_to_build(
        self, structure: Structure, gaps: list[chains.Gap], templates: dict[str, Any]
    ) -> dict[tuple[int, int], list[str]]:
        from pdbfixer.pdbfixer import substitutions

        sequences = chains.read_sequences(structure.file)
        to_build = {}
        for chain in structure.topology.chains():
            own_gaps = [gap for gap in gaps if gap.after.chain is chain]
            missing = chains.missing_residues(chain, own_gaps, sequences.get(chain.id, [])) or {}
            for gap in own_gaps:
                place = gap.after.index - next(chain.residues()).index
                names = [substitutions.get(name, name) for name in missing.get(place, [])]
                if not names or not set(names) <= set(templates):
                    raise InputError(
                        f"The gap {gap} cannot be built, since {structure.name} does not say which standard "
                        'residues belong there. Add its SEQRES records, or set system.gaps = "split".'
                    )
                to_build[chain.index, place] = names
                self.report.note(
                    f"Built {counted(len(names), 'residue')} in the gap {gap}, as a rough model."
                )
            ends = [len(missing.get(place, [])) for place in (0, len(chain))]
            if (
                any(ends)
                and chains.is_polymer(next(chain.residues()))
                and self.report.settings.gaps != "split"
            ):
                self.report.note(
                    f"Chain {chain.id} lacks {ends[0]} residues of its sequence at the start and {ends[1]} at "
                    "the end; they were not built."
                )
        return to_build

    def _without_hydrogens(self, structure: Structure, residues: Iterable[app.Residue]) -> Structure:
        known = [residue for residue in residues if self._is_known(residue) and residue.name != "HOH"]
        hydrogens = [atom for residue in known for atom in residue.atoms() if is_hydrogen(atom)]
        if hydrogens:
            self.report.note(f"Removed {counted(len(hydrogens), 'hydrogen')}, to place them anew.")
        return without(structure, hydrogens)

    def _add_hydrogens(self, structure: Structure) -> Structure:
        topology = structure.topology
        unmatched = set(self.forcefield.unmatched(topology))
        if not unmatched:
            return structure
        present: dict[app.Residue, list[tuple[str, str]]] = {residue: [] for residue in topology.residues()}
        for bond in topology.bonds():
            for hydrogen, parent in (bond, bond[::-1]):
                if is_hydrogen(hydrogen):
                    present[hydrogen.residue].append((hydrogen.name, parent.name))
        variants = [
            self._variant(structure, residue) if residue in unmatched else present[residue]
            for residue in topology.residues()
        ]
        ph = self.report.setting("ph", DEFAULT_PH)
        modeller = as_modeller(structure)
        chosen = modeller.addHydrogens(
            pH=ph, variants=variants, platform=openmm.Platform.getPlatformByName("CPU")
        )
        states = {
            residue: state for residue, state in zip(present, chosen, strict=True) if isinstance(state, str)
        }
        self.protonations |= {residue.index: state for residue, state in states.items()}
        count = modeller.topology.getNumAtoms() - topology.getNumAtoms()
        self.report.note(f"Added {counted(count, 'hydrogen')} for pH {ph:g}.")
        if special := [f"{naming.label(r)} as {state}" for r, state in states.items() if state != "CYX"]:
            self.report.note(f"Protonated {listed(special, 100)}.")
        return edited(structure, modeller)

    def _variant(self, structure: Structure, residue: app.Residue) -> str | list[tuple[str, str]] | None:
        if residue.name not in ("ACE", "NME") and (hydrogens := self._template_hydrogens(residue)):
            return hydrogens
        named = structure.protonations.get(naming.label(residue))
        return (
            self.protonations.get(residue.index, named)
            if residue.name in app.PDBFile._standardResidues
            else None
        )
