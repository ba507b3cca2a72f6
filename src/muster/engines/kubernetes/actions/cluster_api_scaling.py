"""MachineDeployments as node groups, and the writes that remove chosen Machines from one.

A MachineDeployment passes its count on to its MachineSets. During a rollout it chooses which of them shrinks, so it is
resized only while one MachineSet, the current one, has all its Machines. A MachineSet that has no MachineDeployment is
resized itself.

The MachineSet deletes as many Machines as it has too many (internal/controllers/machineset/machineset_controller.go).
Unlike OpenShift's it counts those that are being deleted, and takes them first. Next come those that are annotated for
deletion (machineset_deletion_order.go), and older releases rank an unhealthy Machine as high as those. So:

- The chosen Machine is annotated first, and the count is lowered only when all that rank as high are meant to go.
- The write that lowers the count records their UIDs, so a step that is repeated does not lower it twice.
- The count is not lowered while a Machine is being deleted for another reason: the set would take that one instead.
- No Machine is annotated until the set has deleted the last one, so it cannot take them out of order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter

from msgspec import json

from muster.engines.kubernetes.actions import cluster_api_machines as links
from muster.engines.kubernetes.actions.cluster_api_machines import DELETE_FIRST, KIND
from muster.engines.kubernetes.actions.machine_state import SHRUNK_FOR
from muster.engines.kubernetes.actions.machine_writes import Delete, MachineWrite, Mark, Resize
from muster.engines.kubernetes.actions.node_locks import FIELD_MANAGER
from muster.engines.kubernetes.actions.object_index import ObjectIndex, by_owner, identity, ref_of
from muster.engines.kubernetes.actions.preconditions import require_own_lock
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.cluster_api_sets import REVISION, ClusterApiCluster, MachineDeployment, Scalable
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.engines.kubernetes.objects.machine import PAUSED
from muster.engines.kubernetes.objects.metadata import Meta, find_condition
from muster.engines.kubernetes.objects.node import SCALING_DOWN_KEY, Node
from muster.model.errors import StepFailedError, StepRefusedError
from muster.model.observation import MachineState
from muster.model.provider import GroupMember, GroupState, PowerState
from muster.model.step import GrowMachineSet, MachineRef
from muster.text.secret_redaction import without_secrets
from muster.text.wording import counted, listed, shell

SET_KIND, DEPLOYMENT_KIND, CLUSTER_KIND = "ClusterApiMachineSet", "MachineDeployment", "ClusterApiCluster"
_TOPOLOGY_OWNED = "topology.cluster.x-k8s.io/owned"
_SET_LABELS = ("cluster.x-k8s.io/deployment-name", "cluster.x-k8s.io/set-name")
_TOPOLOGY_NAME = "topology.cluster.x-k8s.io/deployment-name"
_AGE_TO_TIE = timedelta(days=365)
"""Under Oldest, the rank of a Machine this old has reached the highest that old releases give an annotated one."""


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
        if not _is_owned_by(machine_set.metadata, DEPLOYMENT_KIND)
        if not (machine_set.is_paused and index.machine_sets.with_field("metadata.name", machine_set.metadata.name))
    )
    own = (
        MachineGroup(index, scaled)
        for scaled in (*standalone, *index.tables[DEPLOYMENT_KIND].all())
        if links.is_own_cluster(index, scaled.metadata.namespace, scaled.spec.cluster_name)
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
        if name and links.is_own(index, machine) and not (is_copy or group_of(index, machine)):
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
        obstacle=_obstacle(group),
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


def _obstacle(group: MachineGroup) -> str | None:
    """Why its count cannot be changed to a known effect."""
    index, scaled = group.index, group.scaled
    meta = scaled.metadata
    if unread := index.unread(KIND) or index.unread(SET_KIND):
        return f"not all {unread.needs} were read ({unread.command})"
    if held := _cluster_obstacle(index, meta.namespace, scaled.spec.cluster_name):
        return held
    if meta.deletion_timestamp:
        return f"{meta.name} is being deleted"
    for owner in (scaled, *group.active_sets):
        if owner.is_paused:
            kind = DEPLOYMENT_KIND if isinstance(owner, MachineDeployment) else SET_KIND
            return f"{owner.metadata.name} is paused. To resume it: {_unpause(kind, owner.metadata, owner.spec.paused)}"
    if held := _count_owner(group):
        return held
    if len(group.active_sets) > 1 or not all(map(group.is_current, group.active_sets)):
        watch = shell("kubectl", "get", KINDS[SET_KIND].resource, "-n", meta.namespace, "-w")
        return f"{meta.name} is rolling out, and chooses for itself which MachineSet to resize. Wait for that: {watch}"
    for node in filter(None, (index.nodes.get(machine.node_name) for machine in group.machines)):
        if any(taint.key == SCALING_DOWN_KEY for taint in node.spec.taints):
            return f"the cluster autoscaler is removing {node.name}"
    return None


def _cluster_obstacle(index: ObjectIndex, namespace: str, name: str) -> str | None:
    cluster: ClusterApiCluster | None = index.tables[CLUSTER_KIND].get(name, namespace)
    if cluster is None:
        unread = index.unread(CLUSTER_KIND)
        return f"its Cluster {name} was not read ({unread.command})" if unread else None
    if cluster.metadata.deletion_timestamp:
        return f"its Cluster {name} is being deleted"
    resume = _unpause(CLUSTER_KIND, cluster.metadata, in_spec=True)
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


def _unpause(kind: str, meta: Meta, in_spec: bool) -> str:
    target = (KINDS[kind].resource, meta.name, "-n", meta.namespace)
    if in_spec:
        return shell(
            "kubectl", "patch", *target, "--type=merge", "-p", json.encode({"spec": {"paused": False}}).decode()
        )
    return shell("kubectl", "annotate", *target, f"{PAUSED}-")


def machine_state(index: ObjectIndex, machine: ClusterApiMachine, now: datetime) -> MachineState:
    group, instance = group_of(index, machine), machine.spec.provider_id
    return MachineState(
        ref=_machine_ref(machine),
        instance=f"the instance {instance}" if instance else "its instance",
        is_deleting=machine.is_deleting,
        cannot_skip_drain="Cluster API does not wait for a Node that is gone",
        cannot_delete=_cannot_delete(index, machine, group, now),
        remediation=_remediation(index, machine),
        deleted_first=tuple(map(_machine_ref, _rivals(group, machine))) if group else (),
        set_name=group.name if group else None,
    )


def _remediation(index: ObjectIndex, machine: ClusterApiMachine) -> str | None:
    found = index.remediators.under_way(_node_of(index, machine), [machine])
    return str(found) if found else None


def _machine_ref(machine: ClusterApiMachine) -> MachineRef:
    return MachineRef(machine.subject, identity(machine.metadata))


def _node_of(index: ObjectIndex, machine: ClusterApiMachine) -> Node | None:
    """The Node that its controller would drain, which goes by name, or any that runs on its instance."""
    return index.nodes.get(machine.node_name) or next(iter(index.nodes_on(machine.spec.provider_id)), None)


def _cannot_delete(
    index: ObjectIndex, machine: ClusterApiMachine, group: MachineGroup | None, now: datetime
) -> str | None:
    meta, node, hooks = machine.metadata, _node_of(index, machine), machine.hooks
    if not links.is_own(index, machine):
        return "nothing shows that it is this cluster's"
    if machine.is_control_plane or (node and is_control_plane(node)):
        return "it is in the control plane, whose provider must remove its etcd member. Scale or roll out that instead"
    if node and (claimants := links.machines_of(index, ref_of(node))) != [machine]:
        if machine in claimants:
            return f"{listed([claimant.name for claimant in claimants])} each claim {node.name}"
        return f"its controller would drain and delete {node.name}, which is another machine's Node now"
    if held := _remediation(index, machine) or _cluster_obstacle(index, meta.namespace, machine.spec.cluster_name):
        return held
    if machine.is_paused:
        return f"it is paused. To resume it: {_unpause(KIND, meta, in_spec=False)}"
    by_hand = shell("kubectl", "delete", links.RESOURCE, machine.name, "-n", meta.namespace)
    if waiting := [hook.name for hook in (*hooks.pre_drain, *hooks.pre_terminate)]:
        return (
            f"the hook {listed(waiting)} would hold it. To leave that to the hook's owner, drain it and run {by_hand}"
        )
    if group:
        return _cannot_shrink(group, machine, now)
    if _is_owned_by(meta, "MachineSet"):
        unread = index.unread(SET_KIND) or index.unread(DEPLOYMENT_KIND)
        return f"its set was not read ({unread.command})" if unread else "its set no longer exists"
    # Some providers of MachinePools own their Machines without being their controller.
    if owner := meta.controller or next((found for found in meta.owner_references if found.kind != "Cluster"), None):
        return f"the {owner.kind} {owner.name} would replace it. For that, drain it and run {by_hand}"
    return None


def _cannot_shrink(group: MachineGroup, machine: ClusterApiMachine, now: datetime) -> str | None:
    if machine.is_deleting or machine in group.shrunk_for:
        return None
    if obstacle := _obstacle(group):
        return obstacle
    name, wanted, machine_set = group.name, group.scaled.spec.replicas, group.active_sets[0]
    if deleting := [other.name for other in group.staying if other.is_deleting]:
        return f"{name} is replacing {listed(deleting)}, and would take that instead. Try again once it is gone"
    if len(group.staying) != wanted:
        return f"{name} has {counted(len(group.staying), 'Machine')} and wants {wanted}, so it is changing"
    if not group.shrunk_for and (machine_set.spec.replicas != wanted or not _is_observed(group.scaled)):
        return f"Cluster API has not yet acted on the last change to {name}"
    if wanted <= (least := group.scaled.bound("min") or 0):
        return f"the cluster autoscaler keeps at least {counted(least, 'Machine')} in {name}. Lower its minimum first"
    is_by_age = "Oldest" in (machine_set.spec.delete_policy, machine_set.spec.deletion.order)
    for other in group.staying if is_by_age and not _annotation_ranks_first(machine) else ():
        if other.name != machine.name and now - (other.metadata.creation_timestamp or now) > _AGE_TO_TIE:
            return f"{name} could take {other.name} instead, which is over a year old; set its deletePolicy to Random"
    return None


def _is_observed(scaled: Scalable) -> bool:
    """Until then, a new template may be about to start a rollout."""
    return scaled.status.observed_generation >= scaled.metadata.generation


def _is_owned_by(meta: Meta, kind: str) -> bool:
    return meta.controller is not None and meta.controller.kind == kind


def _annotation_ranks_first(machine: ClusterApiMachine) -> bool:
    """In every release that serves v1beta2, which alone has Paused among a Machine's own conditions."""
    return find_condition(machine.status.conditions, "Paused") is not None


