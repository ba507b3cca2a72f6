"""Reasons not to begin a drain: its forecast, the limit on nodes out, and other controllers."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from muster.forecast.operation_view import OperationView, is_locked_by_another, locks_of_others, nodes_given_back
from muster.forecast.waves import WaveRules
from muster.grouping import group_by
from muster.model.accepted_risks import DATA_RISK
from muster.model.finding import Severity, Unknown
from muster.model.forecast import (
    OUTAGE,
    SERVICE_GAP,
    WEBHOOK_DEADLOCK,
    DataLeftWarning,
    Finishes,
    Forecast,
    TemporaryShortfall,
    Verdict,
)
from muster.model.forecaster import NodePool
from muster.model.observation import NodeState, WorkloadState
from muster.model.step import NodeRef
from muster.text.accept_flags import OVERRIDE, accept_flag
from muster.text.wording import counted, listed

_ANOTHER_REPLICA = "Give it a ready replica on another node first. For a single replica, --surge does that."


class Risk(Struct, frozen=True):
    name: str
    subject: str
    summary: str
    only_way_out: str = ""
    """Set for one that cannot be accepted."""

    @property
    def refusal(self) -> str:
        if self.only_way_out:
            return f"{self.summary.rstrip('.')}. {self.only_way_out}"
        return f"{self.summary.rstrip('.')}. {OVERRIDE} {accept_flag(self.name, self.subject)}"


def unaccepted_risks(seen: OperationView, forecast: Forecast) -> list[Risk]:
    left = (
        warning
        for warning in forecast.warnings
        if isinstance(warning, DataLeftWarning) and not may_leave_data(seen, warning)
    )
    risks = [risk for risk in _risks(forecast) if risk.only_way_out or not seen.accepts(risk.name, risk.subject)]
    return risks + [Risk(DATA_RISK, warning.node, warning.summary) for warning in left]


def _risks(forecast: Forecast) -> Iterator[Risk]:
    if forecast.finishes in (Finishes.NO, Finishes.AT_DEADLINE):
        name, verb = ("hang", "hang") if forecast.finishes is Finishes.NO else ("deadline", "run to its deadline")
        for stuck in forecast.stuck:
            if stuck.code == WEBHOOK_DEADLOCK:
                yield Risk(
                    name, stuck.subject, f"{stuck.subject} must not be evicted. {stuck.summary}", _ANOTHER_REPLICA
                )
            else:
                yield Risk(name, stuck.subject, f"The drain will {verb} on {stuck.subject}: {stuck.summary}")
        if not forecast.stuck:
            yield from (Risk(name, node, f"The drain will {verb} on {node}: not empty") for node in forecast.nodes)
    for short in (short for short in forecast.unplaced if not isinstance(short, TemporaryShortfall)):
        missing = counted(short.count, "replica")
        yield Risk("short", short.subject, f"{short.subject} will be short of {missing}: {short.summary}")
    yield from (Risk("lost", subject, f"{subject} will be stopped for good") for subject in forecast.lost)
    critical = (
        warning
        for warning in forecast.warnings
        if warning.severity is Severity.CRITICAL and not isinstance(warning, DataLeftWarning)
    )
    for warning in critical:
        way_out = _ANOTHER_REPLICA if warning.code == WEBHOOK_DEADLOCK else ""
        yield Risk(warning.code, warning.subject, warning.summary, way_out)
    if forecast.verdict is Verdict.UNKNOWN or forecast.finishes is Finishes.UNKNOWN or forecast.unknown:
        needs = listed(list(dict.fromkeys(map(_describe_unknown, forecast.unknown)))) or "the order of events"
        if remedy := _shared_remedy(forecast.unknown):
            needs += f": {remedy}"
        yield from (Risk("unknown", node, f"The forecast for {node} depends on {needs}") for node in forecast.nodes)


def _shared_remedy(unknown: Sequence[Unknown]) -> str | None:
    """The reason and the command, where one command would supply several kinds."""
    kinds = group_by((fact for fact in unknown if fact.subject == "cluster"), lambda fact: (fact.reason, fact.command))
    shared = (f"{reason}: `{command}`" for (reason, command), facts in kinds.items() if reason and len(facts) > 1)
    return next(shared, None)


def _describe_unknown(fact: Unknown) -> str:
    """In `needs`, "it" is the fact's subject, which a refusal has not named."""
    return re.sub(r"\bit(s?)\b", lambda word: fact.subject + ("'s" if word[1] else ""), fact.needs, count=1)


