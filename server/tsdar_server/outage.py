"""A fault that keeps coming back, as opposed to one that a retry cures."""

import logging
import time

LASTING_S = 3.0
OVER_AFTER_S = 5.0  # longer than anything pauses between retries

logger = logging.getLogger(__name__)


class Outage:
    """Judged by failures alone: on a full disk small writes go through while results do not."""

    def __init__(self) -> None:
        self._message, self._first, self._latest = "", 0.0, -OVER_AFTER_S

    def note(self, message: str) -> None:
        now = time.monotonic()
        if now > self._latest + OVER_AFTER_S:
            self._first = now
            logger.warning(message)
        self._message, self._latest = message, now

    @property
    def message(self) -> str | None:
        lasting = self._latest >= self._first + LASTING_S
        return self._message if lasting and time.monotonic() <= self._latest + OVER_AFTER_S else None
