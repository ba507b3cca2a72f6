"""The controllers through which a node's machine is removed: OpenShift's Machine API, Cluster API and Karpenter.

Each keeps a record for every machine, a Machine or a NodeClaim, and destroys the machine when that is deleted. Each
groups its records into sets. Operations see all three as a `MachineState` and a `GroupState`, and change them by the
steps `DeleteMachine` and `GrowMachineSet`. `_OWNERS` has a row for each, and this module finds the row that applies.

A record is found again by its UID, since OpenShift's and Cluster API's have subjects of the same form. OpenShift can
keep one of each for the same machine, and pauses the one that `authoritativeAPI` does not name. The other is used.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeAlias, TypeVar

from muster.engines.kubernetes.actions import (
    cluster_api_groups,
    cluster_api_machines,
    cluster_api_scaling,
    machine_set_scaling,
    machine_state,
    node_claims,
)
from muster.engines.kubernetes.actions.machine_writes import MachineWrite, Resize
from muster.engines.kubernetes.actions.object_index import ObjectIndex, by_owner, identity, ref_of
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.node_claim import NodeClaim
from muster.model.errors import StepFailedError
from muster.model.finding import Unknown
from muster.model.observation import MachineState
from muster.model.provider import GroupMember, GroupState
from muster.model.step import DeleteMachine, GrowMachineSet, MachineRef, NodeRef

MachineRecord: TypeAlias = Machine | ClusterApiMachine | NodeClaim
M = TypeVar("M", bound=MachineRecord)


@dataclass(frozen=True)
class _Owner(Generic[M]):
    kind: str
    """That of its records."""
    set_kinds: tuple[str, ...]
    """The other kinds on which its writes depend."""
    of_node: Callable[[ObjectIndex, NodeRef], Sequence[M]]
    naming: Callable[[ObjectIndex, str], Sequence[M]]
    """The records that refer to a node of this name."""
    state: Callable[[ObjectIndex, M, datetime], MachineState]
    sets: Callable[[ObjectIndex], dict[str, GroupState]]
    left_behind: Callable[[ObjectIndex], Iterator[tuple[str, GroupMember]]]
    next_write: Callable[[ObjectIndex, M, str, datetime], MachineWrite | None]
    """Of a record's deletion by an operation. None if none is left."""
    growth: Callable[[ObjectIndex, GrowMachineSet], Resize | None] | None = None
    out_of_reach: Callable[[ObjectIndex, Node], str | None] | None = None
    """Why a node that says it is this owner's has no record to act through."""


_OWNERS: tuple[_Owner[Any], ...] = (
    _Owner[Machine](
        kind="Machine",
        set_kinds=("MachineSet",),
        of_node=machine_state.machines_of,
        naming=machine_state.machines_naming,
        state=machine_state.machine_state,
        sets=machine_set_scaling.group_states,
        left_behind=machine_set_scaling.left_behind,
        next_write=machine_set_scaling.next_write,
        growth=machine_set_scaling.growth,
    ),
    _Owner[ClusterApiMachine](
        kind=cluster_api_machines.KIND,
        set_kinds=(cluster_api_groups.SET_KIND, cluster_api_groups.DEPLOYMENT_KIND, cluster_api_groups.CLUSTER_KIND),
        of_node=cluster_api_machines.machines_of,
        naming=cluster_api_machines.machines_naming,
        state=cluster_api_scaling.machine_state,
        sets=cluster_api_groups.group_states,
        left_behind=cluster_api_groups.left_behind,
        next_write=cluster_api_scaling.next_write,
        growth=cluster_api_scaling.growth,
        out_of_reach=cluster_api_machines.out_of_reach,
    ),
    _Owner[NodeClaim](
        kind=node_claims.KIND,
        set_kinds=("NodePool",),
        of_node=node_claims.claims_of,
        naming=node_claims.claims_naming,
        state=node_claims.machine_state,
        sets=node_claims.group_states,
        left_behind=node_claims.left_behind,
        next_write=node_claims.next_write,
        out_of_reach=node_claims.out_of_reach,
    ),
)
OWNER_KINDS = tuple(kind for owner in _OWNERS for kind in (owner.kind, *owner.set_kinds))


def _owned_records(index: ObjectIndex, node: NodeRef) -> list[tuple[_Owner[Any], MachineRecord]]:
    """The one to act through comes first. Karpenter can use Cluster API as its cloud, and is then the one."""
    found = [(owner, record) for owner in _OWNERS if index.tables[owner.kind] for record in owner.of_node(index, node)]
    return sorted(found, key=lambda pair: _precedence(pair[1]))


