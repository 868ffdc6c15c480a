"""Which format a file is in, told from its first bytes. Imports nothing heavy."""

from pathlib import Path
from typing import Literal

Format = Literal["xtc", "trr", "dcd", "netcdf", "hdf5"]

XTC_MAGIC = (1995).to_bytes(4)
TRR_MAGIC = (1993).to_bytes(4)
_HEAD_BYTES = 65_536


def _head(path: Path | str) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(_HEAD_BYTES)


def trajectory_format(path: Path | str) -> Format | None:
    head = _head(path)
    if head.startswith(XTC_MAGIC):
        return "xtc"
    if head.startswith(TRR_MAGIC):
        return "trr"
    if b"\0" in head[:4] and b"CORD" in (head[4:8], head[8:12]):
        return "dcd"
    if b"AMBERRESTART" in head:
        return None
    if head.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05")):
        return "netcdf"
    return "hdf5" if head.startswith(b"\x89HDF\r\n\x1a\n") else None


def is_trajectory(path: Path | str) -> bool:
    return trajectory_format(path) is not None


def is_feature_array(path: Path | str) -> bool:
    """Whether the file is a NumPy array (.npy)."""
    return _head(path).startswith(b"\x93NUMPY")
