"""Changes that might fix a bad drain: more nodes, or edits to nodes, workloads and budgets.

`DrainProblems` finds the pods, budgets and workloads that the forecast mentions, and each kind of problem suggests its
edits. They are only guesses, and another forecast checks each of them.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from muster.engines.common.node_bitset import first, members, node_set
from muster.engines.kubernetes.admission.answers import PodChanges
from muster.engines.kubernetes.admission.quotas import QuotaUse
from muster.engines.kubernetes.admission.references import Reference
from muster.engines.kubernetes.admission.webhooks import Webhooks
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_liveness import retainted
from muster.engines.kubernetes.controllers.operators import is_kept_by_operator
from muster.engines.kubernetes.controllers.replacement_pods import new_replicas, replacement_pod
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.forecast.cluster_edits import (
    as_ready,
    with_kubelets_restored,
    with_out_of_service_taints,
    with_pod_spec,
    with_pods,
    with_quota,
    with_webhook_ignored,
    with_workloads,
)
from muster.engines.kubernetes.objects.admission_policy import ServiceAccount
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.label_selector import Requirement
from muster.engines.kubernetes.objects.metadata import Meta
from muster.engines.kubernetes.objects.node import INSTANCE_TYPE, OUT_OF_SERVICE, ZONE, Node
from muster.engines.kubernetes.objects.pod import Pod, PodStatus
from muster.engines.kubernetes.objects.quantity import format_thousandths
from muster.engines.kubernetes.objects.workload import BudgetSpec, BudgetStatus, PodDisruptionBudget, Workload
from muster.engines.kubernetes.scheduler.feasibility import feasible, objections, place
from muster.engines.kubernetes.scheduler.fixes import (
    ChangeSize,
    PlacementChange,
    fleet_after,
    likely_plans,
    replica_after,
)
from muster.engines.kubernetes.scheduler.fleet import CORDON, Fleet
from muster.engines.kubernetes.scheduler.node_filters import (
    NODE_DOWN_TAINT_KEYS,
    is_condition_taint,
    selectors,
    taints,
    tolerates,
)
from muster.engines.kubernetes.scheduler.objections import rejected_nodes
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.engines.kubernetes.version_differences import Quirk
from muster.model.forecast import WEBHOOK_DEADLOCK, Forecast
from muster.text.wording import listed

_MOST_WORKLOADS = 4
_MOST_OF_A_KIND = 4
_MAX_CANDIDATES = 3


class ClusterEdit(NamedTuple):
    summary: str
    size: ChangeSize
    apply: Callable[[], Cluster]
    """Few edits are ever tried, and a large cluster is slow to copy."""


def covers(budget: PodDisruptionBudget, pod: Pod) -> bool:
    selector = budget.selector
    same_namespace = budget.metadata.namespace == pod.metadata.namespace
    return same_namespace and selector is not None and selector.matches(pod.metadata.labels)


class DrainProblems:
    def __init__(self, fleet: Fleet, owners: Owners, forecast: Forecast) -> None:
        self.fleet, self.cluster, self.owners, self.forecast = fleet, fleet.cluster, owners, forecast
        self.drained = node_set(fleet.labels.number[name] for name in forecast.nodes)
        self.leaving = [replica.pod for name in forecast.nodes for replica in fleet.on(fleet.labels.number[name])]

    def subjects(self, *codes: str) -> set[str]:
        stuck = {fault.subject for fault in self.forecast.stuck if fault.code in codes}
        return stuck | {warning.subject for warning in self.forecast.warnings if warning.code in codes}

    def pods(self, *codes: str) -> list[Pod]:
        """The pods on the drained nodes that have one of these faults, themselves or through an owner or their node."""
        subjects = self.subjects(*codes)
        return [
            pod
            for pod in (self.leaving if subjects else ())
            if not subjects.isdisjoint((*self.owners.owner_chain(pod), f"node/{pod.spec.node_name}"))
        ]

    def budgets(self, *codes: str) -> Iterator[PodDisruptionBudget]:
        subjects, pods = self.subjects(*codes), self.pods(*codes)
        for budget in self.cluster.budgets if subjects else ():
            if budget.subject in subjects or any(covers(budget, pod) for pod in pods):
                yield budget

    def covered(self, budget: PodDisruptionBudget) -> list[Pod]:
        pods = self.owners.in_namespace.get(budget.metadata.namespace, ())
        return [pod for pod in pods if covers(budget, pod) and not pod.is_finished]

    @cached_property
    def unschedulable(self) -> Mapping[str, Sequence[Pod]]:
        """For a few of the workloads that will be short of a node, the pods that need one."""
        subjects = [shortfall.subject for shortfall in self.forecast.unplaced]
        for budget in islice(self.budgets("pdb-replacement-unplaceable"), _MOST_WORKLOADS):
            subjects += (self.owners.owner_chain(pod)[-1] for pod in self.covered(budget))
        drained = set(self.forecast.nodes)
        unschedulable = {}
        for subject in islice(dict.fromkeys(subjects), _MOST_WORKLOADS):
            pods = [pod for pod in self.owners.pods_of(subject) if not pod.is_finished]
            # A workload with no pod on the drained nodes is a victim of preemption.
            if waiting := [pod for pod in pods if pod.is_waiting or pod.spec.node_name in drained] or pods[:1]:
                unschedulable[subject] = waiting
        return unschedulable


def scale_up_candidates(problems: DrainProblems) -> list[str]:
    """The nodes that are worth copying. Nothing, unless some replica is short of a node."""
    distinct: dict[Hashable, str] = {}
    for node in _suitable(problems):
        distinct.setdefault(_shape(node), node.name)
        if len(distinct) == _MAX_CANDIDATES:
            break
    return list(distinct.values())


def _suitable(problems: DrainProblems) -> Iterator[Node]:
    """The nodes that the unschedulable pods leave, and then any whose labels and lasting taints suit one of them."""
    fleet = problems.fleet
    pods = [pods[0] for pods in problems.unschedulable.values()]
    yield from filter(None, (fleet.cluster.node_named.get(pod.spec.node_name) for pod in pods))
    healthy = fleet.untainted(fleet.everywhere, [taint for taint in fleet.taints if is_condition_taint(taint)])
    healthy.cordoned = 0
    for pod in pods:
        replica = PodInfo(pod).with_spec(node_name="")
        barred = rejected_nodes((*selectors(healthy, replica), *taints(healthy, replica)))
        yield from (fleet.cluster.nodes[node] for node in members(fleet.everywhere & ~barred))


def _shape(node: Node) -> Hashable:
    """Machines of one type differ a little in memory, so it is left out."""
    labels = node.metadata.labels
    return (
        labels.get(ZONE),
        labels.get(INSTANCE_TYPE),
        node.status.allocatable.get("cpu"),
        frozenset(str(taint) for taint in node.spec.taints if not is_condition_taint(taint)),
    )


def suggest_changes(problems: DrainProblems) -> Iterator[tuple[str, Cluster]]:
    """Smallest first: each in words, and the cluster with it."""
    kinds = (
        _for_dead_nodes,
        _for_refused_pods,
        _for_returning_pods,
        _for_unschedulable_pods,
        _for_budgets,
        _for_finalizers,
        _for_webhooks,
    )
    edits = {edit.summary: edit for kind in kinds for edit in kind(problems)}
    for edit in sorted(edits.values(), key=lambda edit: edit.size):
        yield edit.summary, edit.apply()


def _for_dead_nodes(problems: DrainProblems) -> Iterator[ClusterEdit]:
    if dead := sorted({pod.spec.node_name for pod in problems.pods("terminating-on-dead-node")}):
        restored = partial(with_kubelets_restored, problems.cluster, dead)
        yield ClusterEdit(f"bring back the kubelet of {listed(dead)}", ChangeSize.CORRECTION, restored)
        if Quirk.IGNORES_OUT_OF_SERVICE in problems.cluster.quirks:
            return
        summary = f"power off {listed(dead)}, and only then taint {'it' if len(dead) == 1 else 'them'} {OUT_OF_SERVICE}"
        yield ClusterEdit(summary, ChangeSize.CONCESSION, partial(with_out_of_service_taints, problems.cluster, dead))


def _for_finalizers(problems: DrainProblems) -> Iterator[ClusterEdit]:
    def released(pod: Pod) -> Pod | None:
        metadata = structs.replace(pod.metadata, finalizers=())
        return None if pod.is_terminating else structs.replace(pod, metadata=metadata)

    if pods := [pod for pod in problems.pods("pod-finalizer-stuck") if pod.metadata.finalizers]:
        finalizers = listed(sorted({name for pod in pods for name in pod.metadata.finalizers}))
        summary = f"have {finalizers} removed from the finalizers of {listed([pod.subject for pod in pods])}"
        yield ClusterEdit(summary, ChangeSize.CONCESSION, partial(with_pods, problems.cluster, pods, released))


def _for_webhooks(problems: DrainProblems) -> Iterator[ClusterEdit]:
    for pod in problems.pods(WEBHOOK_DEADLOCK)[:_MOST_OF_A_KIND]:
        yield from _one_more_like(problems, pod)
    webhooks = problems.fleet.index(Webhooks)
    emptied = [hook for hook in webhooks.failing_closed if hook.is_down_without(problems.leaving)]
    for hook in emptied[:_MOST_OF_A_KIND]:
        summary = f"set failurePolicy: Ignore on {hook.webhook.name} in {hook.subject}"
        yield ClusterEdit(summary, ChangeSize.CONCESSION, partial(with_webhook_ignored, problems.cluster, hook.webhook))


def _for_returning_pods(problems: DrainProblems) -> Iterator[ClusterEdit]:
    def without_toleration(replica: PodInfo) -> PodInfo:
        kept = (toleration for toleration in replica.spec.tolerations if not toleration.tolerates(CORDON))
        return replica.with_spec(tolerations=tuple(kept))

    returning = {problems.owners.owner_chain(pod)[-1]: pod for pod in problems.pods("evicted-pod-returns")}
    for subject, pod in islice(returning.items(), _MOST_OF_A_KIND):
        edited = partial(with_pod_spec, problems.cluster, problems.owners, subject)
        workload = problems.owners.workloads.get(subject)
        if workload and workload.template.spec.node_name:
            unpinned = partial(edited, lambda replica: replica.with_spec(node_name=""))
            yield ClusterEdit(f"in {subject}, remove nodeName", ChangeSize.ADJUSTMENT, unpinned)
        elif tolerates(PodInfo(pod), CORDON):
            summary = f"in {subject}, drop the toleration that covers {CORDON.key}"
            yield ClusterEdit(summary, ChangeSize.CORRECTION, partial(edited, without_toleration))


def _for_refused_pods(problems: DrainProblems) -> Iterator[ClusterEdit]:
    fleet, cluster, owners = problems.fleet, problems.cluster, problems.owners
    short = {pod.metadata.namespace for pods in problems.unschedulable.values() for pod in pods}
    replaced = [
        (pod, replacement_pod(fleet, pod, owners.workloads.get(owner)))
        for pod in problems.leaving
        if pod.metadata.namespace in short and (owner := owner_of(pod)) and not owner.startswith("daemonset/")
    ]
    for refused in (refused for _, new in replaced for refused in new.refusals):
        if isinstance(missing := refused.about, Reference) and missing.kind == "ServiceAccount":
            account = ServiceAccount(Meta(name=missing.name, namespace=missing.namespace))
            created = partial(replace, cluster, service_accounts=(*cluster.service_accounts, account))
            summary = f"create the ServiceAccount {missing.name} in {missing.namespace}"
            yield ClusterEdit(summary, ChangeSize.CORRECTION, created)
    needs = dict.fromkeys(needed for _, new in replaced for needed in new.dependencies)
    for use in (needed for needed in needs if isinstance(needed, QuotaUse)):
        if raised := use.needed_for([(old, new.pod) for old, new in replaced]):
            amounts = listed([f"{name}: {format_thousandths(name, milli)}" for name, milli in raised.items()])
            where = f" in {namespace}" if (namespace := use.quota.metadata.namespace) else ""
            summary = f"raise the {use.title}{where} to {amounts}"
            yield ClusterEdit(summary, ChangeSize.ADJUSTMENT, partial(with_quota, cluster, use.source, raised))


def _for_unschedulable_pods(problems: DrainProblems) -> Iterator[ClusterEdit]:
    for subject, pods in problems.unschedulable.items():
        fleet, replica = _first_refused(problems, pods)
        elsewhere = [objection.within(~problems.drained) for objection in objections(fleet, replica)]
        for words, plan in likely_plans(fleet, replica, elsewhere)[:_MOST_OF_A_KIND]:
            is_own = any(change.to_replica(replica) is not replica for change in plan)
            summary = f"in {subject}, {words}" if is_own else words
            yield ClusterEdit(
                summary, max(change.size for change in plan), partial(_with_plan, problems, subject, plan)
            )


def _first_refused(problems: DrainProblems, pods: Sequence[Pod]) -> tuple[Fleet, PodInfo]:
    """A rough simulation of one workload's part in the drain, which is enough to suggest changes."""
    fleet = problems.fleet.without(pods)
    fleet.cordon(problems.drained)
    replicas = [PodInfo(pod).with_spec(node_name="") for pod in pods]
    for replica in replicas[:-1]:
        if not (nodes := feasible(fleet, replica)):
            return fleet, replica
        place(fleet, replica, first(nodes))
    return fleet, replicas[-1]


