"""Discovery and convergence, round by round."""

from itertools import takewhile

from sqlalchemy.orm import Session

from tsdar.conclusions import ROUNDS_TO_SETTLE
from tsdar.estimates import Estimates
from tsdar.results import Results
from tsdar.schemas import Round
from tsdar_server import campaigns, conclusions, progress
from tsdar_server.db.tables import CampaignRow, RoundRow
from tsdar_server.loop.rounds import findings as findings_of
from tsdar_server.views.figure import TRANSITION, Figure, axis, colour, line, with_intervals
from tsdar_server.views.wording import state_name, time_unit

MOST_ROUNDS = 60


def shown_rounds(session: Session, campaign: CampaignRow, last: int) -> list[RoundRow]:
    """Finished rounds, evenly spaced back from the last."""
    numbers = range(last, 0, -(last // MOST_ROUNDS + 1))
    query = campaigns.finished_rounds(campaign).where(RoundRow.number.in_(numbers))
    return list(session.scalars(query.order_by(RoundRow.number)))


def estimates_so_far(session: Session, campaign: CampaignRow) -> list[tuple[float, Estimates]]:
    """The estimates for today's states as they stood, by simulated time, from the method that gives them now."""
    concluded = conclusions.of(session, campaign)
    if concluded.survey and concluded.by_walkers:
        return concluded.survey.history
    query = campaigns.finished_rounds(campaign).filter_by(model_version=campaign.model_version)
    query = query.order_by(RoundRow.number.desc())
    found = [(row.simulated_ps, findings_of(row)) for row in session.scalars(query.limit(ROUNDS_TO_SETTLE))]
    alike = takewhile(lambda each: len(each[1].states) == len(concluded.findings.states), found)
    return [(time_ps, findings.estimates) for time_ps, findings in alike if findings.estimates][::-1]


def discovery(campaign: CampaignRow, rows: list[RoundRow]) -> list[Figure]:
    if len(rows) < 2:
        return []
    rounds: list[Round] = [progress.describe_round(campaign, row) for row in rows]
    unit, size = time_unit(rounds[-1].simulated_ps)
    times = [each.simulated_ps / size for each in rounds]
    named = {"text": [f"round {each.number}" for each in rounds], "hoverinfo": "text+y"}
    steps = {"line": {"shape": "hv"}, **named}
    states = [each.n_states or 0 for each in rounds]
    barriers = [len(each.transition_states) for each in rounds]
    spent = axis(f"Dynamics analysed ({unit})", rangemode="tozero")
    found = Figure(
        "Discovery",
        "Each point is a round. The counts should have stopped changing well before the end.",
        [
            line(times, states, "states", colour(0), **steps),
            line(times, barriers, "transition states", TRANSITION, **steps),
        ],
        {"xaxis": spent, "yaxis": axis("Found", rangemode="tozero", dtick=max(states + barriers) // 8 + 1)},
    )
    scored = Figure(
        "Held-out VAMP-2",
        "It nears the number of states when every one of them is long-lived.",
        [line(times, [each.vamp2 for each in rounds], "VAMP-2", colour(0), **named)],
        {"xaxis": spent, "yaxis": axis("VAMP-2 score")},
    )
    return [found, scored] if any(each.vamp2 for each in rounds) else [found]


def convergence(results: Results, history: list[tuple[float, Estimates]]) -> list[Figure]:
    """`history` is the estimates for today's states, each after so many picoseconds."""
    if len(history) < 2:
        return []
    unit, size = time_unit(history[-1][0])
    times = [time / size for time, _ in history]
    spent = axis(f"Dynamics spent ({unit})", rangemode="tozero")
    caption = "With 95% intervals, which should narrow around a steady value."
    figures = []

    shares = [dict(enumerate(estimates.populations)) for _, estimates in history]
    if any(any(each.values()) for each in shares):
        traces = [
            with_intervals(
                times, [each.get(state) for each in shares], state_name(results, state), colour(state), 100
            )
            for state in range(len(results.states))
        ]
        layout = {"xaxis": spent, "yaxis": axis("Population (%)", type="log")}
        figures.append(Figure("Convergence of the populations", caption, traces, layout))

    passages = [{(p.source, p.target): p.mfpt_ps for p in each.passages if p.mfpt_ps} for _, each in history]
    if steps := sorted({step for each in passages for step in each}):
        unit, size = time_unit(min(time.value for each in passages for time in each.values()))
        traces = [
            with_intervals(
                times, [each.get(step) for each in passages], "{} → {}".format(*step), colour(n), 1 / size
            )
            for n, step in enumerate(steps)
        ]
        layout = {"xaxis": spent, "yaxis": axis(f"Mean first-passage time ({unit})", type="log")}
        figures.append(Figure("Convergence of the passage times", caption, traces, layout))
    return figures
