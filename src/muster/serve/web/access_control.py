"""Where the server listens, the checks that every request must pass, and the headers on every response."""

import base64
import hashlib
import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.model.errors import InputError
from muster.serve.event_log import EventSink, failure_event
from muster.serve.web.error_replies import Refusal
from muster.text.wording import quoted

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8470
TOKEN_VARIABLE = "MUSTER_TOKEN"

_MIN_TOKEN_LENGTH = 16
_MAX_TOKEN_LENGTH = 1024
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]*))(?::([0-9]{1,5}))?")
MAX_URL_BYTES = 16 * 1024
MAX_HEADER_BYTES = 32 * 1024
_OPEN_PATHS = ("/healthz", "/readyz")
MAX_BODY_BYTES = {"/api/v1/check": 4 << 20, "/api/v1/forecast": 4 << 20, "/api/v1/diff": 128 << 20}
"""The paths that take a POST. Its body is part of a question, and changes nothing."""
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True, kw_only=True)
class ListenSettings:
    """Refuses to be created with settings that would expose the cluster's data to the network."""

    host: str = DEFAULT_HOST
    port: int | None = None
    """None for the usual port, or a free one if that is taken."""
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None
    behind_proxy: bool = False
    names: tuple[str, ...] = ()
    """Those that requests may give as their host, besides the one listened on."""

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise InputError("--tls-cert and --tls-key go together.")
        if self.token is not None and not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},{_MAX_TOKEN_LENGTH}}}", self.token):
            raise InputError(
                f"The token must be {_MIN_TOKEN_LENGTH} to {_MAX_TOKEN_LENGTH:,} ASCII characters without spaces. "
                "`openssl rand -hex 32` makes one."
            )
        if invalid := next((name for name in self.names if not _host_of(name)), None):
            raise InputError(f"--allow-host takes a name such as muster.example.com, not {quoted(invalid)}.")
        if not is_loopback(self.host) and self.token is None:
            raise InputError(f"Listening on {self.host} needs a token. Give --token-file, or set {TOKEN_VARIABLE}.")
        if not (is_loopback(self.host) or self.certificate or self.behind_proxy):
            raise InputError(
                f"Listening on {self.host} needs TLS. "
                "Give --tls-cert and --tls-key, or --behind-tls-proxy if a proxy provides it."
            )

    def answers_to(self, host_header: str) -> bool:
        """Against DNS rebinding: another site can point its own name here, but cannot pose as an IP address."""
        if not (host := _host_of(host_header)):
            return False
        if host == self.host or is_loopback(host) or host in map(_host_of, self.names):
            return True
        return _address(host) is not None and not is_loopback(self.host)


def host_and_port(listen: str) -> tuple[str, int]:
    match = _AUTHORITY.fullmatch(listen.lower())
    if not (match and match[3] and int(match[3]) < 2**16 and (match[1] or match[2])):
        examples = f"{DEFAULT_HOST}:{DEFAULT_PORT}, 0.0.0.0:{DEFAULT_PORT} or [::1]:{DEFAULT_PORT}"
        raise InputError(f"--listen takes HOST:PORT, such as {examples}, not {quoted(listen)}.")
    return match[1] or match[2], int(match[3])


def read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(2 * _MAX_TOKEN_LENGTH).decode("latin-1").strip()
    except OSError as error:
        raise InputError(f"Cannot read the token in {path}: {error.strerror}.") from None


def _host_of(authority: str) -> str | None:
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2].removesuffix(".")) if match else None


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


class GuardMiddleware:
    def __init__(self, app: ASGIApp, access: ListenSettings, emit: EventSink) -> None:
        self._app, self._access, self._emit = app, access, emit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            refusal = self._rejection(scope)
            await (refusal.response_to(scope) if refusal else self._app)(scope, receive, send_guarded)
        except Exception as error:
            self._emit(failure_event("web", error))
            if not has_begun:
                await Refusal(500, "Internal error. See muster's log.").response_to(scope)(scope, receive, send_guarded)

    def _rejection(self, scope: Scope) -> Refusal | None:
        headers = Headers(scope=scope)
        if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
            return Refusal(414, "The URL is too long. Use a selector to name many nodes.")
        if sum(len(name) + len(value) for name, value in scope["headers"]) > MAX_HEADER_BYTES:
            return Refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are too long.")
        if not self._access.answers_to(headers.get("host", "")):
            return Refusal(HTTPStatus.BAD_REQUEST, "This server does not answer to that host. See --allow-host.")
        if scope["path"] not in _OPEN_PATHS and not self._has_token(headers.get("authorization", "")):
            wanted = "Give the token, as a bearer token or as the password of any user."
            return Refusal(HTTPStatus.UNAUTHORIZED, wanted, {"WWW-Authenticate": 'Basic realm="muster"'})
        if scope["method"] == "POST" and scope["path"] in MAX_BODY_BYTES:
            return _post_rejection(headers, MAX_BODY_BYTES[scope["path"]])
        if headers.get("content-length", "0") != "0" or "transfer-encoding" in headers:
            return Refusal(413, "A request cannot have a body. Use the query string.", {"Connection": "close"})
        if scope["method"] not in ("GET", "HEAD"):
            return Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "This server only reads.", {"Allow": "GET, HEAD"})
        # Another site's page could not read an answer, but it could keep the server busy.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document":
            return Refusal(HTTPStatus.FORBIDDEN, "Cross-site requests are not allowed, except links.")
        return None

    def _has_token(self, authorization: str) -> bool:
        if self._access.token is None:
            return True
        # Digests have equal length, so the time taken does not reveal the token's length.
        given, wanted = (
            hashlib.sha256(token).digest() for token in (_secret(authorization), self._access.token.encode())
        )
        return hmac.compare_digest(given, wanted)


def _post_rejection(headers: Headers, max_bytes: int) -> Refusal | None:
    close = {"Connection": "close"}
    # Browsers send an origin with every POST, and none of muster's pages posts. So this is another site's form.
    if "origin" in headers:
        return Refusal(HTTPStatus.FORBIDDEN, "A web page cannot send a POST here.", close)
    if "transfer-encoding" in headers:
        return Refusal(HTTPStatus.LENGTH_REQUIRED, "Give the body's length in Content-Length.", close)
    if int(headers.get("content-length", "0")) > max_bytes:
        return Refusal(413, f"The body is larger than {max_bytes >> 20} MiB, which is the limit.", close)
    return None


def _secret(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode()
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
