"""Readers for the files that hold coordinates."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from openmm import app
from openmm.app.internal import amber_file_parser
from openmm.app.internal.pdbstructure import PdbStructure

from tsdar.errors import InputError
from tsdar.units import counted
from tsdar_worker.systems import boxes, naming
from tsdar_worker.systems.bonds import complete_bonds
from tsdar_worker.systems.inputs import InputFile, Kind
from tsdar_worker.systems.limits import check_atom_count
from tsdar_worker.systems.report import Report
from tsdar_worker.systems.safe_xml import parse_xml

DEFAULT_MODELS = 5

# Each is ordered from the most precise format to the least.
RESTARTS = (Kind.STATE, Kind.NETCDF_RESTART, Kind.AMBER_RESTART)
STRUCTURES = (Kind.CHARMM_CRD, Kind.MMCIF, Kind.PDB, Kind.GRO)

_ATOM_RECORD = re.compile(r"\s*(?:ATOM[\s\d]|HETATM)")
_REPEAT_MARK = "\0"


@dataclass
class Structure:
    """One set of coordinates. A restart has no topology."""

    file: InputFile
    positions: np.ndarray  # (atoms, 3), nm
    box: np.ndarray | None = None
    topology: app.Topology = None
    model: int | None = None  # counted from 1, where the file has several
    protonations: dict[str, str] = field(default_factory=dict)  # Modeller's variant, by residue label

    @property
    def name(self) -> str:
        return f"{self.file.name} (model {self.model})" if self.model else self.file.name

    def bonded_topology(self) -> app.Topology:
        with self.file.reading():
            return complete_bonds(self.topology, self.positions, self.box)


def read_structures(files: Iterable[InputFile], report: Report) -> list[Structure]:
    """The first models of each file."""
    structures = []
    for file in files:
        most = report.settings.max_models or DEFAULT_MODELS
        with file.reading():
            models, total = _READERS[file.kind](file, most, report)
            if not all(len(model.positions) and np.isfinite(model.positions).all() for model in models):
                raise ValueError("it has no coordinates, or some that are not numbers")
        if total > 1:
            report.record(max_models=most)
            report.note(f"{file.name} has {total} models; read the first {len(models)} (system.max_models).")
            models = [replace(model, model=number) for number, model in enumerate(models, 1)]
        structures += models
    return structures


Models = tuple[list[Structure], int]  # those that were read, and how many there are


def _read_pdb(file: InputFile, most: int, report: Report) -> Models:
    bonds, models, sizes = _split_pdb(file, most, ("END", "MODEL"))
    if len(set(sizes)) > 1:
        # END separates the frames that VMD writes, but also files that were joined into a complex.
        bonds, models, sizes = _split_pdb(file, most, ("ENDMDL", "MODEL"))
    return [_read_pdb_model(file, bonds, records, report) for records in models], len(sizes)


def _split_pdb(
    file: InputFile, most: int, separators: tuple[str, ...]
) -> tuple[list[str], list[list[str]], list[int]]:
    """The CONECT records, the records of the first models, and every model's number of atoms."""
    bonds: list[str] = []
    cell: list[str] = []
    models: list[list[str]] = []
    sizes: list[int] = []
    in_model = False
    with Path(file.path).open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            if _ATOM_RECORD.match(line):
                if line[0].isspace() or len(line.rstrip()) < 54:
                    raise ValueError(f"line {number} does not have its coordinates in columns 31 to 54")
                if not in_model:
                    models.append(list(cell))
                    sizes.append(0)
                    in_model = True
                sizes[-1] += 1
                check_atom_count(sizes[-1], file.name)
                if len(sizes) <= most:
                    # Past 99,999 atoms, some programs let the serial number run into the record's name.
                    record = line if line.startswith(("ATOM  ", "HETATM")) else f"ATOM  *****{line[11:]}"
                    models[-1].append(record.rstrip().ljust(80))
            elif line.startswith(separators):
                in_model = False
            elif line.startswith(("TER", "END")) and in_model and len(sizes) <= most:
                models[-1].append("TER")
            elif line.startswith("CRYST1"):
                cell = [line]
            elif line.startswith("CONECT"):
                bonds.append(line)
    if not models:
        raise ValueError("it has no ATOM or HETATM records")
    return bonds, models[:most], sizes


def _read_pdb_model(file: InputFile, bonds: list[str], records: list[str], report: Report) -> Structure:
    parsed = PdbStructure(itertools.chain(records, bonds))
    alternates = 0
    for residue in parsed.iter_residues():
        # PDBFile would keep only one of the atoms that share a name.
        residue.atoms_by_name = {}
        for atom in residue.atoms:
            alternates += len(atom.locations) > 1
            if atom.element is None:
                atom.element = naming.guess_element(atom.name, residue.get_name(), len(residue.atoms)) or "EP"
            while atom.name in residue.atoms_by_name:
                atom._name += _REPEAT_MARK
            residue.atoms_by_name[atom.name] = atom
    pdb = app.PDBFile(parsed)
    for atom in pdb.topology.atoms():
        atom.name = atom.name.rstrip(_REPEAT_MARK)
    _note_alternates(file, alternates, report)
    written = [residue.get_name() for residue in parsed.iter_residues()]
    box = boxes.reduced(pdb.topology.getPeriodicBoxVectors())
    return _named_structure(file, boxes.in_nm(pdb.positions), box, pdb.topology, written)


