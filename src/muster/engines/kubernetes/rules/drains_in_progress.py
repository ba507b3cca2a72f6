"""Infers which drains are in progress, and whose they are, since Kubernetes keeps no record of them.

Where several programs are at work on a node, the one that will remove it counts. They are tried in this order:

    Karpenter        its taint, or its finalizer on a deleted Node
    Cluster API      a deleted Machine of the same instance, or a cordon on a node that a rollout has marked outdated
    OpenShift        a deleted Machine
    autoscaler       its taint
    config operator  a request for a drain, or a cordon during an update
    muster           a cordon, with its lock
    kubectl          any other cordon, though no more than that may have been intended
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from muster.engines.kubernetes.actions.node_locks import LOCK_ANNOTATION
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers import drainers
from muster.engines.kubernetes.controllers.drainers import Drainer, NodeDrain, drain_deadline, later, skips_drain
from muster.engines.kubernetes.controllers.machine_config_operator import NodeUpdate
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.controllers.openshift_release import openshift_release
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.machine import DeletionStage, Machine
from muster.engines.kubernetes.objects.node import KARPENTER_KEYS, SCALING_DOWN_KEY, Node
from muster.engines.kubernetes.objects.node_claim import POOL_LABEL, TERMINATION_FINALIZER, NodeClaim
from muster.text.durations import parse_go_duration

_OUTDATED = "node.cluster.x-k8s.io/outdated-revision"
_REGISTERING = timedelta(minutes=1)
_AFTER_THE_DRAIN = (DeletionStage.VOLUMES, DeletionStage.PRE_TERMINATE, DeletionStage.INSTANCE)


@dataclass(frozen=True, eq=False)
class DrainInProgress(NodeDrain):
    began: datetime | None = None
    machines: Sequence[Machine | ClusterApiMachine] = ()
    """Those that wait for it."""


def find_drains(cluster: Cluster, workloads: Container[str]) -> Iterator[DrainInProgress]:
    # Cluster API's Nodes may be another cluster's, so a name is not enough.
    by_instance = {(machine.node_name, machine.spec.provider_id): machine for machine in cluster.cluster_api_machines}
    for node in cluster.nodes:
        own = by_instance.get((node.name, node.spec.provider_id)) if node.spec.provider_id else None
        machines: list[Machine | ClusterApiMachine] = [*cluster.machines_of.get(node.name, ()), *filter(None, [own])]
        if found := _drainer(node, machines, cluster):
            by, is_done = found
            waiting = [machine for machine in machines if awaits_drain(machine)]
            signs = (
                node.cordoned_at,
                node.metadata.deletion_timestamp,
                _scale_down_began(node),
                *(machine.stage_began for machine in waiting),
            )
            deadline = None
            if by is drainers.KARPENTER:
                deadline = _karpenter_deadline(node, cluster)
            elif by is drainers.CLUSTER_API and own and not is_done:
                deadline = drain_deadline(own)
            began = min(filter(None, signs), default=None)
            yield DrainInProgress(by, node, cluster, workloads, own, deadline, is_done, began, waiting)


def awaits_drain(machine: Machine | ClusterApiMachine) -> bool:
    is_exempt = machine.is_paused or skips_drain(machine)
    return machine.is_deleting and machine.stage is DeletionStage.DRAIN and not is_exempt


def _drainer(
    node: Node, machines: Sequence[Machine | ClusterApiMachine], cluster: Cluster
) -> tuple[Drainer, bool] | None:
    """With whether it has recorded that its drain is done."""
    meta, taints, is_cordoned = node.metadata, {taint.key for taint in node.spec.taints}, node.spec.unschedulable
    is_terminated = meta.deletion_timestamp and TERMINATION_FINALIZER in meta.finalizers
    if is_terminated or not taints.isdisjoint(KARPENTER_KEYS):
        return drainers.KARPENTER, False
    waiting = [machine for machine in machines if awaits_drain(machine)]
    if deleted := waiting or [machine for machine in machines if is_cordoned and _has_drained(machine, node)]:
        if isinstance(deleted[-1], ClusterApiMachine):
            return drainers.CLUSTER_API, not waiting
        return drainers.machine_controller(openshift_release(cluster)), not waiting
    if is_cordoned and _OUTDATED in taints and not machines and LOCK_ANNOTATION not in meta.annotations:
        return drainers.CLUSTER_API, False
    if SCALING_DOWN_KEY in taints:
        return drainers.AUTOSCALER, False
    update = NodeUpdate(node)
    if update.is_draining or (is_cordoned and update.has_drained):
        return drainers.CONFIG_OPERATOR, update.has_drained
    if not is_cordoned:
        return None
    if LOCK_ANNOTATION in meta.annotations:
        return drainers.MUSTER, False
    # Before OpenShift 4.11 the node's own daemon drained it, and wrote no request.
    if update.is_under_way and not update.annotation("desiredDrain"):
        return drainers.CONFIG_OPERATOR, False
    return None if _is_kept_cordoned(node) else (drainers.KUBECTL, False)


def _has_drained(machine: Machine | ClusterApiMachine, node: Node) -> bool:
    """A name can be used again before its old Machine is gone."""
    is_same = machine.spec.provider_id == node.spec.provider_id or not node.has_usable_provider_id
    return machine.is_deleting and machine.stage in _AFTER_THE_DRAIN and is_same and not skips_drain(machine)


def _karpenter_deadline(node: Node, cluster: Cluster) -> datetime | None:
    """A pool's terminationGracePeriod reaches only new NodeClaims, so it counts only if the node's is not seen."""
    if claim := _claim_of(node, cluster):
        return drain_deadline(claim)
    name = node.metadata.labels.get(POOL_LABEL)
    specs = (pool.spec.template.spec for pool in cluster.node_pools if pool.metadata.name == name)
    period = next((parse_go_duration(spec.termination_grace_period) for spec in specs), None)
    return later(node.metadata.deletion_timestamp, period)


def _claim_of(node: Node, cluster: Cluster) -> NodeClaim | None:
    claims = (claim for claim in cluster.node_claims if claim.provider_id == node.spec.provider_id)
    return next(claims, None) if node.spec.provider_id else None


def _scale_down_began(node: Node) -> datetime | None:
    """The value of the autoscaler's taint is the Unix time at which it was set."""
    value = next((taint.value for taint in node.spec.taints if taint.key == SCALING_DOWN_KEY), "")
    return datetime.fromtimestamp(int(value), UTC) if len(value) == 10 and value.isdecimal() else None


def _is_kept_cordoned(node: Node) -> bool:
    """Older installers register control-plane nodes as unschedulable, and leave them so."""
    cordoned, joined = node.cordoned_at, node.metadata.creation_timestamp
    return is_control_plane(node) and cordoned is not None and joined is not None and cordoned - joined < _REGISTERING
