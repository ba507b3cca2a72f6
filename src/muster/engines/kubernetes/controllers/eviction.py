"""Which pods a drain or a `NoExecute` taint evicts, whether each may be evicted now, and whether it will terminate."""

from collections.abc import Container, Iterable, Mapping, Sequence

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.disruption_budgets import BudgetState
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.objects.node import OUT_OF_SERVICE, Node, Taint
from muster.engines.kubernetes.objects.pod import Pod, PodSpec
from muster.engines.kubernetes.objects.workload import is_built_in
from muster.engines.kubernetes.version_differences import Quirk
from muster.model.finding import FaultSummary
from muster.text.wording import counted, listed

REPLACEMENT_UNPLACEABLE = "pdb-replacement-unplaceable"
UNHEALTHY_PODS = "pdb-unhealthy-pods"
VETOED = "eviction-vetoed"

_MIRROR = "kubernetes.io/config.mirror"
_CLEARED_BY_KUBERNETES = ("batch.kubernetes.io/job-tracking", "foregroundDeletion", "orphan")


def is_mirror(pod: Pod) -> bool:
    """Some captures drop annotations, and only a mirror pod is controlled by its Node."""
    owner = pod.metadata.controller
    return _MIRROR in pod.metadata.annotations or (owner is not None and owner.kind == "Node" and not owner.group)


def is_skipped_by_drain(pod: Pod, cluster: Cluster, workloads: Container[str]) -> bool:
    """kubectl leaves mirror pods, and the unfinished pods of a DaemonSet that still exists.

    Another group's DaemonSet, such as OpenKruise's, puts an evicted pod straight back, which comes to the same.
    """
    owner = pod.metadata.controller
    if owner is None or owner.kind != "DaemonSet" or pod.is_finished:
        return is_mirror(pod)
    exists = owner.subject_in(pod.metadata.namespace) in workloads or not cluster.is_complete("DaemonSet")
    return exists or not is_built_in(owner)


def is_subject_to_budgets(pod: Pod) -> bool:
    return pod.status.phase not in ("Pending", "Succeeded", "Failed") and pod.metadata.deletion_timestamp is None


def may_evict(budgets: Sequence[BudgetState], spent: Mapping[BudgetState, int], *, is_ready: bool) -> bool:
    """For a pod subject to budgets. `spent` is how many healthy pods each has lost since it was read."""
    if len(budgets) != 1:
        return not budgets
    return budgets[0].allows_eviction(is_ready=is_ready, spent=spent.get(budgets[0], 0))


def eviction_refusal(pod: Pod, budgets: Sequence[BudgetState], spent: Mapping[BudgetState, int]) -> FaultSummary:
    """Why the eviction of a pod is refused, given that it is."""
    state, *others = budgets
    if others:
        names = listed([budget.budget.metadata.name for budget in budgets])
        summary = f"Budgets {names} select it, and eviction fails with more than one."
        return FaultSummary("pdb-overlap", pod.subject, summary)

    def fault(code: str, words: str) -> FaultSummary:
        return FaultSummary(code, pod.subject, f"Its budget {state.budget.metadata.name} {words}.")

    if state.flaw:
        return fault("pdb-cannot-compute", f"allows nothing: it {state.flaw}")
    needs = f"needs {counted(state.desired, 'healthy pod')}"
    if state.desired >= max(state.expected, state.healthy):
        return fault("pdb-never-allows", f"{needs} of {state.expected}, so it never allows an eviction")
    if spent.get(state, 0) > 0:
        return fault(REPLACEMENT_UNPLACEABLE, f"{needs}, and the pods evicted before it get no ready replacement")
    if (unhealthy := state.unhealthy_pods) and all(other.is_waiting for other in unhealthy):
        return fault(
            REPLACEMENT_UNPLACEABLE, f"{needs} and has {state.healthy}, with {len(unhealthy)} waiting for a node"
        )
    names = f"; not ready: {listed([other.metadata.name for other in unhealthy])}" if unhealthy else ""
    return fault(UNHEALTHY_PODS, f"has {counted(state.healthy, 'healthy pod')}, and none to spare{names}")


def why_stuck_terminating(pod: Pod, cluster: Cluster, kubelets: NodeLiveness) -> FaultSummary | None:
    """Why a pod will stay Terminating once it is evicted, if it will."""
    name = pod.spec.node_name
    if name in kubelets.dead and _needs_kubelet(pod, cluster):
        summary = f"Only its kubelet can end it, and that of {name} {kubelets.dead[name]}."
        return FaultSummary("terminating-on-dead-node", pod.subject, summary)
    if pod.metadata.finalizers and (
        held := [finalizer for finalizer in pod.metadata.finalizers if finalizer not in _CLEARED_BY_KUBERNETES]
    ):
        return FaultSummary("pod-finalizer-stuck", pod.subject, f"It stays until a controller removes {listed(held)}.")
    return None


def is_out_of_service(node: Node, cluster: Cluster) -> bool:
    """Whether it has the taint, on a release that heeds it."""
    has_taint = any(taint.key == OUT_OF_SERVICE.key for taint in node.spec.taints)
    return has_taint and Quirk.IGNORES_OUT_OF_SERVICE not in cluster.quirks


def _needs_kubelet(pod: Pod, cluster: Cluster) -> bool:
    """The control plane itself deletes the terminating pods of a node that is down and out of service."""
    node = cluster.node_named[pod.spec.node_name]
    is_fenced = not node.is_ready and is_out_of_service(node, cluster)
    return not (pod.is_finished or is_fenced or pod.spec.termination_grace_period_seconds == 0)


def seconds_tolerated(spec: PodSpec, taints: Iterable[Taint]) -> int | None:
    """None is for ever. For each taint the first toleration that matches counts, and of those the shortest."""
    evicting = (taint for taint in taints if taint.effect == "NoExecute")
    used = (next((rule for rule in spec.tolerations if rule.tolerates(taint)), None) for taint in evicting)
    limits = (toleration.toleration_seconds for toleration in used if toleration)
    return min((max(0, seconds) for seconds in limits if seconds is not None), default=None)
