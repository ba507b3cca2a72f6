"""Pods, their budgets and their workloads as operations see them."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime, timedelta

from muster.engines.kubernetes.actions.node_state import agent_of
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity
from muster.engines.kubernetes.actions.webhook_guard import WebhookGuard
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.disruption_budgets import BudgetIndex, BudgetState
from muster.engines.kubernetes.controllers.eviction import eviction_refusal, is_mirror, is_subject_to_budgets, may_evict
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.controllers.operators import VIRTUAL_MACHINE, CustomOwners, Recreation, operator_of
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.controllers.workloads import creates_pods_in_order
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import WORKLOAD_KINDS, PodDisruptionBudget, Workload, is_built_in
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.model.observation import (
    AgentLiveness,
    DrainRole,
    EvictionBudget,
    ReplicaFailure,
    ReplicaState,
    WorkloadState,
)
from muster.model.thresholds import Thresholds

_CANNOT_START = frozenset(
    {
        "CrashLoopBackOff",
        "CreateContainerConfigError",
        "CreateContainerError",
        "ErrImageNeverPull",
        "ErrImagePull",
        "ImagePullBackOff",
        "InvalidImageName",
        "RunContainerError",
    }
)


class WorkloadObserver:
    """Valid until the index changes. Each answer costs as much as the workload or budget that it is about."""

    def __init__(self, index: ObjectIndex, now: datetime, thresholds: Thresholds) -> None:
        self._index, self._now, self._thresholds = index, now, thresholds
        self._kubelets = NodeLiveness(Cluster(), thresholds.stale_lease)
        self.custom = CustomOwners(index.custom_owners, index.tables[VIRTUAL_MACHINE].all(), thresholds.owners)
        self.webhooks = WebhookGuard(index, self.is_serving)
        self._checked_nodes: set[str] = set()
        self._budget_states: dict[str, BudgetState] = {}
        self._selected_by: dict[Hashable, list[PodDisruptionBudget]] = {}

    def on(self, node: str) -> list[Pod]:
        """The pods that must go before the node is drained."""
        return [pod for pod in self._index.pods_on(node) if not (pod.is_finished or self._stays(pod))]

    def replica(self, pod: Pod) -> ReplicaState:
        key, ownership = self._key(pod), self.custom.of(pod)
        return ReplicaState(
            subject=pod.subject,
            id=identity(pod.metadata),
            role=DrainRole.MOVES if key else DrainRole.ENDS,
            workload=key,
            is_ready=pod.is_ready and not pod.is_terminating,
            is_leaving=pod.is_terminating,
            returns=ownership is not None and ownership.recreation is Recreation.PER_NODE,
            is_placeholder=is_placeholder(pod),
            budget=self.webhooks.budget(pod, self.budget(pod)),
        )

    def budget(self, pod: Pod) -> EvictionBudget | None:
        """None if its eviction spends none."""
        covering = self.covering(pod)
        if (ownership := self.custom.of(pod)) and ownership.recreation is Recreation.MIGRATED:
            if ownership.veto and is_subject_to_budgets(pod):
                return EvictionBudget(ownership.subject, 0, "it may leave only by live migration, and cannot migrate")
            # It is the request to evict that starts the migration, though KubeVirt refuses it until that has ended.
            covering = [state for state in covering if not operator_of(state.budget)]
        elif ownership and ownership.is_rolled_on_request(
            pod, self._index.tables["ValidatingWebhookConfiguration"].all()
        ):
            covering = [state for state in covering if not state.never_allows]
        if not covering:
            return None
        is_ready, name = self.is_serving(pod), covering[0].budget.subject
        if not may_evict(covering, {}, is_ready=is_ready):
            why = eviction_refusal(pod, covering, {}).summary.rstrip(".")
            return EvictionBudget(name, 0, why[0].lower() + why[1:])
        needs = f"it needs {covering[0].desired} of its {covering[0].healthy} healthy pods"
        return EvictionBudget(name, covering[0].spare(), needs) if is_ready else None

    def covering(self, pod: Pod) -> list[BudgetState]:
        """The budgets that its eviction must pass."""
        budgets, released = self._selecting(pod) if is_subject_to_budgets(pod) else (), self._index.released
        held = (budget for budget in budgets if (budget.subject, identity(pod.metadata)) not in released)
        return [self._budget_state(budget, pod) for budget in held]

    def state(self, key: str) -> WorkloadState | None:
        workload, pods = self._index.workload(key), self._index.pods_of(key)
        declared = (workload.wanted or 0) if workload else self._custom_count(key, pods)
        if not pods and declared is None and self._index.is_known_absent(key):
            return None
        staying = [pod for pod in pods if not pod.is_terminating]
        min_ready = timedelta(seconds=workload.spec.min_ready_seconds if workload else 0)
        wanted = sum(not pod.is_finished for pod in pods) if declared is None else declared
        ready = (pod for pod in staying if self.is_serving(pod) and self._has_lasted(pod, min_ready))
        return WorkloadState(
            key=key,
            subject=key,
            wanted=wanted,
            declares_count=declared is not None,
            ready=frozenset(identity(pod.metadata) for pod in ready),
            unplaced=sum(map(_has_no_room, staying)) + (self._held_back(workload, staying) if workload else 0),
            failing=tuple(ReplicaFailure(identity(pod.metadata), why) for pod in staying if (why := _failure_of(pod))),
            cannot_surge=next(_reasons_against_surge(self._index, workload), None),
        )

    def is_serving(self, pod: Pod) -> bool:
        name = pod.spec.node_name
        if name not in self._checked_nodes:
            self._checked_nodes.add(name)
            node = self._index.nodes.get(name)
            agent = agent_of(self._index, node, self._now, self._thresholds.stale_lease) if node else AgentLiveness.DEAD
            if agent.is_unresponsive:
                self._kubelets.dead[name] = "is silent"
        return self._kubelets.is_serving(pod)

    def _custom_count(self, key: str, pods: Sequence[Pod]) -> int | None:
        """An owner can be without a pod for a moment, between an eviction and the replacement."""
        ownership = self.custom.of(pods[0]) if pods else None
        return ownership.wanted if ownership else self.custom.count_of(key)

    def _stays(self, pod: Pod) -> bool:
        owner = pod.metadata.controller
        return is_mirror(pod) or bool(owner and owner.kind == "DaemonSet" and not self._is_orphan(pod))

    def _is_orphan(self, pod: Pod) -> bool:
        owner = pod.metadata.controller
        if owner is None:
            return True
        is_provable = is_built_in(owner) and owner.kind in WORKLOAD_KINDS and not self._index.unread(owner.kind)
        return is_provable and not self._index.workload(owner_of(pod))

    def _key(self, pod: Pod) -> str | None:
        """The topmost owner, if a replacement is to be waited for."""
        if is_placeholder(pod):
            return None
        if ownership := self.custom.of(pod):
            return ownership.subject if ownership.recreation.is_awaited else None
        subject = owner_of(pod)
        if subject is None or subject.startswith("job/") or self._is_orphan(pod):
            return None
        controller = self._index.workload(subject)
        above = self._index.workload(owner_of(controller)) if controller else None
        return above.subject if above else subject

    def _has_lasted(self, pod: Pod, span: timedelta) -> bool:
        """Whether it has been ready, or not ready, for so long. What has no time is taken to be old."""
        ready = pod.condition("Ready")
        created, changed = pod.metadata.creation_timestamp, ready.last_transition_time if ready else None
        if span and changed and (lease := self._index.lease(pod.spec.node_name, self._now)):
            changed = lease.cluster_time(changed, created, self._now)
        since = changed or created
        return not span or since is None or self._now - since >= span

    def _held_back(self, workload: Workload, pods: Sequence[Pod]) -> int:
        """An ordered StatefulSet makes no pod while an earlier one is not ready."""
        if not creates_pods_in_order(workload):
            return 0
        limit = self._thresholds.replica_pending
        unready = (pod for pod in pods if not self.is_serving(pod))
        is_stuck = any(_has_no_room(pod) or _failure_of(pod) or self._has_lasted(pod, limit) for pod in unready)
        return max(0, workload.spec.replicas - len(pods)) if is_stuck else 0

    def _selecting(self, pod: Pod) -> list[PodDisruptionBudget]:
        meta = pod.metadata
        if (found := self._selected_by.get(key := (meta.namespace, *meta.labels.items()))) is None:
            likely = (
                budget
                for label in (None, *meta.labels.items())
                for budget in self._index.budgets.lookup(_by_required_label, (meta.namespace, label))
            )
            found = [budget for budget in likely if budget.selector and budget.selector.matches(meta.labels)]
            self._selected_by[key] = found
        return found

    def _budget_state(self, budget: PodDisruptionBudget, pod: Pod) -> BudgetState:
        """Worked out by the forecast's rules, on as much of the cluster as the budget can see."""
        if budget.subject not in self._budget_states:
            index, namespace = self._index, budget.metadata.namespace
            labels = list(budget.selector.match_labels.items()) if budget.selector else []
            choices = [index.pods.lookup(_by_label, (namespace, label)) for label in (None, *labels)]
            fewest = min(choices, key=len)
            pods = tuple(fewest)
            controllers = list(filter(None, map(index.workload, {owner_of(pod) for pod in pods})))
            owners = (*controllers, *filter(None, (index.workload(owner_of(controller)) for controller in controllers)))
            for selected in pods:
                self.is_serving(selected)
            budgets = BudgetIndex(
                Cluster(pods=pods, budgets=(budget,)), {owner.subject: owner for owner in owners}, self._kubelets
            )
            (self._budget_states[budget.subject],) = budgets.covering(pod.metadata)
        return self._budget_states[budget.subject]


