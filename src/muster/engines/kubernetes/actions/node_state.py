"""A Node as operations see it: its kubelet, its health, who else is working on it, and its DaemonSets."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from muster.engines.kubernetes.actions.machine_state import machines_of
from muster.engines.kubernetes.actions.node_locks import cordon_of, lock_of
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity, ref_of
from muster.engines.kubernetes.controllers.control_plane_machine_set import being_replaced
from muster.engines.kubernetes.controllers.machine_config_operator import NodeUpdate
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.label_selector import NodeTerm, requirements_from_labels
from muster.engines.kubernetes.objects.node import KARPENTER_KEYS, OUT_OF_SERVICE, SCALING_DOWN_KEY, Node
from muster.model.observation import AgentLiveness, NodeState
from muster.model.step import NodeRef

_REMOVERS = {SCALING_DOWN_KEY: "the cluster autoscaler", **dict.fromkeys(KARPENTER_KEYS, "Karpenter")}
_PROBLEM_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_LOCATION_LABELS = ("kubernetes.io/hostname", "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")


def find_node(index: ObjectIndex, ref: NodeRef) -> Node | None:
    node = index.nodes.get(ref.name)
    return node if node and identity(node.metadata) == ref.id else None


def node_state(
    index: ObjectIndex, node: Node, now: datetime, stale: timedelta, deleting: Iterable[tuple[str, str]]
) -> NodeState:
    """`deleting` has the kind and name of each record of its machine that is being deleted."""
    lease = index.lease(node.name, now)
    renewed = lease.spec.renew_time if lease else None
    remediation = remediation_of(index, node)
    return NodeState(
        ref=ref_of(node),
        agent=agent_of(index, node, now, stale),
        cordoned=cordon_of(node),
        lock=lock_of(node),
        busy=remediation or next(_other_work(index, node, deleting), None),
        remediation=remediation,
        troubles=tuple(dict.fromkeys(_problems(index, node))),
        boot_id=node.status.node_info.boot_id or None,
        heartbeat=renewed.isoformat() if renewed else None,
        is_released=has_out_of_service_taint(node),
        can_release=node.is_ready or index.heeds_out_of_service,
    )


def remediation_of(index: ObjectIndex, node: Node) -> str | None:
    instance = node.spec.provider_id
    of_cluster_api = index.tables["ClusterApiMachine"].with_field("spec.provider_id", instance) if instance else []
    found = index.remediators.under_way(node, [*machines_of(index, ref_of(node)), *of_cluster_api])
    return str(found) if found else None


def has_out_of_service_taint(node: Node) -> bool:
    return any((taint.key, taint.effect) == (OUT_OF_SERVICE.key, OUT_OF_SERVICE.effect) for taint in node.spec.taints)


def agent_of(index: ObjectIndex, node: Node, now: datetime, stale: timedelta) -> AgentLiveness:
    """A kubelet that renews its Lease is alive, whatever it or the node controller says of the node."""
    renewed, ready = index.renewal(node.name, now), node.condition("Ready")
    if renewed and now - renewed <= stale:
        return AgentLiveness.ALIVE
    if node.is_silent:
        return AgentLiveness.DEAD
    return AgentLiveness.SILENT if renewed or not ready else AgentLiveness.UNSURE


def _other_work(index: ObjectIndex, node: Node, deleting: Iterable[tuple[str, str]]) -> Iterator[str]:
    if NodeUpdate(node).is_under_way:
        yield "the machine config operator is updating it"
    yield from (f"{_REMOVERS[taint.key]} is removing it" for taint in node.spec.taints if taint.key in _REMOVERS)
    yield from (f"its {kind} {name} is being deleted" for kind, name in deleting)
    if node.metadata.deletion_timestamp:
        yield "its Node is being deleted"
    if is_control_plane(node) and node.is_ready:
        replaced = index.machines.derived("replaced", lambda: being_replaced(index.machines.all()))
        yield from (f"the control-plane Machine {old.name} is being replaced" for old in replaced)


def _problems(index: ObjectIndex, node: Node) -> Iterator[str]:
    if not node.is_ready:
        yield "it is not Ready"
    for condition in node.status.conditions:
        if condition.type in _PROBLEM_CONDITIONS and condition.status == "True":
            yield f"it has {condition.type}"
    for pod in index.pods_on(node.name):
        owner = owner_of(pod) or ""
        if owner.startswith("daemonset/") and not (pod.is_ready or pod.is_finished):
            yield f"{owner} is not ready"


def daemon_sets_on(index: ObjectIndex, node: str) -> dict[str, bool]:
    """For each that has a pod there, whether one is ready."""
    found: dict[str, bool] = {}
    for pod in index.pods_on(node):
        if (owner := owner_of(pod) or "").startswith("daemonset/"):
            found[owner] = found.get(owner, False) or pod.is_ready
    return found


def may_need(index: ObjectIndex, node: Node, subject: str) -> bool:
    """False for a DaemonSet that is gone, or that is meant for other hosts or zones."""
    daemon_set = index.workload(subject)
    if not daemon_set or daemon_set.metadata.deletion_timestamp:
        return False
    spec = daemon_set.template.spec
    required = spec.affinity.node_affinity.required
    return (
        spec.node_name in ("", node.name)
        and _meets_location(node, NodeTerm(match_expressions=tuple(requirements_from_labels(spec.node_selector))))
        and (not required or any(_meets_location(node, term) for term in required.node_selector_terms))
    )


def _meets_location(node: Node, term: NodeTerm) -> bool:
    """By the requirements that name hosts or zones. A node that lacks such a label altogether is at fault."""
    labels = node.metadata.labels
    on_location = (
        wanted for wanted in term.match_expressions if wanted.key in _LOCATION_LABELS and wanted.key in labels
    )
    meets_labels = all(wanted.accepts(labels[wanted.key]) for wanted in on_location)
    return meets_labels and all(wanted.accepts(node.name) for wanted in term.match_fields)
