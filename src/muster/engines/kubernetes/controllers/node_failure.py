"""What Kubernetes does by itself about nodes that stop answering, with the controller manager's default settings.

The node lifecycle controller waits for a node's Lease, marks its pods not ready, and taints it `NoSchedule`. The
`NoExecute` taint, which evicts, is rationed in each zone, since many silent nodes may mean a broken network:

| of the zone's nodes, down are | it taints one node every |
|---|---|
| fewer than 3, or under 55%, or all | 10 s |
| at least 3 and 55%, of more than 50 | 100 s |
| at least 3 and 55%, of 50 or fewer | never |

If every zone is wholly down it taints none, and takes back the taints that it has set. Leases that stop together
run out seconds apart, so the first nodes may be tainted before their zone counts as unhealthy. They keep the taint.

The taint eviction controller then deletes each pod when its toleration runs out, and asks no budget. Only a kubelet
can confirm that a pod has ended, so the pod stays Terminating. That keeps its name, its attached volumes and its place
in anti-affinity, and not every controller replaces such a pod.

The sources are pkg/controller/{nodelifecycle,tainteviction,job,volume/attachdetach} in kubernetes/kubernetes.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_out_of_service, seconds_tolerated
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.operators import VIRTUAL_MACHINE, Ownership, Recreation
from muster.engines.kubernetes.objects.node import Node, Taint
from muster.engines.kubernetes.objects.pod import Pod, PodSpec, PodStatus
from muster.engines.kubernetes.objects.storage import PersistentVolume
from muster.engines.kubernetes.objects.workload import Workload
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import NODE_DOWN_TAINT_KEYS
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.grouping import group_by
from muster.model.forecast import NO_TIME, Duration

NOT_READY, UNREACHABLE = (Taint(key, effect="NoExecute") for key in NODE_DOWN_TAINT_KEYS)
FORCED_DETACH = Duration(360, 420)
"""How long a volume stays attached to a dead node once no pod there uses it."""

_NOTICE = Duration(50, 60)
"""The grace period for a Lease, which is looked at every 5 s."""
_USUAL_INTERVAL, _REDUCED_INTERVAL = 10, 100
_LARGE_ZONE, _UNHEALTHY_PERCENT, _FEWEST_UNHEALTHY = 50, 55, 3
_GENERATED_SUFFIX = 5
_NOT_COUNTED = "node.kubernetes.io/exclude-disruption"
_SHARED_ACCESS = {"ReadWriteMany", "ReadOnlyMany"}

_Zone = tuple[str, str]


class TaintTime(NamedTuple):
    """When a node gets its `NoExecute` taint, in seconds from the failure. The nodes of a zone take turns by chance."""

    first: int
    own: int
    """In the order that was given."""
    last: int
    interval: int = 0


class NodeLifecycle:
    def __init__(self, cluster: Cluster, kubelets: NodeLiveness) -> None:
        self._nodes = cluster.node_named
        self.down = [node.name for node in cluster.nodes if not kubelets.can_start_pods(node)]
        """The nodes that are down already."""
        self._sizes = self._count(self._nodes)

    def taint_times(self, down: Sequence[str]) -> Mapping[str, TaintTime | str]:
        """Given every node that is down, those that were already among them. A string says why one gets no taint."""
        nodes = [self._nodes[name] for name in down]
        counts = self._count(down)
        if counts and counts == self._sizes:
            return dict.fromkeys(down, "With every node down, Kubernetes evicts no pod.")
        times: dict[str, TaintTime | str] = {node.name: TaintTime(0, 0, 0) for node in nodes if _is_tainted(node)}
        for zone, queue in group_by((node for node in nodes if node.name not in times), _zone_of).items():
            lost, size = counts[zone], self._sizes[zone]
            if _stops_evicting(lost, size):
                where = f"of zone {zone[1]}" if zone[1] else "that have no zone"
                why = f"With {lost} of the {size} nodes {where} down, Kubernetes stops evicting their pods."
                times |= {node.name: why for node in queue}
                continue
            interval = _REDUCED_INTERVAL if _is_unhealthy(lost, size) else _USUAL_INTERVAL
            last = _NOTICE.at_most + interval * (len(queue) - 1)
            for turn, node in enumerate(queue):
                times[node.name] = TaintTime(_NOTICE.likely, _NOTICE.likely + interval * turn, last, interval)
        return times

    def stops_partway(self, down: Sequence[str]) -> bool:
        """Whether eviction stops in a zone only once enough of these nodes have been noticed."""
        before = self._count(self.down)
        return any(
            _stops_evicting(lost, self._sizes[zone]) and not _stops_evicting(before[zone] + 1, self._sizes[zone])
            for zone, lost in self._count(down).items()
        )

    def _count(self, names: Iterable[str]) -> Counter[_Zone]:
        nodes = (self._nodes[name] for name in names)
        return Counter(_zone_of(node) for node in nodes if _NOT_COUNTED not in node.metadata.labels)


def _is_unhealthy(lost: int, size: int) -> bool:
    return _FEWEST_UNHEALTHY <= lost < size and 100 * lost >= _UNHEALTHY_PERCENT * size


def _stops_evicting(lost: int, size: int) -> bool:
    return size <= _LARGE_ZONE and _is_unhealthy(lost, size)


def _zone_of(node: Node) -> _Zone:
    labels = node.metadata.labels
    region = labels.get("failure-domain.beta.kubernetes.io/region") or labels.get("topology.kubernetes.io/region", "")
    return region, node.zone


def _is_tainted(node: Node) -> bool:
    return any(taint.without_time in (NOT_READY, UNREACHABLE) for taint in node.spec.taints)


def seconds_until_evicted(spec: PodSpec, taint: Taint) -> int | None:
    """None is never."""
    is_tolerated = any(toleration.tolerates(taint) for toleration in spec.tolerations)
    return seconds_tolerated(spec, [taint]) if is_tolerated else 0


def stays_terminating(pod: Pod, node: Node, cluster: Cluster) -> bool:
    """Of a pod that is deleted on a dead node. The control plane ends it if the node is out of service."""
    return pod.spec.termination_grace_period_seconds != 0 and not is_out_of_service(node, cluster)


def waits_for_failed_pod(job: Workload) -> bool:
    """Whether a Job replaces a pod only once its phase is Failed. A pod that is just deleted never gets there."""
    return job.spec.pod_replacement_policy == "Failed" or bool(job.spec.pod_failure_policy.rules)


def waits_for_pod_to_end(custom: Ownership, pod: Pod) -> bool:
    """Whether an operator makes no new pod beside one that is Terminating.

    A virtual machine or a workflow's step is started again only when its pod has ended. An owner that is not in the
    table of operators is taken to act as a StatefulSet does if its pods are numbered and have claims.
    """
    if custom.operator is None and is_numbered(pod) and any(own.persistent_volume_claim for own in pod.spec.volumes):
        return True
    is_retried = custom.recreation is Recreation.RESTARTED and custom.kind != "Pod"
    return custom.keeps_name or is_retried or custom.kind == VIRTUAL_MACHINE


def is_numbered(pod: Pod) -> bool:
    """Whether its name ends in an ordinal, which its owner may want to use again. A generated suffix is longer."""
    suffix = pod.metadata.name.rpartition("-")[2]
    return suffix.isdecimal() and len(suffix) < _GENERATED_SUFFIX


def as_charged_when_stuck(pod: Pod) -> Pod:
    """Past its grace period, a quota counts a Terminating pod as it does a finished one: only as an object."""
    return structs.replace(pod, status=PodStatus("Failed"))


def attached_claims(fleet: Fleet, pod: Pod, replacement: PodInfo) -> Iterator[str]:
    """The claims that the replacement needs, and whose volumes must first be detached from the pod's node."""
    needed: Collection[object] = {key for key, volume in replacement.claims() if not volume.ephemeral}
    for key, _ in PodInfo(pod).claims():
        claim = fleet.objects.claims.get(key) if key in needed else None
        volume = fleet.objects.volumes.get(claim.spec.volume_name) if claim else None
        if volume and _SHARED_ACCESS.isdisjoint(volume.spec.access_modes) and _is_attached(fleet, volume, pod):
            yield key.name


