"""A campaign's mechanism: when it is computed, from which frames, and where it is kept."""

from collections import defaultdict

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.estimates import Ensemble
from tsdar.mechanism import Mechanism, MechanismSpec
from tsdar.stages import stages, thinned
from tsdar_server import campaigns, conclusions, ensembles, frames, mechanism_settings, systems
from tsdar_server.db import blobs, pieces
from tsdar_server.db.tables import CampaignRow, TaskRow
from tsdar_server.loop import rounds
from tsdar_worker.in_place import FileInPlace
from tsdar_worker.mechanism_order import Basis, Explained, MechanismOrder
from tsdar_worker.messages import Failure

BLOB = "mechanism"
FEWEST_FRAMES, MOST_FRAMES = 30, 300  # of each state and transition state
ATOMS_IN_ALL_FRAMES = 10**7  # about 40 MB of XTC


def mechanism(session: Session, campaign: CampaignRow) -> Mechanism:
    stored = _stored(session, campaign)
    found = (
        stored.mechanism if stored else Mechanism(status="absent", settings=mechanism_settings.of(campaign))
    )
    now = _basis(session, campaign)
    if stored and (found.round, stored.basis.frames) != (now.round, now.frames) and found.routes:
        note = f"This is the mechanism as of round {found.round}. The campaign has moved on since."
        found = found.model_copy(update={"outdated": True, "notes": [note, *found.notes]})
    if _pending(session, campaign):
        return found.model_copy(update={"status": "pending", "error": None, "bad_input": False})
    return found


def request(session: Session, campaign: CampaignRow, settings: MechanismSpec | None) -> None:
    """Compute it from the frames so far. Any settings become the campaign's."""
    if settings is not None:
        campaign.spec = campaign.spec | {"mechanism": settings.model_dump(mode="json")}
        mechanism_settings.check(campaign)
    if task := _pending(session, campaign):
        if MechanismSpec.read(task.details) == mechanism_settings.of(campaign):
            return
        task.status = "cancelled"
    _queue(session, campaign)


def settled(session: Session, campaign: CampaignRow) -> bool:
    """Whether it has been computed, or has failed, for the campaign as it is. If not, it is under way."""
    if _pending(session, campaign):
        return False
    stored = _stored(session, campaign)
    if stored and stored.basis == _basis(session, campaign):
        return True
    _queue(session, campaign)
    return False


def order(session: Session, task: TaskRow, campaign: CampaignRow) -> MechanismOrder:
    system_id = systems.molecular_id(campaign.system)
    last = rounds.latest(session, campaign, finished=True)
    current = last and last.model_version == campaign.model_version  # or its features may be other ones
    if ensemble := ensembles.ensemble(session, campaign) if current else None:
        atoms = systems.traits(campaign.system).solute_atoms if system_id else 1
        affordable = ATOMS_IN_ALL_FRAMES // (atoms * max(1, len(stages(ensemble))))
        ensemble = thinned(ensemble, int(np.clip(affordable, FEWEST_FRAMES, MOST_FRAMES)))
    solutes, files = _coordinates(session, campaign, ensemble) if ensemble and system_id else ([], [])
    concluded = conclusions.of(session, campaign)
    return MechanismOrder(
        basis=_basis(session, campaign),
        system_id=system_id,
        features=campaigns.features_of(campaign),
        ensemble=ensemble,
        reported=[barrier.pair for barrier in concluded.barriers],
        screened=bool(concluded.by_walkers and concluded.survey and concluded.survey.weighed),
        solutes=solutes,
        files=files,
    )


def commit(session: Session, task: TaskRow, campaign: CampaignRow, result: bytes) -> None:
    _store(session, campaign, Explained.unpack(result))


def abandon(session: Session, task: TaskRow, campaign: CampaignRow, failure: Failure) -> None:
    """The campaign does not fail with it, and an earlier mechanism is kept."""
    stored, basis = _stored(session, campaign), _basis(session, campaign)
    earlier = stored.mechanism if stored else Mechanism(status="absent", settings=basis.settings)
    failed = earlier.model_copy(
        update={"status": "failed", "error": failure.message, "bad_input": failure.bad_input}
    )
    _store(session, campaign, Explained(basis=basis, mechanism=failed))


def _basis(session: Session, campaign: CampaignRow) -> Basis:
    last = rounds.latest(session, campaign, finished=True)
    return Basis(
        round=last.number if last else None,
        frames=campaign.frames + campaign.probe_frames,
        settings=mechanism_settings.of(campaign),
    )


def _pending(session: Session, campaign: CampaignRow) -> TaskRow | None:
    query = select(TaskRow).filter_by(
        campaign_id=campaign.id, position=None, kind="mechanism", status="pending"
    )
    return session.scalar(query)


def _queue(session: Session, campaign: CampaignRow) -> None:
    details = mechanism_settings.of(campaign).model_dump(mode="json")
    session.add(TaskRow(kind="mechanism", campaign=campaign, details=details))


def _stored(session: Session, campaign: CampaignRow) -> Explained | None:
    return Explained.unpack(packed) if (packed := blobs.find(session, campaign.id, BLOB)) else None


def _store(session: Session, campaign: CampaignRow, explained: Explained) -> None:
    blobs.replace(session, campaign.id, BLOB, explained.pack())


def _coordinates(
    session: Session, campaign: CampaignRow, ensemble: Ensemble
) -> tuple[list[bytes | None], list[FileInPlace]]:
    """Frames are cut from their pieces still compressed, and each piece is read once."""
    from tsdar_worker.xtc import frame_bounds

    rows_by_segment = defaultdict(list)
    for row, (segment, frame) in enumerate(ensemble.ids.tolist()):
        rows_by_segment[segment].append((frame, row))
    solutes: list[bytes | None] = [None] * len(ensemble.ids)
    files = []
    for segment, rows in rows_by_segment.items():
        first, bounds = 0, [0]
        for frame, row in sorted(rows):
            if frame - first >= len(bounds) - 1:
                first, _, data = pieces.solute_around(session, campaign.id, segment, frame)
                if data is None:
                    files.append(frames.file_in_place(session, campaign, segment))
                    break
                held, bounds = data, frame_bounds(data)
            solutes[row] = held[bounds[frame - first] : bounds[frame - first + 1]]
    return solutes, files
