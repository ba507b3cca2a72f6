"""The replicas that are about to be ready, and the cluster once they are.

The simulation has no clock: a pod that is unready when the cluster is read stays so. But in the middle of any drain or
rollout some replacement is on its way, and its budget is used up until it arrives. A drain only retries meanwhile,
which comes to the same as beginning later. So a drain that seems to be held by such a replica is forecast on the
cluster as it is about to be:

- A pod that is starting (see `controllers/starting_pods.py`) is ready.
- A terminating pod that is created again under its name, as a StatefulSet's is, has become a pending one.
- A pod that its controller has had no time to create is pending.

Pending pods get no credit here. The simulation places them, or finds that they fit nowhere and that the drain hangs.

The forecast says what it has assumed. A pod that has restarted, or is much slower than its siblings were, may still
become ready or may not, so the answer is then unknown. An operation does not count on such a pod at all.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import islice

from msgspec import structs

from muster.engines.kubernetes.admission.answers import refusals_in
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.disruption_budgets import BudgetState
from muster.engines.kubernetes.controllers.eviction import is_mirror
from muster.engines.kubernetes.controllers.replacement_pods import has_unproven_revision, new_replicas
from muster.engines.kubernetes.controllers.starting_pods import StartingPods, has_restarted
from muster.engines.kubernetes.controllers.workloads import creates_pods_in_order
from muster.engines.kubernetes.forecast.duration import start_time_of
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, OwnerGroup, OwnerOrBudget, SimulationState
from muster.engines.kubernetes.forecast.warnings import service_gap_warnings
from muster.engines.kubernetes.objects.metadata import Condition, Meta, find_condition
from muster.engines.kubernetes.objects.pod import Pod, PodStatus
from muster.engines.kubernetes.objects.workload import PodDisruptionBudget
from muster.engines.kubernetes.rules.failing_workloads import FailingWorkloads
from muster.engines.kubernetes.scheduler.feasibility import objections
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.grouping import group_by, group_by_each
from muster.model.finding import Unknown
from muster.model.forecast import Assumption, Duration, Finishes, Forecast, longest, workloads_down
from muster.model.thresholds import Thresholds
from muster.text.wording import counted, format_duration, shell

_LATE = timedelta(minutes=2)
"""Beyond the longest start that its siblings suggest. An image may have to be pulled, or a volume attached."""
_TIME_TO_CREATE = timedelta(seconds=30)
_MOST_MISSING = 100
_READY = (Condition("Ready", "True"),)


@dataclass(frozen=True, eq=False)
class ExpectedPod:
    owner: OwnerGroup
    now: Pod | None
    """None if it has yet to be created."""
    later: Pod
    doubt: str | None = None
    """Why it may not become ready after all."""


class ExpectedPods:
    def __init__(self, state: SimulationState, thresholds: Thresholds) -> None:
        self._state, self._cluster, self._thresholds = state, state.cluster, thresholds
        self._starting = StartingPods(state.cluster, state.owners, state.kubelets, thresholds)

    @property
    def has_any(self) -> bool:
        return bool(self._by_link)

    def awaited_by(self, to_evict: Sequence[EvictedPod], nodes: Collection[str]) -> list[ExpectedPod]:
        """Those that share a budget or a StatefulSet with a pod of this drain."""
        found = (
            pod for evicted in to_evict for link in evicted.owner_and_budgets for pod in self._by_link.get(link, ())
        )
        own = self.terminating_on(nodes)
        return [pod for pod in dict.fromkeys(found) if pod not in own]

    def hold_a_budget(self, awaited: Sequence[ExpectedPod], to_evict: Sequence[EvictedPod]) -> bool:
        """Whether it needs no simulation to see that the drain waits for one of these."""
        closed = {budget for pod in to_evict if pod.is_serving for budget in pod.budgets if not budget.spare()}
        return any(not closed.isdisjoint(self._state.budgets.covering(pod.later.metadata)) for pod in awaited)

    def terminating_on(self, nodes: Collection[str]) -> frozenset[ExpectedPod]:
        """The drain of these nodes simulates them itself, unless their containers have ended."""
        running = ((pod, pod.now) for pod in self._terminating if pod.now and not pod.now.is_finished)
        return frozenset(pod for pod, now in running if now.spec.node_name in nodes)

    def cluster_later(self, but_for: Collection[ExpectedPod]) -> Cluster:
        expected = [pod for pod in self._all if pod not in but_for]
        changed = {id(pod.now): pod.later for pod in expected if pod.now}
        created = (pod.later for pod in expected if pod.now is None)
        return replace(self._cluster, pods=(*(changed.get(id(pod), pod) for pod in self._cluster.pods), *created))

    @cached_property
    def _all(self) -> Sequence[ExpectedPod]:
        return (*self._started, *self._terminating, *self._missing())

    @cached_property
    def _by_link(self) -> dict[OwnerOrBudget, list[ExpectedPod]]:
        def links(pod: ExpectedPod) -> tuple[OwnerOrBudget, ...]:
            budgets = self._state.budgets.covering(pod.later.metadata)
            return (pod.owner, *budgets) if pod.owner.kind == "StatefulSet" else budgets

        return group_by_each(self._all, links)

    @cached_property
    def _started(self) -> Sequence[ExpectedPod]:
        state, pods, found = self._state, self._starting.pods, []
        failing = FailingWorkloads(self._cluster, state.owners, self._thresholds).of_pod if pods else {}
        for pod in pods:
            if pod.subject in failing or not (owner := state.owner(pod)):
                continue
            doubt = self._doubt(pod, owner)
            if not (doubt and state.for_operation):
                spec = structs.replace(pod.spec, node_name=pod.spec.node_name or pod.status.nominated_node_name)
                status = structs.replace(pod.status, phase="Running", conditions=_READY, nominated_node_name="")
                found.append(ExpectedPod(owner, pod, structs.replace(pod, spec=spec, status=status), doubt))
        return found

    def _doubt(self, pod: Pod, owner: OwnerGroup) -> str | None:
        if has_restarted(pod):
            return "it has restarted since it was created"
        age, usual = self._starting.age(pod), timedelta(seconds=start_time_of(owner, pod.spec).at_most)
        return f"it has been starting for {format_duration(age)}" if age > usual + _LATE else None

    @cached_property
    def _terminating(self) -> Sequence[ExpectedPod]:
        found: list[ExpectedPod] = []
        for pod in self._cluster.pods:
            if (deadline := pod.metadata.deletion_timestamp) is None or not self._cluster.now:
                continue
            if is_mirror(pod) or pod.spec.node_name not in self._cluster.node_named:
                continue
            if self._cluster.since(deadline) >= self._thresholds.pod_terminating:
                continue
            # Its containers end a moment before it is removed.
            old = self._state.evicted_pod(structs.replace(pod, status=PodStatus("Running")))
            if old.owner and old.replacement and not old.is_stuck and self._creates(old.owner, pod):
                found += self._pending(old.owner, pod, old.replacement.replica, pod.metadata)
        return found

    def _missing(self) -> Iterator[ExpectedPod]:
        state = self._state
        closed = (state.budgets.allowance(budget) for budget in self._cluster.budgets if self._has_just_closed(budget))
        for owner, sibling in {owner: pod for budget in closed for owner, pod in self._owners_under(budget)}.items():
            controller, is_named = owner.controller, owner.kind == "StatefulSet"
            if controller is None or owner.is_batch or not owner.replaces or not self._creates(owner, sibling):
                continue
            own = state.owners.pods_of(controller.subject)
            kept = [pod for pod in own if is_named or not (pod.is_terminating or pod.is_finished)]
            if 0 < (lacking := (controller.wanted or 0) - len(kept)) <= _MOST_MISSING:
                for replica in islice(new_replicas(state.fleet, controller, kept), lacking):
                    meta = structs.replace(sibling.metadata, name=replica.pod.metadata.name, uid="")
                    yield from self._pending(owner, None, replica, meta)

    def _has_just_closed(self, budget: PodDisruptionBudget) -> bool:
        closed = find_condition(budget.status.conditions, "DisruptionAllowed", "False")
        if not (budget.selector and closed and closed.last_transition_time and self._cluster.now):
            return False
        return self._cluster.since(closed.last_transition_time) < _TIME_TO_CREATE and self._cluster.is_complete("Pod")

    def _owners_under(self, budget: BudgetState) -> Iterator[tuple[OwnerGroup, Pod]]:
        serving = (pod for pod in budget.pods if self._state.kubelets.is_serving(pod) and not is_mirror(pod))
        return ((owner, pod) for pod in serving if (owner := self._state.owner(pod)))

    def _creates(self, owner: OwnerGroup, like: Pod) -> bool:
        """Whether it will create a pod that works. A StatefulSet may wait for another that does not."""
        if owner.controller is None:
            return owner.unknown is None
        if has_unproven_revision(like, owner.controller, owner.pods):
            return False
        if not creates_pods_in_order(owner.controller):
            return True
        starting = {id(pod.now) for pod in self._started if not pod.doubt}
        others = (pod for pod in owner.pods if not (pod.is_terminating or id(pod) in starting))
        return all(map(self._state.kubelets.is_serving, others))

    def _pending(self, owner: OwnerGroup, now: Pod | None, replica: PodInfo, meta: Meta) -> Iterator[ExpectedPod]:
        """None if admission refuses it."""
        if not refusals_in(objections(self._state.fleet, replica)):
            meta = structs.replace(meta, labels=replica.pod.metadata.labels, deletion_timestamp=None)
            yield ExpectedPod(owner, now, Pod(meta, replica.pod.spec, PodStatus("Pending")))


def after_waiting(later: Forecast, awaited: Sequence[ExpectedPod], to_evict: Sequence[EvictedPod]) -> Forecast:
    """The forecast of the later cluster, as one of the present. `to_evict` has the pods as they are now."""
    unknown = tuple(_unknown(pod.later, pod.doubt) for pod in awaited if pod.doubt)
    assumes = (
        Assumption(subject, f"{subject} has {counted(len(pods), 'replacement')} on the way, which will become ready.")
        for subject, pods in group_by((pod for pod in awaited if not pod.doubt), lambda pod: pod.owner.subject).items()
    )
    # Only a budget makes the drain wait for them.
    unguarded = [pod for pod in to_evict if not any(budget.desired for budget in pod.budgets)]
    gaps = (gap for gap in service_gap_warnings(unguarded, ()) if gap.subject not in later.down)
    warnings = (*later.warnings, *gaps)
    return structs.replace(
        later,
        finishes=Finishes.UNKNOWN if unknown and later.finishes is Finishes.YES else later.finishes,
        duration=later.duration + longest(map(_time_left, awaited)) if later.duration and not unknown else None,
        down=workloads_down(warnings),
        warnings=warnings,
        assumes=(*assumes, *later.assumes),
        unknown=(*later.unknown, *unknown),
    )


def _unknown(pod: Pod, doubt: str) -> Unknown:
    command = shell("kubectl", "describe", "pod", pod.metadata.name, "-n", pod.metadata.namespace)
    return Unknown(pod.subject, "whether it becomes ready", command, f"the drain waits for it, and {doubt}")


def _time_left(pod: ExpectedPod) -> Duration:
    grace = pod.now.spec.termination_grace_period_seconds if pod.now and pod.now.is_terminating else 0
    return start_time_of(pod.owner, pod.later.spec) + Duration(0, max(0, grace))