def _with_plan(problems: DrainProblems, subject: str, plan: Sequence[PlacementChange]) -> Cluster:
    """The plan edits the workload's pods, and clears from the nodes whatever taints it clears from the fleet."""
    cluster = with_pod_spec(problems.cluster, problems.owners, subject, partial(replica_after, plan))
    before, after = problems.fleet, fleet_after(plan, problems.fleet)
    cleared = [(taint.key, nodes & ~after.taints[taint]) for taint, nodes in before.taints.items()]
    nodes, down = list(cluster.nodes), set()
    for key, numbers in (*cleared, (CORDON.key, before.cordoned & ~after.cordoned)):
        for number in members(numbers):
            nodes[number] = retainted(nodes[number], [key])
            if key in NODE_DOWN_TAINT_KEYS:
                down.add(nodes[number].name)
    cluster = replace(cluster, nodes=tuple(nodes))
    return with_kubelets_restored(cluster, down) if down else cluster


def _for_budgets(problems: DrainProblems) -> Iterator[ClusterEdit]:
    for code, changes in (
        ("pdb-overlap", (_narrowed,)),
        ("pdb-unhealthy-pods", (_for_unready_pods, _relaxed)),
        ("pdb-never-allows", (_relaxed, _scaled)),
        ("pdb-cannot-compute", (_with_min_available,)),
        ("pdb-replacement-unplaceable", (_relaxed,)),
    ):
        for budget in islice(problems.budgets(code), _MOST_OF_A_KIND):
            for change in _allowed(changes, budget):
                yield from change(problems, budget)


