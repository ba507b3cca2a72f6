"""Finds the data that would be lost with a node's machine, whether or not a pod uses it now.

The evidence, from the best to the worst:

1. A PersistentVolume's affinity names the node, or Longhorn has a replica there and no healthy one elsewhere.
2. A pod on the node, finished or not, writes to a host path.
3. The node's lock lists what muster moved pods away from, or an annotation says for which node a volume was made.
4. There is no record. Some workload keeps data on whichever node it runs on, and it may have run here: `kubectl drain`
   leaves no record. The node is then suspected, unless the workload could not run on it, or has been elsewhere for as
   long as the node has existed, or never moved at all.

A Node that is gone has lost its labels and its lock, and is matched by its names alone.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from muster.engines.kubernetes.actions.machine_owners import records_of
from muster.engines.kubernetes.actions.node_locks import cordon_of, lock_of
from muster.engines.kubernetes.actions.node_state import find_node
from muster.engines.kubernetes.actions.object_index import ObjectIndex
from muster.engines.kubernetes.objects import local_volumes
from muster.engines.kubernetes.objects.custom_resources import LonghornReplica
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.metadata import Meta
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.pod import Pod, PodSpec
from muster.engines.kubernetes.objects.storage import PersistentVolume
from muster.engines.kubernetes.objects.workload import Workload
from muster.model.forecast import LocalVolume
from muster.model.observation import Cordoned
from muster.model.provider import GroupMember
from muster.model.step import NodeRef

_CREATED_TOGETHER = timedelta(seconds=5)
"""A pod that was made this soon after its claim or its workload is taken for the first."""
_LONGHORN_DRIVER = "driver.longhorn.io"
_MOVING_KINDS = ("StatefulSet", "Deployment", "DeploymentConfig", "ReplicaSet", "ReplicationController", "CronJob")


def data_in_use(index: ObjectIndex, node: str) -> Iterator[LocalVolume]:
    def bound(namespace: str, name: str) -> PersistentVolume | None:
        claim = index.claims.get(name, namespace)
        return index.volumes.get(claim.spec.volume_name) if claim else None

    return (volume for pod in index.pods_on(node) for volume in local_volumes.unpinned_data_of(pod, bound))


def data_on(index: ObjectIndex, ref: NodeRef, member: GroupMember | None) -> list[LocalVolume]:
    if node := find_node(index, ref):
        return _Search(index, node.name, {node.name}, node, node.metadata.creation_timestamp).volumes()
    machines = records_of(index, ref)
    if machines and not any(machine.node_name for machine in machines):
        # It never joined.
        return []
    names = [ref.name, *(member.names if member else ())]
    # The hostname label is often the first part of the Node's name. An IP address has no such part.
    names += [first for name in names if not (first := name.partition(".")[0]).isdecimal()]
    since = machines[0].metadata.creation_timestamp if machines else member.launched_at if member else None
    found = _Search(index, ref.name, set(filter(None, names)), None, since).volumes()
    # A machine that is known only by its provider's ID may never have joined, and then ran no daemon.
    return found if ref.id == ref.instance else [*found, *_of_daemons(index, ref.name)]


def _of_daemons(index: ObjectIndex, node: str) -> Iterator[LocalVolume]:
    """For a Node that is gone, and its pods with it."""
    for daemon in index.tables["DaemonSet"].all():
        if local_volumes.may_run_on(spec := daemon.template.spec, node, None):
            for path in local_volumes.daemon_data_paths(spec, daemon.metadata.namespace):
                yield LocalVolume(f"hostPath {path} (if {daemon.subject} ran there)", path, is_suspected=True)


@dataclass(frozen=True)
class _Search:
    index: ObjectIndex
    name: str
    aliases: Collection[str]
    node: Node | None
    since: datetime | None
    """No pod ran on it before this."""

    def volumes(self) -> list[LocalVolume]:
        if unread := self.index.unread("PersistentVolume"):
            unknown = LocalVolume(f"any local volumes, as those were not read ({unread.command})")
            return [*self._in_use(), *self._last_replicas(), unknown]
        found: dict[str | None, LocalVolume] = {}
        recorded = (*self._pinned(), *self._last_replicas(), *self._in_use(), *self._listed_in_lock())
        for volume in (*recorded, *self._unpinned(), *self._inline()):
            found.setdefault(volume.name, volume)
        return sorted(found.values(), key=lambda volume: (volume.is_suspected, volume.description))

    @property
    def _labels(self) -> Mapping[str, str] | None:
        return self.node.metadata.labels if self.node else None

    def _pinned(self) -> Iterator[LocalVolume]:
        volumes, labels = self.index.volumes, self._labels
        if labels is None:
            held = [volume for name in sorted(self.aliases) for volume in volumes.lookup(_by_host, name)]
        else:
            likely = (volume for label in (None, *labels.items()) for volume in volumes.lookup(_by_label, label))
            held = [volume for volume in likely if local_volumes.is_pinned_to(volume, self.name, labels)]
        return (LocalVolume(f"pv/{volume.metadata.name}", volume.metadata.name) for volume in held)

    def _last_replicas(self) -> Iterator[LocalVolume]:
        """Longhorn's. One that has failed counts too, since a volume with no other is salvaged from it."""
        if (unread := self.index.unread("LonghornReplica")) and self.index.volumes.lookup(_if_longhorn, True):
            yield LocalVolume(f"Longhorn's replicas, as those were not read ({unread.command})", is_suspected=True)
        replicas = self.index.tables["LonghornReplica"]
        for own in (replica for name in sorted(self.aliases) for replica in replicas.with_field("spec.node", name)):
            volume = own.spec.volume_name
            has_data = own.spec.healthy_at or own.spec.failed_at or own.status.current_state == "running"
            if has_data and not any(map(self._outlasts_node, replicas.with_field("spec.volume_name", volume))):
                yield LocalVolume(f"the last good replica of the Longhorn volume {volume}", volume)

    def _outlasts_node(self, replica: LonghornReplica) -> bool:
        """One that is being rebuilt has no time of health. A locked or cordoned node may be on its way out too."""
        spec, node = replica.spec, self.index.nodes.get(replica.spec.node)
        if node is None or spec.node in self.aliases or spec.failed_at or not spec.healthy_at:
            return False
        is_leaving = replica.metadata.deletion_timestamp or node.metadata.deletion_timestamp
        return node.is_ready and not (is_leaving or node.spec.unschedulable or lock_of(node))

    def _in_use(self) -> Iterator[LocalVolume]:
        # Pods are bound by name, so those of a name that was used again are the new Node's.
        names = (name for name in self.aliases if self.index.nodes.get(name) is self.node)
        return (volume for name in names for volume in data_in_use(self.index, name))

    def _listed_in_lock(self) -> Iterator[LocalVolume]:
        lock = lock_of(self.node) if self.node else None
        for name in lock.data if lock else ():
            if "/" in name or "\\" in name:
                yield LocalVolume(f"hostPath {name}", name)
            elif self.index.volumes.get(name):
                yield LocalVolume(f"pv/{name}", name)

    def _unpinned(self) -> Iterator[LocalVolume]:
        for volume in self.index.volumes.lookup(_if_unpinned, True):
            name = volume.metadata.name
            claim = next(iter(self.index.claims.with_field("spec.volume_name", name)), None)
            made_for = local_volumes.provisioned_for(volume, claim)
            if not made_for.isdisjoint(self.aliases):
                yield LocalVolume(f"pv/{name}", name)
            elif not (made_for or local_volumes.node_affinity_terms(volume)):
                origin = (claim or volume).metadata
                users = list(self.index.pods.lookup(_by_claim, (origin.namespace, origin.name))) if claim else []
                if self._is_suspected(name, origin, [pod.spec for pod in users] or [PodSpec()], users):
                    yield LocalVolume(f"pv/{name} (a hostPath that names no node)", name, is_suspected=True)

    def _inline(self) -> Iterator[LocalVolume]:
        for workload in (found for kind in _MOVING_KINDS for found in self.index.tables[kind].lookup(_if_inline, True)):
            spec = workload.template.spec
            if self.index.workload(owner_of(workload)) or (spec.node_name and spec.node_name not in self.aliases):
                continue
            pods = self.index.pods_of(workload.subject)
            for path in filter(None, local_volumes.data_paths(spec)):
                if self._is_suspected(path, workload.metadata, [spec], pods):
                    description = f"hostPath {path} (if {workload.subject} ever ran there)"
                    yield LocalVolume(description, path, is_suspected=True)

    def _is_suspected(self, name: str, origin: Meta, specs: Sequence[PodSpec], pods: Sequence[Pod]) -> bool:
        """`origin` is the claim or workload with which the data began, and `pods` are those that use it now."""
        if not any(local_volumes.may_run_on(spec, self.name, self._labels) for spec in specs):
            return False
        placed = [pod for pod in pods if pod.spec.node_name]
        if placed and self.since and all(0 < pod.metadata.age_order < self.since.timestamp() for pod in placed):
            return False
        # Whoever cordoned it may have drained it, however soon after the pods were made.
        if self.node and cordon_of(self.node) is Cordoned.BY_OTHERS:
            return True
        return not self.index.nodes.lookup(_by_data_in_lock, name) and not (placed and _never_moved(origin, placed))


