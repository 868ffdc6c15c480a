"""mmCIF files, handed to OpenMM one model and one location at a time."""

import io
import itertools
from pathlib import Path
from typing import Any

from openmm import app
from openmm.app.internal.pdbx.reader.PdbxReader import PdbxReader
from openmm.app.internal.pdbx.writer.PdbxWriter import PdbxWriter

from tsdar_worker.systems.inputs import InputFile
from tsdar_worker.systems.limits import check_atom_count

Row = list[str]


def read_block(file: InputFile) -> Any:
    with Path(file.path).open(encoding="utf-8") as lines:
        # Models are told apart only after parsing, so this counts rows that end like the first.
        ends = (line.split()[-1] for line in lines if line.startswith(("ATOM ", "HETATM ")))
        first = next(ends, None)
        check_atom_count(1 + sum(end == first for end in ends), file.name)
        lines.seek(0)
        blocks: list[Any] = []
        PdbxReader(lines).read(blocks)
    sites = blocks[0].getObj("atom_site")
    if sites is None or any(len(row) != sites.getAttributeCount() for row in sites.getRowList()):
        raise ValueError("its table of atoms is missing or cut short")
    return blocks[0]


def column(table: Any, rows: list[Row], *names: str) -> list[str]:
    """The values under the first of `names` that the table has; "." if it has none."""
    index = next((index for index in map(table.getAttributeIndex, names) if index >= 0), None)
    return ["." if index is None else row[index] for row in rows]


def _residue_keys(sites: Any, rows: list[Row]) -> list[tuple[str, ...]]:
    names = (("label_asym_id",), ("auth_asym_id",), ("auth_seq_id", "label_seq_id"), ("pdbx_PDB_ins_code",))
    return list(zip(*(column(sites, rows, *choices) for choices in names), strict=True))


def first_models(block: Any, most: int, source: str) -> tuple[list[list[Row]], int, int]:
    """The rows of the first models, the number of models, and of atoms with alternate locations."""
    sites = block.getObj("atom_site")
    models: dict[str, list[Row]] = {}
    for model, row in zip(
        column(sites, sites.getRowList(), "pdbx_PDB_model_num"), sites.getRowList(), strict=True
    ):
        models.setdefault(model, []).append(row)
    kept: list[list[Row]] = []
    alternates = set()
    for rows in itertools.islice(models.values(), most):
        check_atom_count(len(rows), source)
        first: dict[tuple[str, ...], tuple[str, set[str]]] = {}
        kept.append([])
        details = (column(sites, rows, name) for name in ("label_comp_id", "label_atom_id", "label_alt_id"))
        for row, key, residue, atom, location in zip(rows, _residue_keys(sites, rows), *details, strict=True):
            name, seen = first.setdefault(key, (residue, set()))
            if location not in ".?" and (atom in seen or residue != name):
                alternates.add((key, atom))
            else:
                seen.add(atom)
                kept[-1].append(row)
    return kept, len(models), len(alternates)


def read_model(block: Any, rows: list[Row]) -> tuple[app.PDBxFile, list[str]]:
    """One model with the authors' chain names, and its residues' names as written."""
    sites = block.getObj("atom_site")
    sites.setRowList(rows)
    model = type(block)("model")
    for table in filter(None, map(block.getObj, ("atom_site", "cell", "struct_conn"))):
        model.append(table)
    text = io.StringIO()
    PdbxWriter(text).write([model])
    cif = app.PDBxFile(io.StringIO(text.getvalue()))
    chains = column(sites, rows, "auth_asym_id", "label_asym_id")
    for chain in cif.topology.chains():
        chain.id = chains[next(chain.atoms()).index]
    names = column(sites, rows, "auth_comp_id", "label_comp_id")
    return cif, [names[next(residue.atoms()).index] for residue in cif.topology.residues()]


def sequences(file: InputFile) -> dict[str, list[str]]:
    """The full sequence of each chain, by the authors' name for it."""
    block = read_block(file)
    sites, monomers = block.getObj("atom_site"), block.getObj("entity_poly_seq")
    by_entity: dict[str, dict[str, str]] = {}
    if monomers is not None:
        columns = (column(monomers, monomers.getRowList(), name) for name in ("entity_id", "num", "mon_id"))
        for entity, number, name in zip(*columns, strict=True):
            by_entity.setdefault(entity, {}).setdefault(number, name)
    chains = column(sites, sites.getRowList(), "auth_asym_id", "label_asym_id")
    entities = dict.fromkeys(zip(chains, column(sites, sites.getRowList(), "label_entity_id"), strict=True))
    return {chain: list(by_entity[entity].values()) for chain, entity in entities if entity in by_entity}


def parents(file: InputFile) -> dict[str, str]:
    table = read_block(file).getObj("pdbx_struct_mod_residue")
    if table is None:
        return {}
    modified, standard = (
        column(table, table.getRowList(), name) for name in ("label_comp_id", "parent_comp_id")
    )
    return dict(zip(modified, standard, strict=True))
