"""The ways to a server: direct, through an HTTP or SOCKS proxy, or by a Unix socket."""

import socket
import ssl
from functools import partial
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection

from muster.model.errors import ClusterError
from muster.transport.failures import without_credentials

UNIX = "unix://"


def tls_options(tls: ssl.SSLContext | None, server_name: str | None) -> dict[str, Any]:
    options: dict[str, Any] = {"ssl_context": tls, "server_hostname": server_name}
    if tls and tls.verify_mode == ssl.CERT_NONE:
        options["cert_reqs"] = "CERT_NONE"
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return options


def way_to(url: str, proxy: str | None, **options: Any) -> urllib3.PoolManager:
    if url.startswith(UNIX):
        pool = urllib3.PoolManager(**options)
        pool.pool_classes_by_scheme = {"http": partial(_UnixPool, path=url.removeprefix(UNIX))}  # type: ignore[dict-item]
        return pool
    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        parts = urllib3.util.parse_url(proxy)
        login = unquote(parts.auth or "")
        if parts.scheme in ("socks5", "socks5h"):
            from urllib3.contrib.socks import SOCKSProxyManager

            # Go's clients have the proxy look the name up, under either scheme.
            user, _, password = login.partition(":")
            return SOCKSProxyManager(f"socks5h://{parts.netloc}", user or None, password or None, **options)
        headers = urllib3.make_headers(proxy_basic_auth=login) if login else None
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
    except urllib3.exceptions.HTTPError:
        shown = without_credentials(proxy)
        raise ClusterError(f"Cannot use the proxy {shown}: give an http://, https:// or socks5:// address.") from None


class _UnixConnection(HTTPConnection):
    def __init__(self, *, path: str, **options: Any) -> None:
        super().__init__(**options)
        self._path = path

    def _new_conn(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(self.timeout)
            connection.connect(self._path)
        except OSError as error:
            connection.close()
            raise urllib3.exceptions.NewConnectionError(self, "the socket did not open") from error
        return connection


class _UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _UnixConnection
