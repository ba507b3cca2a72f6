"""Finds the disruption budgets that refuse evictions and will not recover by themselves.

A budget allows no disruptions for a while in every rollout and every drain, so its status alone proves nothing. Each
budget that looks closed is therefore computed again, counting as healthy the pods that are about to be: those that have
been unready only briefly, and those that their owners have only just had to create. A budget that would still refuse an
eviction is reported. For example, `minAvailable: 2` with three pods, one of them starting, is not; with that pod in a
crash loop for an hour, it is.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.budget_releases import BudgetReleases, Release
from muster.engines.kubernetes.controllers.disruption_budgets import BudgetIndex, BudgetState
from muster.engines.kubernetes.controllers.drainers import NodeDrain
from muster.engines.kubernetes.controllers.eviction import eviction_refusal, is_skipped_by_drain, is_subject_to_budgets
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.operators import CustomOwners, ReleaseRule, operator_of
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.objects.metadata import find_condition
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import PodDisruptionBudget
from muster.grouping import group_by
from muster.model.thresholds import Thresholds
from muster.text.wording import format_duration

_FIRST_SYNC = timedelta(minutes=1)


@dataclass(frozen=True, eq=False)
class BudgetRefusal:
    code: str
    budgets: Sequence[BudgetState]
    """Several only where they overlap. Then the first stands for all."""
    pods: Sequence[Pod]
    """Those that may not be evicted. Empty if none of its pods was read."""
    unhealthy_pods: Sequence[Pod] = ()
    """Those that have been unhealthy for a long time, or fit on no node."""
    release: Release | None = None
    """What its operator does once the node of a pod is cordoned."""

    @property
    def state(self) -> BudgetState:
        return self.budgets[0]

    @property
    def subject(self) -> str:
        return self.state.budget.subject

    @cached_property
    def nodes(self) -> Sequence[str]:
        return sorted({pod.spec.node_name for pod in self.pods})

    @property
    def is_intentional(self) -> bool:
        """Whether an operator refuses on purpose, and only for now."""
        if self.release:
            # Rook waits for an OSD that is expected back, and a virtual machine that cannot move has its own finding.
            return not self.release.obstacle or self.release.rule in (ReleaseRule.FAILURE_DOMAIN, ReleaseRule.MIGRATION)
        operator = operator_of(self.state.budget)
        return self.code == "pdb-never-allows" and operator is not None and operator.release is not None


def persistent_refusals(
    cluster: Cluster,
    owners: Owners,
    thresholds: Thresholds,
    unplaceable: Container[str],
    drains: Mapping[str, NodeDrain],
) -> Iterator[BudgetRefusal]:
    """`unplaceable` holds the subjects of the pods that are shown to fit nowhere. `drains` is by node name."""
    if candidates := list(_candidates(cluster.budgets)):
        finder = _RefusalFinder(cluster, owners, thresholds, unplaceable, drains)
        for budget in candidates:
            yield from finder.refusals(budget)


def _candidates(budgets: Sequence[PodDisruptionBudget]) -> Iterator[PodDisruptionBudget]:
    """The budgets whose own status allows nothing, or that may overlap. The pods of the others are never examined."""
    namespaces = group_by((budget for budget in budgets if budget.selector), lambda budget: budget.metadata.namespace)
    for neighbours in namespaces.values():
        yield from filter(_is_closed, neighbours) if _are_disjoint(neighbours) else neighbours


def _is_closed(budget: PodDisruptionBudget) -> bool:
    return budget.status.disruptions_allowed <= 0 or budget.status.observed_generation < budget.metadata.generation


def _are_disjoint(budgets: Sequence[PodDisruptionBudget]) -> bool:
    """Whether each requires a different value of one label."""
    labels = {label for budget in budgets if budget.selector for label in budget.selector.match_labels.items()}
    return len(budgets) == 1 or len(budgets) in Counter(key for key, _ in labels).values()


class _RefusalFinder:
    def __init__(
        self,
        cluster: Cluster,
        owners: Owners,
        thresholds: Thresholds,
        unplaceable: Container[str],
        drains: Mapping[str, NodeDrain],
    ) -> None:
        self._drains = drains
        self._cluster, self._owners, self._unplaceable = cluster, owners, unplaceable
        self._threshold = thresholds.pod_unready
        self._kubelets = NodeLiveness(cluster, thresholds.stale_lease)
        self._budgets = BudgetIndex(cluster, owners.workloads, self._kubelets)
        self._drain_idle = thresholds.drain_idle
        custom = CustomOwners(cluster.custom_owners, cluster.virtual_machines, thresholds.owners)
        self._releases = BudgetReleases(cluster, owners, custom, self._kubelets)

    def refusals(self, budget: PodDisruptionBudget) -> Iterator[BudgetRefusal]:
        state = self._budgets.allowance(budget)
        is_closed = _is_closed(budget) and not self._awaits_status(budget)
        if is_closed and not state.pods and not self._cluster.is_complete("Pod"):
            yield from _by_status_alone(state)
        guarded = (pod for pod in state.pods if is_subject_to_budgets(pod))
        evicted = filter(self._is_evicted, guarded)
        for budgets, pods in group_by(evicted, lambda pod: self._budgets.covering(pod.metadata)).items():
            if len(budgets) == 1:
                yield from self._persistent_refusal(state, pods) if is_closed else ()
            elif budgets[0] is state:
                yield BudgetRefusal("pdb-overlap", budgets, pods)

    def _is_evicted(self, pod: Pod) -> bool:
        """By the drain that its node is under, or else by kubectl's."""
        if drain := self._drains.get(pod.spec.node_name):
            return pod.subject in drain.evicted
        return not is_skipped_by_drain(pod, self._cluster, self._owners.workloads)

    def _awaits_status(self, budget: PodDisruptionBudget) -> bool:
        """A budget allows nothing from its creation until the controller manager first sees it."""
        is_unseen = budget.status.observed_generation < budget.metadata.generation and not budget.status.conditions
        return is_unseen and self._cluster.since(budget.metadata.creation_timestamp) < _FIRST_SYNC

    def _persistent_refusal(self, state: BudgetState, pods: Sequence[Pod]) -> Iterator[BudgetRefusal]:
        """Pods that are starting or being created count as healthy: they belong to a rollout or a drain."""
        if self._cluster.is_complete("Pod"):
            missing, settled = self._pod_counts(state)
            if isinstance(state.budget.spec.min_available, int):
                state = replace(state, expected=settled)
        elif state.budget.status.expected_pods is None:
            return
        else:
            state = _as_reported(state)
            missing = max(0, state.expected - len(state.pods))
        unseen = missing if self._closed_recently(state.budget) else 0
        not_serving = [pod for pod in state.pods if not self._kubelets.is_serving(pod) and _counts_as_replica(pod)]
        unhealthy = [pod for pod in not_serving if pod.subject in self._unplaceable or self._is_long_unready(pod)]
        coming = min(unseen + len(not_serving) - len(unhealthy), max(0, state.expected - state.healthy))
        refused = [pod for pod in pods if not state.allows_eviction(is_ready=pod.is_ready, spent=-coming)]
        if refused and not state.unknown:
            code = eviction_refusal(refused[0], [replace(state, unhealthy_pods=unhealthy)], {}).code
            release = self._release(refused[0], state) if code == "pdb-never-allows" else None
            yield BudgetRefusal(code, (state,), refused, unhealthy, release)

    def _release(self, pod: Pod, state: BudgetState) -> Release | None:
        """A switchover takes seconds, so one that has not come long after the cordon is not coming."""
        release = self._releases.of(pod, state, [pod.spec.node_name])
        if not release or release.obstacle or release.rule not in (ReleaseRule.SWITCHOVER, ReleaseRule.MASTER_MOVE):
            return release
        node = self._cluster.node_named.get(pod.spec.node_name)
        if node and (cordoned := self._cluster.since(node.cordoned_at)) >= self._drain_idle:
            late = f"it has not switched over in the {format_duration(cordoned)} since the cordon"
            return replace(release, obstacle=late)
        return release

    def _pod_counts(self, state: BudgetState) -> tuple[int, int]:
        """How many pods the owners have yet to create, and how many the budget will select once they have."""
        selected: Counter[str] = Counter()
        for pod in state.pods:
            selected[self._owners.owner_chain(pod)[-1]] += _counts_as_replica(pod)
        missing = settled = 0
        for subject, count in selected.items():
            workload = self._owners.workloads.get(subject)
            if workload is None or workload.wanted is None:
                settled += count
                continue
            lacking = max(0, workload.wanted - sum(map(_counts_as_replica, self._owners.pods_of(subject))))
            missing += lacking
            settled += min(workload.wanted, count + lacking)
        return missing, settled

    def _closed_recently(self, budget: PodDisruptionBudget) -> bool:
        allowed = find_condition(budget.status.conditions, "DisruptionAllowed")
        return allowed is None or self._cluster.since(allowed.last_transition_time) < self._threshold

    def _is_long_unready(self, pod: Pod) -> bool:
        meta = pod.metadata
        began = meta.deletion_timestamp or self._cluster.readiness_changed(pod) or meta.creation_timestamp
        return self._cluster.since(None if pod.is_ready and not pod.is_terminating else began) >= self._threshold


def _as_reported(state: BudgetState) -> BudgetState:
    """The status counts the pods that were not read."""
    status = state.budget.status
    expected = status.expected_pods or 0
    return replace(state, healthy=status.current_healthy, desired=status.desired_healthy, expected=expected)


def _by_status_alone(state: BudgetState) -> Iterator[BudgetRefusal]:
    """Without its pods, a budget in a rollout looks like a stuck one. Only those that can never allow are reported."""
    budget, state = state.budget, _as_reported(state)
    if budget.has_failed:
        yield BudgetRefusal("pdb-cannot-compute", (state,), ())
    elif state.desired >= state.expected > 0:
        yield BudgetRefusal("pdb-never-allows", (replace(state, flaw=None),), ())


def _counts_as_replica(pod: Pod) -> bool:
    """A ReplicaSet has already replaced a terminating pod. A StatefulSet waits until it is gone."""
    if pod.is_terminating:
        return pod.metadata.controller is not None and pod.metadata.controller.kind == "StatefulSet"
    return not pod.is_finished
