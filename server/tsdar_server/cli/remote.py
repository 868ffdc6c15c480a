"""The REST API from a shell. The token comes from TSDAR_TOKEN, since a process list shows options."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tsdar_server.cli import remote_output as output
from tsdar_server.cli.options import Budget, Json, Policy, RandomSeed, SystemInputs, Url

if TYPE_CHECKING:
    from tsdar.client import Client

PREPARATION_S = 60  # how long `submit` waits to learn whether the system is sound

commands = typer.Typer()

CampaignId = Annotated[
    str, typer.Argument(metavar="ID", help="The campaign's id, as `tsdar status` lists it.")
]
Segment = Annotated[int, typer.Argument(metavar="SEGMENT", min=0)]
Frame = Annotated[int, typer.Argument(metavar="FRAME", min=0)]
Undo = Annotated[bool, typer.Option("--undo", help="Lift it again.")]
Wait = Annotated[bool, typer.Option("--wait", help="Show progress until the campaign stops.")]


@contextmanager
def connected(url: str | None) -> Iterator["Client"]:
    from tsdar.client import Client
    from tsdar_server.cli.faults import faults_reported

    with faults_reported(), Client(url) as client:
        yield client


@commands.command()
def submit(
    inputs: SystemInputs,
    budget: Budget = None,
    random_seed: RandomSeed = None,
    policy: Policy = None,
    wait: Wait = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Start a campaign on a service, and print its id."""
    from tsdar_server.cli.inputs import read_inputs

    given = read_inputs(inputs, {"budget": budget, "random_seed": random_seed, "policy": policy})
    with connected(url) as client:
        system = client.submit_system(given.files, given.spec.system)
        try:
            client.wait_for_system(system.id, PREPARATION_S if client.workers() else 0)
        except TimeoutError:
            print("The system is not prepared yet. `tsdar status` will show if that fails.", file=sys.stderr)
        campaign = client.start_campaign(system.id, given.spec)
        if not as_json:
            print(campaign.id, flush=True)
        elif wait:
            print(f"Started campaign {campaign.id}.", file=sys.stderr)
        if wait:
            campaign = output.follow(client, campaign.id)
        if as_json:
            output.document(campaign)


