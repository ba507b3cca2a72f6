"""The nodes that the cluster autoscaler can add to each of its node groups.

Its status says which groups it scales, how large each may be, and which have failed to grow. It names a group as the
cloud does, and lists no nodes, so they are found by each cloud's way of naming. As the autoscaler itself does, a new
node is taken to be like one that the group has. Nothing is promised for an empty group, or one whose nodes are not
found. On OpenShift, where the status was not read, the bounds that a MachineAutoscaler puts on a MachineSet serve.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from msgspec.structs import replace

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_groups import (
    ADDED_TO,
    NODES,
    AutoscaledGroup,
    GrowthLimit,
    added_to,
    capacity_of,
    deployments_named,
    real_nodes,
)
from muster.engines.kubernetes.controllers.node_pools import POOL_LABELS, NodeTemplate
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.node import ZONE, Node
from muster.engines.kubernetes.objects.node_autoscalers import (
    AutoscalerReport,
    ClusterLimits,
    GpuLimit,
    NodeGroupReport,
)
from muster.engines.kubernetes.objects.quantity import thousandths
from muster.grouping import group_by
from muster.model.forecast import Duration

_LAUNCH_TIME = Duration(180, 600)
_PRIORITY_CUTOFF = -10
"""The default of `--expendable-pods-priority-cutoff`."""
_STALE = timedelta(minutes=10)
"""It writes its status every 10 s, and fails its own health check after this long."""
_GPU_TYPE, _GPU = "cluster-api/accelerator", "nvidia.com/gpu"
_LABEL_IN_NAME = (
    ("eks.amazonaws.com/nodegroup", re.compile(r"eks-(.+)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")),
    ("alpha.eksctl.io/nodegroup-name", re.compile(r"eksctl-.+-nodegroup-(.+)-NodeGroup-\w+")),
    ("kubernetes.azure.com/agentpool", re.compile(r"aks-(\w+)-\d+-vmss")),
    ("kops.k8s.io/instancegroup", re.compile(r"([^./]+)\.[^/]+")),
)
_INSTANCE_GROUP = re.compile(r".*/zones/([^/]+)/instanceGroups/(.+-)grp")
"""GKE names a node after its instance group."""


def cluster_autoscaler_groups(cluster: Cluster) -> Iterator[AutoscaledGroup]:
    if not (cluster.autoscaler_statuses or cluster.machine_sets):
        return
    deployments = deployments_named(cluster, lambda name: "cluster-autoscaler" in name and "operator" not in name)
    if cluster.autoscaler_statuses:
        reports = (status.report for status in cluster.autoscaler_statuses)
        groups = [group for report in reports if is_current(cluster, report) for group in report.groups]
    else:
        groups = list(_bounded_machine_sets(cluster)) if deployments else []
    if cluster.machine_sets and not cluster.is_complete("ClusterAutoscaler"):
        return
    settings = [autoscaler.spec for autoscaler in cluster.cluster_autoscalers]
    shared = [_cluster_limit(cluster, spec.resource_limits) for spec in settings]
    gpus = {limit.type: _gpu_limit(cluster, limit) for spec in settings for limit in spec.resource_limits.gpus}
    cutoffs = [spec.pod_priority_threshold for spec in settings if spec.pod_priority_threshold is not None]
    for group in groups:
        members, subject = _members(cluster, group), _subject(group)
        left = group.max_size - max(group.target, len(members)) - len(added_to(cluster, subject))
        if group.may_grow and left > 0:
            templates = list(_templates(cluster, members, subject))
            gpu_types = {node.metadata.labels.get(_GPU_TYPE) for node in members}
            of_gpus = (limit for gpu_type, limit in gpus.items() if gpu_type in gpu_types)
            limits = (GrowthLimit({NODES: thousandths(left)}), *shared, *of_gpus)
            cutoff = max(cutoffs, default=_PRIORITY_CUTOFF)
            yield AutoscaledGroup(
                subject,
                "The cluster autoscaler",
                templates,
                limits,
                deployments,
                _LAUNCH_TIME,
                cutoff,
                picks_zone=False,
            )


def nodes_by_group(cluster: Cluster) -> dict[str, list[Node]]:
    """By the subject of each node group that the autoscaler reports, or that a MachineSet's bounds declare."""
    reported = (group for status in cluster.autoscaler_statuses for group in status.report.groups)
    return {_subject(group): _members(cluster, group) for group in (*_bounded_machine_sets(cluster), *reported)}


def _subject(group: NodeGroupReport) -> str:
    return f"nodegroup/{group.name.rpartition('/')[2]}"


def is_current(cluster: Cluster, report: AutoscalerReport) -> bool:
    """The ConfigMap outlives an autoscaler that has crashed."""
    return report.is_healthy and cluster.since(report.time) < _STALE


