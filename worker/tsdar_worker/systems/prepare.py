"""The two ways in: a system to simulate, or only a topology for trajectories that already exist."""

from pathlib import Path

import numpy as np

from tsdar.errors import InputError
from tsdar.system_spec import SystemSpec
from tsdar_worker.prepared import PreparedSystem, Topology
from tsdar_worker.systems.assembled import finish, make_whole
from tsdar_worker.systems.bonds import join_fragments
from tsdar_worker.systems.building import build_system
from tsdar_worker.systems.coordinates import RESTARTS, STRUCTURES, read_structures
from tsdar_worker.systems.inputs import Inputs, Kind, names_of, open_inputs, refusing
from tsdar_worker.systems.parameterised import load_parameterised
from tsdar_worker.systems.report import Report
from tsdar_worker.systems.serialized import load_serialized, read_dynamics
from tsdar_worker.systems.solute import solute_atoms
from tsdar_worker.systems.starts import fitted_to
from tsdar_worker.systems.topologies import TOPOLOGIES, read_topology_file


def prepare_system(folder: Path, spec: SystemSpec) -> PreparedSystem:
    """Build the system that the files below `folder` describe, or raise an InputError that says why not."""
    report = Report(spec)
    with open_inputs(folder) as inputs:
        if file := inputs.take_one("OpenMM System", Kind.SYSTEM):
            assembled = load_serialized(file, inputs, report)
        elif file := inputs.take_one("topology", *TOPOLOGIES):
            assembled = load_parameterised(file, inputs, report)
        elif tops := [file for file in inputs.of(Kind.GROMACS_ITP) if ".top" in file.name[-7:].lower()]:
            raise InputError(f"{names_of(tops)} has no [ molecules ] section. Check that it is complete.")
        elif inputs.of(*STRUCTURES):
            assembled = build_system(inputs, report)
        else:
            raise _nothing_found(inputs)
        read_dynamics(inputs, assembled.starts[0], report)
        _note_unused(inputs, report)
        with refusing(f"OpenMM cannot simulate {assembled.source}", "Correct the file, or export it again."):
            return finish(assembled, report)


def read_topology(folder: Path) -> PreparedSystem:
    """The atoms of the files below `folder`, with none added or dropped, and at most one structure."""
    report = Report(SystemSpec(max_models=1))
    with open_inputs(folder) as inputs:
        # A GROMACS topology seldom comes with its force field, and a structure names the same atoms.
        kinds = (Kind.PRMTOP, Kind.PSF) if inputs.of(*STRUCTURES) else TOPOLOGIES
        file = inputs.take_one("topology", *kinds)
        found = read_structures(inputs.take(*STRUCTURES, *RESTARTS), report)
        if file:
            topology, source = read_topology_file(file, inputs, report).topology, file.name
        elif found and found[0].topology is not None:
            topology, source = found[0].bonded_topology(), found[0].name
            if other := next((s for s in found if len(s.positions) != topology.getNumAtoms()), None):
                raise InputError(
                    f"{source} has {topology.getNumAtoms():,} atoms and {other.name} has "
                    f"{len(other.positions):,}. Give only the one that matches the trajectories."
                )
        else:
            raise _nothing_found(inputs)
        starts = fitted_to(topology, source, found, report)[:1]
        _note_unused(inputs, report)
    sites = [atom for atom in topology.atoms() if atom.element is None]
    join_fragments(topology, [(next(site.residue.atoms()).index, site.index) for site in sites])
    for start in starts:
        make_whole(topology, start, report)
    return PreparedSystem(
        topology=Topology.from_openmm(topology, solute_atoms(topology)),
        system_xml=None,
        positions=np.array([start.positions for start in starts]).reshape(-1, topology.getNumAtoms(), 3),
        boxes=np.array([starts[0].box]) if starts and starts[0].box is not None else None,
        settings=SystemSpec(),
        notes=report.notes,
        ignored_files=report.ignored_files,
    )


def _nothing_found(inputs: Inputs) -> InputError:
    found = "; ".join(
        f"{file.name} is {'of no known format' if file.kind is Kind.OTHER else file.kind.value}"
        for file in inputs.files[:12]
    )
    return InputError(
        f"No file says what the atoms are: {found or 'there are no files'}. Give a PDB, mmCIF or GRO file, "
        "an Amber, GROMACS or CHARMM topology, or an OpenMM System, as UTF-8 text or gzip."
    )


def _note_unused(inputs: Inputs, report: Report) -> None:
    if unused := inputs.unused():
        report.ignored_files += [file.name for file in unused]
        report.note(f"Not used: {names_of(unused)}.")
