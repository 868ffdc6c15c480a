"""Refuse a [mechanism] table that does not suit the system, before anything is spent."""

from sqlalchemy.orm import object_session

from tsdar.errors import InputError
from tsdar.mechanism import MechanismSpec
from tsdar_server import systems
from tsdar_server.db.tables import CampaignRow


def of(campaign: CampaignRow) -> MechanismSpec:
    return MechanismSpec.read(campaign.spec.get("mechanism", {}))


def check(campaign: CampaignRow) -> None:
    """A system that is still being prepared has no atoms to check against yet."""
    if (settings := of(campaign)) == MechanismSpec():
        return
    if (system_id := systems.molecular_id(campaign.system)) is None:
        raise InputError("This campaign has no molecules to select from. Leave the mechanism's settings out.")
    if campaign.system and campaign.system.status == "ready" and (session := object_session(campaign.system)):
        from tsdar_worker.sides import choose_sides

        try:
            choose_sides(systems.topology(session, system_id), settings)
        except InputError as error:
            raise InputError(f"mechanism: {error}") from None
