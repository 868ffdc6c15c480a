"""Put the API together."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer

from tsdar_server.api import (
    campaigns,
    dashboard,
    docs,
    frames,
    health,
    mechanism,
    metrics,
    problems,
    results,
    shots,
    steering,
    systems,
    trajectories,
    views,
    worker,
    workers,
)
from tsdar_server.api import tokens as token_routes
from tsdar_server.api.dependencies import PREFIX
from tsdar_server.api.guard import Guard
from tsdar_server.api.openapi import DescribedApi
from tsdar_server.controller import Controller
from tsdar_server.tokens import Tokens


def create_app(controller: Controller, tokens: Tokens) -> FastAPI:
    app = DescribedApi(title="tsdar", version=version("tsdar"), docs_url=None, redoc_url=None)
    app.state.controller = controller
    app.state.closing = False
    app.state.tokens = tokens
    app.add_middleware(Guard, tokens=tokens)
    app.state.metrics = metrics.new_registry(controller)
    app.add_middleware(metrics.RequestRecorder, registry=app.state.metrics)
    problems.install(app)

    # HTTPBearer only documents the token. Guard checks it, before any of the body is read.
    guarded: dict[str, Any] = {
        "dependencies": [Depends(HTTPBearer(auto_error=False))],
        "responses": problems.RESPONSES,
    }
    api = APIRouter(prefix=PREFIX, **guarded)
    for feature in (
        systems,
        campaigns,
        trajectories,
        frames,
        steering,
        shots,
        results,
        views,
        mechanism,
        worker,
        workers,
        token_routes,
    ):
        api.include_router(feature.router)
    app.include_router(api)
    app.include_router(metrics.router, **guarded)
    for page in (health, dashboard, docs):
        app.include_router(page.router)
    # Starlette would build it at the first request, and a cluster's two servers can get theirs at once.
    app.middleware_stack = app.build_middleware_stack()
    return app
