"""OpenShift's Machines as operations see them: which Node each belongs to, and what may be done to it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import cache
from heapq import nsmallest
from itertools import islice

from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity, ref_of
from muster.engines.kubernetes.controllers.machine_controller import skips_missing_node
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.controllers.node_remediation import METAL3
from muster.engines.kubernetes.controllers.openshift_release import ReleaseRange, release_from
from muster.engines.kubernetes.objects.kinds import KINDS, owner_of
from muster.engines.kubernetes.objects.machine import SKIP_DRAIN, Machine, MachineSet
from muster.engines.kubernetes.objects.node import Node
from muster.model.observation import MachineState
from muster.model.step import MachineRef, NodeRef
from muster.text.wording import counted, listed

DELETE_FIRST = ("machine.openshift.io/delete-machine", "machine.openshift.io/cluster-api-delete-machine")
"""OpenShift 4.11 and older heed only the second, and the first is its successor. So both are written."""
SHRUNK_FOR = "muster/shrunk-for"
"""On a MachineSet: the UIDs of the Machines for which its count was lowered, by the same write."""

_OFF = frozenset({"stopped", "terminated", "deallocated", "poweredoff", "shutoff"})
_AGE_TO_TIE = timedelta(days=365)
"""The policy Oldest ranks by a curve of age, which rounds to the rank of an annotated Machine after 374 days.