def _precedence(record: MachineRecord) -> tuple[bool, bool, bool]:
    if isinstance(record, NodeClaim):
        return False, False, record.is_deleting
    return True, record.is_paused, record.is_deleting


def records_of(index: ObjectIndex, node: NodeRef) -> list[MachineRecord]:
    return [record for _, record in _owned_records(index, node)]


def deleting(index: ObjectIndex, node: Node) -> Iterator[tuple[str, str]]:
    """The kind and name of each of its records that is being deleted."""
    for record in records_of(index, ref_of(node)):
        if record.is_deleting:
            yield "NodeClaim" if isinstance(record, NodeClaim) else "Machine", record.name


def machine_of(index: ObjectIndex, node: NodeRef, now: datetime) -> MachineState | None:
    return next((owner.state(index, record, now) for owner, record in _owned_records(index, node)), None)


def _find(index: ObjectIndex, ref: MachineRef) -> Iterator[tuple[_Owner[Any], MachineRecord]]:
    for owner in _OWNERS:
        record = index.tables[owner.kind].at(ref.subject)
        if record and MachineRef(record.subject, identity(record.metadata)) == ref:
            yield owner, record


def find_record(index: ObjectIndex, ref: MachineRef) -> MachineRecord | None:
    return next((record for _, record in _find(index, ref)), None)


def machine(index: ObjectIndex, ref: MachineRef, now: datetime) -> MachineState | None:
    return next((owner.state(index, record, now) for owner, record in _find(index, ref)), None)


def out_of_reach(index: ObjectIndex, node: Node) -> str | None:
    reasons = (owner.out_of_reach(index, node) for owner in _OWNERS if owner.out_of_reach)
    reason = next(filter(None, reasons), None)
    return reason if reason and not _owned_records(index, ref_of(node)) else None


def deleted_node(index: ObjectIndex, name: str) -> NodeRef | None:
    """A node of this name that no longer exists, and that a record still refers to."""
    records: list[MachineRecord] = [record for owner in _OWNERS for record in owner.naming(index, name)]
    if not records or index.nodes.get(name) or index.unread("Node"):
        return None
    return _absent_node(min(records, key=lambda record: record.metadata.age_order))


def instance_of(record: MachineRecord) -> str:
    return record.provider_id if isinstance(record, NodeClaim) else record.spec.provider_id


def _absent_node(record: MachineRecord) -> NodeRef:
    uid = record.status.node_ref.uid if isinstance(record, Machine) else ""
    return NodeRef(record.node_name or record.name, uid or record.subject, instance_of(record) or None)


def group_states(index: ObjectIndex) -> dict[str, GroupState]:
    return {name: state for owner in reversed(_OWNERS) for name, state in owner.sets(index).items()}


def unread_sets(index: ObjectIndex) -> list[Unknown]:
    """The kinds of set that were not read, of those that some record here belongs to."""
    in_sets = index.cluster_api_machines.lookup(by_owner, "MachineSet")
    kinds = ["NodePool"] if index.node_claims else []
    own = (machine for machine in in_sets if cluster_api_machines.is_own(index, machine))
    if any(cluster_api_groups.group_of(index, machine) is None for machine in own):
        kinds += (cluster_api_groups.SET_KIND, cluster_api_groups.DEPLOYMENT_KIND)
    return list(filter(None, map(index.unread, kinds)))


def left_behind(index: ObjectIndex) -> dict[str, list[GroupMember]]:
    members: dict[str, list[GroupMember]] = {}
    for name, member in (pair for owner in _OWNERS for pair in owner.left_behind(index)):
        members.setdefault(name, []).append(member)
    return members


def member_node(index: ObjectIndex, member: GroupMember) -> NodeRef:
    """A Node that has only taken over the name of the record's own is not its node."""
    for owner in _OWNERS:
        if (record := index.tables[owner.kind].at(member.id)) and record.subject == member.id:
            nodes = filter(None, (index.nodes.get(record.node_name), *index.nodes_on(instance_of(record))))
            own = (ref for ref in map(ref_of, nodes) if record in owner.of_node(index, ref))
            return next(own, None) or _absent_node(record)
    return NodeRef(member.name, member.id)


def next_write(
    index: ObjectIndex, step: DeleteMachine | GrowMachineSet, operation: str, now: datetime
) -> MachineWrite | None:
    """None if none is left. Raises if the step's conditions do not hold."""
    if isinstance(step, DeleteMachine):
        found = _find(index, step.machine)
        return next((owner.next_write(index, record, operation, now) for owner, record in found), None)
    for owner in _OWNERS:
        if owner.growth and step.set in owner.sets(index):
            return owner.growth(index, step)
    raise StepFailedError(f"There is no MachineSet or MachineDeployment called {step.set}.")
