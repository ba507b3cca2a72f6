"""Lays a drain out as ribbons, from each workload to where its replicas end up."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from muster.grouping import group_by
from muster.model.forecast import MoveOutcome, ReplicaMove
from muster.report.html.badges import MOVE_OUTCOMES, Tone
from muster.text.wording import counted

_MOST_WORKLOADS, _MOST_NODES = 12, 12
_THICKEST, _THINNEST, _ALL_RIBBONS = 18.0, 3.0, 240.0
_LINE, _GAP = 18.0, 10.0
_ORDER = {outcome: rank for rank, outcome in enumerate(MoveOutcome)}


class Bar(Struct, frozen=True, kw_only=True):
    label: str
    subject: str | None
    tone: Tone
    count: int
    top: float
    height: float


class Ribbon(Struct, frozen=True):
    tone: Tone
    start: float
    end: float
    width: float
    words: str


class DrainRow(Struct, frozen=True):
    move: ReplicaMove
    count: int
    tone: Tone
    fate: str


class DrainDiagram(Struct, frozen=True, kw_only=True):
    sources: Sequence[Bar]
    targets: Sequence[Bar]
    ribbons: Sequence[Ribbon]
    height: float
    tally: Mapping[MoveOutcome, int]
    """A replica that holds the drain and has another outcome too counts under both."""
    counted_twice: int
    elsewhere: int
    """The replicas of other nodes that are shown."""
    rows: Sequence[DrainRow]
    """The same in rows, worst first."""


class _End(Struct, frozen=True):
    label: str
    subject: str | None = None


def drain_diagram_of(moves: Sequence[ReplicaMove]) -> DrainDiagram:
    """What does not fit is gathered in one bar on each side. No outcome is hidden by that."""
    rows = sorted(Counter(moves).items(), key=lambda row: (_ORDER[_worst(row[0])], row[0].workload, row[0].to or ""))
    flows = _flows(rows)
    unit = min(_THICKEST, _ALL_RIBBONS / max(len(moves), 1))
    widths = {flow: max(_THINNEST, count * unit) for flow, count in flows.items()}
    sources, starts, left = _stack({flow: flow[0] for flow in flows}, flows, widths)
    arriving = sorted(flows, key=lambda flow: (_ORDER[flow[2]], flow[1].subject is None, starts[flow]))
    targets, ends, right = _stack({flow: flow[1] for flow in arriving}, flows, widths)
    ribbons = [
        Ribbon(
            MOVE_OUTCOMES[flow[2]].tone,
            starts[flow],
            ends[flow],
            widths[flow],
            f"{flow[0].label}: {n:,} → {flow[1].label}",
        )
        for flow, n in flows.items()
    ]
    tally = Counter(move.outcome for move in moves)
    twice = sum(move.holds_drain and move.outcome is not MoveOutcome.BLOCKS for move in moves)
    tally[MoveOutcome.BLOCKS] += twice
    return DrainDiagram(
        sources=sources,
        targets=targets,
        ribbons=ribbons[::-1],
        height=max(left, right),
        tally={outcome: tally[outcome] for outcome in MoveOutcome},
        counted_twice=twice,
        elsewhere=sum(move.is_elsewhere for move in moves),
        rows=[DrainRow(move, count, MOVE_OUTCOMES[_worst(move)].tone, _fate(move)) for move, count in rows],
    )


def _worst(move: ReplicaMove) -> MoveOutcome:
    return MoveOutcome.BLOCKS if move.holds_drain else move.outcome


def _fate(move: ReplicaMove) -> str:
    word = MOVE_OUTCOMES[move.outcome].word
    return word if _worst(move) is move.outcome else f"{MOVE_OUTCOMES[MoveOutcome.BLOCKS].word}; {word.lower()}"


_Flow = tuple[_End, _End, MoveOutcome]


def _flows(rows: Sequence[tuple[ReplicaMove, int]]) -> Counter[_Flow]:
    workloads = list(dict.fromkeys(move.workload for move, _ in rows if move.outcome is not MoveOutcome.STAYS))
    nodes = list(dict.fromkeys(move.to for move, _ in rows if move.to and not move.holds_drain))
    named_workloads, named_nodes = _few(workloads, _MOST_WORKLOADS), _few(nodes, _MOST_NODES)
    other_workloads = _End(counted(len(workloads) - len(named_workloads), "more workload"))
    other_nodes = _End(f"Moves to {counted(len(nodes) - len(named_nodes), 'other node')}")
    staying = {move.workload for move, _ in rows if move.outcome is MoveOutcome.STAYS}
    flows: Counter[_Flow] = Counter()
    for move, count in rows:
        if move.workload in named_workloads or staying == {move.workload}:
            source = _End(move.workload + " (elsewhere)" * move.is_elsewhere, move.workload)
        else:
            source = (
                _End(counted(len(staying), "system workload")) if move.outcome is MoveOutcome.STAYS else other_workloads
            )
        if move.to and not move.holds_drain:
            target = _End(f"Moves to {move.to}", f"node/{move.to}") if move.to in named_nodes else other_nodes
        else:
            target = _End(_fate(move))
        flows[source, target, _worst(move)] += count
    return flows


def _few(names: Sequence[str], most: int) -> set[str]:
    return set(names if len(names) <= most + 1 else names[:most])


def _stack(
    ends: Mapping[_Flow, _End], counts: Mapping[_Flow, int], widths: Mapping[_Flow, float]
) -> tuple[list[Bar], dict[_Flow, float], float]:
    """One side's bars, the middle of each ribbon there, and the height of it all."""
    bars, middles, line = [], {}, 0.0
    for end, flows in group_by(ends, ends.__getitem__).items():
        height = sum(widths[flow] for flow in flows)
        top = edge = line + max(0.0, _LINE - height) / 2
        for flow in flows:
            middles[flow] = edge + widths[flow] / 2
            edge += widths[flow]
        count, tone = sum(counts[flow] for flow in flows), MOVE_OUTCOMES[flows[0][2]].tone
        bars.append(Bar(label=end.label, subject=end.subject, tone=tone, count=count, top=top, height=height))
        line += max(height, _LINE) + _GAP
    return bars, middles, line