@commands.command()
def status(
    campaign_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: list them all.")] = None,
    wait: Wait = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show how far a campaign has come, or list the campaigns."""
    if wait and campaign_id is None:
        raise typer.BadParameter("--wait needs a campaign's ID.")
    with connected(url) as client:
        if campaign_id is None:
            output.campaigns(list(client.campaigns()), as_json)
        else:
            output.campaign(
                output.follow(client, campaign_id) if wait else client.campaign(campaign_id), as_json
            )


@commands.command()
def seeds(
    campaign_id: CampaignId,
    count: Annotated[int, typer.Option(metavar="N")] = 10,
    policy: Policy = None,
    between: Annotated[str | None, typer.Option(metavar="I,J", help="Only this pair of states.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Download their structures here.")] = None,
    format: Annotated[
        Literal["pdb", "cif", "gro", "rst7", "xml"], typer.Option(help="Of those structures.")
    ] = "pdb",
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List the frames that the policy would seed from now, highest OOD score first."""
    from tsdar.export import make_folder

    pair = _pair(between) if between is not None else None
    with connected(url) as client:
        found = client.seeds(campaign_id, count, policy, pair)
        if out:
            make_folder(out)
            for seed in found:
                structure = client.structure(campaign_id, seed.segment, seed.frame, format)
                (out / f"segment-{seed.segment}-frame-{seed.frame}.{format}").write_bytes(structure)
        output.seeds(found, as_json)


@commands.command()
def export(
    campaign_id: CampaignId,
    out: Annotated[Path, typer.Option(metavar="DIR", help="An earlier export there is replaced.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Write a campaign's results, report, structures, paths, mechanism and model to a folder."""
    with connected(url) as client:
        results = client.export(campaign_id, out)
    if as_json:
        output.document(results)
    else:
        output.exported(out)


@commands.command()
def mechanism(
    campaign_id: CampaignId,
    first: Annotated[str | None, typer.Option(metavar="SELECTION", help="Default: as before.")] = None,
    second: Annotated[
        str | None, typer.Option(metavar="SELECTION", help="Default: the rest of the solute.")
    ] = None,
    contact_cutoff: Annotated[str | None, typer.Option(metavar="LENGTH", help="Default: 0.45nm.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show what breaks and forms on the way over each transition state. It is computed if need be."""
    options = {"first": first, "second": second, "contact_cutoff": contact_cutoff}
    settings = {key: value for key, value in options.items() if value is not None}
    with connected(url) as client:
        found = client.mechanism(campaign_id)
        if settings or found.status != "ready" or found.outdated:
            kept = {} if first is not None else found.settings.model_dump(mode="json")
            found = client.compute_mechanism(campaign_id, kept | settings if settings else None)
        output.mechanism(found, as_json)


@commands.command()
def shoot(
    campaign_id: CampaignId,
    segment: Segment,
    frame: Frame,
    count: Annotated[int, typer.Option(metavar="N")] = 20,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Run shots from a frame, and show its committor."""
    with connected(url) as client:
        client.shoot(campaign_id, segment, frame, count)
        output.shots(client.wait_for_shots(campaign_id, segment, frame), as_json)


@commands.command()
def pin(
    campaign_id: CampaignId,
    segment: Segment,
    frame: Frame,
    undo: Undo = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Keep seeding from a frame."""
    with connected(url) as client:
        output.marks((client.unpin if undo else client.pin)(campaign_id, segment, frame), as_json)


@commands.command()
def ban(
    campaign_id: CampaignId,
    segment: Segment,
    frame: Annotated[
        int | None, typer.Argument(metavar="[FRAME]", min=0, help="Default: all of them.")
    ] = None,
    undo: Undo = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Seed no more from a frame, or from a segment."""
    with connected(url) as client:
        output.marks((client.unban if undo else client.ban)(campaign_id, segment, frame), as_json)


@commands.command()
def pause(campaign_id: CampaignId, url: Url = None, as_json: Json = False) -> None:
    """Start no more of a campaign's segments. Those under way are kept."""
    with connected(url) as client:
        output.campaign(client.pause(campaign_id), as_json)


@commands.command()
def resume(campaign_id: CampaignId, url: Url = None, as_json: Json = False) -> None:
    """Go on with a paused or failed campaign."""
    with connected(url) as client:
        output.campaign(client.resume(campaign_id), as_json)


@commands.command()
def extend(
    campaign_id: CampaignId,
    budget: Annotated[str, typer.Option(metavar="TIME", help="The new total, such as 100ns.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Give a campaign a larger budget. A finished one starts again."""
    with connected(url) as client:
        output.campaign(client.change(campaign_id, {"sampling": {"budget": budget}}), as_json)


@commands.command()
def cancel(campaign_id: CampaignId, url: Url = None, as_json: Json = False) -> None:
    """End a campaign for good. Its data is kept."""
    with connected(url) as client:
        output.campaign(client.cancel(campaign_id), as_json)


@commands.command()
def delete(
    campaign_id: CampaignId,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    url: Url = None,
) -> None:
    """Remove a campaign and all its frames."""
    with connected(url) as client:
        campaign = client.campaign(campaign_id)
        if not yes:
            typer.confirm(
                f"Delete {campaign.name!r} and its {campaign.frames:,} frames?", abort=True, err=True
            )
        client.delete(campaign_id)


def _pair(text: str) -> tuple[int, int]:
    try:
        first, second = map(int, text.split(","))
    except ValueError:
        raise typer.BadParameter("--between takes two states, such as 0,1.") from None
    return first, second