That is in pkg/controller/machineset/delete_policy.go of openshift/machine-api-operator.
"""
_LAST_PATCH_TO_TIE = {"4.14": 37, "4.15": 33, "4.16": 13, "4.17": 0}
"""The tie was fixed on 20 September 2024, and then back to 4.14. These patch releases were built before that."""
_PAUSED = "it is paused, as it is while Cluster API is its authoritativeAPI"


def _machine_ref(machine: Machine) -> MachineRef:
    return MachineRef(machine.subject, identity(machine.metadata))


def find_machine(index: ObjectIndex, ref: MachineRef) -> Machine | None:
    machine = index.machines.at(ref.subject)
    return machine if machine and _machine_ref(machine) == ref else None


def machines_of(index: ObjectIndex, node: NodeRef) -> list[Machine]:
    """By UID, else by provider ID, else by a name that neither contradicts. There should be at most one."""
    if by_uid := index.machines.lookup(_by_node, ("uid", node.id)):
        return list(by_uid)
    if node.id.startswith("machine/") and (nodeless := index.machines.at(node.id)):
        return [nodeless]
    by_instance = index.machines.lookup(_by_node, ("instance", node.instance))
    # A machine that has joined again belongs to its new Node, though the old one has its provider ID too.
    if free := [
        machine
        for machine in by_instance
        if not (other := _referenced_node(index, machine)) or identity(other.metadata) == node.id
    ]:
        return free
    same_name = index.nodes.get(node.name)
    if same_name and identity(same_name.metadata) != node.id:
        return []
    named = machines_naming(index, node.name)
    return [
        machine
        for machine in named
        if not machine.status.node_ref.uid and not (machine.spec.provider_id and node.instance)
    ]


def machines_naming(index: ObjectIndex, node: str) -> list[Machine]:
    return list(index.machines.lookup(_by_node, ("name", node)))


def node_of(index: ObjectIndex, machine: Machine) -> Node | None:
    """The Node that its controller would drain, which goes by name, or any that runs on its instance."""
    return index.nodes.get(machine.node_name) or next(iter(index.nodes_on(machine.spec.provider_id)), None)


def set_of(index: ObjectIndex, machine: Machine) -> MachineSet | None:
    return next(iter(_sets_of(index, machine)), None)


def _sets_of(index: ObjectIndex, machine: Machine) -> list[MachineSet]:
    """Several only for a Machine that is yet to be adopted."""
    owner, sets = machine.metadata.controller, index.machine_sets
    candidates = [sets.get(owner.name, machine.metadata.namespace)] if owner else sets.all()
    return [machine_set for machine_set in candidates if machine_set and machine_set.has(machine)]


def set_name(index: ObjectIndex, machine_set: MachineSet) -> str:
    """With its namespace, if another namespace has a set of the same name."""
    meta = machine_set.metadata
    is_unique = len(index.machine_sets.with_field("metadata.name", meta.name)) == 1
    return meta.name if is_unique else f"{meta.namespace}/{meta.name}"


def members_of(index: ObjectIndex, machine_set: MachineSet) -> list[Machine]:
    return _members(index, machine_set, "member")


def counted_by(index: ObjectIndex, machine_set: MachineSet) -> list[Machine]:
    return _members(index, machine_set, "counted")


def _members(index: ObjectIndex, machine_set: MachineSet, rank: str) -> list[Machine]:
    """Every step of a roll changes a Machine, so those that are alike to the set are tested as one."""
    selector = machine_set.spec.selector
    by_likeness = _by_likeness(frozenset(wanted.key for wanted in selector.requirements) if selector else frozenset())

    def members_among(owner: str | None) -> Iterable[Machine]:
        group = index.machines.lookup(_by_deletion_rank, (rank, owner))
        for first in islice(group, 1):
            likeness = next(key for key in by_likeness(first) if key[0] == rank)
            if owner and len(index.machines.lookup(by_likeness, likeness)) == len(group):
                return group if machine_set.has(first) else ()
        return filter(machine_set.has, group)

    def find() -> list[Machine]:
        return [*members_among(machine_set.subject), *members_among(None)]

    return index.machines.derived((rank, machine_set.subject, index.machine_sets.version), find)


def shrunk_for(index: ObjectIndex, machine_set: MachineSet) -> list[Machine]:
    """The Machines for which it was made smaller, and which still exist."""
    ids = machine_set.metadata.annotations.get(SHRUNK_FOR, "").split()
    return [machine for uid in ids for machine in index.machines.lookup(_by_deletion_rank, ("id", uid))]


def is_shrunk_for(machine_set: MachineSet, machine: Machine) -> bool:
    return identity(machine.metadata) in machine_set.metadata.annotations.get(SHRUNK_FOR, "").split()


def remaining_count(index: ObjectIndex, machine_set: MachineSet) -> int:
    """How many Machines it has, without those that are on their way out."""
    key = (SHRUNK_FOR, machine_set.metadata.annotations.get(SHRUNK_FOR))
    leaving = index.machines.derived(
        key, lambda: sum(not machine.is_deleting for machine in shrunk_for(index, machine_set))
    )
    return len(counted_by(index, machine_set)) - leaving


def deletion_rivals(index: ObjectIndex, machine: Machine) -> list[Machine]:
    """Those that its set could take instead: a failed Machine ranks as high as one that is annotated for deletion."""
    machine_set = set_of(index, machine)
    if machine_set is None or machine.is_deleting or is_shrunk_for(machine_set, machine):
        return []
    first = (other for other in _members(index, machine_set, "first") if is_deleted_first(index, other))
    return [other for other in first if other.name != machine.name and not is_shrunk_for(machine_set, other)]


def is_deleted_first(index: ObjectIndex, machine: Machine) -> bool:
    if _has_failed(machine) or machine.metadata.annotations.get(DELETE_FIRST[1]):
        return True
    return is_marked_for_deletion(machine) and release_of(index).at_least((4, 12)) is not False


def _has_failed(machine: Machine) -> bool:
    return bool(machine.status.phase == "Failed" or machine.status.error_reason or machine.status.error_message)


def release_of(index: ObjectIndex) -> ReleaseRange:
    versions, operators = index.tables["ClusterVersion"], index.tables["ClusterOperator"]
    return index.nodes.derived(
        ("release", versions.version, operators.version),
        lambda: release_from(versions.all(), operators.all(), index.nodes.all()),
    )


def is_marked_for_deletion(machine: Machine) -> bool:
    return any(map(machine.metadata.annotations.get, DELETE_FIRST))


def is_off(machine: Machine) -> bool:
    states = _instance_states(machine)
    return bool(states) and _OFF.issuperset(states)


def machine_state(index: ObjectIndex, machine: Machine, now: datetime) -> MachineState:
    states, machine_set = _instance_states(machine), set_of(index, machine)
    instance = f"the instance {machine.spec.provider_id}" if machine.spec.provider_id else "its instance"
    return MachineState(
        ref=_machine_ref(machine),
        instance=f"{instance} ({'last seen ' + ' or '.join(states) if states else 'state unknown'})",
        is_off=is_off(machine),
        is_deleting=machine.is_deleting,
        skips_drain=SKIP_DRAIN in machine.metadata.annotations,
        waits_for_lost_node=machine.is_deleting and not skips_missing_node(release_of(index), machine),
        cannot_skip_drain=cannot_skip_drain(index, machine),
        cannot_delete=cannot_delete(index, machine, now),
        deleted_first=tuple(map(_machine_ref, deletion_rivals(index, machine))),
        remediation=_remediation(index, machine),
        set_name=set_name(index, machine_set) if machine_set else None,
    )


def _remediation(index: ObjectIndex, machine: Machine) -> str | None:
    node = node_of(index, machine)
    if found := index.remediators.under_way(node, [machine]):
        return str(found)
    could_be = machine.is_bare_metal and machine.node_name and not (node or machine.is_deleting)
    if could_be and index.missing_kinds.get(METAL3):
        return f"Metal3 may be remediating it, and {KINDS[METAL3].plural} could not be read"
    return None


def cannot_skip_drain(index: ObjectIndex, machine: Machine) -> str | None:
    if machine.is_paused_or_migrating:
        return _PAUSED
    if hooks := machine.spec.lifecycle_hooks.pre_drain:
        return f"that would skip the pre-drain hook {listed([hook.name for hook in hooks])}"
    if machine.is_control_plane:
        return "it is in the control plane"
    if unread := index.unread("Node") or index.unread("Pod"):
        return f"not all {unread.needs} were read"
    if node := node_of(index, machine):
        return f"its Node {node.name} exists"
    if skips_missing_node(release_of(index), machine):
        return "its controller does not wait for a missing Node"
    bound = [pod for pod in index.pods_on(machine.node_name) if not pod.is_finished] if machine.node_name else []
    if bound and not is_off(machine):
        return f"{bound[0].subject} is still bound to its Node, and may be running"
    return None


def cannot_delete(index: ObjectIndex, machine: Machine, now: datetime) -> str | None:
    hooks, node, owner = machine.spec.lifecycle_hooks, node_of(index, machine), machine.metadata.controller
    if machine.is_control_plane or (node and is_control_plane(node)):
        return "it is in the control plane, and its etcd member must be replaced first"
    if machine.is_paused_or_migrating:
        return _PAUSED
    if remediation := _remediation(index, machine):
        return remediation
    if held := [hook.name for hook in (*hooks.pre_drain, *hooks.pre_terminate)]:
        return f"the hook {listed(held)} would hold it"
    if node and machine not in machines_of(index, ref_of(node)):
        return f"its controller would drain and delete {node.name}, which is another machine's Node now"
    if node and len(rivals := machines_of(index, ref_of(node))) > 1:
        return f"{listed([rival.name for rival in rivals])} each claim {node.name}"
    if owner and owner.kind != "MachineSet":
        return f"the {owner.kind} {owner.name} would replace it"
    if len(sets := _sets_of(index, machine)) > 1:
        return f"{listed([machine_set.metadata.name for machine_set in sets])} could each adopt it"
    if sets:
        return _cannot_shrink(index, machine, sets[0], now)
    return "its MachineSet was not read" if owner and index.unread("MachineSet") else None


def _cannot_shrink(index: ObjectIndex, machine: Machine, machine_set: MachineSet, now: datetime) -> str | None:
    name, spec = machine_set.metadata.name, machine_set.spec
    if machine.is_deleting or is_shrunk_for(machine_set, machine):
        return None
    if reason := machine_set.why_idle:
        return f"{name} cannot be made smaller: {reason}"
    if (count := remaining_count(index, machine_set)) != spec.replicas:
        return f"{name} has {counted(count, 'Machine')} and wants {spec.replicas}, so it is changing"
    can_tie = spec.delete_policy == "Oldest" and _may_tie_by_age(index)
    for other in _two_oldest(index, machine_set) if can_tie else ():
        if other.name != machine.name and now - (other.metadata.creation_timestamp or now) > _AGE_TO_TIE:
            return f"{name} could take {other.name} instead, which is over a year old; set its deletePolicy to Random"
    return None


def _may_tie_by_age(index: ObjectIndex) -> bool:
    for version in index.tables["ClusterVersion"].all():
        completed = (entry for entry in version.status.history if entry.state == "Completed")
        release, _, patch = next(completed, version.status.desired).version.rpartition(".")
        if patch in map(str, range(_LAST_PATCH_TO_TIE.get(release, -1) + 1)):
            return True
    return not release_of(index).at_least((4, 14))


def _two_oldest(index: ObjectIndex, machine_set: MachineSet) -> list[Machine]:
    dated = (machine for machine in counted_by(index, machine_set) if machine.metadata.creation_timestamp)
    return index.machines.derived(
        ("oldest", machine_set.subject, index.machine_sets.version),
        lambda: nsmallest(2, dated, key=lambda machine: machine.metadata.age_order),
    )


def _by_deletion_rank(machine: Machine) -> Iterator[tuple[str, str | None]]:
    """A MachineSet counts only the Machines that are not being deleted."""
    yield "id", identity(machine.metadata)
    yield "member", owner_of(machine)
    if not machine.is_deleting:
        yield "counted", owner_of(machine)
        if _has_failed(machine) or is_marked_for_deletion(machine):
            yield "first", owner_of(machine)


@cache
def _by_likeness(keys: frozenset[str]) -> Callable[[Machine], Iterator[tuple[Hashable, ...]]]:
    """By all that a set which selects by these labels asks of a Machine that has an owner."""

    def likenesses(machine: Machine) -> Iterator[tuple[Hashable, ...]]:
        meta = machine.metadata
        likeness = (meta.namespace, meta.controller and meta.controller.uid, *map(meta.labels.get, keys))
        return ((rank, owner, *likeness) for rank, owner in _by_deletion_rank(machine) if rank != "id")

    return likenesses


def _instance_states(machine: Machine) -> list[str]:
    status = machine.status.provider_status
    annotated = machine.metadata.annotations.get("machine.openshift.io/instance-state", "")
    return list(dict.fromkeys(state.lower() for state in (annotated, status.instance_state, status.vm_state) if state))


def _referenced_node(index: ObjectIndex, machine: Machine) -> Node | None:
    node = index.nodes.get(machine.node_name)
    return node if node and machine.status.node_ref.uid in ("", node.metadata.uid) else None


def _by_node(machine: Machine) -> Iterator[tuple[str, str]]:
    links = {"uid": machine.status.node_ref.uid, "instance": machine.spec.provider_id, "name": machine.node_name}
    return ((kind, value) for kind, value in links.items() if value)
