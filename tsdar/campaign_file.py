"""Read a campaign file."""

import gzip
import os
import tomllib
import zlib
from pathlib import Path
from typing import IO, Any, cast

from tsdar.errors import InputError
from tsdar.steering_spec import MAX_STRUCTURE_CHARACTERS, START, Range, Steering

MAX_BYTES = 1_000_000
MAX_STRUCTURE_BYTES = 200_000_000
_UNREADABLE = (OSError, EOFError, ValueError, zlib.error)
_WATERS = ("HOH", "WAT", "SOL", "TIP")


def is_campaign_file(path: Path) -> bool:
    return path.name.lower().endswith((".toml", ".toml.gz"))


def read_tables(path: Path) -> dict[str, Any]:
    """The file's tables, not yet validated."""
    try:
        with _open(path) as file:
            content = file.read(MAX_BYTES + 1)
    except _UNREADABLE as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a campaign file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:  # a number with too many digits is no TOMLDecodeError
        raise InputError(
            f'{path} is not valid TOML: {error}. Text and quantities go in quotes: "10 ns".'
        ) from None


def with_structures(steering: Steering, folder: Path) -> tuple[Steering, set[Path]]:
    """The table with each structure's text in place of its path, and those files."""
    paths: set[Path] = set()

    def filled(ranges: list[Range]) -> list[Range]:
        return [each if each.structure in (None, START) else read(each) for each in ranges]

    def read(given: Range) -> Range:
        path = folder / os.path.expanduser(given.structure or "")  # noqa: PTH111
        records = _heavy_atom_records(path)
        paths.add(path.resolve())  # which raises for a path that cannot be opened
        return given.model_copy(update={"structure": records})

    states = {name: filled(ranges) for name, ranges in steering.states.items()}
    steering = steering.model_copy(update={"states": states, "bounds": filled(steering.bounds)})
    if len(steering.model_dump_json()) > MAX_STRUCTURE_CHARACTERS:
        raise InputError(
            "The structures in [steering] hold more than about 11,000 heavy atoms in all. "
            "Cut them down to the atoms that are compared, such as the Cα."
        )
    return steering, paths


def _heavy_atom_records(path: Path) -> str:
    """Of a PDB file's first model, without water: they travel in the campaign's settings."""
    try:
        with _open(path) as file:
            text = file.read(MAX_STRUCTURE_BYTES).decode("ascii", errors="replace")
    except _UNREADABLE as error:
        raise InputError(f"steering: the structure {path} cannot be read: {error}") from None
    records = [
        line.rstrip()
        for line in text.partition("\nENDMDL")[0].splitlines()
        if line.startswith(("ATOM  ", "HETATM", "TER")) and line[17:20] not in _WATERS and line[76:78] != " H"
    ]
    if not any(line.startswith(("ATOM", "HETATM")) for line in records) or "_atom_site." in text:
        raise InputError(f"steering: {path} is not a PDB file with atoms. Convert it to one.")
    return "\n".join(records) + "\n"


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))