def must_keep_one_ready(seen: OperationView, workload: WorkloadState) -> bool:
    """Whether its last ready replica is left running, with a budget or without."""
    return workload.wanted > 1 and not seen.accepts("outage", workload.subject)


def workloads_on(seen: OperationView, nodes: Sequence[NodeState]) -> list[WorkloadState]:
    keys = dict.fromkeys(replica.workload for node in nodes for replica in seen.replicas_on(node.ref))
    return [workload for key in keys if key and (workload := seen.workload(key))]


def outage_risks(seen: OperationView, nodes: Sequence[NodeState], forecast: Forecast) -> Iterator[Risk]:
    """Where keeping one replica ready would hold the drain, which the engine's own drain would not heed."""
    here = {replica.id for node in nodes for replica in seen.replicas_on(node.ref)}
    short = {unplaced.subject: unplaced.count for unplaced in forecast.unplaced}
    for workload in workloads_on(seen, nodes):
        ready, subject = workload.ready, workload.subject
        if not (must_keep_one_ready(seen, workload) and ready and ready <= here):
            continue
        if len(ready) == 1 or short.get(subject, 0) >= len(ready):
            alone = f"no other of its {workload.wanted} is ready. Try again once one is"
            why = alone if len(ready) == 1 else "no replacement would start"
            yield Risk("outage", subject, f"The drain would stop the last ready replica of {subject}: {why}")


def is_recovering(seen: OperationView, workload: WorkloadState) -> bool:
    """Whether it lacks a replica that should be back soon.

    Another operation is moving that replica, or it was serving when this one began, and nothing shows that it failed.
    """
    if workload.failing or workload.unplaced or len(workload.ready) >= workload.wanted:
        return False
    is_being_moved = any(workload.key in lock.workloads for lock in locks_of_others(seen))
    return is_being_moved or len(workload.ready) < seen.ready_before(workload.key)


def without_passing(seen: OperationView, nodes: Sequence[NodeState], risks: Iterable[Risk]) -> list[Risk]:
    """Leaves out what only holds the drain until a workload has recovered. The evictions wait for that anyway.

    `maintain` cordons no node while another operation has one of its workloads, and forecasts again after that. So its
    plan does not hold a replica that waits for the other's node against it.
    """
    if not (risks := list(risks)):
        return []
    workloads = workloads_on(seen, nodes)
    theirs = {key for lock in locks_of_others(seen) for key in lock.workloads} if seen.gives_back else set()
    awaited = {workload.subject for workload in workloads if workload.key in theirs}
    risks = (risk for risk in risks if not (risk.name == "short" and risk.subject in awaited))
    recovering = {
        workload.key: workload.subject
        for workload in workloads
        if workload.key in theirs or is_recovering(seen, workload)
    }
    replicas = (replica for node in nodes for replica in seen.replicas_on(node.ref))
    held = {*recovering.values(), *(replica.subject for replica in replicas if replica.workload in recovering)}
    return [risk for risk in risks if not (risk.name in ("hang", "deadline", "outage") and risk.subject in held)]


