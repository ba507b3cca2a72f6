"""Finds nodes that the scheduler cannot tell apart, and whether the pods of one could all move to another as they are.

`forecast/like_nodes.py` says what that saves. Two nodes are alike if they have the same labels, taints, resources and
disk limits, and the same pods stay on them in a drain. A label whose value belongs to one node, such as its host name,
tells it apart only if some pod or volume asks for that value. Devices are not compared, so their clusters have no like
nodes.

Pods move as they are if each has a replacement that asks for and holds just what it does, and that its node would take.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from muster.engines.kubernetes.controllers.eviction import is_skipped_by_drain
from muster.engines.kubernetes.forecast.candidate_nodes import CandidateNodeCache
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, SimulationState
from muster.engines.kubernetes.objects.label_selector import NodeSelector, Requirement, requirements_from_labels
from muster.engines.kubernetes.scheduler.feasibility import feasible
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.engines.kubernetes.scheduler.resource_filters import free_capacity

_POD_INDEX = "apps.kubernetes.io/pod-index"
"""It only repeats the end of a pod's name, and pods from before Kubernetes 1.28 lack it."""


def likenesses(state: SimulationState) -> Mapping[str, int]:
    """Equal for nodes that are alike. A node that is out of service, or that a rule names, has none."""
    cluster, fleet = state.cluster, state.fleet
    if cluster.resource_slices:
        return {}
    requirements = set(_node_requirements(state))
    named = {value for requirement in requirements for value in requirement.values}
    compared = {requirement.key for requirement in requirements if requirement.operator in ("Gt", "Lt")}
    sharing = Counter(label for node in cluster.nodes for label in node.metadata.labels.items())
    found, numbers = dict[str, int](), dict[Hashable, int]()
    for number, node in enumerate(cluster.nodes):
        if (state.unready | fleet.cordoned) >> number & 1 or node.name in named:
            continue
        labels = frozenset(
            (key, value if sharing[key, value] > 1 or value in named or key in compared else None)
            for key, value in node.metadata.labels.items()
        )
        staying = (pod for pod in fleet.on(number) if is_skipped_by_drain(pod.pod, cluster, state.owners.workloads))
        csi_node = fleet.objects.csi_nodes.get(node.name)
        likeness = (
            labels,
            frozenset(taint.without_time for taint in node.spec.taints),
            frozenset(node.status.allocatable.items()),
            csi_node and frozenset(csi_node.spec.drivers),
            frozenset(Counter(map(_footprint, staying)).items()),
        )
        found[node.name] = numbers.setdefault(likeness, len(numbers))
    return found


def is_empty(state: SimulationState, node: str) -> bool:
    cluster = state.cluster
    return all(is_skipped_by_drain(pod, cluster, state.owners.workloads) for pod in cluster.pods_on.get(node, ()))


def can_move_as_they_are(candidates: CandidateNodeCache, node: int, pods: Sequence[EvictedPod]) -> bool:
    """Whether an empty node like this one would take its pods, and then be just as this one is now."""
    state, fleet = candidates.state, candidates.state.fleet
    # A pod that waits would take some of an empty node.
    if state.pending_pods or fleet.nominated_nodes:
        return False
    running, resources = {id(replica.pod): replica for replica in fleet.on(node)}, set[str]()
    for evicted in (evicted for evicted in pods if not evicted.pod.is_finished):
        owner, replacement, old = evicted.owner, evicted.replacement, running[id(evicted.pod)]
        if not (owner and replacement and evicted.is_serving) or evicted.is_stuck or owner.custom or owner.is_batch:
            return False
        new, reach = replacement.replica, candidates.of(replacement)
        if _footprint(new) != _footprint(old) or new.spec.node_name or not reach.reach:
            return False
        if reach.by_domain and not (reach.is_spread or new.spec.affinity.pod_anti_affinity.required):
            if not candidates.demand(replacement).allowed >> node & 1:
                return False
        elif not feasible(fleet.without([old.pod]), new) >> node & 1:
            return False
        resources.update(new.requests)
    return all(free_capacity(fleet, resource).left(node) >= 0 for resource in resources)


def _footprint(replica: PodInfo) -> Hashable:
    """All by which a pod bears on where others can go."""
    return (
        replica.namespace,
        replica.priority,
        frozenset(label for label in replica.pod.metadata.labels.items() if label[0] != _POD_INDEX),
        frozenset(replica.requests.items()),
        tuple(replica.host_ports()),
        tuple(replica.anti_affinity_terms()),
        frozenset(key for key, _ in replica.claims()),
        tuple(replica.inline_disks()),
    )


def _node_requirements(state: SimulationState) -> Iterator[Requirement]:
    """What pods, templates and storage ask of nodes. A DaemonSet's pod names its node only to stay there."""
    cluster = state.cluster
    moving = (pod for pod in cluster.pods if not is_skipped_by_drain(pod, cluster, state.owners.workloads))
    specs = [*(pod.spec for pod in moving), *(workload.template.spec for workload in cluster.workloads)]
    for labels in {frozenset(spec.node_selector.items()) for spec in specs}:
        yield from requirements_from_labels(dict(labels))
    selectors: set[NodeSelector | None] = {spec.affinity.node_affinity.required for spec in specs}
    selectors.update(volume.spec.node_affinity.required for volume in cluster.volumes)
    for selector in filter(None, selectors):
        for term in selector.node_selector_terms:
            yield from (*term.match_expressions, *term.match_fields)
    for storage_class in cluster.storage_classes:
        yield from (wanted for term in storage_class.allowed_topologies for wanted in term.match_label_expressions)
    for capacity in cluster.csi_capacities:
        yield from capacity.node_topology.requirements if capacity.node_topology else ()
