"""Pin and ban seeds in a running campaign."""

from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy.orm import Session

from tsdar.errors import InputError
from tsdar.pieces import Piece
from tsdar.schemas import Id
from tsdar.steering_spec import MAX_MARKS, Ban, Marks, Pin, SteeringStatus
from tsdar_server import campaigns, frames
from tsdar_server.api.dependencies import FoundCampaign, Index, Reading, Running, changing
from tsdar_server.db import pieces
from tsdar_server.db.tables import CampaignRow
from tsdar_server.errors import Conflict
from tsdar_server.loop import rounds, steering

router = APIRouter(prefix="/campaigns/{campaign_id}", tags=["steering"])

Frame = Annotated[int | None, Query(ge=0, le=10**12, description="Leave it out for all of the segment's.")]


@router.get("/steering")
def get_steering(campaign: FoundCampaign, session: Reading) -> SteeringStatus:
    """The named states that have been found, the pairs being refined, and the pins and bans."""
    return _status(session, campaign)


@router.post("/pins")
def pin_seed(campaign_id: Id, pin: Pin, controller: Running) -> SteeringStatus:
    """Pinned frames share a quarter of the seeds, until they are unpinned. Pinning lifts the frame's own ban."""
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        frames.require_atoms(campaign)
        frames.finished_segment(session, campaign, pin.segment, pin.frame)
        piece = Piece.unpack(pieces.holding(session, campaign.id, pin.segment, pin.frame).features)
        if not piece.whole[pin.frame - piece.first_frame]:
            raise Conflict("That frame was stored without its solvent or its box, so it cannot be a seed.")
        before = steering.marks(session, campaign)
        pins = [*(other for other in before.pins if other != pin), pin]
        return _change(session, campaign, pins, [ban for ban in before.bans if dict(ban) != dict(pin)])


@router.post("/bans")
def ban_seed(campaign_id: Id, ban: Ban, controller: Running) -> SteeringStatus:
    """No new segment starts from this frame, or from this segment. Banning removes the pins that it covers."""
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        frames.finished_segment(session, campaign, ban.segment, ban.frame or 0)
        before = steering.marks(session, campaign)
        pins = [pin for pin in before.pins if not _covers(ban, pin)]
        return _change(session, campaign, pins, [*(other for other in before.bans if other != ban), ban])


@router.delete("/pins/{segment}")
def unpin_seed(campaign_id: Id, segment: Index, controller: Running, frame: Frame = None) -> SteeringStatus:
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        before, lifted = steering.marks(session, campaign), Ban(segment=segment, frame=frame)
        return _change(
            session, campaign, [pin for pin in before.pins if not _covers(lifted, pin)], before.bans
        )


@router.delete("/bans/{segment}")
def lift_ban(campaign_id: Id, segment: Index, controller: Running, frame: Frame = None) -> SteeringStatus:
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        before, lifted = steering.marks(session, campaign), Ban(segment=segment, frame=frame)
        return _change(
            session, campaign, before.pins, [ban for ban in before.bans if not _covers(lifted, ban)]
        )


def _covers(wider: Ban, mark: Pin | Ban) -> bool:
    return wider.segment == mark.segment and wider.frame in (None, mark.frame)


def _change(session: Session, campaign: CampaignRow, pins: list[Pin], bans: list[Ban]) -> SteeringStatus:
    if max(len(pins), len(bans)) > MAX_MARKS:
        raise InputError(
            f"A campaign can have {MAX_MARKS:,} pins and as many bans. Use steering.bounds for a region."
        )
    steering.keep_marks(session, campaign, Marks(pins=pins, bans=bans))
    return _status(session, campaign)


def _status(session: Session, campaign: CampaignRow) -> SteeringStatus:
    latest = rounds.latest(session, campaign, finished=True)
    focus = steering.focus(session, campaign, latest.number if latest else 0)
    states = {
        name: [state for state, its in focus.names.items() if its == name]
        for name in campaigns.spec_of(campaign).steering.states
    }
    return SteeringStatus(states=states, pairs=focus.pairs, **dict(steering.marks(session, campaign)))
