"""A private service for one command: start it, follow a campaign to its end, and write the results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from tsdar.client import Client, ServiceError
from tsdar.schemas import Campaign
from tsdar.summary import summary
from tsdar_server.cli.display import progress_display
from tsdar_server.cli.faults import faults_reported
from tsdar_server.cli.remote_output import exported
from tsdar_server.cli.signals import pause, stop_on_signals
from tsdar_server.data_folder import token_file
from tsdar_server.service import Service, running_service
from tsdar_server.settings import Settings


@contextmanager
def private_service(
    out: Path, workers: int | None, on_stop: str, preload: tuple[str, ...] = ()
) -> Iterator[tuple[Service, Client]]:
    stop_on_signals()
    try:
        with (
            faults_reported(),
            running_service(Settings.private(out, workers), preload=preload) as service,
            token_file(out, service.token) as token_path,
            Client(service.url, service.token, sleep=pause, patience_s=0) as client,
        ):
            print(f"Dashboard: {service.url}/  (sign in with the token in {token_path})", flush=True)
            yield service, client
    except KeyboardInterrupt:
        print(on_stop, file=sys.stderr)
        raise typer.Exit(1) from None


def follow(client: Client, campaign_id: str) -> None:
    def show_or_give_up(campaign: Campaign) -> None:
        show(campaign)
        if campaign.stalled:
            raise ServiceError(
                f"{campaign.stalled} What was stored is kept: mend that, and run the same command."
            )

    with progress_display() as show:
        while client.wait(campaign_id, show_or_give_up).status == "paused":  # from the dashboard
            pause(1)


def write_results(client: Client, campaign_id: str, out: Path) -> None:
    print(summary(client.export(campaign_id, out)))
    exported(out)
