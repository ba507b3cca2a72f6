"""How long `kubectl drain` takes, until its nodes are empty and the replacements serve.

The simulation has no clock, and most pods never enter it. So time is worked out apart from it, for a drain that is
known to end. Each pod has a `MoveTime`: how long after its eviction it has stopped, and how long until its replacement
is ready. A Deployment's replacement starts at once. Others wait for the old pod's name, volume or place.

kubectl empties the nodes in turn, and asks for all of a node's evictions together. A budget that allows n disruptions
is n places: an eviction takes one until its replacement is ready, and a pod that finds none is tried again every 5 s.
A StatefulSet starts its pods one after another. This is played twice, with the likely times and with the longest.

For example, three pods on one node share a budget of one, stop in 30 s and are ready in 12 s. They are evicted at 0 s,
17 s and 34 s, and the node is empty at 64 s.

A pod's start is measured from `status.startTime` to its Ready condition, which are both by its kubelet's clock.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import groupby, islice
from math import ceil
from operator import attrgetter

from msgspec import Struct, structs

from muster.engines.common.start_time import MOST_SAMPLES, start_time
from muster.engines.kubernetes.admission.quotas import Quotas
from muster.engines.kubernetes.controllers.disruption_budgets import BudgetState
from muster.engines.kubernetes.controllers.workloads import creates_pods_in_order
from muster.engines.kubernetes.forecast.result import workload_subject
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, OwnerGroup, SimulationState
from muster.engines.kubernetes.objects.node import HOSTNAME
from muster.engines.kubernetes.objects.pod import Pod, PodSpec
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.model.forecast import NO_TIME, Duration, MoveTime, longest

_RETRY = 5
_PER_EVICTION = 0.2
"""kubectl sends five requests a second."""
_PER_NODE = Duration(1, 5)
"""To cordon it, list its pods, and notice that the last has gone."""
_EXIT = 2
"""A container usually ends soon after SIGTERM. The kubelet also adds this to a grace period that a hook has used up."""
_USUAL_HOOK = 10
_DETACH = Duration(10, 60)
"""Attaching is part of a pod's start, which its siblings show."""
_LONGEST_START = 900
"""A pod that became ready this much later than its probes allow has been ready before, and has flapped."""
_SHARED_ACCESS = {"ReadWriteMany", "ReadOnlyMany"}


class ExtraTime(Struct, frozen=True):
    """What one pod waits for, besides the kubelets and Kubernetes' own controllers."""

    before_eviction: Duration = NO_TIME
    """As for an operator's switchover."""
    before_start: Duration = NO_TIME
    """As for a new node."""


class DrainTimes:
    def __init__(self, state: SimulationState) -> None:
        self._state = state
        self._known: dict[object, MoveTime] = {}
        self._starts: dict[OwnerGroup, Duration] = {}
        self._quotas = state.fleet.index(Quotas)

    def duration(
        self, pods: Sequence[EvictedPod], preempted: Collection[EvictedPod], extra: Mapping[EvictedPod, ExtraTime]
    ) -> Duration:
        """`pods` come node by node. A pod that preempts another starts only when that has stopped."""
        times = self._times(pods, extra)
        total = Duration(_play(pods, times, attrgetter("likely")), _play(pods, times, attrgetter("at_most")))
        if not preempted:
            return total
        return total + longest(longest((time.stop, time.back)) for time in self._times(preempted, extra))

    def by_workload(self, pods: Sequence[EvictedPod], extra: Mapping[EvictedPod, ExtraTime]) -> dict[str, MoveTime]:
        found: dict[str, MoveTime] = {}
        for subject, time in zip(map(workload_subject, pods), self._times(pods, extra), strict=True):
            found[subject] = max(found.get(subject, time), time, key=lambda time: time.whole.at_most)
        return found

    def _times(self, pods: Iterable[EvictedPod], extra: Mapping[EvictedPod, ExtraTime]) -> list[MoveTime]:
        times = []
        for evicted in pods:
            # The pods that share a replacement are made from one template.
            if (time := self._known.get(key := evicted.replacement or evicted.pod.subject)) is None:
                time = self._known[key] = self._move_time(evicted)
            if extra and (more := extra.get(evicted)):
                back = time.back + more.before_eviction + more.before_start
                time = structs.replace(time, stop=time.stop + more.before_eviction, back=back)
            times.append(time)
        return times

    def _move_time(self, evicted: EvictedPod) -> MoveTime:
        owner, stop = evicted.owner, NO_TIME if evicted.pod.is_finished else _stop_time(evicted.pod.spec)
        if not (owner and evicted.replacement):
            return MoveTime(stop)
        replica, controller = evicted.replacement.replica, owner.controller
        if (start := self._starts.get(owner)) is None:
            start = self._starts[owner] = start_time_of(owner, replica.spec)
        if replica.spec.volumes and self._has_exclusive_volume(replica):
            back = stop + _DETACH + start
        elif owner.kind not in ("ReplicaSet", "ReplicationController"):
            back = stop + start
        elif self._quotas.apply_in(replica.namespace) or _may_be_kept_off_by_old_pod(replica.spec):
            back = Duration(start.likely, stop.at_most + start.at_most)
        else:
            back = start
        if controller is None:
            return MoveTime(stop, back)
        settle = max(0, controller.spec.min_ready_seconds)
        return MoveTime(stop, back, settle, start if creates_pods_in_order(controller) else None)

    def _has_exclusive_volume(self, replica: PodInfo) -> bool:
        stored = self._state.fleet.objects.claims
        claims = (stored.get(key) for key, volume in replica.claims() if not volume.ephemeral)
        return any(claim is None or _SHARED_ACCESS.isdisjoint(claim.spec.access_modes) for claim in claims)


