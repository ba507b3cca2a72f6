"""The drains that the pages show as under way. A cordon alone may be no drain, or one that was given up long ago."""

from collections.abc import Iterator

from muster.engines.kubernetes.actions.node_locks import lock_of
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers import drainers
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.rules.drains_in_progress import DrainInProgress, find_drains
from muster.model.cluster_view import DrainUnderWay
from muster.model.thresholds import Thresholds


def drains_under_way(cluster: Cluster, owners: Owners, thresholds: Thresholds) -> Iterator[tuple[str, DrainUnderWay]]:
    for drain in find_drains(cluster, owners.workloads):
        left, lock = sum(not pod.is_finished for pod in drain.pods), lock_of(drain.node)
        is_locked = bool(lock and lock.until and cluster.now and lock.until > cluster.now)
        if not left:
            continue
        if drain.by is not drainers.KUBECTL and (drain.by is not drainers.MUSTER or is_locked):
            yield drain.node.name, DrainUnderWay(drain.by.name, left)
        elif any(pod.is_terminating for pod in drain.pods):
            yield drain.node.name, DrainUnderWay(None, left)
        elif drain.began and cluster.since(drain.began) < thresholds.drain_idle:
            yield drain.node.name, DrainUnderWay(None, left, is_certain=_has_moved_a_pod(drain, owners))


def _has_moved_a_pod(drain: DrainInProgress, owners: Owners) -> bool:
    """Whether a workload that is still on the node has had a pod created since the cordon."""
    workloads = {owners.owner_chain(pod)[-1] for pod in drain.pods}
    created = (pod.metadata.creation_timestamp for workload in workloads for pod in owners.pods_of(workload))
    return any(time and drain.began and time >= drain.began for time in created)
