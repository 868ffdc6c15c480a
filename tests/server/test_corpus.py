"""Every real input of the corpus, through the command line and through REST."""

import json
from pathlib import Path

CASES_FILE = Path(__file__).parents[3] / "shared" / "corpus" / "cases.json"
CASES = json.loads(CASES_FILE.read_text("utf-8")) if CASES_FILE.exists() else []

# The settings under which each case's reference was made, where they are not the defaults.
SETTINGS = {}
