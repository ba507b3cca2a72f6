"""Cluster API's MachineDeployments as node groups, and what keeps one from being resized.

A MachineDeployment passes its count on to its MachineSets. During a rollout it chooses which of them shrinks, so it is
resized only while one MachineSet, the current one, has all its Machines. A MachineSet that has no MachineDeployment is
resized itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from msgspec import json

from muster.engines.kubernetes.actions import cluster_api_machines
from muster.engines.kubernetes.actions.cluster_api_machines import DELETE_FIRST, KIND
from muster.engines.kubernetes.actions.machine_state import SHRUNK_FOR
from muster.engines.kubernetes.actions.object_index import ObjectIndex, by_owner, identity
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.cluster_api_sets import REVISION, ClusterApiCluster, MachineDeployment, Scalable
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.engines.kubernetes.objects.machine import PAUSED
from muster.engines.kubernetes.objects.metadata import Meta
from muster.engines.kubernetes.objects.node import SCALING_DOWN_KEY
from muster.model.provider import GroupMember, GroupState, PowerState
from muster.text.secret_redaction import without_secrets
from muster.text.wording import shell

SET_KIND, DEPLOYMENT_KIND, CLUSTER_KIND = "ClusterApiMachineSet", "MachineDeployment", "ClusterApiCluster"
_TOPOLOGY_OWNED = "topology.cluster.x-k8s.io/owned"
_SET_LABELS = ("cluster.x-k8s.io/deployment-name", "cluster.x-k8s.io/set-name")
_TOPOLOGY_NAME = "topology.cluster.x-k8s.io/deployment-name"


@dataclass(frozen=True)
class MachineGroup:
    """A MachineDeployment, or a MachineSet that has none, until the index changes."""

    index: ObjectIndex
    scaled: Scalable

    @property
    def kind(self) -> str:
        return DEPLOYMENT_KIND if isinstance(self.scaled, MachineDeployment) else SET_KIND

    @cached_property
    def name(self) -> str:
        """With its namespace, if an OpenShift MachineSet has the same name."""
        meta = self.scaled.metadata
        is_taken = self.index.machine_sets.with_field("metadata.name", meta.name)
        return f"{meta.namespace}/{meta.name}" if is_taken else meta.name

    @cached_property
    def machine_sets(self) -> list[Scalable]:
        if self.kind == SET_KIND:
            return [self.scaled]
        return list(self.index.tables[SET_KIND].lookup(by_owner, KINDS[self.kind].subject(self.scaled.metadata)))

    @cached_property
    def machines(self) -> list[ClusterApiMachine]:
        return sorted(
            (found for owner in self.machine_sets for found in self.machines_in(owner)), key=attrgetter("name")
        )

    @cached_property
    def shrunk_for(self) -> list[ClusterApiMachine]:
        """The Machines for which it was made smaller, and which still exist."""
        ids = self.scaled.metadata.annotations.get(SHRUNK_FOR, "").split()
        return [machine for machine in self.machines if identity(machine.metadata) in ids]

    @cached_property
    def staying(self) -> list[ClusterApiMachine]:
        leaving = {machine.name for machine in self.shrunk_for}
        return [machine for machine in self.machines if machine.name not in leaving]

    @cached_property
    def active_sets(self) -> list[Scalable]:
        return [owner for owner in self.machine_sets if owner.spec.replicas or self.machines_in(owner)]

    def machines_in(self, machine_set: Scalable) -> list[ClusterApiMachine]:
        return list(self.index.cluster_api_machines.lookup(by_owner, KINDS[SET_KIND].subject(machine_set.metadata)))

    def is_current(self, machine_set: Scalable) -> bool:
        revisions = (owner.metadata.annotations.get(REVISION) for owner in (self.scaled, machine_set))
        return len(set(filter(None, revisions))) < 2


def groups(index: ObjectIndex) -> dict[str, MachineGroup]:
    """This cluster's, without the paused copies that OpenShift keeps of its own MachineSets."""
    standalone = (
        machine_set
        for machine_set in index.tables[SET_KIND].all()
        if not is_owned_by(machine_set.metadata, DEPLOYMENT_KIND)
        if not (machine_set.is_paused and index.machine_sets.with_field("metadata.name", machine_set.metadata.name))
    )
    own = (
        MachineGroup(index, scaled)
        for scaled in (*standalone, *index.tables[DEPLOYMENT_KIND].all())
        if cluster_api_machines.is_own_cluster(index, scaled.metadata.namespace, scaled.spec.cluster_name)
    )
    return {group.name: group for group in own}


def group_of(index: ObjectIndex, machine: ClusterApiMachine) -> MachineGroup | None:
    """None also if an owner was not read."""
    scaled: Scalable | None = None
    meta = machine.metadata
    for stated, kind in (("MachineSet", SET_KIND), (DEPLOYMENT_KIND, DEPLOYMENT_KIND)):
        if not (owner := meta.controller) or owner.kind != stated:
            break
        if (scaled := index.tables[kind].get(owner.name, meta.namespace)) is None:
            return None
        meta = scaled.metadata
    return MachineGroup(index, scaled) if scaled else None


def group_states(index: ObjectIndex) -> dict[str, GroupState]:
    return {name: _group_state(group) for name, group in groups(index).items()}


