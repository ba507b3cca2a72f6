"""One pass of the drain that a controller runs before it destroys a machine."""

from contextlib import suppress
from datetime import datetime

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.drainers import Drainer, NodeDrain, Treatment
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.rehearsal.pod_lifecycle import PodLifecycle
from muster.model.errors import StepRefusedError


def drain_once(
    by: Drainer,
    node: Node,
    pods: PodLifecycle,
    machine: ClusterApiMachine | None = None,
    deadline: datetime | None = None,
) -> bool:
    """Evicts the pods whose turn it is, and tells whether none was left to wait for."""
    store, tables = pods.store, pods.store.tables
    cluster = Cluster(
        now=pods.clock.now,
        missing_kinds=store.missing_kinds,
        pods=tuple(store.pods_on(node.name)),
        namespaces=tables["Namespace"].all(),
        cluster_api_clusters=tables["ClusterApiCluster"].all(),
        drain_rules=tables["MachineDrainRule"].all(),
    )
    daemon_sets = {daemon_set.subject for daemon_set in tables["DaemonSet"].all()}
    drain = NodeDrain(by, node, cluster, daemon_sets, machine, deadline)
    for awaited in filter(drain.is_due, drain.awaited):
        if awaited.treatment is Treatment.DELETE:
            pods.delete(awaited.pod)
        elif awaited.treatment is Treatment.EVICT and not awaited.pod.is_terminating:
            with suppress(StepRefusedError):
                pods.evict(awaited.pod)
    # On an unreachable node, the drainers that tell the difference cut every grace period to a second.
    is_cut_short = node.is_silent and by.waits_if_reachable
    return all(is_cut_short and pod.is_terminating for pod in drain.pods)
