"""Machine config pools that cannot bring their nodes up to date."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from muster.engines.common.known_messages import recognise
from muster.engines.kubernetes.controllers.drainers import CONFIG_OPERATOR
from muster.engines.kubernetes.controllers.machine_config_operator import (
    NodeUpdate,
    holds_upgrade,
    max_unavailable,
    node_updates,
    pool_members,
    pool_of,
    pool_progress,
    rival_pools,
)
from muster.engines.kubernetes.messages.machines import MACHINE_CONFIG
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.openshift_upgrade import ConfigPool
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.drains import drain_blockers
from muster.engines.kubernetes.rules.nodes import describe_node, down_for
from muster.model.finding import Certainty, Remedy, Severity
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import quoted_message, without_secrets
from muster.text.wording import counted, format_duration, listed, shell

ORDER = 130
STALLED = "config-pool-stalled"
PAUSED = "config-pool-paused"

_UNAVAILABLE = ("node-down", "left-cordoned", "node-pressure")
_WARNING = "Do not edit the operator's annotations, and do not uncordon the node."


@rule(STALLED, Severity.WARNING, about=["machineconfigpool", "node", "upgrade"])
def pool_cannot_advance(context: RuleContext) -> Iterator[Fault]:
    """OpenShift cannot update a pool: a node is degraded, is in two custom pools, has been updating for over an hour or
    has not come back, the pool's config cannot be rendered, or it waits for cordoned, down or unfit nodes.

    A node whose update is making progress is not reported, nor is a pool that is paused or empty.
    """
    stalled = [fault for update in node_updates(context.cluster) if (fault := _stalled_node(update, context))]
    yield from stalled
    explained = {subject for fault in stalled for subject in fault.related}
    for pool in context.cluster.config_pools:
        is_active = pool.status.machine_count and not pool.spec.paused and pool.subject not in explained
        if is_active and (fault := _degraded_pool(pool) or _pool_at_max_unavailable(pool, context)):
            yield fault


def _stalled_node(update: NodeUpdate, context: RuleContext) -> Fault | None:
    cluster, node = context.cluster, update.node
    if rivals := rival_pools(node, cluster.config_pools):
        return _node_in_rival_pools(node, rivals)
    if not (update.is_degraded or update.is_under_way):
        return None
    pool = pool_of(update, cluster.config_pools)
    drain = context.drains.get(node.name)
    held = tuple(drain_blockers(drain, context)) if drain else ()
    # Without the cordon's own time, the pool's update is all that dates a drain.
    began = node.cordoned_at or (_updating_since(pool) if pool and held else None)
    certainty, advice = Certainty.PROVEN, "Clear what holds the drain."
    if update.is_degraded:
        cause = recognise(MACHINE_CONFIG, update.annotation("reason"))
        how = f"it is {update.annotation('state')}"
        advice = cause.advice if cause else "Fix what the machine config daemon reports."
    elif down := down_for(node, context):
        how, advice = f"it has not been Ready for {format_duration(down)}", "Bring the node back."
    elif _is_draining(update, context) and cluster.since(began) >= context.thresholds.node_updating:
        bound = "" if node.cordoned_at else "up to "
        how = f"its drain has not ended in {bound}{format_duration(cluster.since(began))}"
        certainty = Certainty.PROVEN if node.cordoned_at else Certainty.SUSPECTED
    elif idle := _idle_daemon(update, pool, context):
        how, certainty = idle, Certainty.SUSPECTED
        advice = "Check that the machine config daemon runs on it, and read that pod's log."
    else:
        return None
    name = pool.name if pool else update.pool
    return Fault(
        node.subject,
        f"The update of {f'pool {name}' if name else 'its pool'} is stalled at {node.name}: {how}.",
        tuple(_evidence(update, pool, context)),
        Remedy(f"{advice} {_WARNING}", confirm=describe_node(node)),
        certainty,
        related=(pool.subject,) if pool else (),
        because=(*held, ("node-down", node.subject)),
        alike=without_secrets(update.annotation("reason")) if update.is_degraded else None,
    )


def _is_draining(update: NodeUpdate, context: RuleContext) -> bool:
    """Where the daemon itself drains, only the pods that are left show that it has not finished."""
    drain = context.drains.get(update.node.name)
    return update.is_draining or bool(drain and drain.by is CONFIG_OPERATOR and drain.pods)


def _idle_daemon(update: NodeUpdate, pool: ConfigPool | None, context: RuleContext) -> str | None:
    """Nothing dates the steps of an update. A drain and a reboot are each given their time."""
    cluster, node, threshold = context.cluster, update.node, context.thresholds.node_updating
    if node.is_ready and update.has_drained and (cordoned := cluster.since(node.cordoned_at)) >= 2 * threshold:
        is_fresh = cluster.since(cluster.readiness_changed(node)) < threshold
        return (
            None if is_fresh else f"it is drained, and still not updated {format_duration(cordoned)} after its cordon"
        )
    is_first = pool and not pool.status.updated_machine_count and cluster.since(_updating_since(pool)) >= threshold
    has_begun = update.annotation("state") != "Done" or node.spec.unschedulable
    return "its daemon has not begun" if is_first and not has_begun else None


def _node_in_rival_pools(node: Node, pools: Sequence[ConfigPool]) -> Fault:
    names = listed([pool.name for pool in pools])
    return Fault(
        node.subject,
        f"It gets no updates, because more than one custom pool selects it: {names}.",
        ("The machine config operator counts such a node in no pool, so an upgrade ends without it.",),
        Remedy("Change its labels, or the pools' nodeSelector, until one is left.", confirm=describe_node(node)),
        alike=names,
    )


def _evidence(update: NodeUpdate, pool: ConfigPool | None, context: RuleContext) -> Iterator[str]:
    if reason := update.annotation("reason"):
        yield f"The daemon says: {quoted_message(reason)}"
    if update.annotation("desiredConfig") != update.annotation("currentConfig"):
        yield f"It runs {update.annotation('currentConfig')}, and should run {update.annotation('desiredConfig')}."
    if _is_draining(update, context) and (drain := context.drains.get(update.node.name)) and drain.pods:
        yield f"{listed([pod.subject for pod in drain.pods])} must still leave it."
    if pool:
        yield f"In pool {pool.name}, {pool_progress(pool)}."


def _degraded_pool(pool: ConfigPool) -> Fault | None:
    active = (condition for condition in pool.status.conditions if condition.status == "True")
    degraded = [condition for condition in active if condition.type.endswith("Degraded")]
    if not (degraded or pool.status.degraded_machine_count):
        return None
    messages = [(condition.type, condition.message or condition.reason) for condition in degraded]
    evidence = [f"{name}: {quoted_message(message)}" for name, message in messages if message]
    return Fault(
        pool.subject,
        f"Pool {pool.name} is degraded, and {pool_progress(pool)}.",
        (*evidence, f"It counts {counted(pool.status.degraded_machine_count, 'degraded node')}."),
        Remedy("Correct the MachineConfig, or the node, that the pool names.", confirm=_describe(pool)),
    )


def _pool_at_max_unavailable(pool: ConfigPool, context: RuleContext) -> Fault | None:
    cluster = context.cluster
    if not pool.behind or cluster.since(_updating_since(pool)) < context.thresholds.node_updating:
        return None
    members = pool_members(pool, cluster)
    out = [member for member in members if _is_long_unavailable(member, context)]
    # Recent releases never choose a node that is out, whatever room maxUnavailable leaves.
    target = pool.spec.configuration.name
    last = [member for member in out if target and member.annotation("currentConfig") != target]
    is_full = len(out) >= max_unavailable(pool)
    if not (is_full or len(last) >= pool.behind) or any(member.is_under_way for member in members):
        return None
    out = out if is_full else last
    unavailable = [member.node for member in out]
    names = listed([node.name for node in unavailable])
    unfit = [f"{member.node.name} has {condition.type}." for member in out for condition in member.unfit_conditions]
    allows = counted(max_unavailable(pool), "node")
    limit = f"Its maxUnavailable allows {allows} out." if is_full else "No other node is left to update."
    return Fault(
        pool.subject,
        f"Pool {pool.name} cannot update another node, with {names} {'unavailable' if unfit else 'cordoned or down'}.",
        (limit, *unfit, f"Only {pool_progress(pool)}."),
        Remedy(f"Return {names} to service{', or raise maxUnavailable' if is_full else ''}.", confirm=_describe(pool)),
        Certainty.PROVEN if cluster.is_complete("Node") else Certainty.SUSPECTED,
        related=tuple(node.subject for node in unavailable),
        because=tuple((code, node.subject) for code in _UNAVAILABLE for node in unavailable),
    )


def _is_long_unavailable(update: NodeUpdate, context: RuleContext) -> bool:
    node, cluster, threshold = update.node, context.cluster, context.thresholds.node_updating
    is_recent = node.cordoned_at and cluster.since(node.cordoned_at) < threshold
    unfit_since = (cluster.kubelet_time(node, condition.last_transition_time) for condition in update.unfit_conditions)
    is_unfit = any(cluster.since(began) >= threshold for began in unfit_since)
    return bool(down_for(node, context)) or (node.spec.unschedulable and not is_recent) or is_unfit


def _updating_since(pool: ConfigPool) -> datetime | None:
    updating = find_condition(pool.status.conditions, "Updating", "True")
    return updating.last_transition_time if updating else None


@rule(PAUSED, Severity.INFO, about=["machineconfigpool", "upgrade"])
def pool_paused_with_nodes_behind(context: RuleContext) -> Iterator[Fault]:
    """A pool is paused, so its nodes keep an old config. An upgrade cannot finish while the master pool is paused.

    A paused pool whose nodes are up to date is not reported.
    """
    for pool in context.cluster.config_pools:
        if pool.spec.paused and pool.behind:
            name = pool.name
            effect = "An upgrade waits for it." if holds_upgrade(pool) else "An upgrade ends without its nodes."
            yield Fault(
                pool.subject,
                f"Pool {name} is paused, and {pool_progress(pool)}.",
                (effect,),
                Remedy(
                    "Ask whoever paused it, then unpause it. Its nodes will be drained and rebooted.",
                    shell("oc", "patch", "machineconfigpool", name, "--type=merge", "-p", '{"spec":{"paused":false}}'),
                    _describe(pool),
                ),
            )


def _describe(pool: ConfigPool) -> str:
    return shell("oc", "describe", "machineconfigpool", pool.name)
