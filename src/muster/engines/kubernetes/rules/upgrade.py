"""Where an upgrade stands, from the ClusterVersion down through operators and pools to nodes, and what stops it."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from muster.engines.common.rule_discovery import declared_rules
from muster.engines.common.upgrades import UPGRADE
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.machine_config_operator import (
    NodeUpdate,
    holds_upgrade,
    node_updates,
    pool_members,
    pool_progress,
)
from muster.engines.kubernetes.objects.metadata import Condition, find_condition
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.openshift_upgrade import ClusterOperator, ClusterVersion, ConfigPool
from muster.engines.kubernetes.rules import placement
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.machine_config_pools import PAUSED, STALLED, pool_cannot_advance
from muster.model.diagnosis import UpgradeStage
from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import quoted_message
from muster.text.wording import counted, format_duration, listed, shell

ORDER = 140
_HOLDS = "operator-holds-upgrade"
_MACHINE_CONFIG = "machine-config"
_UNHEALTHY = {("Available", "False"): "unavailable", ("Degraded", "True"): "degraded"}
_FAILING_GRACE = timedelta(minutes=10)
"""A healthy upgrade is Failing for minutes at a time, as operators restart."""
_SLOW_FACTOR = 3
"""A multiple of the usual threshold. Operators that roll a DaemonSet over every node are slow but healthy."""
_STATUS = shell("oc", "adm", "upgrade")


def upgrade_stages(context: RuleContext) -> list[UpgradeStage]:
    """Plain Kubernetes keeps no record of an upgrade, so there the nodes that are out of service are listed instead."""
    cluster = context.cluster
    if not is_openshift(cluster):
        out = [_node_stage(node, context) for node in cluster.nodes if node.name in context.drains or not node.is_ready]
        state = f"{len(out):,} of {counted(len(cluster.nodes), 'node')}"
        return [UpgradeStage(UPGRADE, f"No ClusterVersion records an upgrade here. Out of service: {state}."), *out]
    stages = [UpgradeStage(version.subject, " ".join(_version_state(version, cluster))) for version in cluster.versions]
    upgrading = (version for version in cluster.versions if version.under_way)
    awaited = [operator for version in upgrading for operator in awaited_operators(version, cluster)]
    operators = (operator for operator in cluster.operators if operator in awaited or unhealthy_conditions(operator))
    stages += map(_operator_stage, operators)
    for pool in cluster.config_pools:
        if pool.status.machine_count:
            stages.append(_pool_stage(pool))
            nodes = (update.node for update in pool_members(pool, cluster) if _affects_upgrade(update, pool))
            stages += [_node_stage(node, context) for node in nodes]
    shown = {stage.subject for stage in stages}
    others = (update.node for update in node_updates(cluster) if _affects_upgrade(update))
    return stages + [_node_stage(node, context) for node in others if node.subject not in shown]


def upgrade_unknowns(context: RuleContext) -> Iterator[Unknown]:
    """OpenShift's kinds are needed only on OpenShift. Nodes are not needed if every pool is up to date."""
    cluster, pools = context.cluster, context.cluster.config_pools
    needs = {
        "Node": not pools or any(pool.behind for pool in pools),
        "Pod": bool(context.drains),
        "PodDisruptionBudget": any(drain.pods for drain in context.drains.values()),
        "ClusterVersion": is_openshift(cluster) and not cluster.versions,
        "ClusterOperator": any(version.under_way for version in cluster.versions) and not cluster.operators,
        "MachineConfigPool": is_openshift(cluster) and not pools,
    }
    return (cluster.unread(kind) for kind, is_needed in needs.items() if is_needed and not cluster.is_complete(kind))


def is_openshift(cluster: Cluster) -> bool:
    has_objects = cluster.versions or cluster.operators or cluster.config_pools
    return bool(has_objects or cluster.missing_kinds.get("ClusterVersion") or any(node_updates(cluster)))


def _version_state(version: ClusterVersion, cluster: Cluster) -> Iterator[str]:
    if release := version.under_way:
        yield f"It has been applying {release.version} for {format_duration(cluster.since(release.started_time))}."
    else:
        yield f"It is at {version.status.desired.version or 'no version'}, and no upgrade is under way."
    for name, status in (("ReleaseAccepted", "False"), ("Failing", "True"), ("Upgradeable", "False")):
        if condition := find_condition(version.status.conditions, name, status):
            yield f"{name} is {status}: {quoted_message(condition.message)}"
            return


