"""The mechanism as one table, with a row for each number."""

import csv
import io
from collections.abc import Iterator

from tsdar.mechanism import Average, Mechanism, Route, Stage

COLUMNS = ("route", "stage", "quantity", "subject", "unit", "value", "low", "high", "weighting")
_FORMULA_STARTS = ("=", "+", "-", "@")

_Row = tuple[list[Stage], str, str, str, Average | None]  # the stages behind it, quantity, subject, unit


def as_csv(mechanism: Mechanism) -> bytes:
    """UTF-8 with a byte-order mark, without which Excel guesses another encoding."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for route in mechanism.routes:
        for stages, quantity, subject, unit, average in _rows(route):
            if average is not None:
                numbers = (average.value, average.low, average.high)
                writer.writerow(
                    [
                        f"{route.stages[0].name} to {route.stages[2].name}",
                        " to ".join(stage.name for stage in stages) if len(stages) < 3 else stages[1].name,
                        quantity,
                        _inert(subject),
                        unit,
                        *("" if number is None else f"{number:.7g}" for number in numbers),
                        "reweighted" if all(stage.weighted for stage in stages) else "unweighted",
                    ]
                )
    return text.getvalue().encode("utf-8-sig")


def _inert(text: str) -> str:
    """Names come from users' files, and a spreadsheet would run one that looks like a formula."""
    text = text.replace(";", " ")  # where the list separator is a semicolon, one would start a new cell
    text = " ".join(text.split())
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _rows(route: Route) -> Iterator[_Row]:
    for stage in route.stages:
        yield [stage], "frames", "", "", Average(value=stage.frames)
        yield [stage], "lineages", "", "", Average(value=stage.lineages)
        yield [stage], "hydrogen bonds", "", "", stage.hydrogen_bonds
        yield [stage], "contacts", "", "", stage.contacts
        yield [stage], "interaction energy", "", "kJ/mol", stage.energy_kj_mol
        yield [stage], "Coulomb energy", "", "kJ/mol", stage.coulomb_kj_mol
        yield [stage], "van der Waals energy", "", "kJ/mol", stage.van_der_waals_kj_mol
    for index, step in enumerate(route.steps):
        ends = list(route.stages[index : index + 2])
        yield ends, "change in interaction energy", "", "kJ/mol", step.energy_kj_mol
        for kind, changes in (("hydrogen bonds", step.hydrogen_bonds), ("contacts", step.contacts)):
            if changes:
                yield ends, f"{kind} broken", "", "", changes.broken
                yield ends, f"{kind} formed", "", "", changes.formed
                yield ends, f"change in {kind}", "", "", changes.net
                for pair in changes.pairs:
                    yield (
                        ends,
                        f"change in {kind} of a pair",
                        f"{pair.first} – {pair.second}",
                        "",
                        pair.change,
                    )
    for feature in route.features:
        for stage, average in zip(route.stages, feature.averages, strict=True):
            yield [stage], "feature", feature.name, feature.unit, average
        yield list(route.stages), "separation", feature.name, "standard deviations", feature.separation
