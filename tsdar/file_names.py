"""The names that files are uploaded under."""

import os
from collections.abc import Sequence
from pathlib import Path


def name_files(paths: Sequence[Path]) -> dict[str, Path]:
    """Each file under its path from the folder that holds them all, so that includes still find each other."""
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (resolve() would rename links)
    if not absolute:
        return {}
    root = os.path.commonpath([path.parent for path in absolute])
    return {os.fsencode(path.relative_to(root)).decode(errors="replace"): path for path in absolute}
