"""Disruption budgets that block a drain, or would block the next one."""

from collections.abc import Iterator, Sequence

from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes.controllers.eviction import REPLACEMENT_UNPLACEABLE, UNHEALTHY_PODS
from muster.engines.kubernetes.controllers.operators import is_kept_by_operator
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.rules import drains, placement
from muster.engines.kubernetes.rules.budget_refusals import BudgetRefusal
from muster.engines.kubernetes.rules.context import RuleContext
from muster.model.finding import Certainty, Remedy, Severity
from muster.model.rule import Fault, rule
from muster.text.wording import counted, listed, shell

ORDER = 70
_UNHEALTHY_PODS_SHOWN = 3


@rule("pdb-never-allows", Severity.WARNING, about=["pdb", "pod", "node", "upgrade"])
def budget_needs_every_pod(context: RuleContext) -> Iterator[Fault]:
    """A disruption budget requires all of its pods to be available, so it never allows an eviction.

    With no drain in progress it is reported as `info`. So is a budget that its operator releases once the node is
    cordoned, unless something keeps it from that. A budget that selects no pod is not reported.
    """
    for refusal in _refusals(context, "pdb-never-allows"):
        state = refusal.state
        needs = counted(state.desired, "healthy pod")
        summary = f"It needs {needs} of {state.expected}, so it never allows an eviction"
        if refusal.is_intentional:
            advice = "Its operator releases it once the eviction is safe. Read that operator's status."
            yield _fault(context, refusal, "Its operator allows no eviction for now", advice)
        elif refusal.release or is_kept_by_operator(state.budget):
            summary += f". {refusal.release.refusal.rstrip('.')}" if refusal.release else ""
            yield _fault(
                context, refusal, summary, "Leave the budget as it is, and read its operator's status and log."
            )
        elif state.budget.spec.max_unavailable is None and isinstance(state.budget.spec.min_available, int):
            yield _fault(context, refusal, summary, "Add replicas, or have its owner lower minAvailable.")
        else:
            yield _fault(context, refusal, summary, "Have its owner relax it, such as to maxUnavailable: 1.")


@rule(UNHEALTHY_PODS, Severity.WARNING, about=["pdb", "pod", "node", "upgrade"])
def unready_pods_use_up_budget(context: RuleContext) -> Iterator[Fault]:
    """A disruption budget allows no evictions, because some of its pods, on any node, have long been unready.

    A replacement that is still starting is not reported, nor is an unready pod that the budget allows to be evicted.
    """
    for refusal in _refusals(context, UNHEALTHY_PODS):
        if not refusal.unhealthy_pods:
            advice = "Find out why its workload has fewer ready pods than it wants."
            summary = "It allows no evictions, because pods that it expects are missing"
            yield _fault(context, refusal, summary, advice, is_certain=False)
            continue
        names = listed([pod.metadata.name for pod in refusal.unhealthy_pods])
        advice = f"Get {names} Ready."
        if not (all(pod.is_ready for pod in refusal.pods) or is_kept_by_operator(refusal.state.budget)):
            advice += " Or set unhealthyPodEvictionPolicy: AlwaysAllow, which lets unready pods be evicted."
        summary = f"It allows no evictions because of {counted(len(refusal.unhealthy_pods), 'unready pod')}, {names}"
        yield _fault(context, refusal, summary, advice)


@rule(REPLACEMENT_UNPLACEABLE, Severity.WARNING, about=["pdb", "pod", "node", "upgrade"])
def unschedulable_pods_use_up_budget(context: RuleContext) -> Iterator[Fault]:
    """A disruption budget allows no evictions, because one of its pods fits on no node.

    A pending replacement without a budget blocks no drain: it only leaves its workload short.
    """
    for refusal in _refusals(context, REPLACEMENT_UNPLACEABLE):
        names = listed([pod.metadata.name for pod in refusal.unhealthy_pods])
        advice = f"Make room for {names}: add a node, or uncordon one."
        yield _fault(context, refusal, f"It allows no evictions while there is no node for {names}", advice)


@rule("pdb-overlap", Severity.WARNING, about=["pdb", "pod", "node", "upgrade"])
def budgets_share_a_pod(context: RuleContext) -> Iterator[Fault]:
    """Two or more disruption budgets select the same pod, so its eviction fails whatever they allow.

    Equal selectors in different namespaces do not overlap.
    """
    for refusal in _refusals(context, "pdb-overlap"):
        names = listed([state.budget.metadata.name for state in refusal.budgets])
        summary = f"The budgets {names} select the same pods, and eviction fails with more than one"
        yield _fault(context, refusal, summary, "Narrow or remove budgets until one is left for each pod.")


