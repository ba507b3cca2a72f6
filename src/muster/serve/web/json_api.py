"""The routes for programs: the command line's JSON, its schema, probes and metrics."""

from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import Any

from msgspec.structs import fields
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from muster.app.differences import saved_snapshot
from muster.app.finding_filters import filter_findings
from muster.app.queries import build_filters, with_node_selector
from muster.app.supposed_cluster import without_old_findings
from muster.model.errors import InputError, UnavailableError
from muster.model.finding import Severity
from muster.model.what_if import WhatIf
from muster.report.as_json import answers_schema, diagnosis_json, difference_json, history_json, prediction_json
from muster.report.history import history_answer
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import SnapshotCache
from muster.serve.web.access_control import MAX_BODY_BYTES
from muster.serve.web.metrics import MEDIA_TYPE, metrics_text
from muster.serve.web.request_bodies import with_body
from muster.text.durations import parse_duration
from muster.text.label_selectors import keys_compared_by
from muster.text.wording import format_duration, listed, quoted

_MAX_VALUES = 1000
_FLAGS = {"": True, "1": True, "true": True, "0": False, "false": False}


class StrictQuery:
    """A query string. An unknown parameter is an error: ignoring a misspelt filter would change the answer."""

    def __init__(self, request: Request, *names: str) -> None:
        self.pairs = tuple((name.replace("-", "_"), value) for name, value in request.query_params.multi_items())
        if len(self.pairs) > _MAX_VALUES:
            raise InputError(f"A query takes at most {_MAX_VALUES:,} values.")
        for name in {name for name, _ in self.pairs}.difference(names):
            raise InputError(f"There is no parameter {quoted(name)}. There are {listed(names, len(names))}.")

    def every(self, name: str) -> tuple[str, ...]:
        return tuple(value for key, value in self.pairs if key == name)

    def one(self, name: str) -> str | None:
        if len(values := self.every(name)) > 1:
            raise InputError(f"Give {name} only once.")
        return values[0] if values else None

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        if (value := self.one(name)) is not None and value not in choices:
            raise InputError(f"{name} is {quoted(value)}. Give one of {', '.join(filter(None, choices))}.")
        return default if value is None else value

    def flag(self, name: str) -> bool:
        return _FLAGS[self.choice(name, _FLAGS, "false")]

    def count(self, name: str) -> int:
        if (text := self.one(name)) is not None and not (text.isdecimal() and len(text) < 10 and int(text)):
            raise InputError(f"{name} is {quoted(text)}. Give a count of nodes, such as 2.")
        return int(text or 0)

    def duration(self, name: str) -> timedelta | None:
        text = self.one(name) or ""
        if (duration := parse_duration(text)) or text.strip().lower() == "none":
            return duration
        raise InputError(f"{name} is {quoted(text)}. Give a time above zero, such as 40s or 1h30m, or none.")


_PARSERS: dict[object, Callable[[StrictQuery, str], Any]] = {
    tuple[str, ...]: StrictQuery.every,
    str | None: StrictQuery.one,
    bool: StrictQuery.flag,
    int: StrictQuery.count,
    timedelta | None: StrictQuery.duration,
}
_WHAT_IF_PARAMETERS = {field.encode_name: (field.name, _PARSERS[field.type]) for field in fields(WhatIf)}


def what_if_of(request: Request, *others: str) -> WhatIf:
    """Each field of `WhatIf` is a parameter, parsed according to its type."""
    query = StrictQuery(request, *_WHAT_IF_PARAMETERS, *others)
    given = {field: parse(query, name) for name, (field, parse) in _WHAT_IF_PARAMETERS.items() if query.every(name)}
    return WhatIf(**given)


def routes(cache: SnapshotCache) -> list[Route]:
    """Those that are `async` need no worker, and so are answered however many questions wait."""

    async def ready(_request: Request) -> Response:
        # It needs no token, so it does not say why.
        if cache.cached_state().error:
            return PlainTextResponse("no fresh snapshot\n", HTTPStatus.SERVICE_UNAVAILABLE)
        return PlainTextResponse("ok\n")

    async def metrics(_request: Request) -> Response:
        return Response(metrics_text(cache.cached_state()), media_type=MEDIA_TYPE)

    return [
        Route("/api/v1/check", partial(_answer, cache, _check)),
        Route("/api/v1/why", partial(_answer, cache, _why)),
        Route("/api/v1/forecast", partial(_answer, cache, _forecast)),
        _post_route("/api/v1/check", cache, _check_with),
        _post_route("/api/v1/forecast", cache, _forecast_with),
        _post_route("/api/v1/diff", cache, _diff),
        Route("/api/v1/history", partial(_history, cache)),
        Route("/api/v1/schema", _schema),
        Route("/healthz", _alive),
        Route("/readyz", ready),
        Route("/metrics", metrics),
    ]


