"""Serves the pages: renders each with how fresh it is, and answers the poll by which an open page stays current."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from secrets import token_hex

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from muster.model.errors import InputError, MusterError
from muster.report.html.navigation import Freshness
from muster.report.html.rendering import ASSETS, TemplateAndValues, asset, load_templates, render
from muster.serve.snapshot_cache import CachedState, SnapshotCache
from muster.serve.web.health import health_of
from muster.serve.web.pages import VIEWS, warm_up
from muster.serve.web.what_if_pages import what_if_views

_PROCESS = token_hex(4)
"""Generations begin again when the server does."""


def routes(cache: SnapshotCache) -> list[Route]:
    load_templates()
    cache.prepare = warm_up
    return [
        *(Route(path, partial(_page, cache, view)) for path, view in (VIEWS | what_if_views(cache)).items()),
        *(Route(f"/static/{name}", partial(_asset, name)) for name in ASSETS),
        Route("/pulse", partial(_pulse, cache)),
    ]


def _page(
    cache: SnapshotCache, view: Callable[[CachedState, QueryParams], TemplateAndValues], request: Request
) -> Response:
    state = cache.cached_state()
    try:
        template, values = view(state, request.query_params)
    except InputError as error:
        return _problem(state, HTTPStatus.NOT_FOUND, "There is nothing to show", error)
    except MusterError as error:
        return _problem(state, HTTPStatus.SERVICE_UNAVAILABLE, "Cannot tell", error)
    return HTMLResponse(render(template, _freshness(state, is_unfinished=bool(values.get("is_unfinished"))), values))


def _problem(state: CachedState, status: HTTPStatus, headline: str, error: MusterError) -> Response:
    freshness = _freshness(state, is_unfinished=status is HTTPStatus.SERVICE_UNAVAILABLE)
    return HTMLResponse(
        render("problem", freshness, {"headline": headline, "message": state.source.added_within(str(error))}), status
    )


def _freshness(state: CachedState, *, is_unfinished: bool) -> Freshness:
    return Freshness(
        engine=state.cached_snapshot.snapshot.engine if state.cached_snapshot else "",
        now=state.cached_snapshot.snapshot.now if state.cached_snapshot else None,
        age=state.age,
        is_live=state.is_live,
        source=state.source,
        error=state.error,
        # Files never change once they are read.
        version=_version(state) if state.is_live or is_unfinished else "",
        is_unfinished=is_unfinished,
        tone=health_of(state).tone,
        history=state.history,
    )


def _version(state: CachedState) -> str:
    errors = state.error, state.operations.error, state.sets.error
    return f"{_PROCESS}.{state.generation}.{hash(errors):x}"


async def _pulse(cache: SnapshotCache, _request: Request) -> Response:
    """It takes no thread, so that an open page is not told that a busy server has gone."""
    state = cache.cached_state()
    ages = {"cluster": state.age, "operations": state.operations.age, "sets": state.sets.age}
    seconds = {name: age.total_seconds() for name, age in ages.items() if age is not None}
    return JSONResponse({"edition": _version(state), "ages": seconds})


async def _asset(name: str, _request: Request) -> Response:
    return Response(asset(name), media_type=ASSETS[name], headers={"Cache-Control": "private, max-age=86400"})
