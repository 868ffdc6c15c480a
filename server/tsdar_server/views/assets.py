"""The pages' scripts and styles, and the Content-Security-Policy that admits only them."""

import base64
import gzip
import hashlib
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

OWN = Path(__file__).parents[1] / "static"
# Read from the packages that ship them, without importing those. Chemiscope's bundle holds 3Dmol.js.
LIBRARIES = {
    "plotly.js": ("plotly", "plotly/package_data/plotly.min.js"),
    "viewer.js": ("chemiscope", "chemiscope/sphinx/static/chemiscope.min.js"),
}
NAMES = frozenset([*LIBRARIES, *(path.name for path in OWN.iterdir())])
VIEW_SCRIPTS = ("figures.js", "maps.js", "molecule.js", "inspector.js")
# Plotly writes its styles inline, and saves a figure through an image of its own making.
_POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; "
    "style-src 'self' 'unsafe-inline'; img-src data: blob:"
)
LIVE_POLICY = f"{_POLICY}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'"


@cache
def text(name: str) -> str:
    """A file's text, in a form that can also stand inside a <script> element."""
    package, file = LIBRARIES.get(name, (None, name))
    path = Path(str(distribution(package).locate_file(file))) if package else OWN / file
    return re.sub(r"<(?=/script|!--)", r"\\x3C", path.read_text(encoding="utf-8"), flags=re.IGNORECASE)


@cache
def digest(name: str) -> str:
    return base64.b64encode(hashlib.sha256(text(name).encode()).digest()).decode()


@cache
def gzipped(name: str) -> bytes:
    return gzip.compress(text(name).encode(), compresslevel=4)


def offline_policy(scripts: list[str]) -> str:
    return f"{_POLICY}; script-src " + " ".join(f"'sha256-{digest(name)}'" for name in scripts)
