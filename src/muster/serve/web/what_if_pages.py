"""The pages of what-ifs: resilience, one failure, a rolling upgrade, and spare nodes."""

from collections.abc import Callable
from functools import partial

from starlette.datastructures import QueryParams

from muster.app.offered_commands import forecast_command
from muster.forecast.prediction import NO_GROUP
from muster.model.errors import InputError
from muster.model.what_if import WhatIf
from muster.report.html.navigation import page_url, paged
from muster.report.html.rendering import TemplateAndValues
from muster.serve.snapshot_cache import CachedState, SnapshotCache
from muster.serve.web.drains_under_way import fleet_notices
from muster.serve.web.parameters import page_number
from muster.serve.web.selection import selection_in
from muster.serve.what_if_answers import WhatIfAnswers

_GROUPINGS = ("zone", "pool")
_TILES_PER_PAGE = 60


def what_if_views(cache: SnapshotCache) -> dict[str, Callable[[CachedState, QueryParams], TemplateAndValues]]:
    answers = WhatIfAnswers(cache.app_context.forecast, cache.clock)
    return {
        "/resilience": partial(_resilience, answers),
        "/fail": partial(_failure, answers),
        "/upgrade": partial(_upgrade, answers),
        "/spare": partial(_spare, answers),
    }


def _resilience(answers: WhatIfAnswers, state: CachedState, params: QueryParams) -> TemplateAndValues:
    """A cluster in one zone is not meant to survive its loss, so it is first shown node by node."""
    cached = state.require()
    zones = cached.memo("zones", lambda: {node.zone for node in cached.cluster_view.nodes.values()} - {""})
    choices = [key for key in (*_GROUPINGS, "node") if zones or key != "zone"]
    by = params["by"] if params.get("by") in choices else "zone" if len(zones) > 1 else "node"
    what_if = WhatIf(fail=True, each=True, by=by if by in _GROUPINGS else None)
    values = _asked(answers, state, params, "resilience", what_if)
    pages = partial(paged, number=page_number(params), size=_TILES_PER_PAGE)
    return "resilience", {**values, "by": by, "choices": choices, "paged": pages}


def _failure(answers: WhatIfAnswers, state: CachedState, params: QueryParams) -> TemplateAndValues:
    if (by := params.get("by")) is None:
        selection = selection_in(state.require(), params)
        what_if = WhatIf(fail=True, nodes=selection.nodes)
        return "failure", {**_asked(answers, state, params, "fail", what_if), "selection": selection}
    if by not in _GROUPINGS:
        raise InputError("by is zone or pool.")
    what_if = WhatIf(fail=True, by=f"{by}={params.get('group') or NO_GROUP}")
    return "failure", {**_asked(answers, state, params, "fail", what_if), "selection": None}


def _upgrade(answers: WhatIfAnswers, state: CachedState, params: QueryParams) -> TemplateAndValues:
    """Nodes that are being worked on hold up an upgrade only for now, and the page says so first."""
    values = _asked(answers, state, params, "upgrade", WhatIf(rolling=True))
    return "upgrade", {**values, "under_way": fleet_notices(state)}


def _spare(answers: WhatIfAnswers, state: CachedState, params: QueryParams) -> TemplateAndValues:
    return "spare", _asked(answers, state, params, "spare", WhatIf(spare=True))


def _asked(
    answers: WhatIfAnswers, state: CachedState, params: QueryParams, page: str, what_if: WhatIf
) -> dict[str, object]:
    answer = answers.ask(state, what_if, params.get("replacing", ""))
    query = {name: params.getlist(name) for name in ("by", "group", "page")}
    return {
        "what_if": what_if,
        "answer": answer,
        "prediction": answer.prediction,
        "command": forecast_command(state.source, what_if),
        "again": page_url(page, **query, node=what_if.nodes, replacing=answer.serial),
        "may_act": not (state.error or answer.is_outdated),
        "is_unfinished": answer.progress is not None,
    }
