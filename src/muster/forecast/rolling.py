"""Answers `forecast --rolling`: would `maintain` get through these nodes, in how many waves, and how soon?

`maintain` refuses to begin if any of its nodes could not go alone as the cluster is now. Once begun, it takes the
largest harmless wave that it finds, and stops when no node that is left can go. The forecast asks the same two
questions of the same code (`safety_checks`, `waves` and `time_estimate`). It differs only in going on: the nodes that
are held are left out, and the others are planned without them, so one blocker never hides another.

A node that is held only after some waves is marked `order_dependent`, since the scheduler may move replicas elsewhere
than the forecast did. Two kinds of node are held although `maintain` would begin on them: one that is down, and one
with batch work, which it waits for and which may outlast any deadline.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import TypeVar

from msgspec.structs import replace

from muster.forecast.blockers import blockers_of, holding_only, with_ways_out
from muster.forecast.operation_view import OperationView, SupposedMaintenance, is_locked_by_another
from muster.forecast.safety_checks import (
    busy_refusals,
    forecast_with_risks,
    pending_destroy_refusals,
    short_meanwhile_line,
    wave_rules,
    workloads_that_wait,
)
from muster.forecast.time_estimate import estimate_time
from muster.forecast.waves import WaveRules, plan_waves
from muster.grouping import group_by
from muster.model.accepted_risks import StandingAcceptance
from muster.model.control import Observation
from muster.model.engine import ProgressCallback
from muster.model.errors import InputError
from muster.model.finding import FaultSummary, Severity
from muster.model.forecast import (
    WAITS_FOR_NEW_NODE,
    WAITS_FOR_OWN_NODE,
    Assumption,
    Disruption,
    Duration,
    Finishes,
    Forecast,
    ForecastWarning,
    TemporaryShortfall,
    Verdict,
    WavePlan,
)
from muster.model.forecaster import Forecaster, NodePool
from muster.model.intent import OperationOptions
from muster.model.observation import NodeState
from muster.model.sets import SetPolicy
from muster.model.snapshot import Snapshot
from muster.model.what_if import DEFAULT_DRAIN_DEADLINE, WhatIf
from muster.text.wording import counted, listed, shell

T = TypeVar("T")

_FEW_NAMES = 8
_LONGEST_SELECTOR = 100_000
"""Linux refuses an argument of more than 128 KiB, though it takes as many names one by one."""
_NAME_KEYS = ("kubernetes.io/hostname", "name")
"""Keys by which a selector may be able to pick every node, or all but a few."""


@dataclass(frozen=True)
class MaintenanceSetup:
    """What `maintain` would start from, besides the cluster's forecaster."""

    observe: Callable[[Snapshot], Observation]
    standing: tuple[StandingAcceptance, ...] = ()
    policies: Mapping[str, SetPolicy] = field(default_factory=dict)

    def view_of(self, snapshot: Snapshot, forecaster: Forecaster, what_if: WhatIf) -> SupposedMaintenance:
        terms = OperationOptions(standing=self.standing, deadline=what_if.deadline)
        return SupposedMaintenance(self.observe(snapshot), forecaster, terms, self.policies)


