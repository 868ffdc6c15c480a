"""The operator's commands. No secret is an option, since a process list shows those."""

from pathlib import Path
from typing import Annotated

import typer

from tsdar_server.cli.options import Workers

commands = typer.Typer()

Data = Annotated[Path | None, typer.Option(metavar="DIR", help="The database's folder. Default: tsdar-data.")]
Secrets = Annotated[Path | None, typer.Option(metavar="FILE", help="A file that `tsdar secrets` wrote.")]
Campaigns = Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this one. Can be repeated.")]
Device = Annotated[
    str | None, typer.Option(metavar="auto|gpu|cpu", help="Default: auto, a GPU if there is one.")
]


def _address(explanation: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="HOST[:PORT]", help=explanation)


@commands.command()
def serve(
    data: Data = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(metavar="N", min=0, max=65535, help="Default: 8000.")] = None,
    workers: Workers = None,
    device: Device = None,
    scheduler: Annotated[str | None, _address("Use this scheduler's slots, and start none here.")] = None,
    controller: Annotated[
        str | None, _address("Where its workers reach this. Default: 127.0.0.1:8785.")
    ] = None,
    secrets: Secrets = None,
) -> None:
    """Run the service. Its token comes from TSDAR_TOKEN, or is generated and shown."""
    options = dict(locals())
    from tsdar_server.cli.serve import serve_forever

    serve_forever(options)


@commands.command()
def scheduler(
    listen: Annotated[
        str | None, _address("This machine, as workers know it. Default: 127.0.0.1:8786.")
    ] = None,
    secrets: Secrets = None,
) -> None:
    """Run a cluster's Dask scheduler."""
    from tsdar_server.cli.nodes import schedule_forever

    schedule_forever({"scheduler": listen, "secrets": secrets})


@commands.command()
def worker(
    scheduler: Annotated[str | None, _address("Default: 127.0.0.1:8786.")] = None,
    controller: Annotated[str | None, _address("Default: port 8785 of the scheduler's host.")] = None,
    slots: Workers = None,
    device: Device = None,
    patience: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="End after this long without a cluster. Default: never."),
    ] = None,
    secrets: Secrets = None,
) -> None:
    """Lend this machine's GPUs or cores to a cluster, until SIGTERM or Ctrl-C."""
    options = dict(locals())
    from tsdar_server.cli.nodes import work_forever

    work_forever(options)


@commands.command()
def ping(role: Annotated[str, typer.Argument(metavar="scheduler|worker")], secrets: Secrets = None) -> None:
    """A health check: does the scheduler answer, or has a slot of this machine joined? Status 1 if not."""
    from tsdar_server.cli.nodes import check_health

    check_health(role, {"secrets": secrets})


@commands.command()
def secrets(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Make a cluster's tokens, password and certificate: .env for its head, and worker.env for other nodes."""
    from tsdar_server.cli.secrets import make_secrets

    make_secrets(folder)


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    campaign: Campaigns = None,
    data: Data = None,
    secrets: Secrets = None,
) -> None:
    """Copy the database to a new file. The service can go on running."""
    from tsdar_server.cli.backup import back_up

    back_up(file, campaign or (), {"data": data, "secrets": secrets})


@commands.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A backup, or the folder of a run.")],
    campaign: Campaigns = None,
    data: Data = None,
    secrets: Secrets = None,
) -> None:
    """Add a backup's campaigns to the database. It also moves a run from SQLite to PostgreSQL."""
    from tsdar_server.cli.backup import restore

    restore(source, campaign or (), {"data": data, "secrets": secrets})
