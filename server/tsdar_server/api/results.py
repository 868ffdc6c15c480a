"""What a campaign has found so far."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from tsdar.results import Results
from tsdar.schemas import Page
from tsdar.surfaces import Coordinate, Surface
from tsdar_server.api.dependencies import FoundCampaign, Reading
from tsdar_server.errors import Conflict, NotFound
from tsdar_server.landscape import landscape
from tsdar_server.loop import rounds
from tsdar_server.report import report
from tsdar_server.results import results

router = APIRouter(prefix="/campaigns/{campaign_id}", tags=["results"])

CoordinateName = Annotated[
    str | None, Query(max_length=300, description="From `/coordinates`. By default, the first two.")
]


@router.get("/results")
def get_results(campaign: FoundCampaign, session: Reading) -> Results:
    return results(session, campaign)


@router.get("/report", response_class=HTMLResponse)
def get_report(campaign: FoundCampaign, session: Reading) -> str:
    return report(session, campaign)


@router.get("/coordinates")
def list_coordinates(campaign: FoundCampaign, session: Reading) -> Page[Coordinate]:
    """What a free-energy surface can be drawn on. Empty before the first round."""
    visited = landscape(session, campaign)
    return Page(items=visited.atlas.coordinates if visited else [])


@router.get("/surface")
def get_surface(
    campaign: FoundCampaign,
    session: Reading,
    x: CoordinateName = None,
    y: CoordinateName = None,
    bins: Annotated[int | None, Query(ge=2, le=200, description="Along each axis.")] = None,
) -> Surface:
    """The reweighted free energy on two coordinates. 409 where the frames have no Boltzmann weights."""
    if visited := landscape(session, campaign):
        axes = [
            usual if name is None else visited.atlas.find(name)
            for name, usual in zip((x, y), visited.atlas.coordinates, strict=False)
        ]
        if found := visited.surface(axes[0], axes[1], bins):
            return found
    raise Conflict(
        "The campaign's frames have no Boltzmann weights, and a raw histogram is not a free energy. "
        "The notes in its results say what is missing."
    )


@router.get("/model", response_class=Response)
def get_model(campaign: FoundCampaign, session: Reading) -> Response:
    """The latest model, with its feature definition, for `tsdar.TrainedModel.load`."""
    last = rounds.latest(session, campaign, finished=True)
    if not (model := last and rounds.saved_model(session, campaign, last.number)):
        raise NotFound("The campaign has no model yet.")
    headers = {"Content-Disposition": 'attachment; filename="model.safetensors"'}
    return Response(model, media_type="application/octet-stream", headers=headers)