_BudgetChange = Callable[[DrainProblems, PodDisruptionBudget], Iterator[ClusterEdit]]


def _allowed(changes: Sequence[_BudgetChange], budget: PodDisruptionBudget) -> Sequence[_BudgetChange]:
    """An operator's own budget is neither changed nor deleted. Only its pods can be repaired."""
    if is_kept_by_operator(budget):
        return [_with_ready_pods] if _for_unready_pods in changes else []
    return (*changes, _deleted)


def _setting(
    problems: DrainProblems, old: PodDisruptionBudget, summary: str, size: ChangeSize, spec: BudgetSpec
) -> ClusterEdit:
    """The controller writes a new status for a budget that has changed."""
    new = structs.replace(old, spec=spec, status=BudgetStatus())
    budgets = (new if budget is old else budget for budget in problems.cluster.budgets)
    return ClusterEdit(summary, size, lambda: replace(problems.cluster, budgets=tuple(budgets)))


def _deleted(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    others = (other for other in problems.cluster.budgets if other is not budget)
    summary = f"delete {budget.subject}"
    yield ClusterEdit(summary, ChangeSize.CONCESSION, lambda: replace(problems.cluster, budgets=tuple(others)))


def _is_ready(pod: Pod) -> bool:
    return pod.is_ready and not pod.is_terminating


def _relaxed(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    """By enough for one pod at a time, or else for all that must leave."""
    pods = problems.covered(budget)
    down = sum(not _is_ready(pod) for pod in pods if not pod.is_terminating)
    leaving = sum(_is_ready(pod) and pod.spec.node_name in problems.forecast.nodes for pod in pods)
    for most in sorted({down + 1, down + max(1, leaving)} - {budget.spec.max_unavailable}, key=int):
        instead = "" if budget.spec.min_available is None else ", in place of minAvailable"
        summary = f"set maxUnavailable: {most} on {budget.subject}{instead}"
        spec = structs.replace(budget.spec, min_available=None, max_unavailable=most)
        yield _setting(problems, budget, summary, ChangeSize.ADJUSTMENT if most == 1 else ChangeSize.CONCESSION, spec)


def _with_min_available(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    """A whole number for minAvailable is the one form that needs no owner's scale."""
    least = max(0, sum(map(_is_ready, problems.covered(budget))) - 1)
    spec = structs.replace(budget.spec, min_available=least, max_unavailable=None)
    instead = "" if budget.spec.max_unavailable is None else ", in place of maxUnavailable"
    summary = f"set minAvailable: {least} on {budget.subject}{instead}"
    yield _setting(problems, budget, summary, ChangeSize.ADJUSTMENT, spec)


def _with_ready_pods(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    if unready := [
        pod for pod in problems.covered(budget) if pod.spec.node_name and not (_is_ready(pod) or pod.is_terminating)
    ]:
        summary = f"get {listed([pod.subject for pod in unready])} Ready"
        yield ClusterEdit(summary, ChangeSize.CORRECTION, lambda: with_pods(problems.cluster, unready, as_ready))


def _for_unready_pods(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    yield from _with_ready_pods(problems, budget)
    summary = f"set unhealthyPodEvictionPolicy: AlwaysAllow on {budget.subject}"
    spec = structs.replace(budget.spec, unhealthy_pod_eviction_policy="AlwaysAllow")
    yield _setting(problems, budget, summary, ChangeSize.CORRECTION, spec)


def _narrowed(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    """Excludes the pods that an overlapping budget selects by a label which this one does not use."""
    selector, pods = budget.spec.selector, problems.covered(budget)
    for other in problems.cluster.budgets:
        if selector and other.spec.selector and other is not budget and any(covers(other, pod) for pod in pods):
            for key, value in sorted(other.spec.selector.match_labels.items() - selector.match_labels.items())[:1]:
                requirement = Requirement(key, "NotIn", (value,))
                narrower = structs.replace(selector, match_expressions=(*selector.match_expressions, requirement))
                summary = f"narrow {budget.subject} to pods with {requirement}"
                spec = structs.replace(budget.spec, selector=narrower)
                yield _setting(problems, budget, summary, ChangeSize.CORRECTION, spec)


def _scaled(problems: DrainProblems, budget: PodDisruptionBudget) -> Iterator[ClusterEdit]:
    pods = [pod for pod in problems.covered(budget) if not pod.is_terminating]
    if pods and budget.spec.min_available is not None:
        yield from _one_more_like(problems, pods[0])


def _one_more_like(problems: DrainProblems, pod: Pod) -> Iterator[ClusterEdit]:
    chain = problems.owners.owner_chain(pod)[1:]
    owners = [problems.owners.workloads[subject] for subject in chain if subject in problems.owners.workloads]
    if owners and owners[-1].kind not in ("DaemonSet", "Job", "CronJob"):
        summary = f"scale {owners[-1].subject} to {owners[-1].spec.replicas + 1} replicas"
        yield ClusterEdit(summary, ChangeSize.ADJUSTMENT, lambda: _with_one_more(problems, owners, pod))


def _with_one_more(problems: DrainProblems, owners: Sequence[Workload], sibling: Pod) -> Cluster:
    def larger(workload: Workload) -> Workload:
        return structs.replace(workload, spec=structs.replace(workload.spec, replicas=workload.spec.replicas + 1))

    new = next(new_replicas(problems.fleet, owners[0], problems.owners.pods_of(owners[0].subject)))
    metadata = structs.replace(new.pod.metadata, owner_references=sibling.metadata.owner_references)
    cluster = with_workloads(problems.cluster, [owner.subject for owner in owners], larger)
    if new.submitted_after(PodChanges()).refusals:
        return cluster
    pod = Pod(metadata, new.spec, PodStatus("Pending"))
    return replace(cluster, pods=(*cluster.pods, pod), claims=(*new.new_claims.values(), *cluster.claims))
