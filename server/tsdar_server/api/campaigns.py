"""Start, steer and watch campaigns."""

import asyncio
from collections.abc import AsyncIterable, Callable

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import select

from tsdar.schemas import Campaign, CampaignChange, Id, NewCampaign, Page, Round, Segment
from tsdar_server import campaigns, progress, systems
from tsdar_server.api.dependencies import FoundCampaign, Index, Paging, Reading, Running, changing
from tsdar_server.api.guard import bearer_token
from tsdar_server.api.retries import Once
from tsdar_server.controller import Controller
from tsdar_server.db.tables import CampaignRow, RoundRow, SegmentRow
from tsdar_server.errors import NotFound

EVENT_INTERVAL_S = 1.0

router = APIRouter(prefix="/campaigns", tags=["campaigns"])


@router.post("", status_code=201)
def start_campaign(body: NewCampaign, controller: Running, once: Once) -> Campaign:
    with controller.database.read() as session:
        systems.check_features(session, systems.find(session, body.system_id), body.model.features)
    with changing(controller) as session:
        campaign = campaigns.start(session, systems.find(session, body.system_id), body)
        return once.remember(session, progress.describe_campaign(session, campaign, controller))


@router.get("")
def list_campaigns(controller: Running, session: Reading, paging: Paging) -> Page[Campaign]:
    def describe(campaign: CampaignRow) -> Campaign:
        return progress.describe_campaign(session, campaign, controller)

    return paging.page(session, select(CampaignRow), CampaignRow.id, describe)


@router.get("/{campaign_id}")
def get_campaign(campaign: FoundCampaign, controller: Running, session: Reading) -> Campaign:
    return progress.describe_campaign(session, campaign, controller)


@router.patch("/{campaign_id}")
def change_campaign(campaign_id: Id, body: CampaignChange, controller: Running) -> Campaign:
    """A larger budget extends a campaign. A new [model] table analyses its stored frames again."""
    if body.model:
        with controller.database.read() as session:
            systems.check_features(session, campaigns.find(session, campaign_id).system, body.model.features)
    return _apply(controller, campaign_id, lambda campaign: campaigns.change(campaign, body))


@router.post("/{campaign_id}/pause")
def pause_campaign(campaign_id: Id, controller: Running) -> Campaign:
    return _apply(controller, campaign_id, campaigns.pause)


@router.post("/{campaign_id}/resume")
def resume_campaign(campaign_id: Id, controller: Running) -> Campaign:
    return _apply(controller, campaign_id, campaigns.resume)


@router.post("/{campaign_id}/cancel")
def cancel_campaign(campaign_id: Id, controller: Running) -> Campaign:
    return _apply(controller, campaign_id, campaigns.cancel)


@router.delete("/{campaign_id}", status_code=204)
def delete_campaign(campaign_id: Id, controller: Running) -> None:
    with changing(controller) as session:
        campaigns.remove(session, campaigns.find(session, campaign_id))


@router.get("/{campaign_id}/rounds")
def list_rounds(campaign: FoundCampaign, session: Reading, paging: Paging) -> Page[Round]:
    query = campaigns.finished_rounds(campaign)
    return paging.page(session, query, RoundRow.number, lambda row: progress.describe_round(campaign, row))


@router.get("/{campaign_id}/rounds/{number}")
def get_round(campaign: FoundCampaign, number: Index, session: Reading) -> Round:
    if (row := session.scalar(campaigns.finished_rounds(campaign).filter_by(number=number))) is None:
        raise NotFound(f"The campaign has no finished round {number}.")
    return progress.describe_round(campaign, row)


@router.get("/{campaign_id}/segments")
def list_segments(campaign: FoundCampaign, session: Reading, paging: Paging) -> Page[Segment]:
    query = select(SegmentRow).filter_by(campaign_id=campaign.id)
    return paging.page(session, query, SegmentRow.number, progress.describe_segment)


@router.get("/{campaign_id}/events", response_class=EventSourceResponse)
async def watch_campaign(
    found: FoundCampaign, controller: Running, request: Request
) -> AsyncIterable[ServerSentEvent]:
    """A `round` event for each round, past ones included, and `progress` each second until the campaign stops."""

    def news(after_round: int) -> tuple[list[Round], Campaign | None]:
        with controller.database.read() as session:
            if (campaign := session.get(CampaignRow, found.id)) is None:
                return [], None
            later = campaigns.finished_rounds(campaign).where(RoundRow.number > after_round)
            rows = session.scalars(later.order_by(RoundRow.number))
            rounds = [progress.describe_round(campaign, row) for row in rows]
            return rounds, progress.describe_campaign(session, campaign, controller)

    seen, token = 0, bearer_token(request.headers)
    while request.app.state.tokens.remembered(token):  # revoking a token ends its streams
        rounds, campaign = await run_in_threadpool(news, seen)
        for finished in rounds:
            seen = finished.number
            yield ServerSentEvent(event="round", data=finished)
        if campaign is not None:
            yield ServerSentEvent(event="progress", data=campaign)
        if campaign is None or campaign.status != "running":
            return
        for _ in range(5):
            await asyncio.sleep(EVENT_INTERVAL_S / 5)
            if request.app.state.closing:
                return


def _apply(controller: Controller, campaign_id: str, change: Callable[[CampaignRow], None]) -> Campaign:
    with changing(controller) as session:
        change(campaign := campaigns.find(session, campaign_id))
        return progress.describe_campaign(session, campaign, controller)