def _post_route(path: str, cache: SnapshotCache, answer: Callable[[bytes, CachedSnapshot, Request], str]) -> Route:
    """The path needs a limit in `MAX_BODY_BYTES`."""
    return Route(
        path, with_body(lambda request, body: _answer(cache, partial(answer, body), request)), methods=["POST"]
    )


def _answer(cache: SnapshotCache, answer: Callable[[CachedSnapshot, Request], str], request: Request) -> Response:
    state = cache.cached_state()
    cached = state.require()
    # A program would take an old "safe" for a new one.
    if state.error:
        age = f" The last reading is {format_duration(state.age)} old." if state.age else ""
        raise UnavailableError(f"{state.error}{age}")
    for selector in request.query_params.getlist("selector"):
        cached.refuse_secret_labels(keys_compared_by(selector))
    cached.refuse_secret_labels(by.partition("=")[0].strip() for by in request.query_params.getlist("by"))
    headers = {"Age": str(int(state.age.total_seconds()))} if state.age is not None else {}
    return Response(f"{answer(cached, request)}\n", headers=headers, media_type="application/json")


def _check(cached: CachedSnapshot, request: Request) -> str:
    query = StrictQuery(request, "namespace", "selector", "code", "severity")
    severity = Severity(query.choice("severity", list(Severity), Severity.INFO))
    return diagnosis_json(
        cached.filtered_check(query.every("namespace"), query.one("selector"), query.every("code"), severity)
    )


def _why(cached: CachedSnapshot, request: Request) -> str:
    if not (targets := StrictQuery(request, "target").every("target")):
        raise InputError("Name a subject, as in ?target=node/worker-1.")
    return diagnosis_json(cached.why(*targets))


def _forecast(cached: CachedSnapshot, request: Request) -> str:
    drain = what_if_of(request)
    return cached.memo(("json", drain), lambda: prediction_json(cached.forecast(drain)))


def _check_with(body: bytes, cached: CachedSnapshot, request: Request) -> str:
    query = StrictQuery(request, "namespace", "selector", "code", "severity", "only_new", "var")
    severity = Severity(query.choice("severity", list(Severity), Severity.INFO))
    filters, only_new = build_filters(query.every("namespace"), query.every("code"), severity), query.flag("only_new")
    with cached.supposing(body, query.every("var")) as (supposed, context):
        snapshot = supposed.snapshot
        filters = with_node_selector(filters, snapshot, query.one("selector"))
        # No request reaches a provider.
        whole = supposed.check(lambda one: one.check(cached.thresholds), context.apply_ignores)
        shown = without_old_findings(whole) if only_new else whole
        return diagnosis_json(
            filter_findings(shown, filters, lambda: snapshot.cluster_view(cached.thresholds).workloads)
        )


def _forecast_with(body: bytes, cached: CachedSnapshot, request: Request) -> str:
    what_if = what_if_of(request, "var")
    with cached.supposing(body, request.query_params.getlist("var")) as (supposed, context):
        return prediction_json(supposed.predicted(context.forecast(supposed.snapshot, what_if)))


def _diff(body: bytes, cached: CachedSnapshot, request: Request) -> str:
    if request.query_params:
        raise InputError("diff takes no parameter. Send the saved snapshot as the body.")
    return difference_json(cached.diff(saved_snapshot("The body", body, MAX_BODY_BYTES[request.url.path])))


def _history(cache: SnapshotCache, request: Request) -> Response:
    """The past stays true while the cluster cannot be read. `read_at` says where it ends."""
    state = cache.cached_state()
    if request.query_params:
        raise InputError("history takes no parameter.")
    if not state.is_live:
        raise InputError("Files have no history. `muster diff` compares two snapshots.")
    if not state.history:
        raise UnavailableError(state.error or "The history has not been read yet.")
    return Response(f"{history_json(history_answer(state.history))}\n", media_type="application/json")


def _schema(_request: Request) -> Response:
    return JSONResponse(answers_schema(), media_type="application/schema+json")


async def _alive(_request: Request) -> Response:
    return PlainTextResponse("ok\n")
