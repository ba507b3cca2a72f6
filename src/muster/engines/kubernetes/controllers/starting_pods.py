"""Tells a replacement that is still starting from a pod that will not become ready.

Both are unready, and both use up a budget. Every drain and rollout has the first kind for a while, and only the second
makes a drain hang. A pod counts as starting only if all of this holds:

- It is on a node that can start it, has not been there for long, and has never been ready.
- None of its containers waits after a failure.
- Its revision is known to work: another pod of it serves, or its workload has no other revision and no failing pod.
- It is a replacement: a node is being drained, or a sibling that serves is clearly older. Nothing shows that a workload
  which was only just created will ever be ready.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_mirror
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.node import KARPENTER_KEYS, SCALING_DOWN_KEY
from muster.engines.kubernetes.objects.pod import Pod
from muster.model.thresholds import Thresholds

_FIRST_STATUS = timedelta(seconds=5)
"""A kubelet reports a pod unready as it takes it up. A later change means that it has been ready since."""
_OLDER = timedelta(minutes=1)
_DRAIN_TAINTS = (*KARPENTER_KEYS, SCALING_DOWN_KEY)


class StartingPods:
    def __init__(self, cluster: Cluster, owners: Owners, kubelets: NodeLiveness, thresholds: Thresholds) -> None:
        self._cluster, self._owners, self._kubelets = cluster, owners, kubelets
        self._patience = thresholds.pod_unready

    @cached_property
    def pods(self) -> Sequence[Pod]:
        return [pod for pod in self._cluster.pods if not pod.is_ready and self._is_new(pod) and self._will_work(pod)]

    @cached_property
    def has_drain(self) -> bool:
        """Whether some node is closed to new pods, as a drain leaves it."""
        return any(
            node.spec.unschedulable or any(taint.key in _DRAIN_TAINTS for taint in node.spec.taints)
            for node in self._cluster.nodes
        )

    def age(self, pod: Pod) -> timedelta:
        """Since it was given its node."""
        scheduled = find_condition(pod.status.conditions, "PodScheduled", "True")
        return self._cluster.since((scheduled and scheduled.last_transition_time) or pod.metadata.creation_timestamp)

    def _is_new(self, pod: Pod) -> bool:
        """And nothing has gone wrong so far. A nominated pod waits only for those that it preempts to end."""
        node = self._cluster.node_named.get(pod.spec.node_name or pod.status.nominated_node_name)
        if pod.is_terminating or pod.is_finished or node is None or not self._kubelets.can_start_pods(node):
            return False
        if not (self._cluster.now and pod.metadata.creation_timestamp) or self.age(pod) >= self._patience:
            return False
        if any(status.waits_after_failure for status in pod.status.all_containers):
            return False
        ready, began = pod.condition("Ready"), pod.status.start_time
        if not (began and ready and ready.last_transition_time):
            return pod.status.phase == "Pending"
        return ready.last_transition_time - began <= _FIRST_STATUS

    def _will_work(self, pod: Pod) -> bool:
        if pod.metadata.controller is None or is_mirror(pod):
            return False
        owned = self._owners.pods_of(self._owners.owner_chain(pod)[-1])
        siblings = [other for other in owned if not (other.is_finished or other.is_terminating)]
        alike = [other for other in siblings if _revision(other) == _revision(pod)]
        if serving := list(filter(self._kubelets.is_serving, alike)):
            return self.has_drain or any(self.age(other) >= self.age(pod) + _OLDER for other in serving)
        is_sound = len(alike) == len(siblings) and all(other.is_waiting or self._is_new(other) for other in alike)
        return is_sound and self.has_drain


def has_restarted(pod: Pod) -> bool:
    return any(status.restart_count for status in pod.status.all_containers)


def _revision(pod: Pod) -> tuple[str, str | None]:
    owner = pod.metadata.controller
    return owner.name if owner else "", pod.metadata.labels.get("controller-revision-hash")
