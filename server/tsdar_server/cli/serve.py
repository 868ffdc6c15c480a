"""`tsdar serve`."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from tsdar.errors import InputError
from tsdar.table import describe_faults
from tsdar_server.cli.signals import pause, stop_on_signals
from tsdar_server.service import running_service
from tsdar_server.settings import Settings


def serve_forever(options: Mapping[str, Any]) -> None:
    try:
        settings = Settings(**{key: value for key, value in options.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"In the TSDAR_* variables: {describe_faults(error.errors())}") from None
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    stop_on_signals()
    with suppress(KeyboardInterrupt), running_service(settings) as service:
        if "token" not in settings.model_fields_set:
            print(
                f"Token: {service.token}\nIt lasts until the service stops. Set TSDAR_TOKEN to choose your own."
            )
        print(f"tsdar is serving at {service.url}", flush=True)
        while True:
            pause(60)
