"""The few facts about a prepared system that a campaign's defaults depend on."""

from tsdar.plan import SystemTraits
from tsdar.spec import DynamicsSpec
from tsdar_worker.prepared import PreparedSystem


def traits_of(prepared: PreparedSystem) -> SystemTraits:
    return SystemTraits(
        atoms=len(prepared.topology.atoms),
        solute_atoms=len(prepared.topology.solute),
        starting_structures=len(prepared.positions),
        periodic=prepared.boxes is not None,
        can_simulate=prepared.system_xml is not None,
        settings=prepared.settings,
        dynamics=DynamicsSpec.read(prepared.dynamics),
        notes=prepared.notes,
        ignored_files=prepared.ignored_files,
    )
