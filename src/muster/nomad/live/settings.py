"""Finds the server from the variables that the `nomad` command reads."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from ssl import SSLContext
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec.structs import replace

from muster.model.engine import Connection
from muster.model.errors import InputError
from muster.transport.failures import without_credentials
from muster.transport.http import Server
from muster.transport.proxy import proxy_for
from muster.transport.tls import tls_context
from muster.transport.ways import UNIX

_DEFAULT_ADDRESS = "http://127.0.0.1:4646"
TRUE = frozenset({"1", "t", "T", "true", "True", "TRUE"})


def server_of(connection: Connection) -> Server:
    environ = connection.environ
    given = environ.get("NOMAD_ADDR", "").strip() or _DEFAULT_ADDRESS
    if (url := parsed_address(given)) is None:
        raise InputError(f"NOMAD_ADDR is {without_credentials(given)}. Give an address such as https://HOST:4646.")
    headers = basic_login(url, environ.get("NOMAD_HTTP_AUTH"))
    if token := environ.get("NOMAD_TOKEN", "").strip():
        headers["X-Nomad-Token"] = token
    return replace(
        server_at(url, headers, environ, connection.timeout),
        tls=_tls(environ) if url.scheme == "https" else None,
        log_in_again=(lambda: _tls(environ)) if url.scheme == "https" and environ.get("NOMAD_CLIENT_CERT") else None,
        server_name=environ.get("NOMAD_TLS_SERVER_NAME") or None,
    )


def server_at(url: SplitResult, headers: Mapping[str, str], environ: Mapping[str, str], timeout: float) -> Server:
    plain = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    return Server(url=plain, headers=lambda: headers, proxy=proxy_for(plain, environ), timeout=timeout)


def parsed_address(text: str) -> SplitResult | None:
    if text.startswith(UNIX) and text != UNIX:
        return SplitResult("unix", "", text.removeprefix(UNIX), "", "")
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(query="", fragment="")
    return None


def basic_login(url: SplitResult, otherwise: str | None) -> dict[str, str]:
    if not (login := unquote(url.netloc.rpartition("@")[0]) or otherwise):
        return {}
    user, _, password = login.partition(":")
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode(errors="replace")).decode()}


def _tls(environ: Mapping[str, str]) -> SSLContext:
    certificate, key = environ.get("NOMAD_CLIENT_CERT"), environ.get("NOMAD_CLIENT_KEY")
    if bool(certificate) != bool(key):
        raise InputError("Only one of NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY is set. Set both, or neither.")
    return tls_context(
        ca_file=environ.get("NOMAD_CACERT"),
        ca_folder=environ.get("NOMAD_CAPATH"),
        certificate=certificate,
        key=key,
        verify=environ.get("NOMAD_SKIP_VERIFY") not in TRUE,
    )
