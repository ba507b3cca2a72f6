"""The HTTP server: the routes behind the access checks, served on a thread of their own."""

import errno
import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from muster.model.errors import InputError, MusterError
from muster.model.serve_event import EventLevel, ServeEvent
from muster.serve.event_log import EventSink
from muster.serve.snapshot_cache import SnapshotCache
from muster.serve.web import json_api, page_routes
from muster.serve.web.access_control import (
    DEFAULT_PORT,
    MAX_HEADER_BYTES,
    MAX_URL_BYTES,
    GuardMiddleware,
    ListenSettings,
)
from muster.serve.web.error_replies import Refusal, error_response

_MAX_CONNECTIONS = 512
_GRACE_SECONDS = 1
_IDLE_SECONDS = 75
"""Longer than clients and proxies keep a connection. One that is closed as it is used again loses a request."""


def application(cache: SnapshotCache, access: ListenSettings, emit: EventSink) -> Starlette:
    app = Starlette(
        routes=[*json_api.routes(cache), *page_routes.routes(cache)],
        middleware=[Middleware(GuardMiddleware, access, emit)],
        exception_handlers={MusterError: _handle_error, HTTPStatus.NOT_FOUND: _not_found},
    )
    # Behind a proxy that provides TLS, such a redirect would lead to plain HTTP.
    app.router.redirect_slashes = False
    return app


async def _not_found(request: Request, _error: Exception) -> Response:
    return Refusal(HTTPStatus.NOT_FOUND, "Nothing is served at this address.").response_to(request.scope)


async def _handle_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return error_response(HTTPStatus.BAD_REQUEST, str(error))
    return error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"Retry-After": "5"})


@contextmanager
def listening(app: ASGIApp, access: ListenSettings, emit: EventSink) -> Iterator[str]:
    """Gives the server's URL. Requests are not logged: what they ask may be anybody's text."""
    server = uvicorn.Server(_uvicorn_config(app, access))
    logger = logging.getLogger("uvicorn")
    logger.handlers, logger.propagate = [_EventLogHandler(emit)], False
    with _bind(access) as listener:
        host, port = f"[{access.host}]" if ":" in access.host else access.host, listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()
        try:
            yield f"{'https' if access.certificate else 'http'}://{host}:{port}"
        finally:
            server.should_exit = True
            thread.join(2 * _GRACE_SECONDS)


def _uvicorn_config(app: ASGIApp, access: ListenSettings) -> uvicorn.Config:
    settings = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        h11_max_incomplete_event_size=MAX_URL_BYTES + MAX_HEADER_BYTES,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    settings.load()
    if access.certificate:
        settings.ssl = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # Without a password, OpenSSL would ask at the terminal for an encrypted key's.
            settings.ssl.load_cert_chain(access.certificate, access.key, password="")
        except OSError as error:
            cause = "they are not a certificate and its plain key in PEM" if isinstance(error, ssl.SSLError) else None
            raise InputError(f"Cannot use {access.certificate} and {access.key}: {cause or error.strerror}.") from None
    return settings


def _bind(access: ListenSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
    port = DEFAULT_PORT if access.port is None else access.port
    try:
        listener = socket.create_server((access.host, port), family=family)
    except OSError as error:
        # A standby on the leader's host must still start.
        if access.port is None and error.errno == errno.EADDRINUSE:
            return _bind(replace(access, port=0))
        raise InputError(f"Cannot listen on {access.host}, port {port}: {error.strerror}. See --listen.") from None
    # Connections inherit it. Without it a reply's body waits for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _EventLogHandler(logging.Handler):
    """Keeps the log to lines of JSON."""

    def __init__(self, emit: EventSink) -> None:
        super().__init__(logging.ERROR)
        self._emit_event = emit

    def emit(self, record: logging.LogRecord) -> None:
        self._emit_event(ServeEvent("web", "serve", record.getMessage().strip(), EventLevel.ERROR))
