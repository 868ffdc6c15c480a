"""HTTP to a tsdar service: its address and token, its errors as exceptions, and safe retries."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, TypeVar

import httpx
import tenacity
from httpx_sse import EventSource, ServerSentEvent, SSEError
from pydantic import BaseModel, ValidationError

from tsdar.errors import InputError
from tsdar.schemas import Page, Problem
from tsdar.table import describe_faults

Answer = TypeVar("Answer", bound=BaseModel)

DEFAULT_URL = "http://127.0.0.1:8000"
FIRST_CONTACT_S = 1.0  # the patience with an address that has never answered: it is probably mistyped
_TRY_AGAIN = (429, 502, 503, 504)


class ServiceError(RuntimeError):
    """The service could not do what was asked, through no fault in the input."""


class NotFound(InputError):
    """The service has no such campaign, segment or the like."""


class _Unavailable(ServiceError):
    def __init__(self, cause: str, maybe_done: bool = True) -> None:
        super().__init__(cause)
        self.maybe_done = maybe_done


class Connection:
    def __init__(
        self, url: str | None, token: str | None, sleep: Callable[[float], None], patience_s: float
    ) -> None:
        address = _checked_url(url or os.getenv("TSDAR_URL") or DEFAULT_URL)
        token = (token or os.getenv("TSDAR_TOKEN", "")).strip()
        if not token:
            raise InputError("There is no token. Set TSDAR_TOKEN to the service's token.")
        if not re.fullmatch("[!-~]+", token):
            raise InputError("A token holds only ASCII letters, digits and punctuation. Check TSDAR_TOKEN.")
        self.url = str(address).rstrip("/").removesuffix("/api/v1")
        self._sleep, self._patience_s, self._has_answered = sleep, patience_s, False
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(600, connect=10),
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),  # no proxy sees a local token
        )

    def close(self) -> None:
        self._http.close()

    def call(self, kind: type[Answer], method: str, path: str, **request: Any) -> Answer:
        return self.parse(kind, self.send(method, path, **request).content)

    def parse(self, kind: type[Answer], document: str | bytes) -> Answer:
        try:
            return kind.model_validate_json(document)
        except ValidationError as error:
            raise self._unreadable(describe_faults(error.errors()[:1])) from None

    def pages(self, kind: type[Page[Answer]], path: str) -> Iterator[Answer]:
        cursor = None
        while True:
            page = self.call(kind, "GET", path, query={"limit": 1000, "cursor": cursor})
            yield from page.items
            if (cursor := page.next) is None:
                return

    def events(self, path: str) -> Iterator[ServerSentEvent]:
        """Without end: a stream that breaks or is closed is opened again, and so starts again."""
        while True:
            with closing(self.send("GET", path, stream=True)) as response:
                try:
                    yield from EventSource(response).iter_sse()
                except SSEError:
                    raise self._unreadable("it is not a stream of events") from None
                except httpx.TransportError:
                    pass
            self._sleep(1)

    def send(
        self,
        method: str,
        path: str,
        *,
        query: dict[str, Any] | None = None,
        repeatable: bool = True,
        gone_is_done: bool = False,
        stream: bool = False,
        **body: Any,
    ) -> httpx.Response:
        """A request that is not `repeatable` is sent again only if it never left.

        With `gone_is_done`, a 404 on a later attempt means that an earlier one removed the thing.
        """
        params = {key: value for key, value in (query or {}).items() if value is not None}
        headers = {"Idempotency-Key": uuid.uuid4().hex} if method == "POST" else {}
        request = self._http.build_request(method, path, params=params, headers=headers, **body)
        failures: list[float] = []

        def out_of_patience(state: tenacity.RetryCallState) -> bool:
            failures.append(state.seconds_since_start or 0)  # counted from the first, as an upload takes long
            patience_s = self._patience_s if self._has_answered else min(self._patience_s, FIRST_CONTACT_S)
            return failures[-1] - failures[0] >= patience_s

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, _Unavailable) and (repeatable or not error.maybe_done)
            ),
            wait=tenacity.wait_exponential(0.1, max=5),
            stop=out_of_patience,
            sleep=self._sleep,
            reraise=True,
        )
        response = retrying(self._attempt, request, stream)
        deleted_by_a_lost_attempt = bool(failures) and gone_is_done and response.status_code == 404
        if response.is_success or deleted_by_a_lost_attempt:
            return response
        if response.status_code == 404:
            raise NotFound(self._cause(response))
        raise (InputError if response.is_client_error else ServiceError)(self._cause(response))

    def _attempt(self, request: httpx.Request, stream: bool) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
        except httpx.TransportError as error:
            raise _Unavailable(
                f"{self.url} does not answer ({error or type(error).__name__}). Check the address, and that the "
                "service is running.",
                maybe_done=not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout),
            ) from None
        self._has_answered = True
        if response.status_code in _TRY_AGAIN:
            raise _Unavailable(self._cause(response))
        return response

    def _unreadable(self, why: str) -> ServiceError:
        return ServiceError(
            f"The answer from {self.url} cannot be read ({why}). Is that a tsdar service, of this version?"
        )

    def _cause(self, response: httpx.Response) -> str:
        try:
            return Problem.model_validate_json(response.read()).detail
        except ValidationError:
            return f"{self.url} answered {response.status_code} {response.reason_phrase}."


def _checked_url(given: str) -> httpx.URL:
    advice = f"The service's address should look like {DEFAULT_URL}, with no user name or password."
    try:
        url = httpx.URL(given.strip())
    except httpx.InvalidURL:
        raise InputError(advice) from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise InputError(advice)
    return url