def left_behind(index: ObjectIndex) -> Iterator[tuple[str, GroupMember]]:
    """Each Machine whose MachineDeployment or MachineSet is gone, with that one's name."""
    is_unread = index.unread(SET_KIND) or index.unread(DEPLOYMENT_KIND)
    for machine in () if is_unread else index.tables[KIND].all():
        meta = machine.metadata
        owner = meta.controller.name if meta.controller and meta.controller.kind == "MachineSet" else None
        name = next(filter(None, (*map(meta.labels.get, _SET_LABELS), owner)), None)
        is_copy = machine.is_paused and index.machines.with_field("metadata.name", meta.name)
        if name and cluster_api_machines.is_own(index, machine) and not (is_copy or group_of(index, machine)):
            yield name, _member(machine, is_leaving=False, is_outdated=False)


def _group_state(group: MachineGroup) -> GroupState:
    scaled, leaving = group.scaled, {machine.name for machine in group.shrunk_for}
    old = {
        found.name for owner in group.machine_sets if not group.is_current(owner) for found in group.machines_in(owner)
    }
    least, most = scaled.bound("min"), scaled.bound("max")
    is_scaled = least is not None and most is not None and least < most
    return GroupState(
        members=tuple(_member(found, found.name in leaving, found.name in old) for found in group.machines),
        desired=scaled.spec.replicas,
        least=least or 0,
        most=most,
        obstacle=resize_obstacle(group),
        autoscaler=f"the cluster autoscaler sets its size, from {least} to {most}" if is_scaled else None,
    )


def _member(machine: ClusterApiMachine, is_leaving: bool, is_outdated: bool) -> GroupMember:
    status = machine.status
    has_started = machine.node_name or status.phase in ("Provisioned", "Running")
    power = PowerState.RUNNING if has_started else PowerState.STARTING
    failure = without_secrets(status.error_message) or status.error_reason or "its phase is Failed"
    return GroupMember(
        id=machine.subject,
        name=machine.name,
        power=PowerState.TERMINATING if is_leaving or machine.is_deleting else power,
        launched_at=machine.metadata.creation_timestamp,
        is_outdated=is_outdated,
        is_marked=DELETE_FIRST in machine.metadata.annotations,
        failure=failure if status.phase == "Failed" else None,
    )


def resize_obstacle(group: MachineGroup) -> str | None:
    """Why its count cannot be changed to a known effect."""
    index, scaled = group.index, group.scaled
    meta = scaled.metadata
    if unread := index.unread(KIND) or index.unread(SET_KIND):
        return f"not all {unread.needs} were read ({unread.command})"
    if held := cluster_obstacle(index, meta.namespace, scaled.spec.cluster_name):
        return held
    if meta.deletion_timestamp:
        return f"{meta.name} is being deleted"
    for owner in (scaled, *group.active_sets):
        if owner.is_paused:
            kind = DEPLOYMENT_KIND if isinstance(owner, MachineDeployment) else SET_KIND
            resume = unpause_command(kind, owner.metadata, owner.spec.paused)
            return f"{owner.metadata.name} is paused. To resume it: {resume}"
    if held := _count_owner(group):
        return held
    if len(group.active_sets) > 1 or not all(map(group.is_current, group.active_sets)):
        watch = shell("kubectl", "get", KINDS[SET_KIND].resource, "-n", meta.namespace, "-w")
        return f"{meta.name} is rolling out, and chooses for itself which MachineSet to resize. Wait for that: {watch}"
    for node in filter(None, (index.nodes.get(machine.node_name) for machine in group.machines)):
        if any(taint.key == SCALING_DOWN_KEY for taint in node.spec.taints):
            return f"the cluster autoscaler is removing {node.name}"
    return None


def cluster_obstacle(index: ObjectIndex, namespace: str, name: str) -> str | None:
    cluster: ClusterApiCluster | None = index.tables[CLUSTER_KIND].get(name, namespace)
    if cluster is None:
        unread = index.unread(CLUSTER_KIND)
        return f"its Cluster {name} was not read ({unread.command})" if unread else None
    if cluster.metadata.deletion_timestamp:
        return f"its Cluster {name} is being deleted"
    resume = unpause_command(CLUSTER_KIND, cluster.metadata, in_spec=True)
    return f"its Cluster {name} is paused. To resume it: {resume}" if cluster.spec.paused else None


def _count_owner(group: MachineGroup) -> str | None:
    """Who would set the count back."""
    meta, name = group.scaled.metadata, group.scaled.spec.cluster_name
    if meta.controller and meta.controller.kind != "Cluster":
        return f"the {meta.controller.kind} {meta.controller.name} sets the count of {meta.name}, so change it there"
    if _TOPOLOGY_OWNED not in meta.labels:
        return None
    cluster: ClusterApiCluster | None = group.index.tables[CLUSTER_KIND].get(name, meta.namespace)
    entries = cluster.spec.topology.workers.machine_deployments if cluster else ()
    if any(entry.name == meta.labels.get(_TOPOLOGY_NAME) and entry.replicas is None for entry in entries):
        return None
    edit = shell("kubectl", "edit", KINDS[CLUSTER_KIND].resource, name, "-n", meta.namespace)
    return (
        f"the topology of the Cluster {name} sets the count of {meta.name}. Drain the nodes that are to go, annotate "
        f"their Machines with {DELETE_FIRST}, and change replicas under spec.topology.workers: {edit}"
    )


def unpause_command(kind: str, meta: Meta, in_spec: bool) -> str:
    target = (KINDS[kind].resource, meta.name, "-n", meta.namespace)
    if in_spec:
        return shell(
            "kubectl", "patch", *target, "--type=merge", "-p", json.encode({"spec": {"paused": False}}).decode()
        )
    return shell("kubectl", "annotate", *target, f"{PAUSED}-")


def is_owned_by(meta: Meta, kind: str) -> bool:
    return meta.controller is not None and meta.controller.kind == kind
