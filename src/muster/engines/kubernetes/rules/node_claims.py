"""Karpenter's NodeClaims that get no instance, no node, or no node that is fit for pods.

A NodeClaim is launched, registered and initialized, in that order, and has a condition for each step. Karpenter deletes
one that has not launched in 5 minutes or registered in 15, and tries another (pkg/controllers/nodeclaim/lifecycle/
liveness.go). Those faults must therefore be reported sooner than a Machine's, or they would never be seen. It waits
for ever for one to initialize.
"""

from collections.abc import Iterator
from datetime import timedelta

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.objects.metadata import Condition, find_condition
from muster.engines.kubernetes.objects.node import INSTANCE_TYPE
from muster.engines.kubernetes.objects.node_claim import NodeClaim
from muster.engines.kubernetes.rules.context import RuleContext
from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.secret_redaction import without_secrets
from muster.text.wording import format_duration, shell

ORDER = 25
_ABOUT = ["nodeclaim", "nodepool"]
_TIME_TO_RETRY = timedelta(minutes=2)
"""A launch that was throttled, or that raced a new instance profile, has been tried several times by then."""
_TIME_TO_LAUNCH = timedelta(minutes=5)
_TIME_TO_REGISTER = timedelta(minutes=15)
_UNTRIED = ("", "AwaitingReconciliation")
_ADVICE_TO_INITIALIZE = {
    "NodeNotReady": "Describe its node to see why it is not Ready: most often the network plugin has not started.",
    "NodeNotFound": "Its Node has been removed. Check whether the instance still runs, then delete the NodeClaim.",
    "StartupTaintsExist": "Repair the DaemonSet that removes that taint, or take it out of the pool's startupTaints.",
    "KnownEphemeralTaintsExist": "Repair the controller that removes that taint.",
    "ResourceNotRegistered": "Repair the device plugin for that resource, which must tolerate the node's taints.",
}


def _at_step(cluster: Cluster, step: str) -> Iterator[tuple[NodeClaim, Condition]]:
    """Those that have passed every step before this one, each with this step's condition."""
    for claim in cluster.node_claims:
        stated = {condition.type for condition in claim.status.conditions}
        is_excerpt = "Launched" not in stated and "Registered" in stated
        passed = {
            "Launched": claim.has("Launched") or bool(claim.provider_id) or is_excerpt,
            "Registered": claim.has("Registered"),
            "Initialized": claim.has("Initialized") or claim.has("Ready"),
        }
        is_next = next((name for name, has_passed in passed.items() if not has_passed), None) == step
        if is_next and not (claim.is_deleting or passed["Initialized"]):
            yield claim, find_condition(claim.status.conditions, step) or Condition(step, "Unknown")


def _since(cluster: Cluster, claim: NodeClaim, step: str) -> timedelta:
    passed = find_condition(claim.status.conditions, step, "True")
    return cluster.since((passed and passed.last_transition_time) or claim.metadata.creation_timestamp)


def _is_undated(cluster: Cluster, claim: NodeClaim) -> bool:
    """A claim that is pasted by itself does not say when that was. Its condition is then all there is to go by."""
    return cluster.now is None or claim.metadata.creation_timestamp is None


def _says(condition: Condition) -> str:
    parts = (f"{condition.type}={condition.status}", condition.reason, without_secrets(condition.message))
    return ": ".join(filter(None, parts))


def _fault(cluster: Cluster, claim: NodeClaim, step: Condition, summary: str, advice: str) -> Fault:
    pools = [pool for pool in cluster.node_pools if pool.metadata.name == claim.pool]
    reports = (
        f"Its NodePool has {_says(condition)}"
        for pool in pools
        for name in ("NodeClassReady", "NodeRegistrationHealthy")
        if (condition := find_condition(pool.status.conditions, name, "False"))
    )
    node = [f"node/{claim.node_name}"] if claim.node_name in cluster.node_named else []
    return Fault(
        claim.subject,
        summary,
        (_says(step), *reports),
        Remedy(advice, confirm=shell("kubectl", "describe", "nodeclaims.karpenter.sh", claim.name)),
        Certainty.SUSPECTED if _is_undated(cluster, claim) else Certainty.PROVEN,
        related=tuple(node),
        because=tuple((code, subject) for subject in node for code in ("node-down", "uninitialized-taint")),
        alike=f"{claim.pool} {step.reason}" if claim.pool else None,
    )


