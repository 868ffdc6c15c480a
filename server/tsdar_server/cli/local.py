"""A private service for one command: start it, follow a campaign to its end, and write the results."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from tsdar.client import Client, ServiceError
from tsdar.results import Results
from tsdar.units import format_time
from tsdar_server.cli.display import progress_display
from tsdar_server.service import Service, running_service
from tsdar_server.settings import Settings, new_token


@contextmanager
def private_service(out: Path, workers: int | None) -> Iterator[tuple[Service, Client]]:
    settings = Settings(
        data=out, database_url=None, token=new_token(), host="127.0.0.1", port=0, workers=workers
    )
    stop_on_signals()
    try:
        with running_service(settings) as service, Client(service.url, service.token) as client:
            yield service, client
    except KeyboardInterrupt:
        print("Stopped. Every finished segment is kept: run the same command to resume.", file=sys.stderr)
        raise typer.Exit(1) from None
    except ServiceError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


def stop_on_signals() -> None:
    """The first Ctrl-C or SIGTERM stops in order. A second ends the process at once, which is safe too."""

    def stop(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def follow(client: Client, campaign_id: str) -> None:
    with progress_display() as show:
        client.wait(campaign_id, show)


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