def forecast_rolling(
    seen: OperationView, names: Sequence[str], what_if: WhatIf, progress: ProgressCallback
) -> tuple[Forecast, WavePlan]:
    """The whole upgrade as one forecast, and its waves."""
    nodes = {name: node for name in names if (node := seen.cluster.node_named(name))}
    rules = wave_rules(seen, list(nodes.values()))

    def holding(drain: Forecast) -> Forecast:
        return holding_only(*forecast_with_risks(seen, [nodes[drain.nodes[0]]], drain))

    def drain_alone(forecaster: Forecaster, name: str) -> Forecast:
        return forecaster.drain([name], gives_back=name in rules.given_back)

    alone, held = dict[str, Forecast](), dict[str, Forecast]()
    for name, node in nodes.items():
        progress("each node", len(alone), len(nodes))
        alone[name], risks = forecast_with_risks(seen, [node], drain_alone(seen.forecaster, name))
        harm = holding_only(alone[name], risks)
        if faults := tuple(_node_faults(seen, node, rules.pools[name])):
            harm = replace(harm, finishes=Finishes.NO, stuck=(*faults, *harm.stuck))
        if harm.verdict is not Verdict.SAFE:
            held[name] = harm
    replicas = (replica for node in nodes.values() for replica in seen.replicas_on(node.ref))
    workloads = ((replica.subject, seen.workload(replica.workload)) for replica in replicas if replica.workload)
    owners = {subject: workload.subject for subject, workload in workloads if workload}
    blockers = with_ways_out(
        blockers_of(held.values(), owners),
        seen.forecaster,
        owners,
        alone,
        lambda changed, name: holding(drain_alone(changed, name)),
    )

    free = [name for name in nodes if name not in held]
    planned = plan_waves(seen.forecaster, free, rules, cleared=set(free), progress=progress)
    waves, late = list(planned.forecasts), dict[str, Forecast]()
    for drain in planned.held:
        # What only another operation holds up is waited for, so that node goes alone.
        if (harm := holding(drain)).verdict is Verdict.SAFE:
            waves.append(drain)
        else:
            late[drain.nodes[0]] = replace(harm, order_dependent=True)
    going = [name for name in free if name not in late]
    order = WavePlan(
        tuple(wave.nodes for wave in waves),
        (*held.values(), *late.values()),
        blockers=(*blockers, *blockers_of(late.values(), owners)),
        # No operation begins while part of the cluster is unread.
        command=None if seen.cluster.unknowns else _maintain_command(seen.forecaster, going, what_if),
    )
    whole = _summed_up(names, list(alone.values()), waves, order.held, rules)
    unread = filter(None, (seen.forecaster.unread_nodes, *seen.cluster.unknowns))
    whole = replace(whole, unknown=_unique((*whole.unknown, *unread), attrgetter("subject", "needs")))
    return _with_time(seen, whole, [[nodes[name] for name in wave] for wave in order.waves]), order


def _node_faults(seen: OperationView, node: NodeState, pool: NodePool) -> Iterator[FaultSummary]:
    """What holds a node, whatever runs on it."""
    name = node.ref.name
    subject = f"node/{name}"
    for refusal in (*busy_refusals([node]), *pending_destroy_refusals([node])):
        yield FaultSummary("node-busy", subject, refusal)
    if node.lock and is_locked_by_another(seen, node):
        summary = f"{node.lock.holder} is working on {name} (operation {node.lock.operation})."
        yield FaultSummary("node-busy", subject, summary)
    if node.agent.is_unresponsive:
        summary = f"{name} is down, and its wave would not end until it is healthy. Bring it back, or retire it."
        yield FaultSummary("node-down", subject, summary)
    if not pool.allows([name]):
        out = sorted(pool.out)
        summary = (
            f"At most {pool.most_out} of the {counted(len(pool.nodes), 'node')} in {pool.name} may be out, and "
            f"{listed(out)} {'is' if len(out) == 1 else 'are'} out already."
        )
        more = "" if pool.is_control_plane else f" To allow one more, give maintain --max-out {len(out) + 1}."
        yield FaultSummary("too-many-nodes-out", f"node/{out[0]}", summary + more)


def _summed_up(
    names: Sequence[str],
    alone: Sequence[Forecast],
    waves: Sequence[Forecast],
    held: Sequence[Forecast],
    rules: WaveRules,
) -> Forecast:
    """Only what holds a node is harm. A replica that waits for its node, or a risk that is accepted, is a warning."""
    endings = {forecast.finishes for forecast in held}
    worst_first = (Finishes.NO, Finishes.AT_DEADLINE, Finishes.UNKNOWN)
    shortfalls = sorted((short for forecast in held for short in forecast.unplaced), key=lambda short: -short.count)
    # A node that is held says nothing of what the upgrade costs until that is put right.
    going = {name for wave in waves for name in wave.nodes}
    warnings = (
        *(warning for forecast in held for warning in forecast.warnings),
        *_waiting_warnings(waves),
        *(warning for forecast in alone if forecast.nodes[0] in going for warning in _as_warnings(forecast)),
    )
    assumes = [assumption for forecast in (*alone, *waves) for assumption in forecast.assumes]
    if staying := sorted(rules.staying_out):
        assumes.append(Assumption("cluster", f"Someone else cordoned {listed(staying)}, and that is not lifted."))
    return Forecast(
        nodes=tuple(names),
        disruption=Disruption.ROLLING,
        finishes=next((ending for ending in worst_first if ending in endings), Finishes.YES),
        order_dependent=bool(held) and all(forecast.order_dependent for forecast in held),
        cut_short=any(forecast.cut_short for forecast in (*held, *waves)),
        moves=sum(wave.moves for wave in waves),
        stuck=_unique((stuck for forecast in held for stuck in forecast.stuck), attrgetter("code", "subject")),
        unplaced=_unique(shortfalls, lambda short: short.subject),
        lost=tuple(sorted({subject for forecast in held for subject in forecast.lost})),
        down=tuple(sorted({subject for forecast in alone for subject in forecast.down})),
        warnings=_unique(warnings, lambda warning: (warning.code, warning.subject)),
        assumes=tuple(dict.fromkeys(assumes)),
        unknown=tuple(dict.fromkeys(fact for forecast in (*alone, *held) for fact in forecast.unknown)),
    )