def _operator_stage(operator: ClusterOperator) -> UpgradeStage:
    problems = "".join(f" {condition.type} is {condition.status}." for condition in unhealthy_conditions(operator))
    return UpgradeStage(operator.subject, f"It is at {operator.version or 'no version'}.{problems}")


def _pool_stage(pool: ConfigPool) -> UpgradeStage:
    return UpgradeStage(pool.subject, f"{pool_progress(pool)}.{' It is paused.' if pool.spec.paused else ''}")


def _affects_upgrade(update: NodeUpdate, pool: ConfigPool | None = None) -> bool:
    """A node that is out for any reason counts against the maxUnavailable of a pool with work to do."""
    is_out = update.node.spec.unschedulable or not update.node.is_ready or update.unfit_conditions
    return update.is_degraded or update.is_under_way or bool(is_out and pool and pool.behind)


def _node_stage(node: Node, context: RuleContext) -> UpgradeStage:
    update, drain = NodeUpdate(node), context.drains.get(node.name)
    states = {
        "degraded": update.is_degraded,
        "being updated": update.is_under_way,
        "cordoned": node.spec.unschedulable,
        "not Ready": not node.is_ready,
        "unavailable": node.is_ready and bool(update.unfit_conditions),
    }
    left = f" {counted(len(drain.pods), 'pod')} must still leave it." if drain and drain.pods else ""
    state = listed([name for name, holds in states.items() if holds], 4)
    if drain and drain.by.removes_node:
        state = f"{state}, and {drain.by.name} is removing it" if state else f"being removed by {drain.by.name}"
    return UpgradeStage(node.subject, f"It is {state}.{left}")


def unhealthy_conditions(operator: ClusterOperator) -> list[Condition]:
    return [condition for condition in operator.status.conditions if (condition.type, condition.status) in _UNHEALTHY]


def awaited_operators(version: ClusterVersion, cluster: Cluster) -> list[ClusterOperator]:
    """Only the ClusterVersion's messages say which operators it is waiting for."""
    messages = " ".join(condition.message for condition in _conditions(version, "Progressing", "Failing"))
    words = set(re.findall(r"[\w-]+", messages))
    return [operator for operator in cluster.operators if operator.metadata.name in words]


@rule(_HOLDS, Severity.WARNING, about=["clusteroperator", "clusterversion", "upgrade"])
def operator_blocks_upgrade(context: RuleContext) -> Iterator[Fault]:
    """During an OpenShift upgrade, an operator has long been degraded or unavailable, or cannot reach the new version.

    Operators are briefly degraded in most upgrades, and machine-config takes hours while its pools update.
    """
    for version in context.cluster.versions:
        yield from _blocking_operators(version, context)


def _blocking_operators(version: ClusterVersion, context: RuleContext) -> Iterator[Fault]:
    cluster, threshold, release = context.cluster, context.thresholds.operator_failing, version.under_way
    if release is None:
        return
    awaited = awaited_operators(version, cluster)
    is_failing = _lasted(version, "Failing", cluster) >= _FAILING_GRACE
    for operator in cluster.operators:
        name, unhealthy = operator.metadata.name, unhealthy_conditions(operator)
        is_behind, is_awaited = operator.version != release.version, operator in awaited
        is_lasting = any(cluster.since(condition.last_transition_time) >= threshold for condition in unhealthy)
        causes = _blocking_pools(context) if name == _MACHINE_CONFIG else tuple(_workload_faults(operator, context))
        slow = min(_lasted(operator, "Progressing", cluster), cluster.since(release.started_time))
        certainty = Certainty.PROVEN
        if is_lasting or (unhealthy and is_awaited and is_failing):
            how = f"is {listed([_UNHEALTHY[condition.type, condition.status] for condition in unhealthy])}"
        elif name == _MACHINE_CONFIG and is_behind and (is_awaited or slow) and causes:
            how = f"cannot reach {release.version} until its pools update"
        elif name != _MACHINE_CONFIG and is_behind and is_awaited and slow >= _SLOW_FACTOR * threshold:
            how, certainty = f"has not reached {release.version} in {format_duration(slow)}", Certainty.SUSPECTED
        else:
            continue
        conditions = unhealthy or _conditions(operator, "Progressing")
        yield Fault(
            operator.subject,
            f"The operator {name} {how}.",
            (*_messages(conditions), f"It is at {operator.version or 'no version'}."),
            Remedy("Fix what the operator reports.", confirm=shell("oc", "describe", "clusteroperator", name)),
            certainty,
            because=causes,
        )


