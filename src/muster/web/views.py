"""What each page shows: its template, and the answers that fill it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias
from urllib.parse import unquote

from msgspec.structs import replace
from starlette.datastructures import QueryParams

from muster.api.held import Drain, Held
from muster.model.atlas import Replica
from muster.model.diagnosis import Diagnosis
from muster.model.errors import InputError, UnavailableError
from muster.model.finding import Finding
from muster.model.forecaster import DrainOptions
from muster.model.phrases import quoted
from muster.report.html.frame import paged
from muster.report.html.marks import OUTLOOKS, Tone, tone_of, worst
from muster.report.html.node_map import MapQuery, Tile, drain_tiles, health_tiles, node_map
from muster.report.html.picture import picture_of
from muster.report.html.progress import progress_of, rosters_of
from muster.watch.lookout import Sight

View: TypeAlias = tuple[str, Mapping[str, object]]

_MOST_DRAINED = 100
_MACHINES_OF_EACH_SET = 10
_SAMPLES = 8
_MOST_NODES_WITH_WAYS_OUT = 100
"""Each is tried on a changed copy of the fleet. In a larger one they are a link away, and so are waves."""


def prepare(held: Held) -> None:
    """An engine builds each index at the first question that needs it, so a few are asked before any visitor's."""
    atlas, nodes = held.atlas, list(_health(held))
    # The pages of a subject that fails say so. It must not keep the snapshot from the others, or from the alerts.
    for subject in _spread(atlas.workloads):
        with suppress(Exception):
            atlas.replicas_of(subject)
            held.snapshot.why([subject], held.thresholds)
    for name in _spread(nodes):
        with suppress(Exception):
            atlas.sheet(name)
            held.snapshot.forecaster(DrainOptions(), held.thresholds).drain([name])
    with suppress(Exception):
        held.snapshot.forecaster(DrainOptions(), held.thresholds).itinerary(nodes[:1])


def _health(held: Held) -> Mapping[str, Tile]:
    return held.memo("health", lambda: health_tiles(held.atlas.nodes, held.check))


def fleet(sight: Sight, asked: QueryParams) -> View:
    held = sight.require()
    query = MapQuery(**{name: asked.get(name, "") for name in MapQuery().settings}, page=_page(asked))
    tiles, lag, is_unfinished = _health(held), None, False
    if query.colour == "drain":
        try:
            each = held.each
        except UnavailableError:
            tiles, is_unfinished = drain_tiles(held.atlas.nodes, ()), True
        else:
            tiles = held.memo(("drains", each.now), lambda: drain_tiles(held.atlas.nodes, each.forecasts))
            lag = held.check.now - each.now if held.check.now and each.now else None
    return "fleet", {"diagnosis": held.check, "map": node_map(tiles, query), "lag": lag, "is_unfinished": is_unfinished}


def finding(sight: Sight, asked: QueryParams) -> View:
    held, code, subject = sight.require(), _needed(asked, "code"), asked.get("subject", "")
    found = [it for it in held.check.findings if it.code == code and subject in ("", it.subject)]
    return "finding", {"code": code, "subject": subject, "shown": paged(found, _page(asked))}


def workloads(sight: Sight, asked: QueryParams) -> View:
    held, text = sight.require(), asked.get("q", "")
    concerning: dict[str, Finding] = {name: it for it in reversed(held.check.findings) for name in it.subjects}
    terms = text.casefold().split()
    found = [it for it in held.atlas.workloads if all(term in it.casefold() for term in terms)]
    found.sort(key=lambda it: -concerning[it].severity.rank if it in concerning else 1)
    shown = paged(found, _page(asked))
    replicas = held.memo(("replicas", *shown.items), lambda: list(map(held.atlas.replicas_of, shown.items)))
    return "workloads", {
        "q": text,
        "shown": shown,
        "replicas_of": dict(zip(shown.items, replicas, strict=True)),
        "concerning": concerning,
        "unknown": [it for it in held.check.unknown if it.subject == "cluster"],
    }


def why(sight: Sight, asked: QueryParams) -> View:
    held, target = sight.require(), _needed(asked, "subject")
    diagnosis = _explained(held, target)
    subject = next(iter(diagnosis.subjects), target)
    replicas = _replicas_of(held, subject)
    tones = [tone_of(diagnosis.findings, in_doubt=bool(diagnosis.unknown) or not diagnosis.subjects)]
    tones += [OUTLOOKS[it.outlook] for it in diagnosis.placements]
    tones += [Tone.WARN for it in replicas if not it.is_ready]
    shown = paged(sorted(replicas, key=lambda it: it.is_ready), _page(asked), 50)
    return "why", {"subject": subject, "diagnosis": diagnosis, "tone": worst(tones), "replicas": shown}


