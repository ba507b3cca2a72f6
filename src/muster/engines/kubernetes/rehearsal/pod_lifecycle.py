"""A pod's life: it is placed, starts, is deleted, and ends."""

from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from muster.engines.common.simulated_clock import SimulatedClock
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity
from muster.engines.kubernetes.actions.workload_state import WorkloadObserver
from muster.engines.kubernetes.admission.answers import PodChanges
from muster.engines.kubernetes.admission.defaults import stored_pod_info
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import seconds_tolerated, why_stuck_terminating
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.resource_claims import released
from muster.engines.kubernetes.controllers.starting_pods import StartingPods, has_restarted
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.metadata import Condition
from muster.engines.kubernetes.objects.node import NODE_LEASE_NAMESPACE
from muster.engines.kubernetes.objects.pod import Pod, PodStatus
from muster.engines.kubernetes.rehearsal.simulated_scheduler import SimulatedScheduler
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.model.errors import StepRefusedError
from muster.model.thresholds import Thresholds

_TIME_TO_START = timedelta(seconds=3)
_TIME_TO_END = timedelta(seconds=2)
_UNSCHEDULABLE = PodStatus("Pending", (Condition("PodScheduled", "False", "Unschedulable"),))


class _PendingPod(NamedTuple):
    replica: PodInfo | None = None
    """None for a pod of the snapshot."""
    failure: PodStatus | None = None
    """The status that it ends in, if it will never be ready."""


