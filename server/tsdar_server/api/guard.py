"""Turn away requests without a token of the right role, or with too large a body, before reading them."""

import re

from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import OperationalError
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tsdar_server.api.dependencies import PREFIX
from tsdar_server.api.problems import database_problem, problem
from tsdar_server.limits import MAX_JSON_BYTES, MAX_SYSTEM_BYTES, MAX_TRAJECTORY_BYTES
from tsdar_server.tokens import Tokens

READERS = ("read", "write", "admin")
# The first line that matches a request gives the roles that may make it. The rest are pages, and hold no data.
ACCESS = (
    (rf"\S+ {PREFIX}/worker(/.*)?", ("worker",)),
    (rf"GET {PREFIX}/tokens/me", READERS),
    (rf"\S+ {PREFIX}/tokens(/.*)?", ("admin",)),
    (rf"(GET|HEAD) ({PREFIX}|/metrics).*", READERS),
    (rf"\S+ ({PREFIX}|/metrics).*", ("write", "admin")),
)
BODY_LIMITS = (
    (rf"{PREFIX}/systems", MAX_SYSTEM_BYTES),
    (rf"{PREFIX}/campaigns/[^/]+/trajectories", MAX_TRAJECTORY_BYTES),
    (rf"{PREFIX}/worker/.*", 8 * 10**9),
)


def bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        limit = next((limit for pattern, limit in BODY_LIMITS if re.fullmatch(pattern, path)), MAX_JSON_BYTES)
        answer: ASGIApp | None = await self._refusal(scope, bearer_token(headers))
        if answer is None and int(headers.get("content-length", 0)) > limit:
            answer = problem(413, f"The request is larger than {limit:,} bytes, which is the limit here.")
        await (answer or RequestBodyLimitMiddleware(self._app, limit))(scope, receive, send)

    async def _refusal(self, scope: Scope, token: str) -> Response | None:
        request = f"{scope['method']} {scope['path']}"
        roles = next((roles for pattern, roles in ACCESS if re.fullmatch(pattern, request, re.DOTALL)), None)
        if roles is None:
            return None
        caller = self._tokens.remembered(token)
        if token and not caller:
            try:
                caller = await run_in_threadpool(self._tokens.look_up, token)
            except OperationalError:
                return database_problem("it does not answer, so the token cannot be checked")
        if caller is None:
            advice = "Send a token as the header 'Authorization: Bearer TOKEN'."
            refusal = problem(401, "The token is unknown, or has been revoked." if token else advice)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        scope.setdefault("state", {})["caller"] = caller
        if caller.role not in roles:
            return problem(
                403, f"This needs the {roles[0]} role, and the token {caller.name} has {caller.role}."
            )
        return None