def _blocking_pools(context: RuleContext) -> tuple[tuple[str, str], ...]:
    pools = context.cluster.config_pools
    ignored = {pool.subject for pool in pools if not holds_upgrade(pool)}
    faults = (fault for fault in pool_cannot_advance.evaluate(context) if isinstance(fault, Fault))
    return (
        *((PAUSED, pool.subject) for pool in pools if pool.spec.paused and pool.behind and holds_upgrade(pool)),
        *((STALLED, fault.subject) for fault in faults if ignored.isdisjoint((fault.subject, *fault.related))),
    )


def _workload_faults(operator: ClusterOperator, context: RuleContext) -> Iterator[tuple[str, str]]:
    """The placement faults of the workloads in the namespaces that the operator lists as its own."""
    namespaces = {related.name for related in operator.status.related_objects if related.resource == "namespaces"}
    for workload in context.unplaced if namespaces else ():
        if workload.pods[0].metadata.namespace in namespaces:
            yield from ((rule.code, workload.subject) for rule in declared_rules(placement.__name__))


@rule("upgrade-stalled", Severity.CRITICAL, about=["clusterversion", "upgrade"])
def upgrade_is_stalled(context: RuleContext) -> Iterator[Fault | Unknown]:
    """An OpenShift upgrade was rejected, has been failing for ten minutes, or waits for an operator that cannot finish.

    A slow upgrade is not reported, nor is `Upgradeable=False` while no upgrade is requested.
    """
    cluster = context.cluster
    for version in cluster.versions:
        refusal = find_condition(version.status.conditions, "ReleaseAccepted", "False")
        if refusal and (wanted := version.spec.desired_update):
            yield Fault(
                version.subject,
                f"The upgrade to {wanted.version or 'the release that was asked for'} was refused, and has not begun.",
                tuple(_messages([refusal])),
                Remedy("Meet the precondition that it names, or withdraw the request.", confirm=_STATUS),
            )
        elif version.under_way:
            yield from _stalled(version, context)


def _stalled(version: ClusterVersion, context: RuleContext) -> Iterator[Fault | Unknown]:
    cluster, release = context.cluster, version.status.history[0]
    failing = find_condition(version.status.conditions, "Failing")
    is_failing, lasted = failing and failing.status == "True", _lasted(version, "Failing", cluster)
    awaited = {operator.subject for operator in awaited_operators(version, cluster)}
    blocking = [fault for fault in _blocking_operators(version, context) if fault.subject in awaited or not awaited]
    if not (blocking or lasted >= _FAILING_GRACE):
        if is_failing and lasted <= timedelta(0):
            yield Unknown(version.subject, "how long it has been failing", _STATUS, "--now sets the time")
        return
    blockers = listed([fault.subject for fault in blocking])
    how = f"waits for {blockers}" if blocking else f"has been failing for {format_duration(lasted)}"
    proven = {fault.subject for fault in blocking if fault.certainty is Certainty.PROVEN}
    is_certain = lasted >= _FAILING_GRACE or bool(proven & awaited)
    is_pool_unread = not cluster.operators and failing and _MACHINE_CONFIG in failing.message
    yield Fault(
        version.subject,
        f"The {'upgrade to' if version.status.history[1:] else 'installation of'} {release.version} {how}.",
        tuple(_messages(_conditions(version, "Failing", "Progressing"))),
        Remedy("Fix what it reports, and it continues by itself. Do not force it or roll back.", confirm=_STATUS),
        Certainty.PROVEN if is_certain else Certainty.SUSPECTED,
        severity=None if is_certain else Severity.WARNING,
        because=_blocking_pools(context) if is_pool_unread else tuple((_HOLDS, fault.subject) for fault in blocking),
    )


def _lasted(holder: ClusterVersion | ClusterOperator, name: str, cluster: Cluster) -> timedelta:
    condition = find_condition(holder.status.conditions, name, "True")
    return cluster.since(condition.last_transition_time if condition else None)


def _conditions(holder: ClusterVersion | ClusterOperator, *types: str) -> list[Condition]:
    return [condition for condition in holder.status.conditions if condition.type in types]


def _messages(conditions: Sequence[Condition]) -> Iterator[str]:
    for condition in conditions:
        if condition.message:
            yield f"{condition.type} is {condition.status}: {quoted_message(condition.message)}"
