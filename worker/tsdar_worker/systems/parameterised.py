"""Amber, GROMACS and CHARMM systems, which bring their own parameters and are simulated as given."""

from openmm import app

from tsdar.errors import InputError
from tsdar_worker.systems import boxes, environment
from tsdar_worker.systems.assembled import Assembled
from tsdar_worker.systems.coordinates import RESTARTS, STRUCTURES, Structure, read_structures
from tsdar_worker.systems.inputs import InputFile, Inputs, Kind, refusing
from tsdar_worker.systems.report import Report
from tsdar_worker.systems.solute import is_water
from tsdar_worker.systems.starts import distinct, fitted_to
from tsdar_worker.systems.topologies import TopologyFile, read_charmm_parameters, read_topology_file

CHARMM36_REACH_NM = (1.2, 1.0)  # the cutoff, and where the switch begins
BUILDING_SETTINGS = (
    *("forcefield", "ph", "remove", "gaps", "replace_modified", "keep_water"),
    *("padding", "box_shape", "positive_ion"),
)


def load_parameterised(file: InputFile, inputs: Inputs, report: Report) -> Assembled:
    report.refuse_settings(BUILDING_SETTINGS, f"{file.name} already defines the atoms and their parameters")
    loaded = read_topology_file(file, inputs, report)
    topology, parser = loaded.topology, loaded.parser
    arguments = [read_charmm_parameters(file, inputs)] if file.kind is Kind.PSF else []
    found = read_structures(inputs.take(*RESTARTS, *STRUCTURES), report)
    if not found:
        raise InputError(
            f"{file.name} comes without coordinates that can be read. Add an Amber restart, or a GRO, "
            "CHARMM CRD, PDB or mmCIF file."
        )
    starts = distinct(fitted_to(topology, file.name, found, report), report)
    _find_box(parser.topology, starts, file, inputs, report)
    _choose_solvent(file, loaded, starts, report)
    if file.kind is Kind.PSF:
        _choose_charmm_cutoff(file, inputs, starts, report)
    options = environment.system_options(starts, report)
    if report.settings.implicit_model:
        options["implicitSolvent"] = environment.IMPLICIT_MODELS[report.settings.implicit_model]
    vectors = boxes.as_vectors(starts[0].box) if report.settings.periodic else None
    parser.topology.setPeriodicBoxVectors(vectors)
    if file.kind is Kind.PSF:
        parser.box_vectors = vectors
    with refusing(f"No system can be built from {file.name}", "Check that all its parameters are given."):
        system = parser.createSystem(*arguments, **options)
    return Assembled(file.name, topology, system, starts)


def _choose_charmm_cutoff(psf: InputFile, inputs: Inputs, starts: list[Structure], report: Report) -> None:
    spec, (cutoff, switch) = report.settings, CHARMM36_REACH_NM
    if not spec.periodic or spec.switch_distance:
        return
    usual = f"Lennard-Jones terms that fade from {switch} to {cutoff} nm"
    from_charmm_gui = inputs.take_named("toppar.str", beside=psf)
    if from_charmm_gui and spec.cutoff in (None, cutoff) and environment.have_room_for(cutoff, starts):
        report.record(cutoff=cutoff, switch_distance=switch)
        report.note(f"This is a CHARMM-GUI system, so it has CHARMM36's {usual}.")
    else:
        report.note(
            f"CHARMM36 is meant for {usual}. If this is that, set system.switch_distance and system.cutoff."
        )


def _find_box(
    topology: app.Topology, starts: list[Structure], file: InputFile, inputs: Inputs, report: Report
) -> None:
    """Where the coordinates have no box, look in the topology and in the files that hold only a box."""
    if report.settings.box or any(start.box is not None for start in starts):
        return
    offered = {other.name: boxes.read_box(other) for other in inputs.take(Kind.BOX)}
    offered[file.name] = boxes.reduced(topology.getPeriodicBoxVectors())
    found = {name: box for name, box in offered.items() if box is not None}
    for name, box in found.items():
        if starts[0].box is None:
            report.note(f"The box comes from {name}.")
            for start in starts:
                start.box = box
        elif abs(box - starts[0].box).max() > 0.001:
            raise InputError(f"{' and '.join(found)} give different boxes. Keep one, or set system.box.")


def _choose_solvent(file: InputFile, loaded: TopologyFile, starts: list[Structure], report: Report) -> None:
    spec, topology = report.settings, loaded.topology
    known = (boxes.from_settings(spec), *(start.box for start in starts))
    box = next((box for box in known if box is not None), None)
    liquid = environment.is_solvated(topology, box)
    solvated = liquid or (box is not None and any(map(is_water, topology.residues())))
    # An Amber topology carries the radii for implicit solvent; the others are silent about it.
    implicit = spec.implicit_model or (file.kind is Kind.PRMTOP and not spec.periodic and not spec.box)
    explicit = solvated and not spec.implicit_model
    solvent = report.setting("solvent", "explicit" if explicit else "implicit" if implicit else "vacuum")
    if solvent == "explicit" and not solvated:
        raise InputError(
            f"{file.name} has no solvent, and none can be added to a parameterised system. Solvate it "
            'first, set system.solvent to "implicit" or "vacuum", or give only a PDB file.'
        )
    if liquid and (solvent == "implicit" or (solvent == "vacuum" and box is not None)):
        raise InputError(
            f"{file.name} holds explicit solvent, which cannot be taken out of a parameterised system. "
            "Leave system.solvent and system.implicit_model out, or give a topology without the solvent."
        )
    if solvent == "implicit":
        if file.kind is Kind.GROMACS_TOP:
            raise InputError(
                f"{file.name} is a GROMACS topology, for which OpenMM has no implicit solvent. Set "
                'system.solvent = "vacuum", or give only the structure.'
            )
        radii = (
            "".join(loaded.parser._prmtop._raw_data.get("RADIUS_SET", [])) if file.kind is Kind.PRMTOP else ""
        )
        report.setting("implicit_model", "gbn2" if "mbondi3" in radii else "obc2")
    elif solvent == "explicit":
        report.refuse_settings(["ionic_strength"], f"{file.name} already holds its solvent and ions")
    if spec.solvent is None and not solvated:
        report.note(f"{file.name} has no solvent, so {solvent} was assumed; system.solvent changes that.")
    environment.choose_periodicity(topology, starts, report)
