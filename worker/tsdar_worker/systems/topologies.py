"""Amber, GROMACS and CHARMM topologies, and the CHARMM parameters that go with a PSF."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from openmm import app, unit

from tsdar.errors import InputError
from tsdar_worker.systems import naming
from tsdar_worker.systems.bonds import bond_array, rebuilt
from tsdar_worker.systems.gromacs import GromacsTopology
from tsdar_worker.systems.inputs import InputFile, Inputs, Kind
from tsdar_worker.systems.limits import check_atom_count
from tsdar_worker.systems.report import Report

TOPOLOGIES = (Kind.PRMTOP, Kind.PSF, Kind.GROMACS_TOP)

_ATOM_COUNT = {Kind.PRMTOP: r"%FLAG +POINTERS.*\n(?:%.*\n)*([ \d]{8})", Kind.PSF: r"^ *(\d+) +!NATOM"}


@dataclass
class TopologyFile:
    parser: Any  # OpenMM's object, with createSystem
    topology: app.Topology  # a copy with standard names, since the parser's own names can decide parameters


def read_topology_file(file: InputFile, inputs: Inputs, report: Report) -> TopologyFile:
    with file.reading():
        if file.kind is Kind.GROMACS_TOP:
            parser = GromacsTopology(file, inputs, report)
        else:
            with Path(file.path).open(encoding="utf-8") as text:
                count = re.search(_ATOM_COUNT[file.kind], text.read(2**20), re.MULTILINE)
            if not count:
                raise ValueError("it does not say how many atoms it has")
            check_atom_count(int(count[1]), file.name)
            parser = (app.AmberPrmtopFile if file.kind is Kind.PRMTOP else app.CharmmPsfFile)(file.path)
        if not parser.topology.getNumAtoms():
            raise ValueError("it has no atoms")
        topology = rebuilt(parser.topology, bond_array(parser.topology).tolist())
        if file.kind is Kind.PSF:
            _mend_elements(topology, parser)
        naming.standardise(topology)
    return TopologyFile(parser, topology)


def _mend_elements(topology: app.Topology, psf: app.CharmmPsfFile) -> None:
    """OpenMM goes by mass, which misleads once hydrogen mass has been repartitioned."""
    for atom, entry in zip(topology.atoms(), psf.atom_list, strict=True):
        named = naming.guess_element(atom.name, atom.residue.name, len(atom.residue))
        exact = atom.element and abs(atom.element.mass - entry.mass) < 0.02 * unit.dalton
        if not exact or (named and named.symbol in "HCNO" and atom.element.atomic_number <= 8):
            atom.element = named


def read_charmm_parameters(psf: InputFile, inputs: Inputs) -> app.CharmmParameterSet:
    files = inputs.of(Kind.CHARMM_RTF, Kind.CHARMM_PARAMETERS, Kind.CHARMM_STREAM)
    # Later files override earlier ones. CHARMM-GUI gives the choice and the order in toppar.str.
    listing = inputs.take_named("toppar.str", beside=psf)
    if listing and listing not in files:
        words = [PurePosixPath(word).name for word in re.sub("!.*", "", listing.text()).split()]
        named = [file for word in words for file in files if PurePosixPath(file.name).name == word]
        files = named or files
    if not any(file.kind is not Kind.CHARMM_RTF for file in files):
        raise InputError(
            f"{psf.name} comes without CHARMM parameters. Add its .prm, .rtf and .str files, or leave the "
            "PSF out to have the structure parameterised with system.forcefield."
        )
    inputs.used.update(files)
    parameters = app.CharmmParameterSet()
    readers = {
        Kind.CHARMM_RTF: parameters.readTopologyFile,
        Kind.CHARMM_PARAMETERS: parameters.readParameterFile,
        Kind.CHARMM_STREAM: parameters.readStreamFile,
    }
    for file in files:
        with file.reading():
            readers[file.kind](file.path)
    return parameters
