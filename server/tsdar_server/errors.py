"""Refusals other than bad input. Each has its HTTP status."""


class Refusal(Exception):
    status: int


class Malformed(Refusal):
    status = 400


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Gone(Refusal):
    status = 410


class NotReady(Refusal):
    status = 503