class PodLifecycle:
    """The controllers are built on this, and share its store, clock, scheduler and kubelets."""

    def __init__(
        self, store: ObjectIndex, clock: SimulatedClock, kubelets: NodeLiveness, thresholds: Thresholds
    ) -> None:
        self.store, self.clock, self.kubelets, self._thresholds = store, clock, kubelets, thresholds
        self.scheduler = SimulatedScheduler(store, clock, thresholds)
        self._waiting = {pod.subject: _PendingPod() for pod in store.pods.all() if pod.is_waiting}
        self._untried: list[str] = []
        self.deleted: list[Pod] = []
        """As they were before, until their controllers take them."""
        self.changed_owners: dict[str | None, None] = {}
        """The owners of the pods that have become ready or have ended, until their controllers take them."""
        for pod in store.pods.all():
            if pod.is_terminating:
                self.deleted.append(pod)
                if pod.spec.node_name not in kubelets.dead or pod.is_finished:
                    clock.after(_TIME_TO_END, partial(self.end, pod))
        cluster = store.cluster(clock.now)
        for pod in StartingPods(cluster, Owners(cluster), kubelets, thresholds).pods:
            if not has_restarted(pod):
                clock.after(_TIME_TO_START, partial(self._start, pod, None))

    def create(self, replica: PodInfo, failure: PodStatus | None) -> None:
        pod = replica.pod
        self.store.pods.put(replace(pod, spec=replace(pod.spec, node_name=""), status=PodStatus("Pending")))
        self._waiting[pod.subject] = _PendingPod(replica, failure)
        self._untried.append(pod.subject)

    def schedule(self) -> None:
        subjects = self._waiting if self.scheduler.has_changes else self._untried
        pods = list(filter(None, map(self.store.pods.at, subjects)))
        self.scheduler.has_changes, self._untried = False, []
        for pod in sorted(pods, key=lambda pod: -(pod.spec.priority or 0)):
            self._place(pod)

    @property
    def pending(self) -> list[Pod]:
        return list(filter(None, map(self.store.pods.at, self._waiting)))

    def observer(self) -> WorkloadObserver:
        return WorkloadObserver(self.store, self.clock.now, self._thresholds)

    def evict(self, pod: Pod) -> None:
        if (review := self.observer().webhooks.review(pod)) and (refusal := review.refusal(PodChanges())):
            raise StepRefusedError(f"{pod.subject} stays. {refusal.summary}")
        if (budget := self.observer().budget(pod)) and not budget.allows:
            raise StepRefusedError(f"{pod.subject} cannot be evicted: {budget.state}.")
        self.delete(pod)

    def delete(self, pod: Pod) -> None:
        if (current := self._current(pod)) is None or current.is_terminating:
            return
        grace = timedelta(seconds=min(current.spec.termination_grace_period_seconds, 2**31))
        leaving = replace(current, metadata=replace(current.metadata, deletion_timestamp=self.clock.now + grace))
        self._waiting.pop(pod.subject, None)
        self.store.pods.put(leaving)
        self.scheduler.remove_pod(leaving)
        if not leaving.is_finished:
            self.scheduler.add_pod(PodInfo(leaving))
        self.deleted.append(current)
        self.clock.after(min(grace, _TIME_TO_END), partial(self.end, leaving))

    def end(self, pod: Pod) -> None:
        """Removes a terminating pod, unless its kubelet, a finalizer or a webhook holds it."""
        if (review := self.observer().webhooks.review(pod)) and review.why_stuck_terminating(PodChanges()):
            self.clock.after(_TIME_TO_END, partial(self.end, pod))
            return
        node = self.store.nodes.get(pod.spec.node_name)
        cluster = Cluster(nodes=(node,) if node else ())
        if self._current(pod) and not why_stuck_terminating(pod, cluster, self.kubelets):
            self.store.pods.remove(pod)
            claims = self.store.tables["ResourceClaim"]
            for claim in claims.with_field("metadata.namespace", pod.metadata.namespace):
                claims.put(released(claim, {pod.subject}))
            self.scheduler.remove_pod(pod)
            self.changed_owners[owner_of(pod)] = None

    def time_on(self, node: str) -> datetime:
        """What the node's own clock says."""
        lease = self.store.leases.get(node, NODE_LEASE_NAMESPACE)
        return self.clock.now + (lease.clock_offset if lease else timedelta(0))

    def set_ready(self, pod: Pod, *, is_ready: bool) -> None:
        now = self.clock.now if pod.spec.node_name in self.kubelets.dead else self.time_on(pod.spec.node_name)
        ready = Condition("Ready", str(is_ready), last_transition_time=now)
        self.store.pods.put(replace(pod, status=replace(pod.status, phase="Running", conditions=(ready,))))
        self.changed_owners[owner_of(pod)] = None

    def _place(self, pod: Pod) -> None:
        replica, failure = self._waiting[pod.subject]
        replica = replica or stored_pod_info(self.scheduler.fleet, pod)
        if (choice := self.scheduler.choose(replica)) is None:
            if not pod.condition("PodScheduled"):
                self.store.pods.put(replace(pod, status=_UNSCHEDULABLE))
            return
        for victim in choice.victims:
            self.delete(victim)
            self.scheduler.remove_pod(victim)
        placed = replace(pod, spec=replace(pod.spec, node_name=choice.node), status=PodStatus("Pending"))
        del self._waiting[pod.subject]
        self.store.pods.put(placed)
        self.scheduler.add_pod(replace(replica, pod=placed))
        self.clock.after(_TIME_TO_START, partial(self._start, placed, failure))
        node = self.store.nodes.get(choice.node)
        if node and (seconds := seconds_tolerated(placed.spec, node.spec.taints)) is not None:
            # The next pod may land here too, so the clock must move on between the two.
            self.clock.after(timedelta(seconds=max(1, min(seconds, 2**31))), partial(self.delete, placed))

    def _start(self, pod: Pod, failure: PodStatus | None) -> None:
        current, node = self._current(pod), self.store.nodes.get(pod.spec.node_name)
        if not current or current.is_terminating or not (node and self.kubelets.can_start_pods(node)):
            return
        if failure:
            self.store.pods.put(replace(current, status=failure))
        else:
            self.set_ready(current, is_ready=True)

    def _current(self, pod: Pod) -> Pod | None:
        found = self.store.pods.at(pod.subject)
        return found if found and identity(found.metadata) == identity(pod.metadata) else None
