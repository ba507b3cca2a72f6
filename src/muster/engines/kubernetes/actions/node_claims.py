"""Karpenter's NodeClaims as operations see them, and its NodePools as node groups.

Deleting a NodeClaim makes Karpenter delete every Node that has its provider ID, drain those and terminate the instance
(pkg/controllers/nodeclaim/lifecycle/controller.go). So the provider ID alone ties the two together.

A NodePool is never resized. Pending pods set the size of most. One with static `replicas` replaces a NodeClaim that is
deleted, and when its count is lowered it may take any empty node (pkg/controllers/static/deprovisioning/controller.go).
A pool's disruption budgets limit only what Karpenter begins by itself.
"""

from collections.abc import Iterator
from datetime import datetime

from muster.engines.kubernetes.actions.machine_writes import Delete
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity
from muster.engines.kubernetes.actions.preconditions import require_own_lock
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.node_autoscalers import KarpenterPool
from muster.engines.kubernetes.objects.node_claim import TERMINATION_FINALIZER, NodeClaim
from muster.model.errors import StepRefusedError
from muster.model.observation import MachineState
from muster.model.provider import GroupMember, GroupState, PowerState
from muster.model.step import MachineRef, NodeRef
from muster.text.wording import counted, listed, shell

KIND = "NodeClaim"


def claims_of(index: ObjectIndex, ref: NodeRef) -> list[NodeClaim]:
    """There should be at most one."""
    if ref.id.startswith("nodeclaim/"):
        return [claim for claim in [index.node_claims.at(ref.id)] if claim]
    nodes = index.nodes_on(ref.instance or "")
    # An instance that has joined again belongs to its new Node.
    if not ref.instance or (nodes and all(identity(node.metadata) != ref.id for node in nodes)):
        return []
    return index.node_claims.with_field("provider_id", ref.instance)


def claims_naming(index: ObjectIndex, node: str) -> list[NodeClaim]:
    return index.node_claims.with_field("node_name", node)


def out_of_reach(index: ObjectIndex, node: Node) -> str | None:
    """For a Node that has no NodeClaim here, although Karpenter runs it."""
    meta = node.metadata
    is_claimed = TERMINATION_FINALIZER in meta.finalizers or any(owner.kind == KIND for owner in meta.owner_references)
    unread = index.unread(KIND) if is_claimed else None
    return f"its NodeClaim was not read ({unread.command})" if unread else None


def machine_state(index: ObjectIndex, claim: NodeClaim, _: datetime) -> MachineState:
    pool: KarpenterPool | None = index.tables["NodePool"].get(claim.pool)
    count = pool.spec.replicas if pool else None
    return MachineState(
        ref=MachineRef(claim.subject, identity(claim.metadata)),
        instance=f"the instance {claim.provider_id}" if claim.provider_id else "its instance",
        is_deleting=claim.is_deleting,
        cannot_skip_drain="Karpenter does not wait for a Node that is gone",
        cannot_delete=_cannot_delete(index, claim),
        set_name=_pool_name(index, claim.pool) if claim.pool else None,
        shrinks_set=False,
        replacement=f"Karpenter launches another, since {claim.pool} keeps {counted(count, 'node')}" if count else None,
    )


def _cannot_delete(index: ObjectIndex, claim: NodeClaim) -> str | None:
    nodes = index.nodes_on(claim.provider_id)
    if len(nodes) > 1:
        return f"Karpenter would delete {listed([node.name for node in nodes])}, which all have its provider ID"
    if any(map(is_control_plane, nodes)):
        return "it is in the control plane, and its etcd member must be replaced first"
    if claim.provider_id and len(rivals := index.node_claims.with_field("provider_id", claim.provider_id)) > 1:
        return f"{listed([rival.name for rival in rivals])} each claim {claim.provider_id}"
    # Karpenter sets this when it has chosen the node, and deletes the NodeClaim once the replacement is ready.
    return "Karpenter is already disrupting it" if claim.has("DisruptionReason") else None


def next_write(index: ObjectIndex, claim: NodeClaim, operation: str, _: datetime) -> Delete | None:
    if claim.is_deleting:
        return None
    if reason := _cannot_delete(index, claim):
        raise StepRefusedError(f"{claim.subject} cannot be deleted: {reason}.")
    for node in index.nodes_on(claim.provider_id):
        require_own_lock(node, operation)
    return Delete(KIND, claim)


def group_states(index: ObjectIndex) -> dict[str, GroupState]:
    return {_pool_name(index, pool.metadata.name): _group_state(index, pool) for pool in index.tables["NodePool"].all()}


def left_behind(index: ObjectIndex) -> Iterator[tuple[str, GroupMember]]:
    """Each NodeClaim whose NodePool is gone, with that pool's name."""
    for claim in () if index.unread("NodePool") else index.node_claims.all():
        if claim.pool and not index.tables["NodePool"].get(claim.pool):
            yield _pool_name(index, claim.pool), _member(claim)


def _pool_name(index: ObjectIndex, name: str) -> str:
    """With its kind, if another owner has a set of the same name."""
    others = (index.tables[kind] for kind in ("MachineSet", "ClusterApiMachineSet", "MachineDeployment"))
    return f"nodepool/{name}" if any(table.with_field("metadata.name", name) for table in others) else name


def _group_state(index: ObjectIndex, pool: KarpenterPool) -> GroupState:
    name, count = pool.metadata.name, pool.spec.replicas
    claims = sorted(index.node_claims.with_field("pool", name), key=lambda claim: claim.name)
    if unread := index.unread(KIND):
        obstacle = f"its NodeClaims were not read ({unread.command})"
    elif count is None:
        obstacle = "Karpenter sizes it for its pods. To remove a node: muster retire NODE"
    else:
        scale = shell("kubectl", "scale", "nodepools.karpenter.sh", name, "--replicas")
        obstacle = f"Karpenter chooses which of its nodes to remove. To let it: {scale} N"
    desired = sum(not claim.is_deleting for claim in claims) if count is None else count
    return GroupState(members=tuple(map(_member, claims)), desired=desired, obstacle=obstacle)


def _member(claim: NodeClaim) -> GroupMember:
    power = PowerState.RUNNING if claim.provider_id else PowerState.STARTING
    return GroupMember(
        id=claim.subject,
        name=claim.name,
        power=PowerState.TERMINATING if claim.is_deleting else power,
        launched_at=claim.metadata.creation_timestamp,
        is_outdated=claim.has("Drifted"),
    )