def _failure_of(pod: Pod) -> str | None:
    """The kubelet's message is left out: it can quote a command or a value."""
    name = pod.metadata.name
    if pod.status.phase == "Failed":
        return f"{name} has failed"
    for container in () if pod.is_ready else pod.status.all_containers:
        waiting, ended = container.state.waiting, container.state.terminated
        if waiting and waiting.reason in _CANNOT_START:
            return f"the container {container.name} of {name} is in {waiting.reason}"
        if ended and ended.exit_code:
            return f"the container {container.name} of {name} exited with {ended.exit_code}"
    return None


def _has_no_room(pod: Pod) -> bool:
    scheduled = pod.condition("PodScheduled")
    return pod.is_waiting and scheduled is not None and scheduled.status == "False"


def _reasons_against_surge(index: ObjectIndex, workload: Workload | None) -> Iterator[str]:
    if workload is None or workload.kind != "Deployment":
        yield "it is not a Deployment"
        return
    if workload.spec.strategy.type == "Recreate":
        yield "its strategy is Recreate, which says that two replicas must not run together"
    for kind in ("HorizontalPodAutoscaler", "ScaledObject"):
        yield from (
            f"the {kind} {autoscaler.metadata.name} sets its count"
            for autoscaler in index.tables[kind].with_field("target", workload.subject)
        )
        if unread := index.unread(kind):
            yield f"an autoscaler may set its count, and {unread.needs} were not read ({unread.command})"
    for mount in filter(None, (volume.persistent_volume_claim for volume in workload.template.spec.volumes)):
        claim = index.claims.get(mount.claim_name, workload.metadata.namespace)
        if claim is None:
            yield f"its claim {mount.claim_name} was not found, and may allow only one writer"
        elif "ReadWriteMany" not in claim.spec.access_modes and claim.spec.access_modes != ("ReadOnlyMany",):
            yield f"its claim {mount.claim_name} allows only one writer"
    disks = PodInfo(Pod(workload.metadata, workload.template.spec)).inline_disks()
    yield from (f"the {disk.name} allows only one writer" for disk in disks if disk.writes)


def _by_required_label(budget: PodDisruptionBudget) -> Iterator[tuple[str, tuple[str, str] | None]]:
    """Under one label that it demands, so that a pod meets only the few budgets that may select it."""
    if budget.selector:
        yield budget.metadata.namespace, next(iter(budget.selector.match_labels.items()), None)


def _by_label(pod: Pod) -> Iterator[tuple[str, tuple[str, str] | None]]:
    return ((pod.metadata.namespace, label) for label in (None, *pod.metadata.labels.items()))
