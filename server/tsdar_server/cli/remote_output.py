"""What the remote commands print: JSON for programs, or a few lines for people. Progress goes to stderr."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel

    from tsdar.client import Client
    from tsdar.mechanism import Average, Mechanism
    from tsdar.results import Estimate
    from tsdar.schemas import Campaign, Seed
    from tsdar.shot_schemas import Shots
    from tsdar.steering_spec import Marks

PAIRS_SHOWN = FEATURES_SHOWN = 3


def document(answer: "BaseModel") -> None:
    print(answer.model_dump_json(indent=2))


def page(items: Sequence["BaseModel"]) -> None:
    print(json.dumps({"items": [item.model_dump(mode="json") for item in items], "next": None}, indent=2))


def exported(out: Path) -> None:
    print(f"Results: {out / 'results.json'}\nReport:  {out / 'report.html'}")


def follow(client: "Client", campaign_id: str) -> "Campaign":
    from tsdar_server.cli.display import progress_display

    with redirect_stdout(sys.stderr), progress_display() as show:
        return client.wait(campaign_id, show)


def campaign(found: "Campaign", as_json: bool) -> None:
    from tsdar_server.cli.display import progress_line

    if as_json:
        return document(found)
    _say(f"{found.id}  {found.name}")
    _say(progress_line(found))
    if found.error:
        for line in f"Error: {found.error}".splitlines():
            _say(line)
    elif found.status == "finished":
        _say(f"Reason: {found.stop_reason}")


def campaigns(found: list["Campaign"], as_json: bool) -> None:
    from tsdar_server.cli.display import progress_line

    if as_json:
        return page(found)
    rows = [(each.id, each.name, progress_line(each)) for each in found]
    table(("id", "name", "progress"), rows, "There are no campaigns.")


def seeds(found: list["Seed"], as_json: bool) -> None:
    if as_json:
        return page(found)
    rows = [(seed.segment, seed.frame, f"{seed.ood_score:.3f}", seed.state, seed.reason) for seed in found]
    table(
        ("segment", "frame", "OOD", "state", "reason"), rows, "There are no seeds yet: no round has finished."
    )


def marks(found: "Marks", as_json: bool) -> None:
    if as_json:
        return document(found)
    rows: list[tuple[object, ...]] = [("pinned", pin.segment, pin.frame) for pin in found.pins]
    rows += [("banned", ban.segment, "all" if ban.frame is None else ban.frame) for ban in found.bans]
    table(("", "segment", "frame"), rows, "Nothing is pinned or banned.")


def shots(found: "Shots", as_json: bool) -> None:
    if as_json:
        return document(found)
    for state, arrivals in enumerate(found.arrivals):
        _say(f"Reached state {state}: {arrivals}")
    if found.committor and found.between:
        verdict = "verified" if found.verified else "not verified"
        _say(
            "Committor from state {} to {}: {}, {}".format(*found.between, _written(found.committor), verdict)
        )
    if found.pending:
        _say("More shots will run when the campaign does.")


def mechanism(found: "Mechanism", as_json: bool) -> None:
    if as_json:
        return document(found)
    if found.sides:
        _say("Between {} and {}. Intervals are 95%.".format(*(side.description for side in found.sides)))
    for route in found.routes:
        for step in route.steps:
            _say(f"{step.start} to {step.end}")
            for kind, changes in (("hydrogen bonds", step.hydrogen_bonds), ("contacts", step.contacts)):
                if changes:
                    _say(f"  {kind}: {_written(changes.broken)} broken, {_written(changes.formed)} formed")
                    for pair in changes.pairs[:PAIRS_SHOWN]:
                        _say(f"    {pair.first} – {pair.second}: {pair.before:.2f} to {pair.after:.2f}")
            if step.energy_kj_mol:
                _say(f"  change in interaction energy: {_written(step.energy_kj_mol)} kJ/mol")
        _say(f"What marks {route.stages[1].name}")
        for feature in route.features[:FEATURES_SHOWN]:
            values = ", ".join(f"{average.value:.3g}" for average in feature.averages)
            _say(f"  {feature.name}: {values} {feature.unit}")
    for note in found.notes:
        _say(f"- {note}")


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str) -> None:
    if not rows:
        return print(if_empty)
    cells = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        _say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)))


def _written(average: "Average | Estimate") -> str:
    interval = "" if average.low is None else f" ({average.low:.2f} to {average.high:.2f})"
    return f"{average.value:.2f}{interval}"


def _say(line: str) -> None:
    """Names come from other people's files, and must not steer this terminal."""
    print("".join(character if character.isprintable() else " " for character in line).rstrip())
