"""`tsdar secrets`."""

import os
from pathlib import Path

from tsdar.errors import InputError
from tsdar_server.credentials import new_certificate, new_token, write_private


def make_secrets(folder: Path) -> None:
    shared = {"TSDAR_WORKER_TOKEN": new_token(), "TSDAR_CERTIFICATE": new_certificate()}
    head, node = folder / ".env", folder / "worker.env"
    files = {
        head: {"TSDAR_TOKEN": new_token(), "TSDAR_DATABASE_PASSWORD": new_token()} | shared,
        node: shared,
    }
    for path in files:
        if os.path.lexists(path):
            raise InputError(
                f"{path} exists, and a cluster may depend on it. Move it away, or give another folder."
            )
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for path, secrets in files.items():
            lines = [f"{name}={secret.get_secret_value()}\n" for name, secret in secrets.items()]
            write_private(path, "".join(lines).encode())
    except OSError as error:
        raise InputError(f"The secrets cannot be written in {folder}: {error.strerror}.") from None
    print(f"{head} has every secret, and stays on the head node.\n{node} has what a worker needs.")
