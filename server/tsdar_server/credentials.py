"""Make secrets, and keep them in files that only their owner can read."""

import base64
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import SecretStr

from tsdar_worker.scratch import HeldFolder

CERTIFICATE_LIFE = timedelta(days=3650)


def new_token() -> SecretStr:
    return SecretStr(secrets.token_hex(24))


def new_certificate() -> SecretStr:
    """A self-signed certificate and its key, as PEM in base64. Whoever holds it is a member of the cluster."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN=tsdar cluster {secrets.token_hex(4)}")
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # nodes' clocks differ
        not_valid_after=now + CERTIFICATE_LIFE,
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return SecretStr(base64.b64encode(private + certificate.public_bytes(pem)).decode())


def write_private(path: Path, content: bytes) -> None:
    """Raises FileExistsError rather than write into a file whose permissions someone else chose."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


@contextmanager
def certificate_file(certificate: SecretStr) -> Iterator[Path]:
    """OpenSSL reads a key only from a file."""
    with HeldFolder("tsdar-tls-") as folder:
        write_private(path := Path(folder, "cluster.pem"), base64.b64decode(certificate.get_secret_value()))
        yield path
