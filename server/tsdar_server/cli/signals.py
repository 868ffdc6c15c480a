"""Ctrl-C and SIGTERM. They only ask: an exception raised at any instant can be lost, as in a collector's callback."""

import signal
import time

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_asked_to_stop = False


def stop_on_signals() -> None:
    """The first signal stops the command at its next `pause`. A second ends it at once, which is safe too."""

    def ask(*_: object) -> None:
        global _asked_to_stop
        _asked_to_stop = True
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in SIGNALS:
        signal.signal(number, ask)


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while not _asked_to_stop:
        if (left := end - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.2))
    raise KeyboardInterrupt
