"""A request that is refused, or that leads nowhere: JSON for a program, and a page for a browser.

The page shows nothing of the cluster, since its reader may have no token. For the same reason it cannot fetch the style
sheet, and so carries it.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, Response
from starlette.types import Scope

from muster.report.as_json import SCHEMA
from muster.report.html.rendering import digest, error_page

_HEADLINES: Mapping[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Sign in to see this page",
    HTTPStatus.FORBIDDEN: "This request is not allowed",
    HTTPStatus.NOT_FOUND: "There is no such page",
    HTTPStatus.INTERNAL_SERVER_ERROR: "Something went wrong",
}


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps({"schema": SCHEMA, "error": message}), status, headers, "application/json")


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str
    headers: Mapping[str, str] = field(default_factory=dict)

    def response_to(self, scope: Scope) -> Response:
        if "text/html" not in Headers(scope=scope).get("accept", ""):
            return error_response(self.status, self.message, self.headers)
        # A relative link also works behind a proxy that adds a prefix.
        home = "../" * (scope["raw_path"].count(b"/") - 1) or "./"
        headline = _HEADLINES.get(self.status, "This request cannot be answered")
        policy = (
            f"default-src 'none'; style-src 'sha256-{digest('muster.css')}'; "
            "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
        )
        page = error_page(self.status, headline, self.message, home)
        return HTMLResponse(page, self.status, {**self.headers, "Content-Security-Policy": policy})