def _rivals(group: MachineGroup, machine: ClusterApiMachine) -> list[ClusterApiMachine]:
    """Those that its set could take instead."""
    if machine.is_deleting or machine in group.shrunk_for:
        return []
    others = (other for other in group.staying if other.name != machine.name and not other.is_deleting)
    return [other for other in others if _is_deleted_first(other, _annotation_ranks_first(machine))]


def _is_deleted_first(machine: ClusterApiMachine, only_if_marked: bool) -> bool:
    if DELETE_FIRST in machine.metadata.annotations:
        return True
    checks = (found for found in machine.conditions if found.type in ("NodeHealthy", "HealthCheckSucceeded"))
    has_failed = machine.status.error_reason or machine.status.error_message
    is_unhealthy = not machine.node_name or bool(has_failed) or any(check.status == "False" for check in checks)
    return is_unhealthy and not only_if_marked


def next_write(index: ObjectIndex, machine: ClusterApiMachine, operation: str, now: datetime) -> MachineWrite | None:
    """The next write of its deletion, or None if none is left."""
    group = group_of(index, machine)
    if machine.is_deleting or (group and machine in group.shrunk_for and not _is_passed_over(group)):
        return None
    _require_deletable(index, machine, group, operation, now)
    if group is None or machine in group.shrunk_for:
        return Delete(KIND, machine)
    if not _is_observed(group.scaled) or not all(leaving.is_deleting for leaving in group.shrunk_for):
        raise StepRefusedError(f"Cluster API has not yet acted on the last change to {group.name}.")
    mark, rivals = f"{FIELD_MANAGER}/{operation}", _rivals(group, machine)
    unchosen = [rival.name for rival in rivals if rival.metadata.annotations.get(DELETE_FIRST) != mark]
    # Annotating one that ranks first anyway changes nothing, and lets the last of the rivals shrink for them all.
    may_mark = not unchosen or _is_deleted_first(machine, _annotation_ranks_first(machine))
    if may_mark and machine.metadata.annotations.get(DELETE_FIRST) != mark:
        return Mark(KIND, machine, {DELETE_FIRST: mark})
    if unchosen:
        raise StepRefusedError(
            f"{machine.subject} cannot be deleted: making {group.name} smaller could take {listed(unchosen)} instead."
        )
    for rival in rivals:
        _require_deletable(index, rival, group, operation, now)
    record = " ".join(identity(going.metadata) for going in (*group.shrunk_for, machine, *rivals))
    annotations = {SHRUNK_FOR: record, links.SHRUNK_IN: index.identity or ""}
    return Resize(group.kind, group.scaled, group.scaled.spec.replicas - 1 - len(rivals), annotations)


def _is_passed_over(group: MachineGroup) -> bool:
    """The count was lowered, but another Machine went at that moment, or somebody has raised the count again."""
    return len(group.machines) <= group.scaled.spec.replicas


def _require_deletable(
    index: ObjectIndex, machine: ClusterApiMachine, group: MachineGroup | None, operation: str, now: datetime
) -> None:
    if reason := _cannot_delete(index, machine, group, now):
        raise StepRefusedError(f"{machine.subject} cannot be deleted: {reason}.")
    if node := _node_of(index, machine):
        require_own_lock(node, operation)


def growth(index: ObjectIndex, step: GrowMachineSet) -> Resize | None:
    """None if it already has the count."""
    group = groups(index)[step.set]
    if (count := group.scaled.spec.replicas) == step.after:
        return None
    if count != step.before:
        raise StepFailedError(f"Somebody has changed the count of {step.set} from {step.before} to {count}.")
    if step.after < count:
        raise StepFailedError(f"{step.set} would choose for itself which of its Machines to delete.")
    if obstacle := _obstacle(group):
        raise StepRefusedError(f"Leaving {step.set} alone: {obstacle}.")
    return Resize(group.kind, group.scaled, step.after)
