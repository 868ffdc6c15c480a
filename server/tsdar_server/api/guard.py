"""Turn away requests without the token, or with too large a body, before reading them."""

import re
import secrets

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from tsdar_server.api.dependencies import PREFIX
from tsdar_server.api.problems import problem
from tsdar_server.limits import MAX_JSON_BYTES, MAX_SYSTEM_BYTES, MAX_TRAJECTORY_BYTES

OPEN_PATHS = ("/healthz", "/readyz", "/docs", "/openapi.json")
BODY_LIMITS = (
    (rf"{PREFIX}/systems", MAX_SYSTEM_BYTES),
    (rf"{PREFIX}/campaigns/[^/]+/trajectories", MAX_TRAJECTORY_BYTES),
    (rf"{PREFIX}/worker/.*", 8 * 10**9),
)


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        scheme, _, token = headers.get("authorization", "").partition(" ")
        known = scheme.lower() == "bearer" and secrets.compare_digest(token.strip().encode(), self._token)
        limit = next((limit for pattern, limit in BODY_LIMITS if re.fullmatch(pattern, path)), MAX_JSON_BYTES)
        answer: ASGIApp = RequestBodyLimitMiddleware(self._app, limit)
        if not known and path not in OPEN_PATHS:
            answer = problem(401, "Send the service's token as the header 'Authorization: Bearer TOKEN'.")
            answer.headers["WWW-Authenticate"] = "Bearer"
        elif int(headers.get("content-length", 0)) > limit:
            answer = problem(413, f"The request is larger than {limit:,} bytes, which is the limit here.")
        await answer(scope, receive, send)
