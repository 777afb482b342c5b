"""Builds the ASGI application: the API routers, the operational routes and the error handlers."""

from collections.abc import Sequence
from importlib import metadata
from typing import Literal

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from antmoot.core.errors import AntmootError
from antmoot.engine import Engine
from antmoot.server.api import chat_completions, messages, responses, solve
from antmoot.server.config import ServerConfig, is_request_option
from antmoot.server.errors import ApiError, ErrorBody
from antmoot.server.middleware import DOCS_ASSETS_PATH, SecurityMiddleware
from antmoot.server.response import Observer
from antmoot.server.service import Service


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "antmoot"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


def create_app(engine: Engine, config: ServerConfig, observers: Sequence[Observer] = ()) -> FastAPI:
    """Create the application for an open engine. `observers` are called when a request ends."""
    service = Service(engine, config, observers)
    # The docs' scripts are served locally, not from a CDN, because they run on the API's origin.
    app = FastAPIOffline(
        title="antmoot",
        version=metadata.version("antmoot"),
        redoc_url=None,
        static_url=DOCS_ASSETS_PATH,
        responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
        # This only makes the docs prompt for the key. SecurityMiddleware verifies it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if config.key else [],
        # FastAPI's telemetry records contain request text.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.add_middleware(SecurityMiddleware, config=config)
    for error_type in (ApiError, AntmootError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_error)

    for api in (chat_completions, responses, messages, solve):
        app.include_router(api.create_router(service))

    @app.get("/v1/models")
    async def list_models() -> ModelList:
        """List the strategies, with the default first, and `plain`."""
        return ModelList(data=[ModelCard(id=name) for name in config.model_names])

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> ModelCard:
        return ModelCard(id=service.pipeline.resolve_model_name(name))

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        """Report that the server is running. No model is called."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(service.metrics.render_text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    def get_playground() -> Response:
        from antmoot.report.viewer import render_playground

        # The header prevents clickjacking.
        return HTMLResponse(render_playground(is_request_option), headers={"x-frame-options": "DENY"})

    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        paths = request.app.openapi()["paths"]
        routes = ", ".join(f"{method.upper()} {path}" for path in paths for method in paths[path])
        message = f"{error.detail}: this server has {routes} and GET /docs"
        response = ApiError(error.status_code, "unknown_route", message).to_response(request.scope["path"])
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        # For a union, the error with the longest location belongs to the intended member.
        detail = max(error.errors(), key=lambda detail: len(detail["loc"]))
        param = ".".join(str(segment) for segment in detail["loc"][1:] if "[" not in str(segment))
        message = f"{param or 'the body'}: {detail['msg'].removeprefix('Value error, ')}"
        error = ApiError(400, "invalid_request", message, param or None)
    if isinstance(error, AntmootError):
        error = ApiError.from_error(error)
    assert isinstance(error, ApiError)
    return error.to_response(request.scope["path"])
