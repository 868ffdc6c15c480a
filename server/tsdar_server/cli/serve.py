"""`tsdar serve`."""

import logging
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from tsdar_server.cli.faults import faults_reported
from tsdar_server.cli.signals import pause, stop_on_signals
from tsdar_server.data_folder import token_file
from tsdar_server.service import running_service
from tsdar_server.settings import Settings

logger = logging.getLogger(__name__)


def serve_forever(options: Mapping[str, Any]) -> None:
    settings = Settings.read(options)
    stop_on_signals()
    with faults_reported(), suppress(KeyboardInterrupt), ExitStack() as stack:
        service = stack.enter_context(running_service(settings, settings.logs))
        if "token" not in settings.model_fields_set:
            path = stack.enter_context(token_file(settings.data, service.token))
            print(
                f"The token is in {path}"
                if settings.scheduler or not sys.stdout.isatty()
                else f"Token: {service.token}"
            )
            print("It lasts until the service stops. Set TSDAR_TOKEN to choose your own.")
        print(f"tsdar is serving at {service.url}", flush=True)
        if service.workers_address:
            logger.info("Workers reach the controller at %s", service.workers_address)
        while True:
            pause(60)
