"""OpenMM's own System, State and Integrator files."""

import numpy as np
import openmm
from openmm import app, unit

from tsdar.errors import InputError
from tsdar.units import PRESSURE, RATE, TEMPERATURE, TIME
from tsdar_worker.systems import boxes, environment
from tsdar_worker.systems.assembled import Assembled
from tsdar_worker.systems.coordinates import RESTARTS, STRUCTURES, Structure, read_structures
from tsdar_worker.systems.inputs import InputFile, Inputs, Kind
from tsdar_worker.systems.limits import check_atom_count
from tsdar_worker.systems.masses import topology_from_masses
from tsdar_worker.systems.parameterised import BUILDING_SETTINGS
from tsdar_worker.systems.report import Report
from tsdar_worker.systems.safe_xml import parse_xml, safe_system_xml
from tsdar_worker.systems.solute import is_water
from tsdar_worker.systems.starts import distinct, fitted_to, prefer_states
from tsdar_worker.systems.topologies import TOPOLOGIES, read_topology_file

_FIXED_BY_A_SYSTEM = ("implicit_model", "ionic_strength", "switch_distance", "constraints")


def load_serialized(file: InputFile, inputs: Inputs, report: Report) -> Assembled:
    report.refuse_settings(BUILDING_SETTINGS + _FIXED_BY_A_SYSTEM, f"{file.name} is simulated as it is")
    with file.reading():
        check_atom_count(file.text().count("<Particle mass="), file.name)
        system = openmm.XmlSerializer.deserialize(safe_system_xml(file))
        if not isinstance(system, openmm.System) or not system.getNumParticles():
            raise ValueError("it holds no particles")
        check_atom_count(system.getNumParticles(), file.name)
    found = read_structures(inputs.take(*RESTARTS, *STRUCTURES), report)
    if not found:
        raise InputError(f"{file.name} comes without coordinates. Add a PDB or mmCIF file, or a State.")
    topology = _topology(file, system, found, inputs, report)
    starts = distinct(prefer_states(fitted_to(topology, file.name, found, report), report), report)
    _record_treatment(file, system, topology, starts, report)
    _read_thermodynamics(file, system, report)
    _apply_state_parameters(system, starts[0].file, report)
    return Assembled(file.name, topology, system, starts)


def _topology(
    file: InputFile, system: openmm.System, found: list[Structure], inputs: Inputs, report: Report
) -> app.Topology:
    count = system.getNumParticles()
    for structure in found:
        if structure.topology is not None and len(structure.positions) == count:
            structure.topology = structure.bonded_topology()
            return structure.topology
    if other := inputs.take_one("topology", *TOPOLOGIES):
        topology = read_topology_file(other, inputs, report).topology
        if topology.getNumAtoms() != count:
            raise InputError(
                f"{other.name} has {topology.getNumAtoms():,} atoms, but {file.name} has {count:,}. The "
                "atom counts must match: give the files of one system."
            )
        report.note(f"{other.name} only names the atoms; the parameters are those of {file.name}.")
        return topology
    report.note(
        f"No file names the atoms of {file.name}, so elements were guessed from masses, and each molecule "
        "is one residue. Add a PDB file to have residues, and features such as backbone dihedrals."
    )
    with file.reading():
        return topology_from_masses(system)


def _record_treatment(
    file: InputFile, system: openmm.System, topology: app.Topology, starts: list[Structure], report: Report
) -> None:
    forces = system.getForces()
    periodic = system.usesPeriodicBoundaryConditions()
    cutoffs = [
        force.getCutoffDistance().value_in_unit(unit.nanometer)
        for force in forces
        if hasattr(force, "getNonbondedMethod") and force.getNonbondedMethod() != 0
    ]
    cutoff = round(max(cutoffs), 9) if cutoffs else None
    if periodic:
        _choose_boxes(file, system, starts, report)
        environment.assign_boxes(topology, starts, report)
        environment.check_box(cutoff or 0, starts, f"Use a larger box, or a shorter cutoff in {file.name}.")
    else:
        report.refuse_settings(["box"], f"{file.name} is not periodic")
        for start in starts:
            start.box = None
    born = (openmm.GBSAOBCForce, openmm.CustomGBForce, openmm.AmoebaGeneralizedKirkwoodForce)
    wet = any(map(is_water, topology.residues())) or environment.is_solvated(topology, starts[0].box)
    solvent = "implicit" if any(isinstance(force, born) for force in forces) else "vacuum"
    solvent = "explicit" if periodic and wet and solvent == "vacuum" else solvent
    # Only in vacuum is periodicity a choice; implicit solvent in a box is the System's own affair.
    facts = {"solvent": solvent, "cutoff": cutoff, "periodic": None if solvent == "implicit" else periodic}
    differing = [key for key in report.settings.given(*facts) if getattr(report.settings, key) != facts[key]]
    reach = f"a {cutoff:g} nm cutoff" if cutoff else "no cutoff"
    description = f"{file.name} is simulated as it is (solvent: {solvent}, with {reach})"
    report.refuse_settings(differing, description)
    report.record(**facts)
    report.note(f"{description}.")


