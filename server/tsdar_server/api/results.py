"""What a campaign has found so far."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from tsdar.results import Results
from tsdar_server.api.dependencies import FoundCampaign, Reading
from tsdar_server.errors import NotFound
from tsdar_server.loop import rounds
from tsdar_server.report import report
from tsdar_server.results import results

router = APIRouter(prefix="/campaigns/{campaign_id}", tags=["results"])


@router.get("/results")
def get_results(campaign: FoundCampaign, session: Reading) -> Results:
    return results(session, campaign)


@router.get("/report", response_class=HTMLResponse)
def get_report(campaign: FoundCampaign, session: Reading) -> str:
    return report(session, campaign)


@router.get("/model", response_class=Response)
def get_model(campaign: FoundCampaign, session: Reading) -> Response:
    """The latest model, with its feature definition, for `tsdar.TrainedModel.load`."""
    last = rounds.latest(session, campaign, finished=True)
    if not (model := last and rounds.saved_model(session, campaign, last.number)):
        raise NotFound("The campaign has no model yet.")
    headers = {"Content-Disposition": 'attachment; filename="model.safetensors"'}
    return Response(model, media_type="application/octet-stream", headers=headers)
