"""Fills templates: for the server, or as one page that needs no server, to attach to a ticket."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from muster.app.engine_registry import catalogue
from muster.model.finding import Finding
from muster.model.finding_history import RecordedFault
from muster.report import diagnosis, forecasts, operations, placements, rolling, sets
from muster.report.grouping import by_cause, by_need, by_reason
from muster.report.html import badges, navigation
from muster.report.html.navigation import Freshness
from muster.report.html.tables import grid_of
from muster.report.spare import spare_headline
from muster.text import wording
from muster.text.escaping import escape_controls

TemplateAndValues: TypeAlias = tuple[str, Mapping[str, object]]

_ICONS = ("icon.svg", "icon-bad.svg", "icon-warn.svg", "icon-unknown.svg")
ASSETS = {"muster.css": "text/css", "muster.js": "text/javascript", **dict.fromkeys(_ICONS, "image/svg+xml")}
_ONLY_IF_FRESH = re.compile(r'<span data-stale="([^"]*)">[^<]*</span>')
"""What `parts.if_fresh` writes. live.js makes the same change when the server stops answering."""
_PARTS = {
    "muster.css": ("theme.css", "layout.css", "figures.css", "search.css", "print.css"),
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
        "counts_of": forecasts.counts_of,
        "verdict_reasons": forecasts.verdict_reasons,
        "spare_headline": spare_headline,
        "why_in_no_wave": forecasts.why_in_no_wave,
        "placement_headline": placements.verdict,
        "grid_of": grid_of,
        "set_headline": sets.headline,
        "machine_remarks": sets.remarks,
        "kind_of": operations.kind_of,
        "subjects_of": operations.subjects_of,
    }
    environment.globals.update(functions, badges=badges, rolling=rolling, stands_alone=stands_alone)
    environment.filters["number"] = "{:,}".format
    return environment
