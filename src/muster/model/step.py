"""A step is one write that can run twice. "Already so" and "already gone" are success.

Journals store steps by their tags and field names: add fields only with defaults, and change neither.
"""

from datetime import datetime
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct, field

from muster.model.provider import LaunchRequest


class NodeRef(Struct, frozen=True):
    name: str
    id: str
    """Nomad's node ID, or the Node's UID. A new node under the same name is another node."""
    instance: str | None = None
    """The provider ID that the node reports, such as `aws:///us-east-1a/i-0abc`."""


class MachineRef(Struct, frozen=True):
    """A Machine of OpenShift or Cluster API, or a NodeClaim."""

    subject: str
    id: str


class NodeLock(Struct, frozen=True, kw_only=True):
    """Kept in the cluster beside a node, so that operators with different journals do not work on it together."""

    operation: str
    holder: str
    until: Annotated[datetime, Meta(tz=True)] | None
    """When another operation may take over. None while nothing works on the node, and only the facts below remain."""
    cordon: str | None = None
    """Set by `Cordon`: the engine's own token, by which it can tell that cordon from a later one."""
    destroying: str | None = field(default=None, name="doomed")
    """The instance that is about to be stopped or destroyed. Such a node is not given back."""
    workloads: tuple[str, ...] = ()
    """The keys of the workloads that the operation is moving off this node, and that no other may disturb meanwhile."""
    data: tuple[str, ...] = ()
    """The volumes and host paths that replicas were seen to write here, and that nothing else ties to this node."""


class _Step(Struct, frozen=True, tag_field="step"):
    pass


class SetNodeLock(_Step, frozen=True, tag="Claim"):
    """Sets or removes a node's lock, if it still is `expected`. It works on a node that another operation holds."""

    node: NodeRef
    lock: NodeLock | None = field(name="mark")
    expected: NodeLock | None = field(name="over")


class RenewNodeLock(_Step, frozen=True, tag="Renew"):
    """Moves the `until` of the operation's own lock, and changes nothing else. It is not journalled."""

    node: NodeRef
    until: datetime


class Cordon(_Step, frozen=True, tag="Cordon"):
    """Records `NodeLock.cordon` and cordons the node. A node that is cordoned already is left as it is."""

    node: NodeRef


class Uncordon(_Step, frozen=True, tag="Uncordon"):
    """Ends a `StopSystemReplicas`, lifts the cordon and clears `NodeLock.cordon`, if the cordon is still muster's."""

    node: NodeRef


class Evict(_Step, frozen=True, kw_only=True, tag="Evict"):
    """Stops this exact replica so that it starts elsewhere. It is refused if its budget does not allow that now."""

    node: NodeRef
    replica: str
    id: str
    workload: str | None
    ready: int = 0
    """How many of the workload's replicas were ready before."""
    failing: tuple[str, ...] = ()
    """The IDs of those that were failing before."""
    here: int = 1
    """How many of them the node held."""
    was_ready: bool = True
    returns: bool = False
    """As `ReplicaState.returns`."""
    may_wait: bool = False
    """The forecast allowed its replacement to wait until the node is given back."""
    unplaced: int = 0
    """With `may_wait`, how many of the workload's replicas had no room before."""


class StopSystemReplicas(_Step, frozen=True, tag="Sweep"):
    """Has the engine's own drain, with no deadline, stop the system replicas. It is refused if any other is left."""

    node: NodeRef


class ScaleWorkload(_Step, frozen=True, tag="Resize"):
    """Sets a workload's count, if it still is `before`."""

    workload: str
    before: int
    after: int


class ReleaseReplicas(_Step, frozen=True, tag="Release"):
    """Tells the engine that the node's machine is off, so that its replicas and volumes are released."""

    node: NodeRef


class RemoveNodeRecord(_Step, frozen=True, tag="RemoveRecord"):
    """Purges or deletes the node, and its lock with it."""

    node: NodeRef


class DeleteMachine(_Step, frozen=True, tag="DeleteMachine"):
    """Deletes this Machine and no other, and makes its MachineSet smaller by one, once however often it runs."""

    machine: MachineRef


class SkipMachineDrain(_Step, frozen=True, tag="SkipMachineDrain"):
    """It is refused if the Machine's Node exists, if it has a pre-drain hook, or if it is in the control plane."""

    machine: MachineRef


class ApproveCsr(_Step, frozen=True, tag="Approve"):
    """Approves this exact certificate request."""

    request: str
    id: str
    instance: str | None = None
    """The provider's machine that vouches for it, where no Machine does."""


class GrowMachineSet(_Step, frozen=True, tag="GrowSet"):
    """Raises a MachineSet's count, if it still is `before`. It fails if the count is neither of the two."""

    set: str
    before: int
    after: int


class LaunchInstances(_Step, frozen=True, tag="Launch"):
    """As `NodeGroup.launch`. The journal has its tokens before the provider does."""

    set: str
    orders: tuple[LaunchRequest, ...]
    desired: int | None = None
    excess: int = 0
    """For a launch that is to even out a group's zones, how many machines the group would have terminated for that."""


class SuspendProcesses(_Step, frozen=True, tag="Suspend"):
    """As `NodeGroup.suspend`."""

    set: str
    scaling_processes: tuple[str, ...] = field(name="meddlers")
    suspended: bool


class StopInstance(_Step, frozen=True, tag="StopInstance"):
    instance: str


class DestroyInstance(_Step, frozen=True, tag="DestroyInstance"):
    instance: str


class RunCommand(_Step, frozen=True, tag="RunCommand"):
    """Runs the operator's command for a node. It fails unless the command exits 0."""

    node: NodeRef
    command: str


class RunHook(_Step, frozen=True, tag="RunHook"):
    """Runs a set's command for a node, with no shell. It fails unless the command exits 0."""

    node: NodeRef
    hook: str
    """`before_drain` or `before_terminate`."""
    argv: tuple[str, ...]


class RunGates(_Step, frozen=True, tag="RunGates"):
    """Runs the operator's gates for a wave, in turn. It is refused unless all exit 0, and dated by its end."""

    nodes: tuple[NodeRef, ...]
    commands: tuple[str, ...]


UserCommand: TypeAlias = RunCommand | RunHook | RunGates
ClusterStep: TypeAlias = (
    SetNodeLock | RenewNodeLock | Cordon | Uncordon | Evict | StopSystemReplicas | ScaleWorkload | ReleaseReplicas
    | RemoveNodeRecord | DeleteMachine | SkipMachineDrain | ApproveCsr | GrowMachineSet
)  # fmt: skip
Step: TypeAlias = ClusterStep | StopInstance | DestroyInstance | LaunchInstances | SuspendProcesses | UserCommand
