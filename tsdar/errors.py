"""The errors that are the user's to fix."""


class InputError(ValueError):
    """Input that cannot work. The message says what was found, why it fails, and what to do."""


class TooLittleData(InputError):
    """The trajectories are too few or too short to learn from."""
