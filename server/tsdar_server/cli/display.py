"""Live progress: one line that changes on a terminal, and a line every few seconds in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tsdar.schemas import Campaign
from tsdar.units import counted, format_time
from tsdar_server.views.wording import speed

LOG_INTERVAL_S = 10


@contextmanager
def progress_display() -> Iterator[Callable[[Campaign], None]]:
    console = Console(markup=False, highlight=False, emoji=False)
    shown_notes: set[str] = set()
    logged: tuple[object, float] = (None, 0.0)

    def show(campaign: Campaign) -> None:
        nonlocal logged
        for note in campaign.notes:
            if note not in shown_notes:
                shown_notes.add(note)
                console.print(f"- {note}", soft_wrap=True)
        milestone = (campaign.stage, campaign.rounds)
        if console.is_terminal:
            live.update(Text(progress_line(campaign)), refresh=True)
        elif milestone != logged[0] or time.monotonic() > logged[1] + LOG_INTERVAL_S:
            logged = (milestone, time.monotonic())
            console.print(progress_line(campaign), soft_wrap=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield show


def progress_line(campaign: Campaign) -> str:
    parts: list[str] = [campaign.stage or campaign.status]
    if campaign.frames:
        budget = f" of {format_time(campaign.budget_ps)}" if campaign.budget_ps else ""
        spent = campaign.simulated_ps - (campaign.imported_ps if campaign.budget_ps else 0)
        parts += [f"round {campaign.rounds}", format_time(spent) + budget]
    if campaign.ns_per_day:
        parts.append(f"{speed(campaign.ns_per_day)} ns/day")
    if campaign.n_states:
        parts.append(counted(campaign.n_states, "state"))
    if campaign.failed_segments:
        parts.append(counted(campaign.failed_segments, "failed segment"))
    if campaign.seconds_left:
        parts.append(f"{timedelta(seconds=round(min(campaign.seconds_left, 1e12)))} left")
    if trouble := campaign.stalled or campaign.delayed:
        parts.append(trouble)
    return " | ".join(parts)
