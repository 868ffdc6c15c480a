"""The live dashboard's page and files. They hold no data, and need no token."""

import mimetypes
from typing import Annotated

from fastapi import APIRouter, Header, Response
from fastapi.responses import HTMLResponse

from tsdar.potentials import POTENTIALS
from tsdar.schemas import Id
from tsdar_server.errors import NotFound
from tsdar_server.views import assets
from tsdar_server.views.templates import render

router = APIRouter(include_in_schema=False)

HEADERS = {"Content-Security-Policy": assets.LIVE_POLICY, "X-Content-Type-Options": "nosniff"}


@router.get("/")
def dashboard(campaign: Id | None = None) -> HTMLResponse:
    page = render("dashboard.html", campaign=campaign, potentials=list(POTENTIALS))
    return HTMLResponse(page, headers=HEADERS | {"Cache-Control": "no-cache"})


@router.get("/static/{name}")
def static_file(name: str, accept_encoding: Annotated[str, Header()] = "") -> Response:
    """The page asks for each with its digest, so a browser may keep it for good."""
    if name not in assets.NAMES:
        raise NotFound("The dashboard has no such file.")
    headers = HEADERS | {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    media_type = mimetypes.guess_type(name)[0]
    if "gzip" not in accept_encoding:
        return Response(assets.text(name), media_type=media_type, headers=headers)
    # GZipMiddleware would compress Plotly again for every reader.
    return Response(
        assets.gzipped(name), media_type=media_type, headers=headers | {"Content-Encoding": "gzip"}
    )