def with_members_listed(cluster: Cluster) -> Cluster:
    def listed(report: AutoscalerReport) -> AutoscalerReport:
        groups = (
            replace(group, nodes=tuple(node.name for node in _members(cluster, group))) for group in report.groups
        )
        return replace(report, groups=tuple(groups))

    statuses = tuple(replace(status, report=listed(status.report)) for status in cluster.autoscaler_statuses)
    return dataclasses.replace(cluster, autoscaler_statuses=statuses) if statuses else cluster


def _bounded_machine_sets(cluster: Cluster) -> Iterator[NodeGroupReport]:
    """A Machine that has failed shows that the set cannot grow."""
    failing = {owner_of(machine) for machine in cluster.machines if machine.status.phase == "Failed"}
    for machine_set in cluster.machine_sets:
        least, most, meta = machine_set.bound("min"), machine_set.bound("max"), machine_set.metadata
        if least is not None and most is not None:
            may_grow = not (machine_set.is_deleting or machine_set.subject in failing)
            yield NodeGroupReport(f"MachineSet/{meta.namespace}/{meta.name}", may_grow, machine_set.spec.replicas, most)


def _cluster_limit(cluster: Cluster, limits: ClusterLimits) -> GrowthLimit:
    most = {NODES: limits.max_nodes_total} if limits.max_nodes_total else {}
    most |= {"cpu": limits.cores.max} if limits.cores else {}
    most |= {"memory": limits.memory.max * 2**30} if limits.memory else {}
    return GrowthLimit({name: 1000 * amount - capacity_of(cluster.nodes, name) for name, amount in most.items()})


def _gpu_limit(cluster: Cluster, limit: GpuLimit) -> GrowthLimit:
    nodes = (node for node in cluster.nodes if node.metadata.labels.get(_GPU_TYPE) == limit.type)
    return GrowthLimit({_GPU: 1000 * limit.max - capacity_of(nodes, _GPU)})


def _members(cluster: Cluster, group: NodeGroupReport) -> list[Node]:
    nodes, name = real_nodes(cluster), group.name
    if named := set(group.nodes or _nodes_of_machines(cluster, name)):
        return [node for node in nodes if node.name in named]
    if managed := _INSTANCE_GROUP.fullmatch(name):
        zone, stem = managed.groups()
        return [node for node in nodes if node.name.startswith(stem) and node.metadata.labels.get(ZONE, zone) == zone]
    wanted = [(key, found[1]) for key, form in _LABEL_IN_NAME if (found := form.fullmatch(name))]
    wanted += ((key, name) for key in POOL_LABELS if not key.startswith("karpenter."))
    return [node for node in nodes if any(node.metadata.labels.get(key) == value for key, value in wanted)]


def _nodes_of_machines(cluster: Cluster, group: str) -> Iterator[str]:
    """Its name is `MachineSet/NAMESPACE/NAME`, or likewise for a MachineDeployment of Cluster API."""
    for machine in cluster.every_machine:
        meta = machine.metadata
        owners = {
            "MachineSet": meta.controller.name if meta.controller else None,
            "MachineDeployment": meta.labels.get("cluster.x-k8s.io/deployment-name"),
        }
        if any(group == f"{kind}/{meta.namespace}/{name}" for kind, name in owners.items()):
            yield machine.node_name
    # A workload cluster holds no Machines. Its nodes name their MachineSet, whose name begins with its deployment's.
    kind, _, name = group.partition("/")
    if kind in ("MachineSet", "MachineDeployment"):
        for node in cluster.nodes:
            owner = node.metadata.annotations.get("cluster.x-k8s.io/owner-name", "")
            if owner and name.rpartition("/")[2] == (owner if kind == "MachineSet" else owner.rpartition("-")[0]):
                yield node.name


def _templates(cluster: Cluster, members: Sequence[Node], subject: str) -> Iterator[NodeTemplate]:
    """For each zone, its smallest node, without the labels that only some nodes have been given."""
    for nodes in group_by(members, lambda node: node.metadata.labels.get(ZONE)).values():
        if ready := [node for node in nodes if node.is_ready]:
            model = min(ready, key=lambda node: (capacity_of([node], "cpu"), capacity_of([node], "memory")))
            labels = _shared_labels(model, ready) | {ADDED_TO: subject}
            template = NodeTemplate.of(cluster, model.name)
            model = replace(model, metadata=replace(model.metadata, labels=labels))
            yield dataclasses.replace(template, model=model, resource_slices=())


def _shared_labels(model: Node, nodes: Sequence[Node]) -> dict[str, str]:
    labels: Mapping[str, str] = model.metadata.labels
    return {
        key: value for key, value in labels.items() if all(node.metadata.labels.get(key) == value for node in nodes)
    }
