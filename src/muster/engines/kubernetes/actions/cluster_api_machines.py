"""Cluster API's Machines as operations see them: which are this cluster's, and which Node each belongs to.

A management cluster holds the Machines of many clusters, whose node names, and with some providers even whose provider
IDs, can be the same as its own. So a Machine is *proven* only if it and a Node name each other: the provider IDs are
equal, its `nodeRef` has the Node's name, and the Node has the UID in that reference or the annotations that the Machine
controller puts on it (internal/controllers/machine/machine_controller_noderef.go).

A Cluster that has a proven Machine is this cluster, and so its other Machines are this cluster's too, such as one that
has no Node yet or any more. That proof goes with the last Machine, so the write that makes a set smaller also records
this cluster's identity on it. No other Machine is ever acted on.
"""

from collections.abc import Iterator

from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.node import Node
from muster.model.step import NodeRef
from muster.text.wording import shell

KIND = "ClusterApiMachine"
RESOURCE = "machines.cluster.x-k8s.io"
DELETE_FIRST = "cluster.x-k8s.io/delete-machine"
SHRUNK_IN = "muster/shrunk-in"
"""On a set: the identity of the cluster whose nodes its Machines were, when it was last made smaller."""
_NAMING = ("cluster.x-k8s.io/cluster-namespace", "cluster.x-k8s.io/cluster-name", "cluster.x-k8s.io/machine")
_OWNER = ("cluster.x-k8s.io/owner-kind", "cluster.x-k8s.io/owner-name")


def is_own_cluster(index: ObjectIndex, namespace: str, name: str) -> bool:
    machines = index.cluster_api_machines

    def has_proven_machine() -> bool:
        return any(_is_proven(index, machine) for machine in machines.lookup(_by_cluster, (namespace, name)))

    if machines.derived(("own", namespace, name, index.nodes.version), has_proven_machine):
        return True
    sets = (
        scaled
        for kind in ("MachineDeployment", "ClusterApiMachineSet")
        for scaled in index.tables[kind].with_field("spec.cluster_name", name)
        if scaled.metadata.namespace == namespace
    )
    return any(scaled.metadata.annotations.get(SHRUNK_IN) == (index.identity or "") for scaled in sets)


def is_own(index: ObjectIndex, machine: ClusterApiMachine) -> bool:
    return is_own_cluster(index, machine.metadata.namespace, machine.spec.cluster_name)


def machines_of(index: ObjectIndex, ref: NodeRef) -> list[ClusterApiMachine]:
    """There should be at most one."""
    table = index.cluster_api_machines
    if ref.id.startswith("machine/"):
        return [machine for machine in [table.at(ref.id)] if machine and is_own(index, machine)]
    on_instance = table.with_field("spec.provider_id", ref.instance) if ref.instance else []
    own = [machine for machine in on_instance if machine.node_name in ("", ref.name) and is_own(index, machine)]
    nodes = index.nodes_on(ref.instance or "")
    if node := next((node for node in nodes if identity(node.metadata) == ref.id), None):
        return [machine for machine in own if not _names_another(node, machine)]
    # An instance that has joined again belongs to its new Node.
    return [] if nodes else own


def machines_naming(index: ObjectIndex, node: str) -> list[ClusterApiMachine]:
    return [machine for machine in index.cluster_api_machines.with_field("node_name", node) if is_own(index, machine)]


def out_of_reach(index: ObjectIndex, node: Node) -> str | None:
    """For a Node that has no Machine here, although Cluster API runs it."""
    annotations = node.metadata.annotations
    namespace, cluster, name = (annotations.get(key, "") for key in _NAMING)
    kind, owner = (annotations.get(key, "") for key in _OWNER)
    drain = shell("muster", "drain", node.name)
    if kind == "MachinePool":
        return f"it is in the MachinePool {owner}, which chooses what to remove. Run {drain}, then use its provider"
    if not name:
        return None
    if (unread := index.unread(KIND)) and unread.reason:
        return f"its Machine {name} was not read ({unread.command})"
    scope = ("-n", namespace) if namespace else ()
    mark = shell("kubectl", "annotate", RESOURCE, name, *scope, f"{DELETE_FIRST}=yes")
    return (
        f"its Machine {name} was not found here, and may be in the cluster that manages {cluster or 'this one'}. "
        f"Run {drain}. Then, in that cluster, run {mark} and make the Machine's set smaller by one"
    )


def _is_proven(index: ObjectIndex, machine: ClusterApiMachine) -> bool:
    node = index.nodes.get(machine.node_name)
    if node is None or not node.has_usable_provider_id or node.spec.provider_id != machine.spec.provider_id:
        return False
    # v1beta2 has only the name in its reference.
    has_uid = bool(node.metadata.uid) and node.metadata.uid == machine.status.node_ref.uid
    return has_uid or tuple(map(node.metadata.annotations.get, _NAMING)) == _names(machine)


def _names_another(node: Node, machine: ClusterApiMachine) -> bool:
    stated = map(node.metadata.annotations.get, _NAMING)
    return any(said and said != name for said, name in zip(stated, _names(machine), strict=True))


def _names(machine: ClusterApiMachine) -> tuple[str, str, str]:
    return machine.metadata.namespace, machine.spec.cluster_name, machine.name


def _by_cluster(machine: ClusterApiMachine) -> Iterator[tuple[str, str]]:
    yield machine.metadata.namespace, machine.spec.cluster_name
