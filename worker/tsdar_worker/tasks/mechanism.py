"""Measure the interactions in frames of each state and transition state, and compare them."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import openmm

from tsdar.errors import InputError
from tsdar.estimates import Ensemble
from tsdar.mechanism import Mechanism, MechanismSpec, Side
from tsdar.routes import Energies, Interactions, compare_stages
from tsdar.stages import barriers, stages, thinned
from tsdar_worker import xtc
from tsdar_worker.in_place import FileInPlace
from tsdar_worker.interaction_energy import InteractionEnergy, why_no_energy
from tsdar_worker.interactions import Interface
from tsdar_worker.mechanism_order import Explained, MechanismOrder
from tsdar_worker.molecules import Molecules, solute_topology
from tsdar_worker.prepared import PreparedSystem, Topology
from tsdar_worker.sides import Atoms, choose_sides

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

ENERGY_PAIRS = 3 * 10**9  # over all frames: about half a minute
FEWEST_ENERGY_FRAMES = 10  # of each stage
ATOMS_PER_CHUNK = 10**6

# Its row in the ensemble, the solute's positions, and the box.
Frame = tuple[int, np.ndarray, np.ndarray | None]


def run(job: "Job", packed_order: bytes) -> Explained:
    order = MechanismOrder.unpack(packed_order)
    system = job.system(order.system_id) if order.system_id else None
    return Explained(basis=order.basis, mechanism=explain(order, system, job.pulse))


def explain(order: MechanismOrder, system: PreparedSystem | None, pulse: Callable[[], None]) -> Mechanism:
    settings, ensemble = order.basis.settings, order.ensemble
    empty = Mechanism(status="ready", round=order.basis.round, settings=settings)
    if ensemble is None or not len(ensemble.ids):
        return empty.model_copy(
            update={"notes": ["There are no frames of a transition state to compare yet."]}
        )
    if system is None:
        found, sides, notes = Interactions(), None, ["There are no molecules, so only features are compared."]
    else:
        first, second = choose_sides(system.topology, settings)
        sides = tuple(Side(description=side.description, atoms=len(side.rows)) for side in (first, second))
        frames = _frames(order, ensemble, system.topology)
        found, notes = _measure(system, first, second, settings, ensemble, frames, pulse)
    routes, caveats = compare_stages(ensemble, order.features, found)
    if routes and not order.screened:
        caveats.append(
            "A transition state's averages are over the frames whose OOD score passes the threshold. That band is "
            "wider than the reported frames, and shots did not choose it."
        )
    for i, j in sorted(set(order.reported) - set(barriers(ensemble))):
        caveats.append(
            f"TS {i}-{j} is left out: none of its frames is in the sample that averages are taken over."
        )
    return empty.model_copy(update={"sides": sides, "routes": routes, "notes": caveats + notes})


def _measure(
    system: PreparedSystem,
    first: Atoms,
    second: Atoms,
    settings: MechanismSpec,
    ensemble: Ensemble,
    frames: Iterator[Frame],
    pulse: Callable[[], None],
) -> tuple[Interactions, list[str]]:
    molecules = Molecules(solute_topology(system.topology))
    interface = Interface(molecules, first.rows, second.rows, settings.contact_cutoff)
    notes = [f"Two residues are in contact where heavy atoms are within {interface.contact_nm:g} nm."]
    if not interface.has_donors:
        notes.append(
            "There are no hydrogen bonds: the selections have no hydrogen on a nitrogen or an oxygen."
        )
    energy, for_energy, note = _plan_energy(system, first, second, ensemble)
    wanted = set(map(tuple, for_energy.ids.tolist()))

    bonds, contacts, energies = {}, {}, {}
    for row, xyz, box in frames:
        if box is not None:
            molecules.make_whole(xyz[None], box[None])
            molecules.gather_solute(xyz[None], box[None])
        bonds[row], contacts[row] = interface.hydrogen_bonds(xyz, box), interface.contacts(xyz, box)
        if energy and tuple(ensemble.ids[row].tolist()) in wanted:
            energies[row] = energy(xyz[np.searchsorted(system.topology.solute, energy.atoms)])
        pulse()

    def in_order(by_row: dict[int, np.ndarray]) -> list[np.ndarray]:
        return [by_row[row] for row in sorted(by_row)]

    found = Interactions(
        hydrogen_bonds=interface.table(in_order(bonds)) if interface.has_donors else None,
        contacts=interface.table(in_order(contacts)),
        energies=Energies(for_energy, np.array(in_order(energies))) if energy else None,
    )
    return found, [*notes, note]


def _plan_energy(
    system: PreparedSystem, first: Atoms, second: Atoms, ensemble: Ensemble
) -> tuple[InteractionEnergy | None, Ensemble, str]:
    """How to compute it, the frames that it can be afforded for, and a note on either."""

    def none(reason: str) -> tuple[None, Ensemble, str]:
        return None, ensemble, f"There is no interaction energy: {reason}."

    if system.system_xml is None:
        return none(
            "only a topology was read, without a force field. Submit the system with its parameters, and import "
            "the trajectories into a campaign on it"
        )
    forces = openmm.XmlSerializer.deserialize(system.system_xml)
    if reason := why_no_energy(forces):
        return none(reason)
    sizes = [len(rows) for rows in stages(ensemble).values()]
    energy = InteractionEnergy(forces, *(system.topology.solute[side.rows] for side in (first, second)))
    affordable = ENERGY_PAIRS // max(1, energy.cost * len(sizes))
    if affordable < FEWEST_ENERGY_FRAMES:
        return none(
            "the selections have too many pairs of atoms. Name smaller ones, such as those at the interface"
        )
    note = "The interaction energy is direct: no solvent screens it, and it is not a free energy."
    if affordable < max(sizes):
        note += f" It is averaged over up to {affordable} frames of each stage."
    return energy, thinned(ensemble, affordable), note


def _frames(order: MechanismOrder, ensemble: Ensemble, topology: Topology) -> Iterator[Frame]:
    stored = [(row, data) for row, data in enumerate(order.solutes) if data]
    at_once = max(1, ATOMS_PER_CHUNK // len(topology.solute))
    for start in range(0, len(stored), at_once):
        rows, parts = zip(*stored[start : start + at_once], strict=True)
        xyz, boxes = xtc.decode(b"".join(parts))
        for index, row in enumerate(rows):
            # An import without a box may lie among frames that have one.
            yield row, xyz[index], boxes[index] if boxes is not None and boxes[index].any() else None
    for source in order.files:
        yield from _frames_in_place(source, order, ensemble, topology)


def _frames_in_place(
    source: FileInPlace, order: MechanismOrder, ensemble: Ensemble, topology: Topology
) -> Iterator[Frame]:
    assert order.features is not None
    changed = InputError(f"{source.name} has changed since it was analysed. Run tsdar analyze again.")
    features_of = order.features.kernel()
    with source.open(topology) as trajectory:
        for row in np.flatnonzero(ensemble.ids[:, 0] == source.segment).tolist():
            if (frame := int(ensemble.ids[row, 1])) >= trajectory.frames:
                raise changed
            xyz, box = trajectory.frame(frame)
            solute = xyz[topology.solute] if trajectory.whole else xyz
            features = features_of(solute[None], None if box is None else box[None])[0]
            if not np.allclose(features, ensemble.features[row], atol=0.01):
                raise changed
            yield row, solute, box
