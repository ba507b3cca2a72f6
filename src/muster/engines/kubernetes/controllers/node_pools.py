"""Pools of like nodes, and what a new node has in common with the others.

When it joins, a node gets its pool's labels, taints and CSI drivers, and its DaemonSet and static pods.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_mirror
from muster.engines.kubernetes.controllers.node_liveness import new_lease
from muster.engines.kubernetes.objects.devices import ResourceSlice
from muster.engines.kubernetes.objects.metadata import Condition, Meta, OwnerReference
from muster.engines.kubernetes.objects.node import HOSTNAME, KARPENTER_KEYS, Node, NodeMeta, NodeSpec, NodeStatus
from muster.engines.kubernetes.objects.pod import Pod, PodStatus
from muster.engines.kubernetes.objects.storage import CSINode
from muster.engines.kubernetes.objects.workload import Workload
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import is_condition_taint, selectors, taints
from muster.engines.kubernetes.scheduler.objections import rejected_nodes
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.model.forecaster import NodePool

ROLE_LABEL_PREFIX = "node-role.kubernetes.io/"
READY = (Condition("Ready", "True"),)

_CONTROL_PLANE = "control-plane"
_CONTROL_ROLES = frozenset(f"{ROLE_LABEL_PREFIX}{role}" for role in ("control-plane", "controlplane", "master", "etcd"))
POOL_LABELS = (
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "hypershift.openshift.io/nodePool",
    "worker.gardener.cloud/pool",
)


def is_control_plane(node: Node) -> bool:
    return not _CONTROL_ROLES.isdisjoint(node.metadata.labels)


def is_unavailable(node: Node, dead: Collection[str]) -> bool:
    return node.spec.unschedulable or not node.is_ready or node.name in dead


def pools_of(cluster: Cluster, dead: Collection[str]) -> dict[str, NodePool]:
    """By node name."""
    groups: dict[tuple[bool, str], list[Node]] = {}
    for node in cluster.nodes:
        key = (True, _CONTROL_PLANE) if is_control_plane(node) else (False, _pool_name(cluster, node))
        # The brakes tell pools apart by name.
        if key == (False, _CONTROL_PLANE):
            key = False, f"{_CONTROL_PLANE} (workers)"
        groups.setdefault(key, []).append(node)
    pools = (
        NodePool(
            name=name,
            nodes=frozenset(node.name for node in nodes),
            out=frozenset(node.name for node in nodes if is_unavailable(node, dead) or _is_leaving(cluster, node)),
            is_control_plane=controls,
        )
        for (controls, name), nodes in groups.items()
    )
    return {name: pool for pool in pools for name in sorted(pool.nodes)}


def _is_leaving(cluster: Cluster, node: Node) -> bool:
    """Karpenter taints a node that it removes, and does not cordon it."""
    is_disrupted = any(taint.key in KARPENTER_KEYS for taint in node.spec.taints)
    return is_disrupted or any(machine.is_deleting for machine in cluster.machines_of.get(node.name, ()))


def _pool_name(cluster: Cluster, node: Node) -> str:
    for machine in cluster.machines_of.get(node.name, ()):
        if owner := machine.metadata.controller:
            return owner.name
    labels = node.metadata.labels
    roles = sorted(key.removeprefix(ROLE_LABEL_PREFIX) for key in labels if key.startswith(ROLE_LABEL_PREFIX))
    return next((labels[key] for key in POOL_LABELS if labels.get(key)), ",".join(roles) or "worker")


@dataclass(frozen=True)
class NodeTemplate:
    """What a new node has in common with one that exists."""

    model: Node
    own_labels: frozenset[str] = frozenset({HOSTNAME})
    daemon_pods: tuple[Pod, ...] = ()
    csi_nodes: tuple[CSINode, ...] = ()
    resource_slices: tuple[ResourceSlice, ...] = ()

    @classmethod
    def of(cls, cluster: Cluster, like: str) -> "NodeTemplate":
        model, drivers = cluster.node_named[like], (node for node in cluster.csi_nodes if node.metadata.name == like)
        slices = tuple(published for published in cluster.resource_slices if published.spec.node_name == like)
        own_labels = frozenset(_own_labels(cluster, model))
        return cls(model, own_labels, tuple(_daemon_pods(cluster, like)), tuple(drivers), slices)

    def node(self, name: str) -> Node:
        return Node(
            NodeMeta(name=name, labels={**self.model.metadata.labels, **dict.fromkeys(self.own_labels, name)}),
            NodeSpec(taints=tuple(taint for taint in self.model.spec.taints if not is_condition_taint(taint))),
            NodeStatus(self.model.status.allocatable, READY, capacity=self.model.status.capacity),
        )

    def pods(self, node: str) -> Iterator[Pod]:
        for pod in self.daemon_pods:
            meta = structs.replace(pod.metadata, name=f"{pod.metadata.name}-{node}", uid="", deletion_timestamp=None)
            yield Pod(meta, structs.replace(pod.spec, node_name=node), PodStatus("Running", READY))

    def drivers(self, node: str) -> list[CSINode]:
        return [structs.replace(csi_node, metadata=Meta(node)) for csi_node in self.csi_nodes]

    def slices(self, node: str) -> Iterator[ResourceSlice]:
        """Its devices are in pools of its own."""
        for published in self.resource_slices:
            pool = structs.replace(published.spec.pool, name=f"{published.spec.pool.name}-{node}")
            spec = structs.replace(published.spec, node_name=node, pool=pool)
            yield ResourceSlice(Meta(f"{published.metadata.name}-{node}"), spec)


def with_new_nodes(cluster: Cluster, new: Sequence[tuple[str, NodeTemplate]]) -> Cluster:
    """Each has a name and a template. They come last, so that the others keep their numbers."""
    return replace(
        cluster,
        nodes=(*cluster.nodes, *(template.node(name) for name, template in new)),
        leases=(*cluster.leases, *(new_lease(name, cluster.now) for name, _ in new)),
        csi_nodes=(*cluster.csi_nodes, *(driver for name, template in new for driver in template.drivers(name))),
        resource_slices=(*cluster.resource_slices, *(made for name, template in new for made in template.slices(name))),
        pods=(*cluster.pods, *(pod for name, template in new for pod in template.pods(name))),
    )


def suited_daemon_pods(template: NodeTemplate, workloads: Iterable[Workload]) -> Iterator[Pod]:
    """A pod of each DaemonSet whose selectors and tolerations suit such a node."""
    fleet = Fleet(Cluster(nodes=(template.node("new"),)))
    for daemon in (PodInfo(_pod_of(workload)) for workload in workloads if workload.kind == "DaemonSet"):
        if not rejected_nodes((*selectors(fleet, daemon), *taints(fleet, daemon))) & fleet.everywhere:
            yield daemon.pod


def _pod_of(daemon_set: Workload) -> Pod:
    meta, template = daemon_set.metadata, daemon_set.template
    owners = (OwnerReference("DaemonSet", meta.name, meta.uid, controller=True),)
    labels = template.metadata.labels
    return Pod(Meta(name=meta.name, namespace=meta.namespace, labels=labels, owner_references=owners), template.spec)


def _own_labels(cluster: Cluster, model: Node) -> set[str]:
    """The labels that stand for this one machine. A copy that shared them would seem to reach its disks."""
    labels = model.metadata.labels
    pinning = {
        requirement.key
        for volume in cluster.volumes
        if (required := volume.spec.node_affinity.required)
        for term in required.node_selector_terms
        for requirement in term.match_expressions
    }
    return {HOSTNAME} | {
        key
        for key, value in labels.items()
        if (key in pinning or value == model.name)
        and not key.endswith(("zone", "region"))
        and sum(node.metadata.labels.get(key) == value for node in cluster.nodes) == 1
    }


def _daemon_pods(cluster: Cluster, node: str) -> list[Pod]:
    """The node's mirror pods, and one pod of each of its DaemonSets."""
    found: dict[tuple[str, str], Pod] = {}
    for pod in cluster.pods_on.get(node, ()):
        owner = pod.metadata.controller
        if owner and owner.kind == "DaemonSet":
            found[pod.metadata.namespace, owner.name] = pod
        elif is_mirror(pod):
            found[pod.metadata.namespace, pod.metadata.name] = pod
    return list(found.values())
