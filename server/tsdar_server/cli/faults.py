"""A fault of the service, or of the machine, ends a command with one message and status 1."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tsdar.connection import ServiceError


@contextmanager
def faults_reported() -> Iterator[None]:
    try:
        yield
    except (ServiceError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
