"""`tsdar token`."""

from typing import Annotated, Literal

import typer

from tsdar_server.cli import remote_output as output
from tsdar_server.cli.options import Json, Url
from tsdar_server.cli.remote import connected

commands = typer.Typer(
    help="Manage a service's named tokens. TSDAR_TOKEN must be its own.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@commands.command()
def create(
    name: Name, role: Annotated[Literal["read", "write", "worker"], typer.Option()], url: Url = None
) -> None:
    """Print a new token. It cannot be shown again."""
    with connected(url) as client:
        print(client.create_token(name, role).token)


@commands.command("list")
def list_tokens(url: Url = None, as_json: Json = False) -> None:
    """List the tokens' names and roles."""
    with connected(url) as client:
        tokens = client.tokens()
    if as_json:
        return output.page(tokens)
    rows = [(token.name, token.role, f"{token.created_at:%Y-%m-%d}") for token in tokens]
    output.table(("NAME", "ROLE", "CREATED"), rows, "There are no named tokens.")


@commands.command()
def revoke(name: Name, url: Url = None) -> None:
    """Refuse a token from now on."""
    with connected(url) as client:
        client.revoke_token(name)
    print(f"Revoked {name}.")
