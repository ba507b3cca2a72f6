"""The pages for a browser. Each function returns a template and its values, all from one `CachedState`."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace
from starlette.datastructures import QueryParams

from muster.model.cluster_view import ReplicaSummary
from muster.model.diagnosis import Diagnosis
from muster.model.errors import InputError, UnavailableError
from muster.model.what_if import DrainOptions, WhatIf
from muster.report.history import last_day
from muster.report.html.badges import OUTLOOKS, Tone, tone_of, worst_tone
from muster.report.html.drain_diagram import drain_diagram_of
from muster.report.html.navigation import paged
from muster.report.html.node_map import MapQuery, drain_tiles, node_map
from muster.report.html.rendering import TemplateAndValues
from muster.report.html.tables import set_tables_of
from muster.report.html.workload_list import WorkloadRow
from muster.report.operation_progress import progress_of
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import CachedState
from muster.serve.web.drains_under_way import drain_notices, fleet_notices
from muster.serve.web.health import findings_of, health_of, tiles_of, troubles_of, workloads_of
from muster.serve.web.parameters import page_number, required
from muster.serve.web.search import absent_page, matching_nodes, search_page
from muster.serve.web.selection import selection_in
from muster.text.wording import nearest_name, quoted

_MACHINES_PER_SET = 10
_SAMPLES = 8
_MOST_NODES_WITH_WAYS_OUT = 100
"""Each is tried on a changed copy of the fleet. In a larger one they are a link away, and so are waves."""
_MOST_NODES_WITH_COMMANDS = 500
"""To offer one takes a second model of the fleet. In a larger one it is not built at each refresh."""


def warm_up(cached: CachedSnapshot) -> None:
    """An engine builds each index at the first query that needs it, so a few are run before any request."""
    view, nodes = cached.cluster_view, list(tiles_of(cached))
    # The pages of a subject that fails say so. It must not keep the snapshot from the others, or from the alerts.
    with suppress(Exception):
        troubles_of(cached)
        len(view.drains)
    for subject in _sample(view.workloads):
        with suppress(Exception):
            view.replicas_of(subject)
            cached.snapshot.why([subject], cached.thresholds)
    for name in _sample(nodes):
        with suppress(Exception):
            view.node_details(name)
            cached.snapshot.forecaster(DrainOptions(), cached.thresholds).drain([name])
    with suppress(Exception):
        cached.snapshot.forecaster(DrainOptions(), cached.thresholds).replica_moves(nodes[:1])
        if len(nodes) <= _MOST_NODES_WITH_COMMANDS:
            cached.drain_offer(tuple(nodes[:1]))


def fleet(state: CachedState, params: QueryParams) -> TemplateAndValues:
    cached = state.require()
    query = MapQuery(**{name: params.get(name, "") for name in MapQuery().settings}, page=page_number(params))
    tiles, lag, is_unfinished = tiles_of(cached), None, False
    if query.colour == "drain":
        try:
            each = cached.each
        except UnavailableError:
            tiles, is_unfinished = drain_tiles(cached.cluster_view.nodes, ()), True
        else:
            tiles = cached.memo(("drains", each.now), lambda: drain_tiles(cached.cluster_view.nodes, each.forecasts))
            lag = cached.check.now - each.now if cached.check.now and each.now else None
    nodes = node_map(tiles, query, matching_nodes(cached, tiles_of(cached), query.q).found if query.q.strip() else None)
    return "fleet", {
        "diagnosis": cached.check,
        "health": health_of(state),
        "under_way": fleet_notices(state),
        "map": nodes,
        "lag": lag,
        "is_unfinished": is_unfinished,
    }


def search(state: CachedState, params: QueryParams) -> TemplateAndValues:
    return "search", search_page(state, tiles_of(state.require()), params, page_number(params))


def finding(state: CachedState, params: QueryParams) -> TemplateAndValues:
    cached, code, subject = state.require(), required(params, "code"), params.get("subject", "")
    found = [finding for finding in cached.check.findings if finding.code == code and subject in ("", finding.subject)]
    return "finding", {"code": code, "subject": subject, "shown": paged(found, page_number(params))}


def workloads(state: CachedState, params: QueryParams) -> TemplateAndValues:
    cached, text = state.require(), params.get("q", "")
    terms = text.casefold().split()
    found = [row for row in workloads_of(cached) if all(term in row.subject.casefold() for term in terms)]
    shown = paged(found, page_number(params))
    return "workloads", {
        "q": text,
        "shown": shown,
        "unknown": [unknown for unknown in cached.check.unknown if unknown.subject == "cluster"],
    }


def why(state: CachedState, params: QueryParams) -> TemplateAndValues:
    cached, target = state.require(), required(params, "subject")
    try:
        diagnosis = _why(cached, target)
    except InputError as error:
        return _absent(state, target, str(error))
    subject = next(iter(diagnosis.subjects), target)
    replicas, workload = _replicas_of(cached, subject), None
    if summary := cached.memo(("summary", subject), lambda: cached.cluster_view.workload_summary(subject)):
        told = {(finding.code, finding.subject) for finding in diagnosis.findings}
        others = (found for found in findings_of(cached).get(subject, ()) if (found.code, found.subject) not in told)
        diagnosis = replace(diagnosis, findings=(*diagnosis.findings, *others))
        workload = next((row for row in workloads_of(cached) if row.subject == subject), WorkloadRow(subject, summary))
    tones = [tone_of(diagnosis.findings, has_unknowns=bool(diagnosis.unknown) or not diagnosis.subjects)]
    tones += [OUTLOOKS[placement.outlook] for placement in diagnosis.placements]
    tones += [Tone.INFO if workload else Tone.WARN for replica in replicas if not replica.is_ready]
    tones += [workload.readiness_tone] if workload else []
    if subject.startswith("node/") and (tile := tiles_of(cached).get(subject.removeprefix("node/"))):
        tones.append(tile.tone)
    shown = paged(sorted(replicas, key=lambda replica: replica.is_ready), page_number(params), 50)
    return "why", {
        "subject": subject,
        "diagnosis": diagnosis,
        "tone": worst_tone(tones),
        "replicas": shown,
        "workload": workload,
        "read_nodes": cached.cluster_view.nodes,
    }


def node(state: CachedState, params: QueryParams) -> TemplateAndValues:
    cached, name = state.require(), required(params, "name")
    if (tile := tiles_of(cached).get(name)) is None:
        if any(finding.concerns(f"node/{name}") for finding in cached.check.findings):
            return why(state, QueryParams(subject=f"node/{name}"))
        near = cached.memo(("near", name), lambda: nearest_name(name, cached.cluster_view.nodes))
        hint = f" Did you mean {near}?" if near else ""
        return _absent(state, f"node/{name}", f"No node called {quoted(name)} is among those that were read.{hint}")
    return "node", {
        "tile": tile,
        "details": cached.memo(("details", name), lambda: cached.cluster_view.node_details(name)),
        "concerning": [finding for finding in cached.check.findings if finding.concerns(f"node/{name}")],
        **_drain(state, (name,)),
    }


def forecast(state: CachedState, params: QueryParams) -> TemplateAndValues:
    selection = selection_in(state.require(), params)
    values = _drain(state, selection.nodes, in_full="full" in params, with_commands="commands" in params)
    return "forecast", {"selection": selection, **values}


def sets(state: CachedState, params: QueryParams) -> TemplateAndValues:
    listing, name = state.sets, params.get("name", "")
    chosen = [item for item in listing.value if name in ("", item.policy.name)]
    if name and not (chosen or listing.error or listing.is_awaited):
        return _absent(state, f"set/{name}", f"There is no set called {quoted(name)}.")
    page, size = (page_number(params), 100) if name else (1, _MACHINES_PER_SET)
    tables = set_tables_of(chosen, state.cached_snapshot.check.findings if state.cached_snapshot else ())
    shown = [(table, paged(table.rows, page, size)) for table in tables]
    return "sets", {"name": name, "sets": shown, "listing": listing, "is_unfinished": listing.is_awaited}


def operations(state: CachedState, params: QueryParams) -> TemplateAndValues:
    listing = state.operations
    items = sorted(listing.value, key=lambda item: item.record.status.is_under_way)[::-1]
    shown = paged(items, page_number(params), 50)
    return "operations", {
        "shown": shown,
        "rows": [progress_of(item.record, item.entries) for item in shown.items],
        "journal_name": state.journal_name,
        "statuses": [item.record.status for item in items],
        "listing": listing,
        "is_unfinished": listing.is_awaited,
    }


def operation(state: CachedState, params: QueryParams) -> TemplateAndValues:
    wanted, listing = required(params, "id"), state.operations
    if (found := next((item for item in listing.value if item.record.id == wanted), None)) is None:
        if listing.error or listing.is_awaited:
            raise UnavailableError(f"The journal has not been read. {listing.error or ''}".strip())
        raise InputError(f"The journal holds no operation {quoted(wanted)}.")
    progress = progress_of(found.record, found.entries)
    return "operation", {
        "progress": progress,
        "steps": paged(progress.steps[::-1], page_number(params)),
        "listing": listing,
    }


def _absent(state: CachedState, subject: str, problem: str) -> TemplateAndValues:
    """Other pages link to whatever they name, so such a subject has a page although it was not read."""
    if values := absent_page(state, tiles_of(state.require()), subject):
        return "search", values
    raise InputError(problem)


def history(state: CachedState, params: QueryParams) -> TemplateAndValues:
    rows = last_day(state.history, (item.record for item in state.operations.value)) if state.history else []
    return "history", {
        "shown": paged(rows, page_number(params)),
        "troubles": health_of(state).troubles,
        "is_unfinished": state.is_live and not state.history,
    }


def _sample(names: Sequence[str]) -> Sequence[str]:
    """Evenly spaced, since neighbours are alike."""
    return list(dict.fromkeys(names[(len(names) - 1) * index // (_SAMPLES - 1)] for index in range(_SAMPLES) if names))


def _replicas_of(cached: CachedSnapshot, subject: str) -> Sequence[ReplicaSummary]:
    return cached.memo(("of", subject), lambda: cached.cluster_view.replicas_of(subject))


def _why(cached: CachedSnapshot, subject: str) -> Diagnosis:
    """A subject that was not read, such as a custom controller, is known only by its findings and its replicas."""
    try:
        return cached.why(subject)
    except InputError:
        findings = tuple(finding for finding in cached.check.findings if finding.concerns(subject))
        if not (findings or _replicas_of(cached, subject)):
            raise
        return replace(
            cached.check, findings=findings, unknown=(), notes=("It is not among the objects that were read.",)
        )


def _drain(
    state: CachedState, nodes: tuple[str, ...], *, in_full: bool = False, with_commands: bool = False
) -> dict[str, object]:
    cached = state.require()
    if is_brief := not in_full and cached.check.read.nodes > _MOST_NODES_WITH_WAYS_OUT:
        outcome, order = cached.forecast_only(nodes), None
    else:
        prediction = cached.forecast(WhatIf(nodes=nodes))
        outcome, order = prediction.forecasts[0], prediction.order
    diagram = drain_diagram_of(cached.replica_moves(outcome.nodes))
    has_commands = in_full or with_commands or cached.check.read.nodes <= _MOST_NODES_WITH_COMMANDS
    under_way = drain_notices(state, outcome.nodes)
    is_taken = any(notice.is_running for notice in under_way)
    offer = cached.drain_offer(outcome.nodes) if has_commands and not is_taken else None
    return {
        "forecast": outcome,
        "offer": offer,
        "order": order,
        "diagram": diagram,
        "under_way": under_way,
        "is_taken": is_taken,
        "is_brief": is_brief,
    }


VIEWS: dict[str, Callable[[CachedState, QueryParams], TemplateAndValues]] = {
    "/": fleet,
    "/search": search,
    "/finding": finding,
    "/workloads": workloads,
    "/why": why,
    "/node": node,
    "/forecast": forecast,
    "/sets": sets,
    "/operations": operations,
    "/operation": operation,
    "/history": history,
}
