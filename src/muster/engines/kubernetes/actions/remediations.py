"""What `muster fix` does about each finding."""

from datetime import datetime

from muster.engines.kubernetes.actions.machine_state import machine_state, release_of
from muster.engines.kubernetes.actions.node_state import remediation_of
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity, ref_of
from muster.engines.kubernetes.controllers.csr_approval import CsrVerdict, review_csr
from muster.engines.kubernetes.controllers.machine_controller import ASSUMED_RELEASE, skips_missing_node
from muster.engines.kubernetes.controllers.node_pools import is_control_plane
from muster.engines.kubernetes.objects.csr import CSR, parse_x509_request
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.node import Node
from muster.model.finding import Finding
from muster.model.observation import (
    ManualRemediation,
    PurgeRemediation,
    ReleaseRemediation,
    Remediation,
    StepRemediation,
)
from muster.model.step import ApproveCsr, SkipMachineDrain
from muster.text.wording import listed, shell

_APPROVABLE = ("csr-awaiting-approval", "csr-flood")
"""Valid requests that wait because of a flood are reported under it."""


def remediation_for(index: ObjectIndex, now: datetime, finding: Finding, subject: str) -> Remediation:
    # Its chain shows one node's pods, which need not be those of the node that was named.
    if "mass-unreachable" in finding.codes:
        return _manual(finding)
    if "remediation-in-progress" in finding.codes or _is_remediated(index, finding.subject):
        return ManualRemediation(f"{finding.subject} is being remediated. {finding.summary}", _advice(finding))
    if finding.code == "superseded-node" and (node := index.nodes.at(finding.subject)):
        return PurgeRemediation(ref_of(node), _successor(index, node))
    if finding.code == "machine-node-gone" and (machine := index.machines.at(finding.subject)):
        return _skip_drain(index, now, machine, finding)
    if not subject.startswith("csr/") and (node := _node_with_stuck_pods(index, finding)):
        return ReleaseRemediation(ref_of(node)) if index.heeds_out_of_service else _delete_dead_node(node, finding)
    # Similar requests share one finding, and only the one that was named is approved.
    request = subject if subject.startswith("csr/") else finding.subject
    if finding.code in _APPROVABLE and (csr := index.csrs.at(request)) and csr.is_pending:
        return _approve(index, now, csr, finding)
    return _manual(finding)


def _delete_dead_node(node: Node, finding: Finding) -> Remediation:
    """The pod garbage collector of every release ends the pods of a Node that is gone."""
    why = f"Only deleting {node.subject} would end its pods on this release"
    if is_control_plane(node):
        return _manual(finding, f"{why}, and it is in the control plane.")
    if finalizers := node.metadata.finalizers:
        return _manual(finding, f"{why}, and the owner of {listed(finalizers)} may then destroy its machine.")
    return PurgeRemediation(ref_of(node), None)


def _is_remediated(index: ObjectIndex, subject: str) -> bool:
    node = index.nodes.at(subject)
    return bool(node and remediation_of(index, node))


def _successor(index: ObjectIndex, old: Node) -> str | None:
    """Clones share a systemUUID, so only a provider ID shows that the machine is the same."""
    instance = old.spec.provider_id
    live = [node for node in index.nodes_on(instance) if node.is_ready and node is not old]
    is_conclusive = len(live) == 1 and old.has_usable_provider_id
    return f"Its machine, {instance}, is {live[0].name} now." if is_conclusive else None


def _skip_drain(index: ObjectIndex, now: datetime, machine: Machine, finding: Finding) -> Remediation:
    state = machine_state(index, machine, now)
    if state.skips_drain:
        return _manual(finding)
    if state.cannot_skip_drain:
        return _manual(finding, f"The drain of {machine.subject} cannot be skipped: {state.cannot_skip_drain}.")
    if machine.spec.lifecycle_hooks.pre_terminate:
        return _manual(finding, f"A hook would still hold {machine.subject} if its drain were skipped.")
    summary = f"Skip the drain of {machine.subject}. Its controller will then destroy {state.instance}."
    if skips_missing_node(release_of(index), machine) is None:
        summary += f" This assumes {ASSUMED_RELEASE}. On a later release it changes nothing: check the controller."
    return StepRemediation(SkipMachineDrain(state.ref), summary)


def _node_with_stuck_pods(index: ObjectIndex, finding: Finding) -> Node | None:
    faults = ((finding.code, finding.subject), *((link.code, link.subject) for link in finding.chain))
    pods = (index.pods.at(subject) for code, subject in faults if code == "terminating-on-dead-node")
    return next((index.nodes.get(pod.spec.node_name) for pod in pods if pod), None)


def _approve(index: ObjectIndex, now: datetime, csr: CSR, finding: Finding) -> Remediation:
    review = review_csr(csr, parse_x509_request(csr), index.cluster(now))
    if review.verdict is not CsrVerdict.APPROVABLE:
        return _manual(finding, f"{csr.subject} must not be approved: {review.reason}.")
    return StepRemediation(ApproveCsr(csr.subject, identity(csr.metadata)), f"Approve {csr.subject}: {review.reason}.")


def _manual(finding: Finding, why: str | None = None) -> ManualRemediation:
    retire = f"If the machine is not coming back: {shell('muster', 'retire', finding.subject)}"
    steps = _advice(finding, retire) if finding.code == "node-down" else _advice(finding)
    return ManualRemediation(why or f"{finding.subject} needs a person. {finding.summary}", steps)


def _advice(finding: Finding, *more: str) -> tuple[str, ...]:
    remedy = finding.remedy
    return (remedy.summary, *more, *([f"Confirm with: {remedy.confirm}"] if remedy.confirm else ()))
