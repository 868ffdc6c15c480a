"""Where the chains of a structure end, and which residues are missing from them."""

import itertools
from dataclasses import dataclass

from openmm import app

from tsdar_worker.systems import naming
from tsdar_worker.systems.bonds import bond_array, rebuilt
from tsdar_worker.systems.inputs import InputFile, Kind

_NUCLEOTIDES = ("A", "C", "G", "U", "DA", "DC", "DG", "DT")


@dataclass
class Gap:
    before: app.Residue
    after: app.Residue

    def __str__(self) -> str:
        missing = self.numbers()
        which = f" (residues {missing[0]}–{missing[-1]})" if len(missing) > 1 else ""
        return f"between {naming.label(self.before)} and {naming.label(self.after)}{which}"

    def numbers(self) -> range:
        return range(int(self.before.id) + 1, int(self.after.id))


def atom_names(residue: app.Residue) -> set[str]:
    return {atom.name for atom in residue.atoms()}


def is_polymer(residue: app.Residue) -> bool:
    names = atom_names(residue)
    standard = residue.name in app.Topology._standardBonds and residue.name != "HOH"
    return standard or names >= {"N", "CA", "C"} or names >= {"P", "O3'", "C4'"}


def _is_nucleotide(residue: app.Residue) -> bool:
    return residue.name in _NUCLEOTIDES or "C4'" in atom_names(residue)


def _ends_here(before: app.Residue, after: app.Residue) -> bool:
    """Whether two residues that are not bonded show that they were never meant to be."""
    if not is_polymer(before) or not is_polymer(after) or _is_nucleotide(before) != _is_nucleotide(after):
        return True
    capped = before.name in ("NME", "NH2") or after.name in ("ACE", "FOR")
    return capped or bool(atom_names(before) & {"OXT", "HO3'"}) or int(after.id) < int(before.id)


def _lacks_only_atoms(before: app.Residue, after: app.Residue) -> bool:
    """Whether two neighbours in the sequence are not bonded because an atom of that bond is missing."""
    tail, head = ("O3'", "P") if _is_nucleotide(before) else ("C", "N")
    return not Gap(before, after).numbers() and not (tail in atom_names(before) and head in atom_names(after))


def marked_gaps(topology: app.Topology) -> list[Gap]:
    """The gaps at which the file itself ends the chain, with a TER record."""
    ends = (Gap(list(a.residues())[-1], next(b.residues())) for a, b in itertools.pairwise(topology.chains()))
    return [
        gap
        for gap in ends
        if gap.before.chain.id == gap.after.chain.id
        and not _ends_here(gap.before, gap.after)
        and gap.numbers()
    ]


def linked_atoms(topology: app.Topology) -> set[app.Atom]:
    """The atoms with a bond to another residue."""
    return {atom for a, b in topology.bonds() if a.residue is not b.residue for atom in (a, b)}


def split_chains(topology: app.Topology, at_gaps: bool = False) -> tuple[app.Topology, list[Gap]]:
    """Give each polymer a chain of its own, as pdbfixer expects, and find the gaps within them."""
    linked = {frozenset((a.residue.index, b.residue.index)) for a, b in topology.bonds() if a.name != "SG"}
    starts, gaps = set(), []
    for chain in topology.chains():
        for before, after in itertools.pairwise(chain.residues()):
            if {before.index, after.index} in linked or not (is_polymer(before) or is_polymer(after)):
                continue
            ends = _ends_here(before, after)
            if not ends and _lacks_only_atoms(before, after):
                continue
            if ends or at_gaps:
                starts.add(after.index)
            if not ends:
                gaps.append(after.index)
    split = rebuilt(topology, bond_array(topology).tolist(), starts)
    residues = list(split.residues())
    return split, [Gap(residues[index - 1], residues[index]) for index in gaps]


def read_sequences(file: InputFile) -> dict[str, list[str]]:
    """The full sequence of each chain, where the file records it."""
    sequences: dict[str, list[str]] = {}
    with file.reading():
        if file.kind is Kind.MMCIF:
            from tsdar_worker.systems import mmcif

            return mmcif.sequences(file)
        for line in file.text().splitlines():
            if line.startswith("SEQRES"):
                sequences.setdefault(line[11], []).extend(line[19:70].split())
    return sequences


def read_parents(file: InputFile) -> dict[str, str]:
    """The standard residue that each modified residue derives from, where the file records it."""
    with file.reading():
        if file.kind is Kind.MMCIF:
            from tsdar_worker.systems import mmcif

            return mmcif.parents(file)
        lines = (line for line in file.text().splitlines() if line.startswith("MODRES"))
        return {line[12:15].strip(): line[24:27].strip() for line in lines}


def missing_residues(chain: app.Chain, gaps: list[Gap], sequence: list[str]) -> dict[int, list[str]] | None:
    """The residues of `sequence` that the chain lacks, by the place in the chain that they would precede.

    None where the sequence does not hold the chain's pieces in order. Numbering settles a choice of places.
    """
    names = [residue.name for residue in chain.residues()]
    first = next(chain.residues()).index
    sizes = {gap.after.index - first: len(gap.numbers()) for gap in gaps if gap.after.chain is chain}
    missing, done = {}, 0
    for start, end in itertools.pairwise([0, *sizes, len(names)]):
        places = [p for p in range(done, len(sequence)) if sequence[p : p + end - start] == names[start:end]]
        if not places:
            return None
        expected = done + sizes.get(start, 0)
        place = expected if expected in places else places[0]
        missing[start], done = sequence[done:place], place + end - start
    return missing | {len(names): sequence[done:]}


def phosphorylated_ends(topology: app.Topology) -> list[app.Residue]:
    linked = linked_atoms(topology)
    firsts = (next(chain.residues()) for chain in topology.chains())
    return [
        first
        for first in firsts
        if first.name in app.Topology._standardBonds
        and any(atom.name == "P" and atom not in linked for atom in first.atoms())
    ]
