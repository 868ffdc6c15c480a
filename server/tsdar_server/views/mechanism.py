"""The mechanism of one route, as in the paper's Fig. 5."""

from tsdar.mechanism import Changes, Route
from tsdar_server.views.figure import Figure, axis, colour, with_intervals


def route_figures(route: Route) -> list[Figure]:
    averaged = "Reweighted" if all(stage.weighted for stage in route.stages) else "Unweighted"
    caption = f"{averaged} averages. Whiskers are 95% intervals."
    steps = [f"{step.start} →<br>{step.end}" for step in route.steps]
    figures = []
    for title, changes in (
        ("Hydrogen bonds", [step.hydrogen_bonds for step in route.steps]),
        ("Contacts", [step.contacts for step in route.steps]),
    ):
        if any(each and (each.broken.value or each.formed.value) for each in changes):
            figures.append(_broken_and_formed(title, caption, steps, changes))
    if any(stage.energy_kj_mol for stage in route.stages):
        names = [stage.name for stage in route.stages]
        parts = {
            "total": "energy_kj_mol",
            "Coulomb": "coulomb_kj_mol",
            "van der Waals": "van_der_waals_kj_mol",
        }
        traces = [
            with_intervals(names, [getattr(stage, field) for stage in route.stages], part, colour(index))
            for index, (part, field) in enumerate(parts.items())
        ]
        layout = {"xaxis": axis("", showgrid=False), "yaxis": axis("Interaction energy (kJ/mol)")}
        figures.append(Figure("Interaction energy", caption, traces, layout))
    return figures


def _broken_and_formed(title: str, caption: str, steps: list[str], changes: list[Changes | None]) -> Figure:
    traces = [
        with_intervals(steps, [getattr(each, kind, None) for each in changes], kind, shade, type="bar")
        for kind, shade in (("broken", colour(1)), ("formed", colour(0)))
    ]
    for trace in traces:
        del trace["mode"]
    return Figure(
        title,
        caption,
        traces,
        {"xaxis": axis("", showgrid=False), "yaxis": axis("Mean number", rangemode="tozero")},
    )
