"""Nodes that were left halfway into service, or halfway out of it."""

from collections.abc import Iterator, Sequence

from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes.actions.node_locks import LOCK_ANNOTATION
from muster.engines.kubernetes.controllers.drainers import AUTOSCALER
from muster.engines.kubernetes.controllers.machine_config_operator import NodeUpdate
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.node import SCALING_DOWN_KEY, UNINITIALIZED, Node, Taint
from muster.engines.kubernetes.rules import placement
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.drains import drain_blockers
from muster.engines.kubernetes.rules.drains_in_progress import DrainInProgress
from muster.engines.kubernetes.rules.nodes import describe_node, down_for
from muster.engines.kubernetes.scheduler.feasibility import feasible
from muster.engines.kubernetes.scheduler.objections import rejected_nodes
from muster.model.finding import Certainty, Remedy, Severity
from muster.model.rule import Fault, rule
from muster.text.wording import counted, format_duration, listed, shell

ORDER = 110


@rule("left-cordoned", Severity.INFO, about=["node"])
def node_left_cordoned(context: RuleContext) -> Iterator[Fault]:
    """A Ready node has been cordoned for over a day, with nothing left to evict. It is a warning only if pods wait for
    it.

    Recent maintenance is not reported, nor is an update or a deletion in progress, or a control-plane node that has
    been unschedulable since it joined. The cluster autoscaler's taint counts as a cordon: its drains take minutes.
    """
    cluster = context.cluster
    leaving = {machine.node_name for machine in cluster.every_machine if machine.is_deleting}
    for drain in context.drains.values():
        node, began = drain.node, drain.node.cordoned_at
        if drain.by is AUTOSCALER and node.is_ready and cluster.since(drain.began) >= context.thresholds.left_cordoned:
            yield _abandoned_scale_down(drain)
        is_old = cluster.since(began) >= context.thresholds.left_cordoned if began else not is_control_plane(node)
        if not (is_old and _is_idle(drain)) or node.name in leaving:
            continue
        waiting = [workload.subject for workload in context.unplaced if began and node.name in workload.cordoned]
        undo = ("muster", "undrain") if LOCK_ANNOTATION in node.metadata.annotations else ("kubectl", "uncordon")
        yield Fault(
            node.subject,
            f"It has been cordoned for {format_duration(cluster.since(began)) if began else 'an unknown time'}.",
            (
                "It is Ready, and no pod " + ("is left to evict." if cluster.is_complete("Pod") else "on it was read."),
                *([f"Only the cordon keeps {listed(waiting)} from it."] if waiting else ()),
            ),
            Remedy("Ask its owner, then uncordon it or retire it.", shell(*undo, node.name), describe_node(node)),
            Certainty.PROVEN if began and cluster.is_complete("Pod") else Certainty.SUSPECTED,
            severity=Severity.WARNING if waiting else None,
            explains=_placement_faults(waiting),
        )


def _abandoned_scale_down(drain: DrainInProgress) -> Fault:
    age = format_duration(drain.cluster.since(drain.began))
    advice = "Check that the autoscaler is running, and read its log. When it starts, it removes such taints."
    return Fault(
        drain.node.subject,
        f"The cluster autoscaler began to remove it {age} ago, and has neither finished nor given up.",
        (f"It is Ready, and its taint {SCALING_DOWN_KEY} keeps new pods off it.",),
        Remedy(advice, confirm=describe_node(drain.node)),
        Certainty.SUSPECTED,
    )


def _is_idle(drain: DrainInProgress) -> bool:
    node, update = drain.node, NodeUpdate(drain.node)
    is_busy = drain.by.removes_node or node.metadata.deletion_timestamp or update.is_under_way or update.is_degraded
    return node.spec.unschedulable and node.is_ready and not is_busy and all(pod.is_finished for pod in drain.pods)


def _placement_faults(workloads: Sequence[str]) -> tuple[tuple[str, str], ...]:
    codes = [rule.code for rule in declared_rules(placement.__name__) if rule is not placement.scheduler_not_running]
    return tuple((code, workload) for workload in workloads for code in codes)


@rule("uninitialized-taint", Severity.WARNING, about=["node"])
def node_never_initialized(context: RuleContext) -> Iterator[Fault]:
    """A Node still has the taint that its cloud controller manager, or Cluster API, removes when it joins.

    A node that joined in the last ten minutes is not reported.
    """
    cluster, threshold = context.cluster, context.thresholds.node_joining
    old = [node for node in cluster.nodes if cluster.since(node.metadata.creation_timestamp) >= threshold]
    for key, controller in UNINITIALIZED.items():
        tainted = [(node, taint) for node in old for taint in node.spec.taints if taint.key == key]
        waiting = _kept_off(tainted, context)
        for node, _ in tainted:
            age = format_duration(cluster.since(node.metadata.creation_timestamp))
            advice = f"Repair {controller}, which may itself be Pending. Removing the taint only hides the fault."
            yield Fault(
                node.subject,
                f"It joined {age} ago, and {controller} has not initialized it.",
                (f"It still has the taint {key}.", *(() if node.spec.provider_id else ("It has no providerID.",))),
                Remedy(advice, confirm=describe_node(node)),
                alike=key,
                explains=_placement_faults(waiting) if node is tainted[0][0] else (),
            )


def _kept_off(tainted: Sequence[tuple[Node, Taint]], context: RuleContext) -> list[str]:
    """The pending workloads that would fit on one of these nodes without these taints."""
    if not (tainted and context.unplaced):
        return []
    nodes = sum(map(context.fleet.labels.named, {node.name for node, _ in tainted}))
    keys = {taint.key for _, taint in tainted}
    untainted = context.fleet.untainted(nodes, [taint for taint in context.fleet.taints if taint.key in keys])
    return [
        workload.subject
        for workload in context.unplaced
        if nodes & rejected_nodes(workload.objections) & feasible(untainted, workload.replica)
    ]


@rule("node-finalizer-stuck", Severity.WARNING, about=["node"])
def finalizer_holds_deleted_node(context: RuleContext) -> Iterator[Fault]:
    """A Node was deleted over half an hour ago, and a finalizer still holds it.

    A drain that is still moving pods is not reported. If something blocks the drain of a live node, that is the cause.
    """
    cluster = context.cluster
    for node in cluster.nodes:
        deleting, finalizers = cluster.since(node.metadata.deletion_timestamp), node.metadata.finalizers
        if not finalizers or deleting < context.thresholds.node_deleting:
            continue
        is_down, drain = down_for(node, context) is not None, context.drains.get(node.name)
        left = [pod for pod in drain.pods if not pod.is_finished] if drain and not is_down else []
        held = tuple(drain_blockers(drain, context)) if drain and left else ()
        if not held and any(pod.is_terminating for pod in left):
            continue
        age = format_duration(deleting)
        advice = "Repair that controller. Remove the finalizer by hand only once the instance is known to be gone."
        yield Fault(
            node.subject,
            f"It was deleted {age} ago, and stays until a controller removes {listed(finalizers)}.",
            (
                f"It is {'' if node.is_ready else 'not '}Ready.",
                *([f"{counted(len(left), 'pod')} must still leave it, and none is leaving."] if left else ()),
            ),
            Remedy(advice, confirm=describe_node(node)),
            Certainty.PROVEN if is_down or held or (cluster.is_complete("Pod") and not left) else Certainty.SUSPECTED,
            because=held,
            explains=(("node-down", node.subject),),
        )
