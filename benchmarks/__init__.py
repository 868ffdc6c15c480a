"""Run each from the checkout, as `python -m benchmarks.NAME`. Times in this process are for one thread."""

import os

USERS_ENVIRONMENT = dict(os.environ)
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
