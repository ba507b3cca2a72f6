"""The pages for a browser. Each is drawn from one sight, so its parts and its age agree."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from secrets import token_hex

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from muster.model.errors import InputError, MusterError
from muster.report.html.frame import Freshness
from muster.report.html.rendering import ASSETS, asset, load_templates, render
from muster.watch.lookout import Lookout, Sight
from muster.web import views

_VIEWS: dict[str, Callable[[Sight, QueryParams], views.View]] = {
    "/": views.fleet,
    "/finding": views.finding,
    "/workloads": views.workloads,
    "/why": views.why,
    "/node": views.node,
    "/forecast": views.forecast,
    "/sets": views.sets,
    "/operations": views.operations,
    "/operation": views.operation,
}
_PROCESS = token_hex(4)
"""Generations begin again when the server does."""


def routes(lookout: Lookout) -> list[Route]:
    load_templates()
    lookout.prepare = views.prepare
    return [
        *(Route(path, partial(_page, lookout, view)) for path, view in _VIEWS.items()),
        *(Route(f"/static/{name}", partial(_asset, name)) for name in ASSETS),
        Route("/pulse", partial(_pulse, lookout)),
    ]


def _page(lookout: Lookout, view: Callable[[Sight, QueryParams], views.View], request: Request) -> Response:
    sight = lookout.sight()
    try:
        template, values = view(sight, request.query_params)
    except InputError as error:
        return _problem(sight, HTTPStatus.NOT_FOUND, "There is nothing to show", error)
    except MusterError as error:
        return _problem(sight, HTTPStatus.SERVICE_UNAVAILABLE, "Cannot tell", error)
    return HTMLResponse(render(template, _freshness(sight, is_unfinished=bool(values.get("is_unfinished"))), values))


def _problem(sight: Sight, status: HTTPStatus, headline: str, error: MusterError) -> Response:
    freshness = _freshness(sight, is_unfinished=status is HTTPStatus.SERVICE_UNAVAILABLE)
    return HTMLResponse(render("problem", freshness, {"headline": headline, "message": str(error)}), status)


def _freshness(sight: Sight, *, is_unfinished: bool) -> Freshness:
    return Freshness(
        engine=sight.held.snapshot.engine if sight.held else "",
        now=sight.held.snapshot.now if sight.held else None,
        age=sight.age,
        is_live=sight.is_live,
        trouble=sight.error,
        # Files never change once they are read.
        edition=_edition(sight) if sight.is_live or is_unfinished else "",
        is_unfinished=is_unfinished,
    )


def _edition(sight: Sight) -> str:
    errors = sight.error, sight.operations.error, sight.sets.error
    return f"{_PROCESS}.{sight.generation}.{hash(errors):x}"


async def _pulse(lookout: Lookout, _request: Request) -> Response:
    """It takes no thread, so that an open page is not told that a busy server has gone."""
    sight = lookout.sight()
    ages = {"cluster": sight.age, "operations": sight.operations.age, "sets": sight.sets.age}
    seconds = {name: age.total_seconds() for name, age in ages.items() if age is not None}
    return JSONResponse({"edition": _edition(sight), "ages": seconds})


async def _asset(name: str, _request: Request) -> Response:
    return Response(asset(name), media_type=ASSETS[name], headers={"Cache-Control": "private, max-age=86400"})
