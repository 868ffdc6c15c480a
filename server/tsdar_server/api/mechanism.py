"""What changes between a state and its transition state."""

from fastapi import APIRouter, Response

from tsdar.mechanism import Mechanism, MechanismSpec
from tsdar.mechanism_csv import as_csv
from tsdar.schemas import Id
from tsdar_server import campaigns, mechanisms
from tsdar_server.api.dependencies import FoundCampaign, Reading, Running, changing

router = APIRouter(prefix="/campaigns/{campaign_id}", tags=["mechanism"])


@router.get("/mechanism")
def get_mechanism(campaign: FoundCampaign, session: Reading) -> Mechanism:
    """It is computed as a campaign finishes, and on request."""
    return mechanisms.mechanism(session, campaign)


@router.get("/mechanism.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def get_mechanism_as_csv(campaign: FoundCampaign, session: Reading) -> Response:
    """The same numbers, one to a row."""
    headers = {"Content-Disposition": 'attachment; filename="mechanism.csv"'}
    return Response(as_csv(mechanisms.mechanism(session, campaign)), media_type="text/csv", headers=headers)


@router.post("/mechanism", status_code=202)
def compute_mechanism(campaign_id: Id, controller: Running, body: MechanismSpec | None = None) -> Mechanism:
    """Compute it from the frames so far. A body replaces the campaign's `[mechanism]` table."""
    with changing(controller) as session:
        campaign = campaigns.find(session, campaign_id)
        mechanisms.request(session, campaign, body)
        return mechanisms.mechanism(session, campaign)
