"""How large a system's files may be."""

from tsdar.errors import InputError

MAX_ATOMS = 2_000_000
MAX_FILE_BYTES = 2**30  # after decompression
MAX_STARTS = 100


def check_atom_count(count: int, source: str) -> None:
    if count > MAX_ATOMS:
        raise InputError(f"{source} has more than the limit of {MAX_ATOMS:,} atoms. Use a smaller system.")