def _is_attached(fleet: Fleet, volume: PersistentVolume, pod: Pod) -> bool:
    spec = volume.spec
    if spec.csi is None:
        disks = (spec.aws_elastic_block_store, spec.gce_persistent_disk, spec.azure_disk, spec.cinder, spec.iscsi)
        return any((*disks, spec.portworx_volume, spec.rbd))
    if fleet.cluster.attachments:
        attachments = fleet.objects.attachments_on.get(pod.spec.node_name, ())
        return any(found.spec.source.persistent_volume_name == volume.metadata.name for found in attachments)
    driver = fleet.objects.csi_drivers.get(spec.csi.driver)
    return driver is None or driver.spec.attach_required


def volumes_left_without_replica(
    cluster: Cluster, failed: Collection[str], kubelets: NodeLiveness
) -> Iterator[tuple[str, list[str]]]:
    """Longhorn's volumes whose every good copy fails, each with the nodes of those. Their pods may be anywhere."""
    good = (
        replica.spec
        for replica in cluster.longhorn_replicas
        if (replica.spec.healthy_at or replica.status.current_state == "running")
        and not (replica.spec.failed_at or replica.spec.node in kubelets.dead)
    )
    for volume, copies in group_by(good, lambda spec: spec.volume_name).items():
        if all(spec.node in failed for spec in copies):
            yield volume, sorted({spec.node for spec in copies})


def detach_time(node: Node, cluster: Cluster) -> Duration:
    return NO_TIME if is_out_of_service(node, cluster) else FORCED_DETACH