def _note_alternates(file: InputFile, count: int, report: Report) -> None:
    if count:
        report.note(f"Kept the first location of {counted(count, 'atom')} with alternates in {file.name}.")


def _named_structure(
    file: InputFile, positions: np.ndarray, box: np.ndarray | None, topology: app.Topology, written: list[str]
) -> Structure:
    """`written` holds the residues' names as the file has them."""
    naming.standardise(topology)
    protonations = {
        naming.label(residue): naming.PROTONATIONS[name][1]
        for residue, name in zip(topology.residues(), written, strict=True)
        if name in naming.PROTONATIONS and name != residue.name
    }
    return Structure(file, positions, box, topology, protonations=protonations)


def _read_mmcif(file: InputFile, most: int, report: Report) -> Models:
    from tsdar_worker.systems import mmcif

    block = mmcif.read_block(file)
    rows, total, alternates = mmcif.first_models(block, most, file.name)
    _note_alternates(file, alternates, report)
    models = []
    for model in rows:
        cif, written = mmcif.read_model(block, model)
        box = boxes.reduced(cif.topology.getPeriodicBoxVectors())
        models.append(_named_structure(file, boxes.in_nm(cif.positions), box, cif.topology, written))
    return models, total


def _from_names(
    file: InputFile, positions: np.ndarray, box: np.ndarray | None, names: Iterable[tuple[str, str, str, str]]
) -> Structure:
    """`names` has each atom's chain, residue number, residue name and own name."""
    topology = app.Topology()
    written = []
    for chain_id, in_chain in itertools.groupby(names, key=lambda row: row[0]):
        chain = topology.addChain(chain_id)
        for (number, name), rows in itertools.groupby(in_chain, key=lambda row: row[1:3]):
            written.append(name)
            standard, atoms = naming.standard_names(name, [row[3] for row in rows])
            residue = topology.addResidue(standard, chain, number)
            for atom in atoms:
                topology.addAtom(atom, naming.guess_element(atom, standard, len(atoms)), residue)
    return _named_structure(file, positions, box, topology, written)


def _read_gro(file: InputFile, most: int, report: Report) -> Models:
    """OpenMM's reader rejects some precisions, and mdtraj's rounds to single precision."""
    lines = file.text().rstrip().split("\n")
    count = int(lines[1])
    check_atom_count(count, file.name)
    total, left_over = divmod(len(lines), count + 3)
    if left_over or not total:
        raise ValueError(f"it announces {count:,} atoms, which does not fit its {len(lines):,} lines")
    models = []
    for start in range(0, min(total, most) * (count + 3), count + 3):
        rows = lines[start + 2 : start + 2 + count]
        point = rows[0].index(".", 20)
        width = rows[0].index(".", point + 1) - point
        columns = [slice(20 + axis * width, 20 + (axis + 1) * width) for axis in range(3)]
        positions = np.array([[float(row[column]) for column in columns] for row in rows])
        cell = np.array([*lines[start + 2 + count].split(), *"000000"], dtype=float)
        box = boxes.reduced(cell[[0, 3, 4, 5, 1, 6, 7, 8, 2]].reshape(3, 3))
        names = (("A", row[:5].strip(), row[5:10].strip(), row[10:15].strip()) for row in rows)
        models.append(_from_names(file, positions, box, names))
    return models, total


def _check_announced_atoms(file: InputFile, skip: int = 0) -> None:
    """Refuse a file by the count on its first line that starts with a number."""
    with Path(file.path).open(encoding="utf-8") as lines:
        counts = (re.match(r" *(\d+)", line) for line in itertools.islice(lines, skip, None))
        check_atom_count(int(next(filter(None, counts))[1]), file.name)


def _read_charmm_crd(file: InputFile, most: int, report: Report) -> Models:
    _check_announced_atoms(file)
    crd = app.CharmmCrdFile(file.path)
    names = zip(crd.segid, map(str, crd.resno), crd.resname, crd.attype, strict=True)
    return [_from_names(file, boxes.in_nm(crd.positions), None, names)], 1


def _read_amber_restart(file: InputFile, most: int, report: Report) -> Models:
    if file.kind is Kind.NETCDF_RESTART:
        restart = amber_file_parser.AmberNetcdfRestart(file.path)
        check_atom_count(restart.natom, file.name)
    else:
        _check_announced_atoms(file, skip=1)
        restart = amber_file_parser.AmberAsciiRestart(file.path)
    return [Structure(file, boxes.in_nm(restart.coordinates), boxes.reduced(restart.boxVectors or None))], 1


def _read_state(file: InputFile, most: int, report: Report) -> Models:
    check_atom_count(file.text().count("<Position "), file.name)
    state = parse_xml(file)
    positions, box = (
        np.array([[float(row.attrib[axis]) for axis in "xyz"] for row in state.iterfind(f"{tag}/*")])
        for tag in ("Positions", "PeriodicBoxVectors")
    )
    if not len(positions):
        raise InputError(f"{file.name} is a State without positions. Save it with positions=True.")
    return [Structure(file, positions, boxes.reduced(box) if len(box) else None)], 1


_READERS: dict[Kind, Callable[[InputFile, int, Report], Models]] = {
    Kind.PDB: _read_pdb,
    Kind.MMCIF: _read_mmcif,
    Kind.GRO: _read_gro,
    Kind.CHARMM_CRD: _read_charmm_crd,
    Kind.AMBER_RESTART: _read_amber_restart,
    Kind.NETCDF_RESTART: _read_amber_restart,
    Kind.STATE: _read_state,
}
