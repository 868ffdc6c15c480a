"""Every error as an RFC 9457 problem document."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from tsdar.errors import InputError
from tsdar.schemas import Problem
from tsdar.table import describe_faults
from tsdar_server.api.retries import Answered
from tsdar_server.errors import Refusal

MEDIA_TYPE = "application/problem+json"
_DOCUMENT = {"content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is at fault."} | _DOCUMENT,
    "503": {"description": "The service cannot answer now. Try again."} | _DOCUMENT,
}


def problem(status: int, detail: str) -> JSONResponse:
    printable = detail.encode(errors="replace").decode()
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=printable)
    return JSONResponse(document.model_dump(), status, media_type=MEDIA_TYPE)


def database_problem(cause: object) -> JSONResponse:
    return problem(503, f"The database is not working: {cause}")


def install(app: FastAPI) -> None:
    @app.exception_handler(Answered)
    def answered_before(request: Request, earlier: Answered) -> JSONResponse:
        return JSONResponse(earlier.answer, request.scope["route"].status_code or 200)

    @app.exception_handler(InputError)
    def bad_input(request: Request, error: InputError) -> JSONResponse:
        return problem(422, str(error))

    @app.exception_handler(RequestValidationError)
    def bad_request(request: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            return problem(415, "Send the body as JSON, with the header 'Content-Type: application/json'.")
        return problem(422, describe_faults(error.errors()))

    @app.exception_handler(Refusal)
    def refusal(request: Request, error: Refusal) -> JSONResponse:
        return problem(error.status, str(error))

    @app.exception_handler(HTTPException)
    def http_error(request: Request, error: HTTPException) -> JSONResponse:
        response = problem(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(OperationalError)
    def database_error(request: Request, error: OperationalError) -> JSONResponse:
        return database_problem(error.orig)

    @app.exception_handler(Exception)
    def fault(request: Request, error: Exception) -> JSONResponse:
        return problem(500, f"An internal error ({type(error).__name__}). The service's log has the details.")
