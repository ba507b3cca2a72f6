"""Puts the routes together, behind the guards."""

from http import HTTPStatus

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from muster.model.errors import InputError, MusterError
from muster.watch.events import Tell
from muster.watch.lookout import Lookout
from muster.web import pages, programs
from muster.web.access import Access
from muster.web.guards import Guards, refusal


def application(lookout: Lookout, access: Access, tell: Tell) -> Starlette:
    app = Starlette(
        routes=[*programs.routes(lookout), *pages.routes(lookout)],
        middleware=[Middleware(Guards, access, tell)],
        exception_handlers={MusterError: _refused},
    )
    # Behind a proxy that provides TLS, such a redirect would lead to plain HTTP.
    app.router.redirect_slashes = False
    return app


async def _refused(_request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return refusal(HTTPStatus.BAD_REQUEST, str(error))
    return refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"Retry-After": "5"})
