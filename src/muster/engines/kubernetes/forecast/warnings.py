"""What a drain costs even when it finishes: gaps in service, lost work, lost quorum and data left behind."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_mirror
from muster.engines.kubernetes.controllers.node_pools import ROLE_LABEL_PREFIX, is_control_plane, is_unavailable
from muster.engines.kubernetes.controllers.operators import Recreation
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.forecast.result import workload_subject
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, SimulationState
from muster.engines.kubernetes.objects.local_volumes import unpinned_data_of
from muster.engines.kubernetes.objects.node import Node, Taint
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.storage import PersistentVolume
from muster.engines.kubernetes.scheduler.feasibility import objections
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import is_condition_taint
from muster.engines.kubernetes.scheduler.objections import Cause, Objection, rejected_nodes
from muster.engines.kubernetes.scheduler.pod_info import ClaimKey, PodInfo
from muster.model.finding import Severity
from muster.model.forecast import (
    SERVICE_GAP,
    DataLeftWarning,
    ForecastWarning,
    Shortfall,
    TemporaryShortfall,
    data_left_warning,
)
from muster.text.wording import counted, listed

_NEEDS_FLAG = "drain-refuses-pod"
_PERMANENT_CAUSES = (Cause.SELECTOR, Cause.VOLUME_ELSEWHERE, Cause.ANTI_AFFINITY, Cause.PORT)
_AUTOSCALERS = {"cluster-autoscaler": "The cluster autoscaler", "karpenter": "Karpenter"}


def service_gap_warnings(
    evicted_pods: Sequence[EvictedPod], preempted: Container[EvictedPod], unplaced: Sequence[Shortfall] = ()
) -> Iterator[ForecastWarning]:
    """A drain does not wait for replacements, unless a budget makes it. Preemption waits for no budget."""
    lasting = [short for short in unplaced if not isinstance(short, TemporaryShortfall)]
    serving: dict[str, list[EvictedPod]] = {}
    for evicted in evicted_pods:
        if evicted.owner and evicted.is_serving and evicted.replacement:
            serving.setdefault(evicted.owner.subject, []).append(evicted)
    for subject, pods in serving.items():
        if not ((owner := pods[0].owner) and owner.serving == len(pods) and all(map(_stops_serving, pods))):
            continue
        asked = [budget for evicted in pods if evicted not in preempted for budget in evicted.budgets]
        is_paced = any(max(1, budget.spare()) < asked.count(budget) for budget in set(asked))
        if not is_paced:
            which = "Its only ready replica stops" if len(pods) == 1 else f"All {len(pods)} ready replicas stop"
            is_lasting = any(short.subject == subject and short.count >= len(pods) for short in lasting)
            ending = ", and no replacement becomes ready" if is_lasting else " before another is ready"
            yield ForecastWarning(SERVICE_GAP, subject, f"{which}{ending}.")


def _stops_serving(evicted: EvictedPod) -> bool:
    owner = evicted.owner
    is_service = owner is not None and not owner.is_batch and owner.recreation is not Recreation.MIGRATED
    return is_service and not is_placeholder(evicted.pod)


def lost_work_warnings(evicted_pods: Sequence[EvictedPod]) -> Iterator[ForecastWarning]:
    """What `--force` and `--delete-emptydir-data` allow, and other work or data that does not move with a pod."""
    for evicted in evicted_pods:
        pod, owner = evicted.pod, evicted.owner
        if pod.is_finished:
            continue
        if owner is None:
            yield ForecastWarning(_NEEDS_FLAG, pod.subject, "It has no controller, so --force deletes it for good.")
        elif owner.is_batch and evicted.replacement:
            summary = "An evicted pod's work starts again from the beginning."
            yield ForecastWarning("job-restarts", owner.subject, summary)
        elif owner.is_batch and owner.custom and not pod.is_terminating:
            yield ForecastWarning("job-fails", owner.subject, "Nothing tries an evicted pod's work again.")
        elif owner.is_batch and not pod.is_terminating:
            yield ForecastWarning("job-fails", owner.subject, "The Job does not try an evicted pod's work again.")
        for volume in pod.spec.volumes:
            if volume.empty_dir:
                summary = "--delete-emptydir-data erases its emptyDir volumes."
                yield ForecastWarning(_NEEDS_FLAG, workload_subject(evicted), summary)


def left_running_warnings(node: str, pods: Sequence[Pod]) -> Iterator[ForecastWarning]:
    mirrors = sum(map(is_mirror, pods))
    if daemons := len(pods) - mirrors:
        summary = f"--ignore-daemonsets leaves {counted(daemons, 'pod')} running."
        yield ForecastWarning("daemonset-pods-stay", f"node/{node}", summary, Severity.INFO)
    if mirrors:
        summary = f"No drain stops its {counted(mirrors, 'static pod')}."
        yield ForecastWarning("static-pods-stay", f"node/{node}", summary, Severity.INFO)


class ClusterWarnings:
    """The control plane and the autoscalers."""

    def __init__(self, state: SimulationState) -> None:
        self._cluster, self._kubelets = state.cluster, state.kubelets

    def quorum(self, nodes: Sequence[str]) -> Iterator[ForecastWarning]:
        """A drain leaves etcd running, but a node is drained in order to stop it."""
        for what, members in self._members.items():
            needed = len(members) // 2 + 1 if what == "etcd" else 1
            taken = [node for node in nodes if node in members]
            left = sum(is_up for node, is_up in members.items() if node not in taken) if taken else needed
            if left < needed:
                summary = (
                    f"Stopping {listed(taken)} leaves {left} of {counted(len(members), 'control-plane node')} "
                    f"in service, and {what} needs {needed}."
                )
                yield ForecastWarning("control-plane-quorum", f"node/{taken[0]}", summary, Severity.CRITICAL)
                return

    @cached_property
    def autoscalers(self) -> Sequence[ForecastWarning]:
        cluster = self._cluster
        names = {pod.metadata.name for pod in cluster.pods if pod.status.phase == "Running"}
        # A managed autoscaler runs outside the cluster, and shows only in the labels and annotations of nodes.
        keys = {key for node in cluster.nodes for key in (*node.metadata.labels, *node.metadata.annotations)}
        summary = "may add a node for the pods that wait. The forecast does not count on it."
        return [
            ForecastWarning("autoscaler-may-add-room", "cluster", f"{title} {summary}", Severity.INFO)
            for autoscaler, title in _AUTOSCALERS.items()
            if any(autoscaler in name and f"{autoscaler}-operator" not in name for name in names)
            or any(key.startswith(f"{autoscaler}.") for key in keys)
        ]

    @cached_property
    def _members(self) -> Mapping[str, Mapping[str, bool]]:
        """The nodes of etcd and of the API server, each with whether it is in service."""
        return control_plane_members(self._cluster, lambda node: not is_unavailable(node, self._kubelets.dead))


def control_plane_members(cluster: Cluster, is_up: Callable[[Node], bool]) -> Mapping[str, Mapping[str, bool]]:
    """The nodes of etcd and of the API server, each with whether it is up."""
    nodes = [node for node in cluster.nodes if is_control_plane(node)]
    up = {node.name: is_up(node) for node in nodes}
    labelled = {node.name: up[node.name] for node in nodes if f"{ROLE_LABEL_PREFIX}etcd" in node.metadata.labels}
    running = {name: up[name] and pod.is_ready for name in up for pod in cluster.pods_on.get(name, ()) if _is_etcd(pod)}
    only_etcd = {
        node.name
        for node in nodes
        if [key for key in node.metadata.labels if ROLE_LABEL_PREFIX in key] == [f"{ROLE_LABEL_PREFIX}etcd"]
    }
    return {
        "etcd": (labelled or up) | running,
        "the API server": {name: serves for name, serves in up.items() if name not in only_etcd},
    }


def _is_etcd(pod: Pod) -> bool:
    return is_mirror(pod) and "etcd" in (pod.metadata.labels.get("component"), pod.metadata.labels.get("app"))


def data_left_by(state: SimulationState, pods: Sequence[EvictedPod]) -> Iterator[DataLeftWarning]:
    """The pods that the drain would start on another node, away from their data."""
    objects = state.fleet.objects

    def bound(namespace: str, name: str) -> PersistentVolume | None:
        claim = objects.claims.get(ClaimKey(namespace, name))
        return objects.volumes.get(claim.spec.volume_name) if claim else None

    holders = [(evicted, data) for evicted in pods if (data := unpinned_data_of(evicted.pod, bound))]
    fleet = state.fleet.without(evicted.pod for evicted in pods) if holders else state.fleet
    for evicted, data in holders:
        node = evicted.pod.spec.node_name
        if evicted.replacement and _may_leave(fleet, evicted.replacement.replica, node):
            yield from (
                data_left_warning("local-data-left", workload_subject(evicted), node, volume) for volume in data
            )


def _may_leave(fleet: Fleet, replica: PodInfo, node: str) -> bool:
    """A node that is full, cordoned or down may take the pod later, so only permanent objections count."""
    barred = rejected_nodes(filter(_is_permanent, objections(fleet, replica)))
    return bool(fleet.everywhere & ~barred & ~(1 << fleet.labels.number[node]))


def _is_permanent(objection: Objection) -> bool:
    if isinstance(objection.about, Taint):
        return not is_condition_taint(objection.about)
    return objection.cause in _PERMANENT_CAUSES
