"""Log records on standard error, one to a line: as JSON for a collector, or as text."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_PACKAGES = ("tsdar", "tsdar_worker", "tsdar_server")


class JsonLines(logging.Formatter):
    """Whatever a call passes as `extra` becomes a field."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


@dataclass(frozen=True)
class Logs:
    format: Literal["text", "json"]
    level: Literal["debug", "info", "warning", "error"]

    def install(self) -> None:
        """Call this after importing Dask, which sets up a handler of its own."""
        handler = logging.StreamHandler()
        text = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
        handler.setFormatter(JsonLines() if self.format == "json" else text)
        logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
        logging.captureWarnings(True)
        for package in _PACKAGES:
            logging.getLogger(package).setLevel(self.level.upper())
        dask = logging.getLogger("distributed")
        dask.handlers, dask.propagate = [], True
        if self.level != "debug":
            silence_dask()


def silence_dask() -> None:
    """Dask gives a traceback for each lost connection. The controller and the workers report those themselves."""
    for name in ("distributed", "distributed.client", "distributed.gc", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