def _waiting_warnings(waves: Sequence[Forecast]) -> Iterator[ForecastWarning]:
    waiting = group_by(((subject, wave) for wave in waves for subject in workloads_that_wait(wave)), itemgetter(0))
    for subject, its_waves in waiting.items():
        if len(nodes := [name for _, wave in its_waves for name in wave.nodes]) == len(its_waves):
            summary = short_meanwhile_line(subject, nodes)
        else:
            summary = f"{subject} may run short during {counted(len(its_waves), 'wave')}, until the nodes are back."
        yield ForecastWarning(WAITS_FOR_OWN_NODE, subject, summary)


def _as_warnings(forecast: Forecast) -> Iterator[ForecastWarning]:
    """For a node that can go: whatever harm is left in its forecast was accepted, or passes by itself."""
    for warning in forecast.warnings:
        # The other notes are about the engine's own drain.
        if warning.severity is not Severity.INFO or warning.code == WAITS_FOR_NEW_NODE:
            yield replace(warning, severity=Severity.WARNING)
    for short in forecast.unplaced:
        if not isinstance(short, TemporaryShortfall):
            summary = f"{short.subject} will be short of {counted(short.count, 'replica')}: {short.summary}"
            yield ForecastWarning("short", short.subject, summary)
    yield from (ForecastWarning("lost", subject, f"{subject} will be stopped for good.") for subject in forecast.lost)


def _with_time(seen: OperationView, whole: Forecast, waves: Sequence[Sequence[NodeState]]) -> Forecast:
    """After each wave's command, `maintain` waits to hear from its nodes."""
    if whole.verdict is not Verdict.SAFE:
        return whole
    draining, past_deadline = estimate_time(seen, waves)
    heartbeat = round(seen.cluster.heartbeat.total_seconds())
    duration = draining + Duration(heartbeat // 2, 2 * heartbeat) * len(waves)
    return replace(whole, duration=duration, warnings=(*whole.warnings, *filter(None, [past_deadline])))


def _maintain_command(forecaster: Forecaster, names: Sequence[str], what_if: WhatIf) -> str | None:
    """None for a cluster that is only supposed."""
    if not names or what_if.caption:
        return None
    selectors = [what_if.selector] if what_if.selector else []
    if len(names) > _FEW_NAMES:
        selectors += _selectors_by_exclusion(forecaster, names, what_if.selector)
    # `maintain` takes a selector's nodes in the order of their names, and the waves follow from the order.
    selectors = selectors if list(names) == sorted(names) else []
    exact = next((selector for selector in selectors if _picks(forecaster, selector) == set(names)), None)
    options = ["--exec", "COMMAND"]
    if what_if.deadline != DEFAULT_DRAIN_DEADLINE:
        options += "--deadline", f"{what_if.deadline.total_seconds():.0f}s" if what_if.deadline else "none"
    if exact:
        return shell("muster", "maintain", "--selector", exact, *options)
    if any(name.startswith("-") for name in names):
        return shell("muster", "maintain", *options, "--", *names)
    return shell("muster", "maintain", *names, *options)


def _selectors_by_exclusion(forecaster: Forecaster, names: Sequence[str], asked: str | None) -> Iterator[str]:
    """The selector that was asked for, or all nodes, less the others. A host name need not be its node's name."""
    others = sorted((_picks(forecaster, asked) if asked else forecaster.pools.keys()) - set(names))
    for key in _NAME_KEYS if len(others) < len(names) else ():
        values = forecaster.grouped_by(key)
        excluded = f"{key} notin ({','.join(values.get(node, node) for node in others)})" if others else key
        if len(excluded) <= _LONGEST_SELECTOR:
            yield f"{asked},{excluded}" if asked else excluded


def _picks(forecaster: Forecaster, selector: str) -> set[str]:
    """Not every node's name can be written in a selector."""
    try:
        return set(forecaster.selected(selector))
    except InputError:
        return set()


def _unique(items: Iterable[T], key: Callable[[T], object]) -> tuple[T, ...]:
    return tuple(alike[0] for alike in group_by(items, key).values())
