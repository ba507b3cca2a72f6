"""What a cluster's nodes, pods and Machines can be searched by."""

from collections.abc import Iterator
from functools import cache

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_pools import ROLE_LABEL_PREFIX
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.selected_keys import SelectedKeys
from muster.model.search_terms import Fields, NodeTerms, ReplicaTerms, SearchTerms


def search_terms(cluster: Cluster, selection: SelectedKeys) -> SearchTerms:
    shown = cache(selection.shown)

    def terms_of(node: Node) -> NodeTerms:
        labels = {key: shown(key, value) for key, value in node.metadata.labels.items()}
        return NodeTerms(tuple(_node_fields(node)), labels)

    return SearchTerms(
        nodes={node.name: terms_of(node) for node in cluster.nodes},
        replicas={pod.subject: ReplicaTerms(pod.metadata.uid, pod.spec.node_name) for pod in cluster.pods},
        machines={machine.subject: _machine_fields(machine) for machine in cluster.every_machine},
    )


def _node_fields(node: Node) -> Iterator[tuple[str, str]]:
    roles = (key for key in node.metadata.labels if key.startswith(ROLE_LABEL_PREFIX))
    yield from (("role", role.removeprefix(ROLE_LABEL_PREFIX)) for role in roles)
    yield from (("address", entry.address) for entry in node.status.addresses)
    yield "provider ID", node.spec.provider_id
    yield "ID", node.metadata.uid
    yield from (("taint", str(taint)) for taint in node.spec.taints)


def _machine_fields(machine: Machine | ClusterApiMachine) -> Fields:
    addresses = machine.status.addresses if isinstance(machine, Machine) else ()
    return (
        ("node", machine.node_name),
        ("provider ID", machine.spec.provider_id),
        ("ID", machine.metadata.uid),
        *(("address", entry.address) for entry in addresses),
    )
