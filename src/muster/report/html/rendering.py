"""Fills templates: for the server, or as one page that needs no server, to attach to a ticket."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec.structs import replace

from muster.app.engine_registry import catalogue
from muster.model.cluster_view import ClusterView
from muster.model.diagnosis import Diagnosis
from muster.model.difference import Difference
from muster.model.finding import Finding
from muster.model.finding_history import RecordedFault
from muster.model.forecast import Disruption, Prediction, ReplicaMove
from muster.model.spare import SpareNodes
from muster.report import diagnosis, differences, forecasts, operations, placements, rolling, sets
from muster.report.grouping import by_cause, by_need, by_reason
from muster.report.html import badges, navigation
from muster.report.html.drain_diagram import drain_diagram_of
from muster.report.html.fleet_health import cluster_troubles, fleet_health
from muster.report.html.navigation import Freshness
from muster.report.html.node_map import MapQuery, drain_tiles, health_tiles, node_map
from muster.report.html.tables import grid_of
from muster.report.html.workload_list import findings_by_workload, workload_rows
from muster.report.spare import spare_headline
from muster.text import wording
from muster.text.escaping import escape_controls

_ICONS = ("icon.svg", "icon-bad.svg", "icon-warn.svg", "icon-unknown.svg")
ASSETS = {"muster.css": "text/css", "muster.js": "text/javascript", **dict.fromkeys(_ICONS, "image/svg+xml")}
_ONLY_IF_FRESH = re.compile(r'<span data-stale="([^"]*)">[^<]*</span>')
"""What `parts.if_fresh` writes. live.js makes the same change when the server stops answering."""
_PARTS = {
    "muster.css": ("theme.css", "layout.css", "figures.css", "search.css"),
    "muster.js": ("controls.js", "selection.js", "live.js"),
}
_DRAWN = ContextVar[Freshness]("drawn")
"""Of the page that is being drawn. Any page may show findings, through macros that cannot see its values."""


def render(template: str, freshness: Freshness, values: Mapping[str, object], *, stands_alone: bool = False) -> str:
    _DRAWN.set(freshness)
    page = _environment(stands_alone).get_template(f"{template}.html").render(values, freshness=freshness)
    return _ONLY_IF_FRESH.sub(r"\1", page) if freshness.error else page


def error_page(status: int, headline: str, message: str, home: str) -> str:
    return render("error", Freshness(), {"status": status, "headline": headline, "message": message, "home": home})


@cache
def load_templates() -> None:
    """Compiling them takes longer than drawing any page."""
    environment = _environment(False)
    for name in environment.list_templates(["html"]):
        environment.get_template(name)
    catalogue()


@cache
def asset(name: str) -> str:
    folder = files(__package__) / "static"
    return "".join((folder / part).read_text(encoding="utf-8") for part in _PARTS.get(name, (name,)))


@cache
def digest(name: str) -> str:
    return b64encode(sha256(asset(name).encode()).digest()).decode()


def _printed(value: object) -> object:
    """Escaping for HTML leaves control characters as they are, and a copied command would carry them to a terminal."""
    return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _first_reported(finding: Finding) -> tuple[RecordedFault, datetime] | None:
    """With the time of the latest reading."""
    current = _DRAWN.get().history
    fault = current.oldest_fault(finding) if current else None
    return (fault, current.history.read_at) if current and fault else None


def _meaning(code: str, engine: str) -> Sequence[str]:
    described = sorted(catalogue().get(code, ()), key=lambda rule: rule.source.lower() != engine)
    return described[0].paragraphs if described else ()


def _muster(freshness: Freshness, *words: str, on: Sequence[str] = ()) -> str:
    return freshness.source.added_to(wording.muster_command(*words, on=on))


@cache
def _environment(stands_alone: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_printed,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    functions: dict[str, Callable[..., object]] = {
        "page_url": navigation.page_url,
        "url_encoded": navigation.url_encoded,
        "subject_url": (lambda _: None) if stands_alone else navigation.subject_url,
        "asset": asset,
        "digest": digest,
        "by_cause": by_cause,
        "by_need": by_need,
        "by_reason": by_reason,
        "meaning": _meaning,
        "first_reported": _first_reported,
        "muster": _muster,
        "counted": wording.counted,
        "listed": wording.listed,
        "format_duration": wording.format_duration,
        "what_was_read": diagnosis.what_was_read,
        "forecast_headline": forecasts.headline,
        "order_note": forecasts.order_note,
        "quorum_note": forecasts.quorum_note,
        "warnings_to_show": forecasts.warnings_to_show,
        "way_out_outcome": forecasts.way_out_outcome,
        "what_was_ranked": forecasts.what_was_ranked,
        "seconds_in_words": wording.seconds_in_words,
        "time_taken": forecasts.time_taken,
        "why_in_no_wave": forecasts.why_in_no_wave,
        "placement_headline": placements.verdict,
        "grid_of": grid_of,
        "set_headline": sets.headline,
        "machine_remarks": sets.remarks,
        "kind_of": operations.kind_of,
        "subjects_of": operations.subjects_of,
    }
    environment.globals.update(functions, badges=badges, stands_alone=stands_alone)
    environment.filters["number"] = "{:,}".format
    return environment


def check_report(shown: Diagnosis, unfiltered: Diagnosis, view: ClusterView) -> str:
    """The map shows the `unfiltered` findings: a filter must not make a node look healthy."""
    nodes = node_map(health_tiles(view.nodes, unfiltered), MapQuery())
    workloads = workload_rows(view, findings_by_workload(view, shown.findings))
    health = fleet_health(shown, cluster_troubles(shown, view, workloads))
    return _report("check_report", shown, diagnosis=shown, health=health, map=nodes)


def drain_report(prediction: Prediction, moves: Sequence[ReplicaMove], supposing: str) -> str:
    diagram = drain_diagram_of(moves) if prediction.forecasts[0].disruption is Disruption.DRAIN else None
    return _report("drain_report", prediction, prediction=prediction, diagram=diagram, supposing=supposing)


def rolling_report(prediction: Prediction, supposing: str) -> str:
    (forecast,) = prediction.forecasts
    remarks = replace(forecast, stuck=(), unplaced=(), lost=(), warnings=rolling.other_warnings(forecast))
    return _report(
        "rolling_report", prediction, prediction=prediction, wording=rolling, remarks=remarks, supposing=supposing
    )


def each_report(prediction: Prediction, view: ClusterView, supposing: str) -> str:
    forecast_nodes = {name: view.nodes[name] for forecast in prediction.forecasts for name in forecast.nodes}
    tiles = drain_tiles(forecast_nodes, prediction.forecasts)
    nodes = node_map(tiles, MapQuery(colour="drain"))
    return _report("each_report", prediction, prediction=prediction, map=nodes, tiles=tiles, supposing=supposing)


def diff_report(difference: Difference) -> str:
    return _report("diff_report", difference, difference=difference, wording=differences)


def spare_report(prediction: Prediction, spare: SpareNodes, supposing: str) -> str:
    headline = spare_headline(spare, is_unknown=bool(prediction.unknown))
    return _report("spare_report", prediction, prediction=prediction, headline=headline, supposing=supposing)


def _report(template: str, answer: Diagnosis | Prediction | Difference, **values: object) -> str:
    return render(template, Freshness(engine=answer.engine, now=answer.now), values, stands_alone=True)