def _play(pods: Sequence[EvictedPod], times: Sequence[MoveTime], seconds: Callable[[Duration], int]) -> int:
    now = end = 0.0
    taken: dict[BudgetState, list[float]] = {}
    """For each budget, a heap of the times at which its disruptions end."""
    last_ready: dict[OwnerGroup | None, float] = {}
    for _, group in groupby(zip(pods, times, strict=True), key=lambda pair: pair[0].pod.spec.node_name):
        on_node = list(group)
        sending = _PER_EVICTION * len(on_node)
        begun = empty = now + sending
        for evicted, time in on_node:
            evicted_at, places = begun, None
            if evicted.budgets and evicted.is_serving:
                places = taken.setdefault(budget := evicted.budgets[0], [])
                if places and len(places) >= budget.spare() and (free_at := heappop(places)) > begun:
                    evicted_at = free_at + max(_RETRY, sending)
            ready = evicted_at + seconds(time.back)
            if time.start_in_turn:
                if (before := last_ready.get(evicted.owner)) is not None:
                    ready = max(ready, before + time.settle + seconds(time.start_in_turn))
                last_ready[evicted.owner] = ready
            if places is not None:
                heappush(places, ready)
            if (stopped := evicted_at + seconds(time.stop)) > empty:
                empty = stopped
            if ready + time.settle > end:
                end = ready + time.settle
        now = empty + seconds(_PER_NODE)
    return ceil(max(now, end))


def _stop_time(spec: PodSpec) -> Duration:
    grace, hook = max(0, spec.termination_grace_period_seconds), 0
    for container in spec.containers:
        if container.lifecycle and (handler := container.lifecycle.pre_stop):
            hook = max(hook, handler.sleep.seconds if handler.sleep else _USUAL_HOOK)
    return Duration(min(grace, hook + _EXIT), grace + _EXIT)


def start_time_of(owner: OwnerGroup, spec: PodSpec) -> Duration:
    least = allowed = 0
    for container in spec.containers:
        for probe in (container.readiness_probe, container.startup_probe):
            if probe:
                least = max(least, probe.initial_delay_seconds)
                allowed = max(allowed, probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold)
    samples = list(islice(_starts_of(owner.pods, allowed + _LONGEST_START), MOST_SAMPLES))
    # So has one that took far longer than its quickest sibling.
    limit = 4 * min(samples, default=0) + max(60, allowed)
    return start_time([sample for sample in samples if sample <= limit], least)


def _starts_of(pods: Sequence[Pod], limit: int) -> Iterator[float]:
    for pod in islice(pods, 2 * MOST_SAMPLES):
        began, ready = pod.status.start_time, pod.condition("Ready")
        if began and ready and ready.status == "True" and ready.last_transition_time:
            took = (ready.last_transition_time - began).total_seconds()
            if 0 <= took <= limit:
                yield took


def _may_be_kept_off_by_old_pod(spec: PodSpec) -> bool:
    """A terminating pod still counts for anti-affinity, as it does for a quota."""
    return any(term.topology_key != HOSTNAME for term in spec.affinity.pod_anti_affinity.required)
