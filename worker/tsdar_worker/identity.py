"""What a slot is given by the process that starts it: its device, and its way to the controller."""

import os
import signal
import ssl
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True)
class Contact:
    url: str
    token: str = field(repr=False)
    certificate: Path | None = None  # None for the plain HTTP of a controller on loopback

    def http(self) -> "httpx.Client":
        return _connection(self)


_contact: Contact | None = None


def contact() -> Contact:
    assert _contact is not None, "only a slot has a contact"
    return _contact


def set_contact(given: Contact) -> None:
    global _contact
    _contact = given


def leave() -> None:
    """End this slot once its task has returned."""
    os.kill(os.getpid(), signal.SIGTERM)


@cache
def _connection(contact: Contact) -> "httpx.Client":
    import httpx

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if contact.certificate:
        # Only the cluster holds this certificate, so it proves more than a host's name would.
        context.check_hostname = False
        context.load_verify_locations(contact.certificate)
        context.load_cert_chain(contact.certificate)
    return httpx.Client(
        base_url=f"{contact.url}/api/v1/worker",
        headers={"Authorization": f"Bearer {contact.token}"},
        verify=context,
        timeout=httpx.Timeout(300, connect=10),
        trust_env=False,  # a proxy from the environment must not see the token
    )
