"""The errors that are the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot work. The message says what was found, why it fails, and what to do."""


class TooLittleData(InputError):
    """The trajectories are too few or too short to learn from."""


def did_you_mean(given: str, known: Iterable[str], otherwise: str) -> str:
    close = get_close_matches(given, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else otherwise
