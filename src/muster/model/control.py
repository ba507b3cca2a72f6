"""What operations ask of an engine: to watch a cluster, and to write to it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Protocol

from muster.model.finding import Finding, Unknown
from muster.model.forecast import LocalVolume
from muster.model.observation import MachineState, NodeState, Remediation, ReplicaState, SigningRequest, WorkloadState
from muster.model.provider import GroupMember, GroupState
from muster.model.snapshot import Snapshot
from muster.model.step import ClusterStep, MachineRef, NodeRef


class Observation(Protocol):
    """A cluster at one moment, valid until the next observation or step. Only `snapshot` and `rehearsal` are costly."""

    @property
    def now(self) -> datetime:
        """By the cluster's clock, or the rehearsal's."""

    @property
    def unknowns(self) -> Sequence[Unknown]:
        """What may hide nodes, replicas or their budgets. With any, nothing is written."""

    @property
    def heartbeat(self) -> timedelta:
        """How long a live agent may take to register a removed node again."""

    @property
    def snapshot(self) -> Snapshot: ...

    @property
    def locked_nodes(self) -> Sequence[NodeState]: ...

    def node_named(self, name: str) -> NodeState | None:
        """By its name in the snapshot's reports."""

    def deleted_node(self, name: str) -> NodeRef | None:
        """A node of this name that no longer exists, and that a Machine still refers to."""

    def node(self, node: NodeRef) -> NodeState | None:
        """None if it is proven not to exist. Its `ref.name` is its present name in reports."""

    def nodes_with_same_name(self, node: NodeRef) -> Sequence[NodeState]:
        """The other nodes that have taken its name since the reference was made."""

    def nodes_on(self, instance: str) -> Sequence[NodeState]:
        """The nodes that claim this provider ID."""

    def replicas_on(self, node: NodeRef) -> Sequence[ReplicaState]:
        """Those that must go before it is drained, leaving ones included: no finished, DaemonSet or mirror pod."""

    def system_workloads_on(self, node: NodeRef) -> Mapping[str, bool]:
        """The system jobs' groups and DaemonSets that the engine gives it, by key, and whether each is running.

        A trouble of the node that is about one of them begins with its key and a space.
        """

    def may_need(self, node: NodeRef, key: str) -> bool:
        """False if that system workload is deleted or stopped, or is tied to other hosts or zones by their names."""

    def data_in_use(self, node: NodeRef) -> Sequence[LocalVolume]:
        """The node-local data that its replicas write now. It is cheap."""

    def data_on(self, node: NodeRef, member: GroupMember | None) -> Sequence[LocalVolume]:
        """All that would be lost with its machine. For a node that is gone, `member` is what its set knows of it."""

    def workload(self, key: str) -> WorkloadState | None: ...

    def machine_of(self, node: NodeRef) -> MachineState | None:
        """The Machine that refers to this very node, which may be gone."""

    def machine(self, machine: MachineRef) -> MachineState | None: ...

    def machine_sets(self) -> Mapping[str, GroupState]:
        """By name. A member's ID is its Machine's subject, and one that is being deleted is terminating."""

    def unread_sets(self) -> Sequence[Unknown]:
        """What keeps sets out of `machine_sets`, although they have machines."""

    def left_behind(self) -> Mapping[str, Sequence[GroupMember]]:
        """The machines that no set has any more, by the name of the set that had them."""

    def member_node(self, member: GroupMember) -> NodeRef:
        """For a member of a MachineSet: its node, or if it has none, a reference by which `machine_of` finds it."""

    def signing_requests(self) -> Sequence[SigningRequest]: ...

    def remediation_for(self, finding: Finding, subject: str) -> Remediation:
        """For a finding of this snapshot, asked about through one of the subjects that it concerns."""

    def rehearsal(self) -> "Rehearsal":
        """A copy of the cluster as it is now."""


class Control(Protocol):
    """Raises `ClusterError` when the cluster does not answer. After that, a step may or may not have happened."""

    @property
    def identity(self) -> str:
        """The same for one cluster from any address, and different for any other."""

    def persist_identity(self) -> None:
        """Makes `identity` last, before a machine is tagged with it."""

    def observe(self) -> Observation:
        """What the watches have seen so far. It may lag, but it is cheap, never fails, and its clock moves on."""

    def reread(self, nodes: Sequence[NodeRef] | None) -> Observation:
        """Reads again: these nodes with their locks, agents, Machines, replicas and those replicas' workloads and
        budgets, every node's state and lock, and the MachineSets with their Machines. A node that does not exist
        is no error. With None, everything. It shows every step applied before."""

    def wait(self, most: timedelta) -> None:
        """Returns as soon as something has changed since the last observation."""

    def apply(self, step: ClusterStep, operation: str) -> None:
        """Called from several threads, and with `RenewNodeLock` at any time, even while an observation is being read.

        A step on a node is refused unless the node's lock is this operation's.

        Raises `StepRefusedError` if a condition does not hold now, and `StepFailedError` if it never will.
        """

    def close(self) -> None: ...


class Rehearsal(Control, Protocol):
    """A snapshot that applies steps to itself, and simulates the engine's controllers as `wait` moves its clock on."""

    def power_off(self, node: NodeRef) -> None:
        """The node's machine goes off."""

    def reboot(self, node: NodeRef) -> None:
        """The node goes away, and comes back from a new boot."""

    def join(self, instance: str, name: str, like: NodeRef | None) -> None:
        """A new machine boots, and registers an empty node with this provider ID that is otherwise like that one."""