def node(sight: Sight, asked: QueryParams) -> View:
    held, name = sight.require(), _needed(asked, "name")
    if (tile := _health(held).get(name)) is None:
        if any(it.concerns(f"node/{name}") for it in held.check.findings):
            return why(sight, QueryParams(subject=f"node/{name}"))
        raise InputError(f"No node called {quoted(name)} is among those that were read.")
    return "node", {
        "tile": tile,
        "sheet": held.memo(("sheet", name), lambda: held.atlas.sheet(name)),
        "concerning": [it for it in held.check.findings if it.concerns(f"node/{name}")],
        **_drain(held, (name,)),
    }


def forecast(sight: Sight, asked: QueryParams) -> View:
    nodes = tuple(dict.fromkeys((*map(unquote, asked.getlist("pick")), *asked.getlist("node"))))
    if not 0 < len(nodes) <= _MOST_DRAINED:
        raise InputError(f"Choose from 1 to {_MOST_DRAINED} nodes. `muster forecast --selector` takes any number.")
    return "forecast", _drain(sight.require(), nodes, in_full="full" in asked)


def sets(sight: Sight, asked: QueryParams) -> View:
    reading, name = sight.sets, asked.get("name", "")
    chosen = [it for it in reading.items if name in ("", it.policy.name)]
    if name and not (chosen or reading.error or reading.is_awaited):
        raise InputError(f"There is no set called {quoted(name)}.")
    page, size = (_page(asked), 100) if name else (1, _MACHINES_OF_EACH_SET)
    rosters = rosters_of(chosen, sight.held.check.findings if sight.held else ())
    shown = [(it, paged(it.rows, page, size)) for it in rosters]
    return "sets", {"name": name, "sets": shown, "reading": reading, "is_unfinished": reading.is_awaited}


def operations(sight: Sight, asked: QueryParams) -> View:
    reading = sight.operations
    every = sorted(reading.items, key=lambda it: it.record.status.is_under_way)[::-1]
    shown = paged(every, _page(asked), 50)
    return "operations", {
        "shown": shown,
        "rows": [progress_of(it.record, it.entries) for it in shown.items],
        "statuses": [it.record.status for it in every],
        "reading": reading,
        "is_unfinished": reading.is_awaited,
    }


def operation(sight: Sight, asked: QueryParams) -> View:
    wanted, reading = _needed(asked, "id"), sight.operations
    if (found := next((it for it in reading.items if it.record.id == wanted), None)) is None:
        if reading.error or reading.is_awaited:
            raise UnavailableError(f"The journal has not been read. {reading.error or ''}".strip())
        raise InputError(f"The journal holds no operation {quoted(wanted)}.")
    progress = progress_of(found.record, found.entries)
    return "operation", {"progress": progress, "steps": paged(progress.steps[::-1], _page(asked)), "reading": reading}


def _spread(names: Sequence[str]) -> Sequence[str]:
    """From the first to the last, since neighbours are alike."""
    return list(dict.fromkeys(names[(len(names) - 1) * it // (_SAMPLES - 1)] for it in range(_SAMPLES) if names))


def _replicas_of(held: Held, subject: str) -> Sequence[Replica]:
    return held.memo(("of", subject), lambda: held.atlas.replicas_of(subject))


def _explained(held: Held, subject: str) -> Diagnosis:
    """A subject that was not read, such as a custom controller, is known only by its findings and its replicas."""
    try:
        return held.why(subject)
    except InputError:
        findings = tuple(it for it in held.check.findings if it.concerns(subject))
        if not (findings or _replicas_of(held, subject)):
            raise
        return replace(
            held.check, findings=findings, unknown=(), notes=("It is not among the objects that were read.",)
        )


def _drain(held: Held, nodes: tuple[str, ...], *, in_full: bool = False) -> dict[str, object]:
    if is_brief := not in_full and held.check.read.nodes > _MOST_NODES_WITH_WAYS_OUT:
        outcome, order = held.outcome(nodes), None
    else:
        prediction = held.forecast(Drain(nodes=nodes))
        outcome, order = prediction.forecasts[0], prediction.order
    picture = picture_of(held.itinerary(outcome.nodes))
    return {"forecast": outcome, "order": order, "picture": picture, "is_brief": is_brief}


def _needed(asked: QueryParams, name: str) -> str:
    if not (value := asked.get(name)):
        raise InputError(f"The address lacks its {name}.")
    return value


def _page(asked: QueryParams) -> int:
    text = asked.get("page", "")
    return int(text) if text.isdecimal() and len(text) < 10 else 1
