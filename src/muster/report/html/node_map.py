"""The map of nodes: each with a tone, filtered, and grouped by zone or pool."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, fields, replace

from msgspec import Struct

from muster.grouping import group_by
from muster.model.cluster_view import NodeHealth, NodeSummary
from muster.model.diagnosis import Diagnosis
from muster.model.forecast import Forecast, Verdict
from muster.report.forecasts import verdict_reasons
from muster.report.html.badges import HEALTH, RANKS, SEVERITIES, VERDICTS, Tone, worst_tone
from muster.report.html.navigation import Paged, page_url, paged
from muster.text.wording import counted

_MOST_CARDS = 60
_HEALTH_TONES = {
    NodeHealth.READY: Tone.OK,
    NodeHealth.CORDONED: Tone.IDLE,
    NodeHealth.AILING: Tone.WARN,
    NodeHealth.DOWN: Tone.BAD,
    NodeHealth.UNKNOWN: Tone.UNKNOWN,
}


class NodeTile(Struct, frozen=True):
    node: NodeSummary
    tone: Tone
    word: str
    why: str = ""


@dataclass(frozen=True)
class MapQuery:
    """As it stands in the URL. The empty value of each is its default."""

    q: str = ""
    by: str = ""
    """`zone` or `pool`. By default zones, unless there is only one."""
    colour: str = ""
    """`drain`, or else health."""
    only: str = ""
    """A tone."""
    within: str = ""
    """A group's name."""
    view: str = ""
    """`list` keeps to cards, however many nodes there are."""
    page: int = 0

    @property
    def settings(self) -> dict[str, str]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "page"}

    def link(self, page: int = 0, **changes: str) -> str:
        return page_url("", **replace(self, page=0, **changes).settings, page=page) + "#nodes"


class TileGroup(Struct, frozen=True):
    name: str
    tiles: Sequence[NodeTile]
    tally: Sequence[tuple[Tone, str, int]]
    """Of all that match, which may be more than this page's `tiles`."""
    size: int


class NodeMap(Struct, frozen=True, kw_only=True):
    query: MapQuery
    by: str
    legend: Sequence[tuple[Tone, str, int]]
    groups: Sequence[TileGroup]
    shown: Paged[NodeTile]
    total: int
    is_dense: bool


def health_tiles(nodes: Mapping[str, NodeSummary], diagnosis: Diagnosis) -> dict[str, NodeTile]:
    """While a whole kind is unread, no node is shown to be without fault."""
    faults: defaultdict[str, dict[str, Tone]] = defaultdict(dict)
    for finding in reversed([finding for finding in diagnosis.findings if finding.is_alarm]):
        for subject in finding.related:
            faults[subject].setdefault(finding.code, Tone.WARN)
        own = [(subject, finding.code) for subject in (finding.subject, *finding.alike)]
        for subject, code in (*own, *((link.subject, link.code) for link in finding.chain)):
            faults[subject][code] = SEVERITIES[finding.severity].tone
    unknowns = {unknown.subject: unknown.needs for unknown in reversed(diagnosis.unknown)}
    tiles = {}
    for name, node in nodes.items():
        tone, why = Tone.INFO if node.transit else _HEALTH_TONES[node.health], ""
        if codes := faults.get(f"node/{name}"):
            tone, why = worst_tone([tone, *codes.values()]), ", ".join(codes)
        elif needs := unknowns.get(f"node/{name}") or unknowns.get("cluster"):
            tone, why = worst_tone([tone, Tone.UNKNOWN]), f"not read: {needs}"
        word = "Down" if node.health is NodeHealth.DOWN else "Critical" if tone is Tone.BAD else HEALTH[tone]
        if node.transit and tone is not Tone.BAD:
            word = node.transit.capitalize() if tone is Tone.INFO else HEALTH[tone]
        tiles[name] = NodeTile(node, tone, word, why)
    return tiles


def drain_tiles(nodes: Mapping[str, NodeSummary], forecasts: Sequence[Forecast]) -> dict[str, NodeTile]:
    """The forecasts may be older than the nodes: one that has joined since is unknown."""
    unknown = VERDICTS[Verdict.UNKNOWN]
    tiles = {name: NodeTile(node, unknown.tone, unknown.word, "not forecast yet") for name, node in nodes.items()}
    for forecast in forecasts:
        badge = VERDICTS[forecast.verdict]
        why = next(verdict_reasons(forecast), counted(forecast.moves, "replica moves", "replicas move"))
        tiles |= {name: NodeTile(nodes[name], badge.tone, badge.word, why) for name in forecast.nodes if name in nodes}
    return tiles


def node_map(tiles: Mapping[str, NodeTile], query: MapQuery, matching_names: Container[str] | None = None) -> NodeMap:
    """`matching_names` are the nodes that the search of `query` finds, if it has one."""
    words = {verdict.tone: verdict.word for verdict in VERDICTS.values()} if query.colour == "drain" else HEALTH
    has_zones = len({tile.node.zone for tile in tiles.values()}) > 1
    by = query.by if query.by in ("zone", "pool") else "zone" if has_zones else "pool"

    def group_of(tile: NodeTile) -> str:
        return tile.node.pool if by == "pool" else tile.node.zone or "no zone"

    def tally(among: Sequence[NodeTile]) -> list[tuple[Tone, str, int]]:
        counts = Counter(tile.tone for tile in among)
        return [(tone, word, counts[tone]) for tone, word in words.items()]

    searched = (tile for name, tile in tiles.items() if matching_names is None or name in matching_names)
    found = [tile for tile in searched if query.within in ("", group_of(tile))]
    kept = sorted(
        (tile for tile in found if query.only in ("", tile.tone)), key=lambda tile: (RANKS[tile.tone], tile.node.name)
    )
    is_dense = len(kept) > _MOST_CARDS and query.view != "list"
    shown, matching = paged(kept, query.page, len(kept) if is_dense else _MOST_CARDS), group_by(kept, group_of)
    on_page = sorted(group_by(shown.items, group_of).items())
    groups = [TileGroup(name, some, tally(matching[name]), len(matching[name])) for name, some in on_page]
    return NodeMap(
        query=query, by=by, legend=tally(found), groups=groups, shown=shown, total=len(tiles), is_dense=is_dense
    )