def _choose_boxes(file: InputFile, system: openmm.System, starts: list[Structure], report: Report) -> None:
    """A structure's box goes with its coordinates, unless it is the System's, rounded, or a crystal cell."""
    own = boxes.reduced([boxes.in_nm(vector) for vector in system.getDefaultPeriodicBoxVectors()])
    for start in starts:
        if own is None or (start.file.kind in RESTARTS and start.box is not None):
            continue
        unrelated = start.box is None or not 0.7 < boxes.volume(start.box) / boxes.volume(own) < 1.4
        if unrelated or np.abs(start.box - own).max() < 0.001:
            start.box = own
        else:
            report.note(f"The box of {start.name} differs from that of {file.name}, and was preferred.")


def _read_thermodynamics(file: InputFile, system: openmm.System, report: Report) -> None:
    report.dynamics["ensemble"] = "NVT"
    for index in reversed(range(system.getNumForces())):
        force = system.getForce(index)
        if hasattr(force, "getDefaultTemperature"):
            kelvin = force.getDefaultTemperature().value_in_unit(unit.kelvin)
            report.dynamics["temperature"] = TEMPERATURE.write(kelvin)
        if hasattr(force, "getDefaultPressure") and force.getFrequency() > 0:
            bar = np.mean(force.getDefaultPressure().value_in_unit(unit.bar))
            report.dynamics |= {"ensemble": "NPT", "pressure": PRESSURE.write(float(bar))}
        if isinstance(force, openmm.AndersenThermostat):
            system.removeForce(index)
            report.note(
                f"Removed the Andersen thermostat of {file.name}, since Langevin dynamics has its own."
            )


def _state_parameters(file: InputFile) -> dict[str, float]:
    parameters = parse_xml(file).find("Parameters") if file.kind is Kind.STATE else None
    with file.reading():
        return {} if parameters is None else {name: float(value) for name, value in parameters.items()}


def _apply_state_parameters(system: openmm.System, file: InputFile, report: Report) -> None:
    """Global parameters, such as the strength of a restraint, stay as they were when the State was saved."""
    saved = _state_parameters(file)
    for force in system.getForces():
        for index in range(force.getNumGlobalParameters() if hasattr(force, "getNumGlobalParameters") else 0):
            name, default = force.getGlobalParameterName(index), force.getGlobalParameterDefaultValue(index)
            if saved.get(name, default) != default:
                force.setGlobalParameterDefaultValue(index, saved[name])
                report.note(f"The parameter {name} is {saved[name]:g}, as in {file.name}.")


def read_dynamics(inputs: Inputs, start: Structure, report: Report) -> None:
    """Take over the conditions of an Integrator, and of a barostat that a State remembers."""
    saved = _state_parameters(start.file)
    if "MonteCarloTemperature" in saved:
        report.dynamics["temperature"] = TEMPERATURE.write(saved["MonteCarloTemperature"])
    if (
        "MonteCarloPressure" in saved
        and report.settings.periodic
        and report.dynamics.get("ensemble") != "NVT"
    ):
        report.dynamics |= {"ensemble": "NPT", "pressure": PRESSURE.write(saved["MonteCarloPressure"])}
    if file := inputs.take_one("integrator", Kind.INTEGRATOR):
        integrator = parse_xml(file)
        keys = (
            ("stepSize", "timestep", TIME),
            ("temperature", "temperature", TEMPERATURE),
            ("friction", "friction", RATE),
        )
        with file.reading():
            for attribute, key, dimension in keys:
                holder = next((element for element in integrator.iter() if attribute in element.attrib), None)
                if holder is not None and 0 < (value := float(holder.attrib[attribute])) < np.inf:
                    report.dynamics[key] = dimension.write(value)
        report.note(
            f"Only the time step, temperature and friction of {file.name} are read, not its algorithm."
        )