@rule("pdb-cannot-compute", Severity.WARNING, about=["pdb", "pod", "node", "upgrade"])
def budget_cannot_be_computed(context: RuleContext) -> Iterator[Fault]:
    """The status of a disruption budget cannot be computed, so it allows no evictions.

    A budget that failed once and allows disruptions again is not reported, nor is a manifest that has no status yet.
    """
    for refusal in _refusals(context, "pdb-cannot-compute"):
        budget = refusal.state.budget
        advice = "Give it a whole number as minAvailable, or narrow it to pods whose owners have a scale."
        if budget.status.observed_generation < budget.metadata.generation and not budget.has_failed:
            advice = "Restore the controller manager, which updates its status."
        yield _fault(context, refusal, f"It allows no evictions: it {refusal.state.flaw}", advice)


def _refusals(context: RuleContext, code: str) -> list[BudgetRefusal]:
    """Those that block a drain come first, so that the effects are chained to one of them."""
    found = [refusal for refusal in context.refusals if refusal.code == code]
    return sorted(found, key=lambda refusal: not any(name in context.drains for name in refusal.nodes))


def _fault(
    context: RuleContext, refusal: BudgetRefusal, summary: str, advice: str, *, is_certain: bool = True
) -> Fault:
    nodes = [name for name in refusal.nodes if name in context.drains]
    effect = f" It holds the drain of {listed(nodes)}." if nodes else ""
    pods = [pod for pod in refusal.pods if pod.spec.node_name in context.drains] or refusal.pods
    refused = listed([pod.metadata.name for pod in pods]) or "any of its pods, which were not read,"
    namespace = refusal.state.budget.metadata.namespace
    names = [state.budget.metadata.name for state in refusal.budgets]
    return Fault(
        refusal.subject,
        f"{summary}.{effect}",
        (*_budget_evidence(refusal), f"An eviction of {refused} is refused.", *_pod_evidence(refusal.unhealthy_pods)),
        Remedy(advice, confirm=shell("kubectl", "describe", "pdb", "-n", namespace, *names)),
        Certainty.PROVEN if is_certain else Certainty.SUSPECTED,
        severity=None if nodes and not refusal.is_intentional else Severity.INFO,
        related=(
            *(state.budget.subject for state in refusal.budgets[1:]),
            *(subject for name in nodes for subject in drains.subjects_waiting_for(context.drains[name])),
            *(pod.subject for pod in (*pods, *refusal.unhealthy_pods)),
        ),
        because=tuple(_causes(context, refusal)) if refusal.code in (UNHEALTHY_PODS, REPLACEMENT_UNPLACEABLE) else (),
    )


def _pod_evidence(unhealthy_pods: Sequence[Pod]) -> Iterator[str]:
    for pod in unhealthy_pods[:_UNHEALTHY_PODS_SHOWN]:
        statuses = pod.status.all_containers
        reason = next((f": {status.state.waiting.reason}" for status in statuses if status.state.waiting), "")
        if pod.spec.node_name and not pod.is_terminating:
            yield f"{pod.metadata.name}, on {pod.spec.node_name}, is not Ready{reason}."


def _budget_evidence(refusal: BudgetRefusal) -> Iterator[str]:
    for state in refusal.budgets:
        spec, name = state.budget.spec, state.budget.metadata.name
        limits = {"minAvailable": spec.min_available, "maxUnavailable": spec.max_unavailable}
        limit = next((f"{key}: {value}" for key, value in limits.items() if value is not None), "no limit")
        # A change to a pod refreshes only one of its budgets, so the counts of those that overlap mean little.
        is_counted = not state.flaw and len(refusal.budgets) == 1
        counts = f" It has {counted(state.healthy, 'healthy pod')}, and needs {state.desired}." if is_counted else ""
        yield f"{name} sets {limit}.{counts}"


def _causes(context: RuleContext, refusal: BudgetRefusal) -> Iterator[tuple[str, str]]:
    for pod in refusal.unhealthy_pods:
        if pod.spec.node_name:
            yield "pod-finalizer-stuck", pod.subject
            yield "claim-unbound", context.owners.owner_chain(pod)[-1]
            yield "node-down", f"node/{pod.spec.node_name}"
            yield from context.failing.causes(pod)
    for owner in dict.fromkeys(context.owners.owner_chain(pod)[-1] for pod in refusal.unhealthy_pods if pod.is_waiting):
        yield from ((rule.code, owner) for rule in declared_rules(placement.__name__))
    if not refusal.unhealthy_pods:
        owners = dict.fromkeys(owner for pod in refusal.pods for owner in context.owners.owner_chain(pod)[1:])
        yield from (("pods-never-created", owner) for owner in owners)
