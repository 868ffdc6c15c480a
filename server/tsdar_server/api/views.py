"""What the dashboard shows: parts of pages, which it fetches with the reader's token."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from tsdar.schemas import Id
from tsdar_server import campaigns, frames, progress
from tsdar_server.api.dependencies import FoundCampaign, Index, Reading, Running
from tsdar_server.api.workers import slots_of
from tsdar_server.loop import rounds
from tsdar_server.mechanisms import mechanism
from tsdar_server.views import assets, live
from tsdar_server.views.campaign import campaign_view
from tsdar_server.views.figure import Json
from tsdar_server.views.molecule import structures
from tsdar_server.views.submission import Submission, SubmissionForm, read_form
from tsdar_server.views.templates import render

router = APIRouter(prefix="/views", include_in_schema=False)

ROOM_FOR_ONE_STRUCTURE = 4 * 2**20


def _part(
    request: Request, template: str, headers: dict[str, str] | None = None, **values: object
) -> HTMLResponse:
    text = render(template, may_write=request.state.caller.role != "read", **values)
    policies = {"Content-Security-Policy": assets.LIVE_POLICY, "Cache-Control": "no-store"}
    return HTMLResponse(text, headers=policies | (headers or {}))


def _standing(campaign: FoundCampaign, session: Reading) -> dict[str, str]:
    """Headers that tell the page when its views are old. They are read first, so are never newer than the body."""
    last = rounds.latest(session, campaign, finished=True)
    return {
        "Campaign-Version": f"{campaign.status} {last and last.number} {mechanism(session, campaign).status}",
        "Campaign-Progress": str(campaigns.totals(campaign)["simulated_ps"]),
    }


Standing = Annotated[dict[str, str], Depends(_standing)]


@router.get("/service")
def show_service(
    request: Request, controller: Running, session: Reading, before: Id | None = None
) -> HTMLResponse:
    rows, older = live.newest_campaigns(session, before)
    return _part(
        request,
        "live/service.html",
        campaigns=[progress.describe_campaign(session, row, controller) for row in rows],
        older=older,
        slots=slots_of(controller),
        failed_systems=live.failed_systems(session),
    )


@router.get("/campaigns/{campaign_id}/status")
def show_status(
    request: Request, campaign: FoundCampaign, controller: Running, session: Reading, standing: Standing
) -> HTMLResponse:
    return _part(
        request,
        "live/status.html",
        standing,
        campaign=progress.describe_campaign(session, campaign, controller),
        failures=live.failures(session, campaign),
    )


@router.get("/campaigns/{campaign_id}")
def show_campaign(
    request: Request,
    campaign: FoundCampaign,
    session: Reading,
    standing: Standing,
    coordinate: Annotated[list[str], Query(max_length=2, default_factory=list)],
) -> HTMLResponse:
    view = campaign_view(session, campaign, coordinate)
    return _part(request, "campaign/all.html", standing, view=view, live=True)


@router.get("/campaigns/{campaign_id}/structures/{segment}/{frame}/on/{other_segment}/{other_frame}")
def show_structure(
    campaign: FoundCampaign,
    segment: Index,
    frame: Index,
    other_segment: Index,
    other_frame: Index,
    session: Reading,
) -> Json:
    """A frame for the viewer, superposed on another."""
    wanted = [(other_segment, other_frame), (segment, frame)]
    for each in wanted:
        frames.finished_segment(session, campaign, *each)
    return structures(session, campaign, wanted, ROOM_FOR_ONE_STRUCTURE)


@router.post("/submission")
def read_submission(form: SubmissionForm) -> Submission:
    """The form as the two requests that start a campaign. Its faults are found before any file is sent."""
    return read_form(form)
