"""How many of the pods that a workload wants are ready, and whether a lack is only that of an ordinary change.

A rollout, a scale-up and an eviction all leave a workload with fewer ready pods than it wants, for a while. That is
ordinary as long as every pod that is not ready is either starting for the first time or ending within its grace period.
Any other unready pod makes the workload short at once, and so does a missing pod that no such change accounts for.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import Workload
from muster.model.cluster_view import Readiness, WorkloadSummary

_FIRST_REPORT = timedelta(seconds=30)
"""A kubelet has reported on a new pod by then, and a controller has created a new workload's pods."""


class WorkloadReadiness:
    def __init__(self, cluster: Cluster, kubelets: NodeLiveness, patience: timedelta, in_transit: set[str]) -> None:
        """`in_transit` names the nodes that are joining or leaving."""
        self._cluster, self._kubelets, self._patience, self._in_transit = cluster, kubelets, patience, in_transit

    def of(self, workload: Workload, own: Sequence[Pod]) -> WorkloadSummary:
        pods = [pod for pod in own if not pod.is_finished]
        unready = [pod for pod in pods if not self._kubelets.is_serving(pod)]
        ready, wanted = len(pods) - len(unready), _wanted(workload, pods)
        if not self._cluster.is_complete("Pod"):
            return WorkloadSummary(Readiness.UNKNOWN, None, wanted)
        if workload.kind in ("Job", "CronJob") or (pods and is_placeholder(pods[0])):
            return WorkloadSummary(Readiness.CHANGING if ready < wanted else Readiness.READY, ready, wanted)
        if ready >= wanted:
            failing = [pod for pod in unready if _has_failed(pod) and not pod.is_terminating]
            since = min(filter(None, map(self._unready_since, failing)), default=None)
            return WorkloadSummary(Readiness.FAILING if failing else Readiness.READY, ready, wanted, since)
        is_one_ending = any(map(self._is_ending, unready))
        troubled = [pod for pod in unready if not self._is_changing(pod, is_one_ending=is_one_ending)]
        if not troubled and (unready or self._is_between_pods(workload, pods)):
            return WorkloadSummary(Readiness.CHANGING, ready, wanted)
        failure = find_condition(workload.status.conditions, "ReplicaFailure", "True")
        times = (*map(self._unready_since, troubled), failure.last_transition_time if failure else None)
        return WorkloadSummary(Readiness.SHORT, ready, wanted, min(filter(None, times), default=None))

    def has_stopped_serving(self, pod: Pod) -> bool:
        """Of an unready pod. One that runs to completion is unready as soon as any of its containers has ended."""
        node = pod.spec.node_name
        if not node or pod.is_finished or pod.is_terminating or node in self._kubelets.dead or node in self._in_transit:
            return False
        if any(status.state.terminated for status in pod.status.container_statuses):
            return False
        return _has_failed(pod) or _was_ready(pod)

    def _is_changing(self, pod: Pod, *, is_one_ending: bool) -> bool:
        if pod.spec.node_name in self._in_transit:
            return True
        if pod.is_terminating:
            return self._is_ending(pod)
        if not self._is_within(pod.metadata.creation_timestamp, self._patience):
            return False
        if pod.is_waiting:
            # It may need the room of the pod that it replaces.
            return is_one_ending or find_condition(pod.status.conditions, "PodScheduled", "False") is None
        return pod.spec.node_name not in self._kubelets.dead and not (_has_failed(pod) or _was_ready(pod))

    def _is_ending(self, pod: Pod) -> bool:
        deadline = pod.metadata.deletion_timestamp
        return pod.spec.node_name not in self._kubelets.dead and self._is_within(deadline, _FIRST_REPORT)

    def _is_between_pods(self, workload: Workload, pods: Sequence[Pod]) -> bool:
        """Whether its controller is about to create the pods that it lacks."""
        conditions = workload.status.conditions
        if find_condition(conditions, "ReplicaFailure", "True"):
            return False
        progress = find_condition(conditions, "Progressing", "True")
        if progress and progress.reason in ("NewReplicaSetCreated", "FoundNewReplicaSet", "ReplicaSetUpdated"):
            return True
        pause = timedelta(seconds=workload.spec.min_ready_seconds)
        if pause and any(self._is_within(self._cluster.readiness_changed(pod), pause) for pod in pods):
            return True
        return self._is_within(workload.metadata.creation_timestamp, _FIRST_REPORT)

    def _is_within(self, time: datetime | None, span: timedelta) -> bool:
        return time is not None and self._cluster.since(time) < span

    def _unready_since(self, pod: Pod) -> datetime | None:
        if pod.is_ready:
            return self._cluster.renewals.get(pod.spec.node_name)
        return self._cluster.readiness_changed(pod) or pod.metadata.creation_timestamp


def _wanted(workload: Workload, pods: Sequence[Pod]) -> int:
    if workload.metadata.deletion_timestamp:
        return 0
    staying = sum(not pod.is_terminating for pod in pods)
    if workload.kind == "CronJob":
        return staying
    return workload.status.desired_number_scheduled or staying if workload.wanted is None else workload.wanted


def _has_failed(pod: Pod) -> bool:
    return any(
        status.waits_after_failure or (status.state.terminated and status.state.terminated.exit_code)
        for status in pod.status.all_containers
    )


def _was_ready(pod: Pod) -> bool:
    """A kubelet's first report has both conditions, so one that was never ready has been unready for the longer."""
    ready, initialized = (
        condition.last_transition_time if (condition := pod.condition(name)) else None
        for name in ("Ready", "Initialized")
    )
    if ready and initialized:
        return ready - initialized > timedelta(seconds=1)
    created = pod.metadata.creation_timestamp
    return bool(ready and created and ready - created > _FIRST_REPORT)
