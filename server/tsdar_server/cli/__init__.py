"""The `tsdar` command. Each command imports what it needs when it runs, which keeps --help instant."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tsdar.errors import InputError
from tsdar_server.cli import operate, remote, tokens
from tsdar_server.cli.options import Budget, Json, Policy, RandomSeed, SystemInputs, Workers

app = typer.Typer(
    help="Find the states and transition states of a molecule, by adaptive sampling with TS-DAR.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tsdar {version('tsdar')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    inputs: SystemInputs,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the results and the database go. Default: runs/NAME."),
    ] = None,
    budget: Budget = None,
    random_seed: RandomSeed = None,
    policy: Policy = None,
    workers: Workers = None,
) -> None:
    """Run a campaign on this machine. Run it again to resume it, or with a larger budget to extend it."""
    from tsdar_server.cli.run import run_campaign

    run_campaign(inputs, out, {"budget": budget, "random_seed": random_seed, "policy": policy}, workers)


@app.command()
def analyze(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="A topology and trajectories, or .npy feature arrays, or a folder."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results and the database go.")],
    frame_interval: Annotated[
        str | None, typer.Option(metavar="TIME", help="Time between frames, where the files do not give it.")
    ] = None,
    features: Annotated[
        str, typer.Option(metavar="F", help="Such as dihedrals, or 'distances:name CA'.")
    ] = "auto",
    stride: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use every Nth frame.")] = None,
    states: Annotated[int | None, typer.Option(metavar="N", help="Default: chosen from the data.")] = None,
    lag: Annotated[str | None, typer.Option(metavar="TIME", help="Default: chosen from the data.")] = None,
    temperature: Annotated[
        str | None, typer.Option(metavar="T", help="Such as 300K. Needed for barriers in kJ/mol.")
    ] = None,
    origin: Annotated[
        str, typer.Option(metavar="KIND", help="equilibrium, seeded (by adaptive sampling) or biased.")
    ] = "equilibrium",
    mechanism: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="FIRST SECOND", help="Two selections whose interactions to follow."),
    ] = None,
    random_seed: RandomSeed = None,
) -> None:
    """Find states, transition states, populations and rates in existing trajectories."""
    from tsdar.feature_spec import parse_features_option
    from tsdar.spec import CampaignSpec
    from tsdar_server.cli.analyze import analyze_files

    model = {"features": parse_features_option(features), "n_states": states, "lag": lag}
    sampling = {"budget": "0 ps", "random_seed": random_seed}
    tables = {"dynamics": {"temperature": temperature}, "sampling": sampling, "model": model}
    spec = CampaignSpec.read(
        tables | {"mechanism": dict(zip(("first", "second"), mechanism or (), strict=False))}
    )
    analyze_files(inputs, out, spec, {"frame_interval": frame_interval, "stride": stride, "origin": origin})


@app.command()
def check(inputs: SystemInputs, budget: Budget = None, as_json: Json = False) -> None:
    """Build the system and step it: see what will be simulated, how fast, and how much disk it takes."""
    from tsdar_server.cli.check import check_campaign

    check_campaign(inputs, {"budget": budget}, as_json)


app.add_typer(remote.commands)
app.add_typer(operate.commands)
app.add_typer(tokens.commands, name="token")


def main() -> None:
    """Exit status: 0 done, 2 bad input, 1 anything else."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle, its threads spin on the slots' cores
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as ending:
        sys.exit(1 if ending.code == 130 else ending.code)  # 130 is Typer's answer to Ctrl-C
    finally:
        gc.freeze()  # spares the exit a pass over every imported module
