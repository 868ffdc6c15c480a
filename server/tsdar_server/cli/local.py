"""A private service for one command: start it, follow a campaign to its end, and write the results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from tsdar.client import Client, ServiceError
from tsdar.results import Results
from tsdar.schemas import Campaign
from tsdar.units import format_time
from tsdar_server.cli.display import progress_display
from tsdar_server.cli.signals import pause, stop_on_signals
from tsdar_server.service import Service, running_service
from tsdar_server.settings import Settings, new_token


@contextmanager
def private_service(out: Path, workers: int | None, on_stop: str) -> Iterator[tuple[Service, Client]]:
    settings = Settings(
        data=out, database_url=None, token=new_token(), host="127.0.0.1", port=0, workers=workers
    )
    stop_on_signals()
    try:
        with running_service(settings) as service, Client(service.url, service.token, pause) as client:
            yield service, client
    except KeyboardInterrupt:
        print(on_stop, file=sys.stderr)
        raise typer.Exit(1) from None
    except (ServiceError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


def follow(client: Client, campaign_id: str) -> None:
    def show_or_give_up(campaign: Campaign) -> None:
        show(campaign)
        if campaign.stalled:
            raise ServiceError(
                f"{campaign.stalled} What was stored is kept: mend that, and run the same command."
            )

    with progress_display() as show:
        client.wait(campaign_id, show_or_give_up)


def write_results(client: Client, campaign_id: str, out: Path) -> None:
    print(_summary(client.export(campaign_id, out)))
    print(f"Results: {out / 'results.json'}\nReport:  {out / 'report.html'}")


def _summary(results: Results) -> str:
    states = len(results.states)
    found = {0: "too little data to find states", 1: "one state, no barrier crossed yet"}.get(
        states, f"{states} states"
    )
    lines = [f"{format_time(results.simulated_ps)} in {results.frames:,} frames: {found}."]
    for barrier in results.transition_states:
        first, second = barrier.between
        lines.append(
            f"Transition state between {first} and {second}: {len(barrier.frames)} frames, not verified."
        )
    return "\n".join(lines)
