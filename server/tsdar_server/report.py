"""report.html: the campaign's views in one file, which opens offline."""

from sqlalchemy.orm import Session

from tsdar.errors import InputError
from tsdar_server.db.tables import CampaignRow
from tsdar_server.views import assets
from tsdar_server.views.campaign import campaign_view
from tsdar_server.views.molecule import structures
from tsdar_server.views.templates import render

MAX_BYTES = 14_500_000


def report(session: Session, campaign: CampaignRow) -> str:
    view = campaign_view(session, campaign)
    body = render("campaign/all.html", view=view, live=False)
    scripts = [*assets.VIEW_SCRIPTS, "report.js", *(["plotly.js"] if view.results.rounds else [])]
    libraries = [*scripts, "viewer.js"] if view.molecule and view.picks else scripts
    carried = None
    if "viewer.js" in libraries:
        room = MAX_BYTES - sum(len(part.encode()) for part in (body, *map(assets.text, libraries)))
        try:
            carried = structures(session, campaign, [(pick.segment, pick.frame) for pick in view.picks], room)
        except InputError as error:  # a trajectory that was read in place has gone
            carried = {"error": str(error)}
    policy = assets.offline_policy(libraries)
    return render("report.html", view=view, body=body, scripts=scripts, structures=carried, policy=policy)