def _never_moved(origin: Meta, pods: Sequence[Pod]) -> bool:
    """Whether each pod was made along with the origin, or, as in a StatefulSet, just as another became ready."""
    if origin.creation_timestamp is None:
        return False
    moments = [origin.creation_timestamp]
    for pod in sorted(pods, key=lambda pod: pod.metadata.age_order):
        made, owner, ready = pod.metadata.creation_timestamp, pod.metadata.controller, pod.condition("Ready")
        if made is None or (made > moments[0] + _CREATED_TOGETHER and abs(made - moments[-1]) > _CREATED_TOGETHER):
            return False
        if owner and owner.kind == "StatefulSet" and ready and ready.last_transition_time:
            moments.append(ready.last_transition_time)
    return True


def _was_claimed(volume: PersistentVolume) -> bool:
    """One that nobody has claimed holds nothing. One that was released still holds what it did."""
    return volume.status.phase != "Available"


def _by_label(volume: PersistentVolume) -> Iterator[Hashable]:
    """Under the labels that its node may have."""
    for term in local_volumes.node_affinity_terms(volume) if _was_claimed(volume) else ():
        wanted = (expression for expression in term.match_expressions if expression.operator == "In")
        yield from [(requirement.key, value) for requirement in wanted for value in requirement.values] or (None,)


def _by_host(volume: PersistentVolume) -> Iterator[str]:
    return local_volumes.hosts_named(volume) if _was_claimed(volume) else iter(())


def _if_unpinned(volume: PersistentVolume) -> list[bool]:
    return [True] if _was_claimed(volume) and local_volumes.is_unpinned(volume) else []


def _if_longhorn(volume: PersistentVolume) -> list[bool]:
    return [True] if volume.spec.csi and volume.spec.csi.driver == _LONGHORN_DRIVER else []


def _if_inline(workload: Workload) -> list[bool]:
    return [True] if local_volumes.data_paths(workload.template.spec) else []


def _by_claim(pod: Pod) -> list[tuple[str, str]]:
    claims = (volume.persistent_volume_claim for volume in pod.spec.volumes)
    return [(pod.metadata.namespace, claim.claim_name) for claim in claims if claim]


def _by_data_in_lock(node: Node) -> tuple[str, ...]:
    lock = lock_of(node)
    return lock.data if lock else ()