def forecast_with_risks(
    seen: OperationView, nodes: Sequence[NodeState], forecast: Forecast, spared: Set[str] = frozenset()
) -> tuple[Forecast, list[Risk]]:
    """Turns the forecast of the engine's own drain into that of an operation, which keeps one replica ready.

    The workloads that are `spared` need no replacement.
    """
    workloads = workloads_on(seen, nodes)
    kept_ready = {workload.subject for workload in workloads}
    kept_ready -= {workload.subject for workload in workloads if not must_keep_one_ready(seen, workload)}
    forecast = replace(
        forecast,
        unplaced=tuple(short for short in forecast.unplaced if short.subject not in spared),
        down=tuple(subject for subject in forecast.down if subject not in kept_ready),
        warnings=tuple(
            warning
            for warning in forecast.warnings
            if not (warning.code in (SERVICE_GAP, OUTAGE) and warning.subject in kept_ready)
        ),
    )
    risks = (*unaccepted_risks(seen, forecast), *outage_risks(seen, nodes, forecast))
    return forecast, without_passing(seen, nodes, risks)


def wave_rules(seen: OperationView, nodes: Sequence[NodeState]) -> WaveRules:
    given_back = nodes_given_back(seen, nodes)
    staying_out = {node.ref.name for node in nodes if seen.gives_back} - given_back
    return WaveRules(pools_of(seen), lambda drain: not unaccepted_risks(seen, drain), given_back, staying_out)


def pools_of(seen: OperationView) -> Mapping[str, NodePool]:
    """With the operator's limit, and with the nodes that another operation has locked counted as out."""
    pools = seen.forecaster.pools
    theirs = {node.ref.name for node in seen.cluster.locked_nodes if is_locked_by_another(seen, node)}
    limited = {
        pool.name: replace(pool, out=pool.out | (theirs & pool.nodes), limit=seen.terms.most_out)
        for pool in {pool.name: pool for pool in pools.values()}.values()
    }
    return {node: limited[pool.name] for node, pool in pools.items()}


def max_out_refusals(seen: OperationView, names: Sequence[str], *, as_if_in: Sequence[str] = ()) -> list[str]:
    """`as_if_in` are the nodes that this operation has just taken out itself."""
    pools = pools_of(seen)
    refusals = []
    for pool in {pools[name].name: pools[name] for name in names}.values():
        pool = replace(pool, out=pool.out.difference(as_if_in))
        if not pool.allows(names):
            out = f", with {listed(sorted(pool.out))} out already" if pool.out else ""
            way = "" if pool.is_control_plane else " To allow more: --max-out N"
            taking = listed(sorted(pool.nodes.intersection(names) - pool.out))
            limit = f"At most {pool.most_out} of the {counted(len(pool.nodes), 'node')} in {pool.name} may be out"
            refusals.append(f"{limit}. Taking {taking} would exceed that{out}.{way}")
    return refusals


def busy_refusals(nodes: Sequence[NodeState]) -> list[str]:
    return [f"Leaving {node.ref.name} alone: {node.busy}." for node in nodes if node.busy]


def pending_destroy_refusals(nodes: Sequence[NodeState]) -> list[str]:
    return [
        f"{node.ref.name} stays out: its machine was about to be destroyed. `muster retire` finishes that."
        for node in nodes
        if node.lock and node.lock.destroying
    ]


def workloads_that_wait(forecast: Forecast) -> list[str]:
    return [shortfall.subject for shortfall in forecast.unplaced if isinstance(shortfall, TemporaryShortfall)]


def short_meanwhile_line(subject: str, nodes: Sequence[str]) -> str:
    which = nodes[0] if len(nodes) == 1 else f"each of {listed(nodes)}"
    return f"{subject} may run short while {which} is out. It must serve again before the next wave."


def may_leave_data(seen: OperationView, left: DataLeftWarning) -> bool:
    """Whether the replica may be moved away from this data."""
    node = seen.cluster.node_named(left.node)
    return node is not None and may_lose_data(seen, node.ref, left.volume)


def may_lose_data(seen: OperationView, node: NodeRef, name: str | None) -> bool:
    """No pattern covers volumes that were not read."""
    patterns = policy.disposable_volumes if (policy := seen.policy_of(node)) else ()
    is_disposable = name is not None and any(fnmatchcase(name, pattern) for pattern in patterns)
    return is_disposable or seen.accepts(DATA_RISK, node.name)
