"""Everything that is shown of one campaign."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from tsdar.mechanism import Mechanism
from tsdar.mechanism_csv import as_csv
from tsdar.results import Results, TransitionState
from tsdar_server import systems
from tsdar_server.db.tables import CampaignRow
from tsdar_server.landscape import landscape
from tsdar_server.loop.rounds import findings as findings_of
from tsdar_server.mechanisms import mechanism
from tsdar_server.results import results
from tsdar_server.views import checks, embedding, history
from tsdar_server.views.answer import Answer, answer
from tsdar_server.views.figure import Figure
from tsdar_server.views.history import estimates_so_far
from tsdar_server.views.maps import Maps, maps
from tsdar_server.views.mechanism import route_figures
from tsdar_server.views.network import network
from tsdar_server.views.picks import Pick, picks
from tsdar_server.views.points import points


@dataclass(frozen=True)
class CampaignView:
    id: str
    results: Results
    error: str | None
    molecule: bool
    picks: list[Pick]
    maps: Maps | None
    model_figures: list[Figure]
    history_figures: list[Figure]
    mechanism: Mechanism

    @property
    def answer(self) -> Answer:
        return answer(self.results)

    @property
    def network(self) -> Figure:
        return network(self.results, self.picks)

    @property
    def markov_figures(self) -> list[Figure]:
        if not (model := self.results.markov_model):
            return []
        return [checks.implied_timescales(model), *checks.chapman_kolmogorov(self.results, model)]

    @property
    def route_figures(self) -> list[list[Figure]]:
        return [route_figures(route) for route in self.mechanism.routes]

    @property
    def mechanism_csv_url(self) -> str:
        return f"data:text/csv;base64,{base64.b64encode(as_csv(self.mechanism)).decode()}"

    def barrier_figures(self, barrier: TransitionState) -> list[Figure]:
        figures = [checks.committors(self.results, barrier)] if any(barrier.committor_histogram) else []
        profiles = [each for each in self.results.profiles if set(each.between) == set(barrier.between)]
        return figures + [checks.profile(self.results, each) for each in profiles]

    def transition_picks(self, number: int) -> list[int]:
        """The picks of a transition state's frames, best first."""
        return [
            row for row, pick in enumerate(self.picks) if (pick.kind, pick.group) == ("transition", number)
        ]


def campaign_view(session: Session, campaign: CampaignRow, coordinates: Sequence[str] = ()) -> CampaignView:
    """Every part is bounded, so that this takes no longer for a larger campaign."""
    found = results(session, campaign)
    picked = picks(session, campaign, found)
    rounds = history.shown_rounds(session, campaign, found.rounds)
    drawn, model_figures = None, []
    if visited := landscape(session, campaign):
        shown = points(session, campaign, visited, picked)
        drawn = maps(visited, shown, found, list(coordinates))
        model = visited.frontier.model
        if shown.scores and model and model.n_states == len(found.states):  # or a round has just ended
            model_figures.append(embedding.embedding(shown, shown.scores, model.centres))
    if rounds and (findings := findings_of(rounds[-1])).vamp2_curve:
        model_figures.append(embedding.training(findings))
    return CampaignView(
        id=campaign.id,
        results=found,
        error=campaign.error,
        molecule=systems.molecular_id(campaign.system) is not None,
        picks=picked,
        maps=drawn,
        model_figures=model_figures,
        history_figures=history.discovery(campaign, rounds)
        + history.convergence(found, estimates_so_far(session, campaign)),
        mechanism=mechanism(session, campaign),
    )
