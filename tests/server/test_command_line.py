"""What the `tsdar` command does before any of its subcommands."""

import os
from importlib.metadata import version


def test_the_version_is_printed(tsdar):
    assert tsdar("--version").stdout == f"tsdar {version('tsdar')}\n"


def test_help_imports_nothing_slow(tsdar):
    done = tsdar("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--version" in done.stdout and "typer" in imported
    assert not imported & {"importlib.metadata", "httpx", "numpy", "pydantic"}
