"""Sizes and names that the command line and the API both hold to."""

MAX_FILES = 1000
MAX_SYSTEM_BYTES = 2 * 10**9
MAX_TRAJECTORY_BYTES = 100 * 10**9  # in one request
MAX_JSON_BYTES = 10**6
DATABASE_FILE = "tsdar.db"
TOKEN_FILE = "tsdar.token"
