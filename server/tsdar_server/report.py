"""report.html: one file, with its pictures inside, that opens offline."""

import base64
import io
from functools import cache
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from sqlalchemy import select
from sqlalchemy.orm import Session

from tsdar.findings import Analysis
from tsdar.units import format_time
from tsdar_server import progress
from tsdar_server.db.tables import CampaignRow, RoundRow
from tsdar_server.loop import rounds
from tsdar_server.results import results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_ROUNDS = 100


def report(session: Session, campaign: CampaignRow) -> str:
    finished = select(RoundRow).filter_by(campaign_id=campaign.id).where(RoundRow.finished_at.is_not(None))
    history = session.scalars(finished.order_by(RoundRow.number.desc()).limit(SHOWN_ROUNDS)).all()[::-1]
    return _template().render(
        results=results(session, campaign),
        rounds=[progress.describe_round(campaign, row) for row in history],
        pictures=_pictures(rounds.analysis(session, campaign, history[-1].number)) if history else {},
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("tsdar_server"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["time"] = format_time
    return environment.get_template("report.html")


def _pictures(analysis: Analysis) -> dict[str, str]:
    """Each picture as base64 PNG, under its caption."""
    from matplotlib.figure import Figure

    from tsdar.plots import plot_embedding, plot_ood

    overview, model = analysis.overview, analysis.frontier.model
    pictures = {}
    if overview.coordinates.shape[1] == 2:
        figure = Figure(figsize=(5.2, 4.2), layout="constrained")
        axes = plot_ood(overview.coordinates, overview.ood, ax=figure.add_subplot())
        axes.set_xlabel(overview.names[0], parse_math=False)
        axes.set_ylabel(overview.names[1], parse_math=False)
        caption = "Where the campaign has been. Rare frames are over-represented: this is not a free energy."
        pictures[caption] = _png(figure)
    if model and model.n_states > 1 and overview.embeddings is not None:
        figure = Figure(figsize=(5.2, 4.2), layout="constrained")
        axes = figure.add_subplot(projection="3d" if model.centres.shape[1] == 3 else None)
        plot_embedding(overview.embeddings, overview.ood, model.centres, ax=axes)
        pictures["The same frames as TS-DAR sees them. Transition states lie between the centres."] = _png(
            figure
        )
    return pictures


def _png(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()