@rule("nodeclaim-not-launched", Severity.WARNING, about=_ABOUT)
def claim_without_instance(context: RuleContext) -> Iterator[Fault | Unknown]:
    """Karpenter has launched no instance for a NodeClaim.

    A failed launch is given two minutes to be tried again. A NodeClaim that is being deleted is not reported.
    """
    cluster = context.cluster
    if cluster.missing_kinds.get("NodeClaim") and cluster.node_pools:
        yield cluster.unread("NodeClaim")
    for claim, step in _at_step(cluster, "Launched"):
        age, has_failed = cluster.since(claim.metadata.creation_timestamp), step.reason not in _UNTRIED
        is_undated = _is_undated(cluster, claim)
        if age < (_TIME_TO_RETRY if has_failed else _TIME_TO_LAUNCH) and not (is_undated and has_failed):
            continue
        advice = (
            "Fix the error that the provider reports: most often permissions, quota or the node class."
            if has_failed
            else "Karpenter has not tried to launch it. Check that Karpenter is running, and read its log."
        )
        created = "" if is_undated else f" was created {format_duration(age)} ago, and"
        yield _fault(cluster, claim, step, f"It{created} has no instance.", advice)


@rule("nodeclaim-not-registered", Severity.WARNING, about=_ABOUT)
def claim_without_node(context: RuleContext) -> Iterator[Fault]:
    """A NodeClaim has an instance, but no node has registered from it.

    It is given as long as any new node, and a bare-metal instance as long as Karpenter gives it.
    """
    cluster, usual = context.cluster, context.thresholds.node_joining
    for claim, step in _at_step(cluster, "Registered"):
        waited, is_metal = _since(cluster, claim, "Launched"), "metal" in claim.metadata.labels.get(INSTANCE_TYPE, "")
        is_undated = _is_undated(cluster, claim)
        if waited < (max(usual, _TIME_TO_REGISTER) if is_metal else usual) and not (is_undated and step.message):
            continue
        launched = "Its instance was launched" + ("" if is_undated else f" {format_duration(waited)} ago")
        if node := next((node for node in cluster.nodes if node.spec.provider_id == claim.provider_id != ""), None):
            summary = f"{launched} and has joined as {node.name}, but Karpenter has not registered that."
            advice = "Correct what its condition names. If that is nothing, check that Karpenter is running."
        else:
            summary = f"{launched}, and no node has joined from it."
            advice = "Read the instance's console log, and check its role's access and its route to the API server."
        yield _fault(cluster, claim, step, summary, advice)


@rule("nodeclaim-not-initialized", Severity.WARNING, about=[*_ABOUT, "node"])
def claim_with_unfit_node(context: RuleContext) -> Iterator[Fault]:
    """A NodeClaim's node has registered, but is not Ready, keeps a startup taint, or lacks a requested resource.

    A node that registered in the last quarter of an hour is not reported.
    """
    cluster = context.cluster
    for claim, step in _at_step(cluster, "Initialized"):
        waited, is_undated = _since(cluster, claim, "Registered"), _is_undated(cluster, claim)
        if waited >= context.thresholds.machine_provisioning or (is_undated and step.message):
            advice = _ADVICE_TO_INITIALIZE.get(step.reason, "Describe its node, and check that Karpenter is running.")
            when = "" if is_undated else f" {format_duration(waited)} ago"
            summary = f"Its node registered{when}, and is not initialized."
            yield _fault(cluster, claim, step, summary, advice)
