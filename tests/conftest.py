import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests run side by side, one process to a core.
for library in ("OMP_NUM", "OPENBLAS_NUM", "OPENMM_CPU"):
    os.environ.setdefault(f"{library}_THREADS", "1")

ROOT = Path(__file__).parent.parent

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def corpus():
    folder = ROOT.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of real inputs is not beside this checkout")
    return folder
