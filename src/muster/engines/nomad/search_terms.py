"""What a cluster's nodes and allocations can be searched by."""

from functools import cache

from muster.engines.nomad.cluster import NO_ID, Cluster
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.probe import instance_of
from muster.engines.nomad.selected_keys import SelectedKeys
from muster.model.search_terms import NodeTerms, ReplicaTerms, SearchTerms


def search_terms(cluster: Cluster, selection: SelectedKeys) -> SearchTerms:
    shown = cache(selection.shown)

    def terms_of(node: Node) -> NodeTerms:
        labels = {f"meta.{key}": value for key, value in (node.meta or {}).items()}
        labels |= {f"attr.{key}": value for key, value in (node.attributes or {}).items()}
        fields = (
            ("ID", "" if node.id.startswith(NO_ID) else node.id),
            ("address", node.http_addr or node.address),
            ("provider ID", instance_of(node) or ""),
            ("class", node.node_class),
        )
        return NodeTerms(fields, {key: shown(key, value) for key, value in labels.items()})

    return SearchTerms(
        nodes=dict(zip(cluster.node_names, map(terms_of, cluster.nodes), strict=True)),
        replicas={subject: _replica(cluster, own) for subject, own in cluster.allocation_by_subject.items()},
    )


def _replica(cluster: Cluster, allocation: Allocation) -> ReplicaTerms:
    node = cluster.node_by_id.get(allocation.node_id)
    host = cluster.node_name(node) if node else allocation.node_name
    return ReplicaTerms(allocation.id, host, allocation.name, f"job/{allocation.namespace}/{allocation.job_id}")
