"""The cluster at one moment, as the engine-neutral `Observation` that operations plan from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from muster.engines.nomad.actions import cordon_ownership
from muster.engines.nomad.actions.local_data_search import LocalDataSearch
from muster.engines.nomad.actions.object_index import ObjectIndex
from muster.engines.nomad.actions.remediations import remediation_for
from muster.engines.nomad.actions.task_group_view import TaskGroupView, parse_workload_key, workload_key
from muster.engines.nomad.cluster import ESSENTIAL_KINDS, Cluster
from muster.engines.nomad.controllers.allocation_health import is_staying, is_up
from muster.engines.nomad.controllers.migrate import DrainBehavior, drain_behavior_of
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.probe import instance_of
from muster.engines.nomad.scheduler.allocation_usage import GroupKey, group_key
from muster.engines.nomad.snapshot import Snapshot
from muster.model.control import Rehearsal
from muster.model.finding import Finding, Unknown
from muster.model.forecast import LocalVolume
from muster.model.observation import (
    AgentLiveness,
    DrainRole,
    EvictionBudget,
    MachineState,
    NodeState,
    Remediation,
    ReplicaState,
    SigningRequest,
    WorkloadState,
)
from muster.model.provider import GroupMember, GroupState
from muster.model.step import MachineRef, NodeRef
from muster.text.wording import quoted

_ROLES = {
    DrainBehavior.MIGRATED: DrainRole.MOVES,
    DrainBehavior.MOVED_LAST: DrainRole.SYSTEM,
    DrainBehavior.STOPPED_LAST: DrainRole.SYSTEM,
    DrainBehavior.KILLED: DrainRole.FINISHES,
}


class Observation:
    """Valid until the index changes."""

    def __init__(self, index: ObjectIndex, now: datetime, simulate: Callable[[Cluster], Rehearsal]) -> None:
        self.index = index
        self.now = now
        self.heartbeat = index.heartbeat
        self._simulate = simulate
        self._data = LocalDataSearch(index)
        self._nodes: dict[str, NodeState] = {}
        self._groups: dict[GroupKey, TaskGroupView] = {}

    @property
    def unknowns(self) -> Sequence[Unknown]:
        missing = self.index.missing_kinds
        return [Cluster(missing_kinds=missing).unread(kind) for kind in ESSENTIAL_KINDS if kind in missing]

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.index.cluster(self.now))

    @property
    def locked_nodes(self) -> Sequence[NodeState]:
        return [self._state(node) for node_id in self.index.node_locks if (node := self.index.nodes.get(node_id))]

    def node_named(self, name: str) -> NodeState | None:
        namesakes = (*self.index.nodes_called(name), *self.index.nodes_called(name.rpartition("@")[0]))
        return next((self._state(node) for node in namesakes if self.index.node_name(node) == name), None)

    def deleted_node(self, name: str) -> NodeRef | None:
        return None

    def node(self, node: NodeRef) -> NodeState | None:
        found = self.index.nodes.get(node.id)
        return self._state(found) if found else None

    def nodes_with_same_name(self, node: NodeRef) -> Sequence[NodeState]:
        """A name that was shared already has the ID in it, and so matches none."""
        return [self._state(other) for other in self.index.nodes_called(node.name) if other.id != node.id]

    def nodes_on(self, instance: str) -> Sequence[NodeState]:
        return [self._state(node) for node in self.index.nodes_on(instance)]

    def replicas_on(self, node: NodeRef) -> Sequence[ReplicaState]:
        return [self.replica(allocation) for allocation in self.index.allocations_on(node.id)]

    def replica(self, allocation: Allocation) -> ReplicaState:
        key, role = group_key(allocation), self._role(allocation)
        group = self._group(key) if role is DrainRole.MOVES else None
        unread = EvictionBudget(f"the migrate limit of {workload_key(key)}", 0, "its job was not read in full")
        return ReplicaState(
            subject=self.index.allocation_subject(allocation),
            id=allocation.id,
            role=role,
            workload=group.state.key if group else None,
            is_ready=allocation.id in group.ready if group else is_up(allocation),
            is_leaving=not is_staying(allocation),
            budget=group.budget(allocation) if group else unread if role is DrainRole.MOVES else None,
        )

    def system_workloads_on(self, node: NodeRef) -> Mapping[str, bool]:
        if not (found := self.index.nodes.get(node.id)):
            return {}
        jobs = self.index.system_jobs
        running = (group_key(allocation) for allocation in self.index.allocations_on(node.id) if is_up(allocation))
        meant = {workload_key((requirements.job, requirements.group)): False for requirements in jobs.meant_for(found)}
        return meant | {workload_key(key): True for key in running if jobs.requirements(*key)}

    def may_need(self, node: NodeRef, key: str) -> bool:
        jobs, found = self.index.system_jobs, self.index.nodes.get(node.id)
        requirements = jobs.requirements(*parse_workload_key(key))
        return bool(found and requirements and not jobs.is_tied_elsewhere(requirements, found))

    def data_in_use(self, node: NodeRef) -> Sequence[LocalVolume]:
        return self._data.in_use(node)

    def data_on(self, node: NodeRef, member: GroupMember | None) -> Sequence[LocalVolume]:
        return self._data.on(node, member)

    def workload(self, key: str) -> WorkloadState | None:
        group = self._group(parse_workload_key(key))
        return group.state if group else None

    def machine_of(self, node: NodeRef) -> MachineState | None:
        return None

    def machine(self, machine: MachineRef) -> MachineState | None:
        return None

    def machine_sets(self) -> Mapping[str, GroupState]:
        return {}

    def unread_sets(self) -> Sequence[Unknown]:
        return ()

    def left_behind(self) -> Mapping[str, Sequence[GroupMember]]:
        return {}

    def member_node(self, member: GroupMember) -> NodeRef:
        return NodeRef(member.name, member.id, member.id)

    def signing_requests(self) -> Sequence[SigningRequest]:
        return ()

    def remediation_for(self, finding: Finding, subject: str) -> Remediation:
        node = self.node_named(finding.subject.removeprefix("node/")) if finding.subject.startswith("node/") else None
        return remediation_for(finding, node, self.index, self.snapshot.cluster)

    def rehearsal(self) -> Rehearsal:
        return self._simulate(self.snapshot.cluster)

    def _role(self, allocation: Allocation) -> DrainRole:
        job = self.index.jobs.get((allocation.namespace, allocation.job_id))
        if job is None:
            # A job can be newer than the last list of jobs, so only Nomad's own stop shows that it is gone.
            return DrainRole.MOVES if allocation.is_wanted else DrainRole.ENDS
        role = _ROLES[drain_behavior_of(job, replaces_batch=False)]
        # Nomad replaces a canary, but the service does not depend on that.
        return DrainRole.ENDS if role is DrainRole.MOVES and allocation.is_canary else role

    def _group(self, key: GroupKey) -> TaskGroupView | None:
        if key not in self._groups and (job := self.index.jobs.get(key[0])) and (group := job.group(key[1])):
            self._groups[key] = TaskGroupView(self.index, job, group, self.now)
        return self._groups.get(key)

    def _state(self, node: Node) -> NodeState:
        if node.id not in self._nodes:
            index, lock = self.index, self.index.node_locks.get(node.id)
            boot = index.boots.get(node.id)
            self._nodes[node.id] = NodeState(
                ref=NodeRef(index.node_name(node), node.id, instance_of(node)),
                agent=index.agent(node.id),
                cordoned=cordon_ownership.cordon_owner(node, lock),
                lock=lock,
                busy=cordon_ownership.busy_reason(node),
                troubles=tuple(self._troubles(node)),
                lacks=tuple(
                    _unhealthy_driver(name)
                    for name, installed in sorted((node.drivers or {}).items())
                    if not installed.detected
                ),
                booted_at=boot.at if boot else None,
                uptime=boot.uptime if boot else None,
                answers=node.id in index.probes and index.probes[node.id].answered,
                is_engine_draining=cordon_ownership.is_engine_draining(node),
                # Nomad has no separate step for it: a node's allocations are let go when its record is.
                is_released=True,
            )
        return self._nodes[node.id]

    def _troubles(self, node: Node) -> Iterator[str]:
        if self.index.agent(node.id) is not AgentLiveness.UNSURE:
            yield "its agent is silent"
        # A driver whose daemon has not started is undetected, like one that was never installed.
        for name, driver in sorted((node.drivers or {}).items()):
            if not (driver.detected and driver.healthy):
                yield _unhealthy_driver(name)
        if suited := self.index.system_jobs.suited_to(node):
            running = {group_key(allocation) for allocation in self.index.allocations_on(node.id) if is_up(allocation)}
            absent = (key for requirements in suited if (key := (requirements.job, requirements.group)) not in running)
            yield from (f"{workload_key(key)} is not running on it" for key in absent)


def _unhealthy_driver(driver: str) -> str:
    return f"driver {quoted(driver)} is not healthy"
