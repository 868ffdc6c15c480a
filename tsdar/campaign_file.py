"""Read a campaign file."""

import gzip
import tomllib
import zlib
from pathlib import Path
from typing import Any

from tsdar.errors import InputError

MAX_BYTES = 1_000_000


def is_campaign_file(path: Path) -> bool:
    return path.name.lower().endswith((".toml", ".toml.gz"))


def read_tables(path: Path) -> dict[str, Any]:
    """The file's tables, not yet validated."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a campaign file.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text and quantities go in quotes: "10 ns".'
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
