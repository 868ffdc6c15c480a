"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

SystemInputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="A campaign file, or the system's files, or their folder."),
]
Budget = Annotated[str | None, typer.Option(metavar="TIME", help="Dynamics to spend, such as 50ns.")]
RandomSeed = Annotated[int | None, typer.Option(metavar="N", help="Makes the run repeatable.")]
Policy = Annotated[str | None, typer.Option(metavar="NAME", help="Such as tsdar, ood or least-counts.")]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=1024, help="Slots. Default: one per core, or what suits the GPUs."),
]
Url = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="The service. Default: TSDAR_URL, or http://127.0.0.1:8000."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
