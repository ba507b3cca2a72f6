"""Checks each step's preconditions, and returns the object to write.

A function raises if the step may not happen, and returns None if nothing needs to change. A live write is conditional
on the returned object's version.
"""

from datetime import datetime

from msgspec.structs import replace

from muster.engines.kubernetes.actions import machine_state
from muster.engines.kubernetes.actions.node_locks import (
    FIELD_MANAGER,
    UNREADABLE_LOCK,
    cordon_of,
    lock_of,
    with_cordon,
    with_lock,
)
from muster.engines.kubernetes.actions.node_state import agent_of, find_node, has_out_of_service_taint, remediation_of
from muster.engines.kubernetes.actions.object_index import ObjectIndex, identity
from muster.engines.kubernetes.controllers.csr_approval import CsrVerdict, identity_to_confirm, review_csr
from muster.engines.kubernetes.objects.csr import CSR, parse_x509_request
from muster.engines.kubernetes.objects.machine import SKIP_DRAIN, Machine
from muster.engines.kubernetes.objects.node import OUT_OF_SERVICE, Node
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import Workload
from muster.model import step as steps
from muster.model.errors import StepFailedError, StepRefusedError
from muster.model.observation import AgentLiveness, Cordoned
from muster.model.thresholds import Thresholds


def node_after_step(
    index: ObjectIndex, step: steps.SetNodeLock | steps.RenewNodeLock | steps.Cordon | steps.Uncordon, operation: str
) -> Node | None:
    """The Node with its new lock and cordon."""
    if (node := find_node(index, step.node)) is None:
        return None
    if isinstance(step, steps.SetNodeLock):
        return _with_new_lock(node, step)
    lock = require_own_lock(node, operation)
    if isinstance(step, steps.RenewNodeLock):
        return with_lock(node, replace(lock, until=step.until))
    if isinstance(step, steps.Cordon):
        locked = with_lock(node, replace(lock, cordon=FIELD_MANAGER))
        return None if node.spec.unschedulable else with_cordon(locked, FIELD_MANAGER)
    if cordon_of(node) is Cordoned.BY_OTHERS:
        raise StepRefusedError(f"The cordon of {node.name} is someone else's.")
    lifted = with_cordon(with_lock(node, replace(lock, cordon=None)), None)
    return lifted if node.spec.unschedulable or lock.cordon else None


def node_released(
    index: ObjectIndex, step: steps.ReleaseReplicas, operation: str, now: datetime, thresholds: Thresholds
) -> Node | None:
    """The Node with the out-of-service taint."""
    node = silent_node(index, step.node, operation, now, thresholds)
    if node is None or has_out_of_service_taint(node):
        return None
    return replace(node, spec=replace(node.spec, taints=(*node.spec.taints, OUT_OF_SERVICE)))


def pod_to_evict(index: ObjectIndex, step: steps.Evict, operation: str) -> Pod | None:
    """Its budget is for the API server to test."""
    pod, node = index.pods.at(step.replica), find_node(index, step.node)
    if pod is None or identity(pod.metadata) != step.id or pod.is_terminating:
        return None
    if node is None:
        raise StepRefusedError(f"{step.node.name} is gone.")
    require_own_lock(node, operation)
    if not node.spec.unschedulable:
        raise StepRefusedError(f"{node.name} is not cordoned.")
    return pod


def workload_to_resize(index: ObjectIndex, step: steps.ScaleWorkload) -> Workload | None:
    workload = index.workload(step.workload)
    if workload is None or workload.spec.replicas == step.after:
        return None
    if workload.spec.replicas != step.before:
        raise StepRefusedError(f"The count of {workload.subject} is {workload.spec.replicas}, not {step.before}.")
    return workload


def machine_to_skip(index: ObjectIndex, step: steps.SkipMachineDrain) -> Machine | None:
    machine = machine_state.find_machine(index, step.machine)
    if machine is None or SKIP_DRAIN in machine.metadata.annotations:
        return None
    if reason := machine_state.cannot_skip_drain(index, machine):
        raise StepRefusedError(f"The drain of {machine.subject} cannot be skipped: {reason}.")
    return machine


def request_to_approve(index: ObjectIndex, step: steps.ApproveCsr, now: datetime) -> CSR | None:
    csr = index.csrs.at(step.request)
    if csr is None or identity(csr.metadata) != step.id:
        return None
    if csr.refusal:
        raise StepFailedError(f"{csr.subject} was refused, and that is final.")
    if not csr.is_pending:
        return None
    request, cluster = parse_x509_request(csr), index.cluster(now)
    review = review_csr(csr, request, cluster)
    if step.instance and (unverified_identity := identity_to_confirm(csr, request, review, cluster)):
        expected = [unverified_identity.node] if unverified_identity.instance else []
        if [node.name for node in index.nodes_on(step.instance)] != expected:
            raise StepRefusedError(
                f"{csr.subject} must not be approved: {step.instance} is not used by its node alone."
            )
    elif review.verdict is not CsrVerdict.APPROVABLE:
        raise StepRefusedError(f"{csr.subject} must not be approved: {review.reason}.")
    return csr


def _with_new_lock(node: Node, step: steps.SetNodeLock) -> Node | None:
    lock = lock_of(node)
    if lock == step.lock:
        return None
    if lock != step.expected or lock == UNREADABLE_LOCK:
        raise StepRefusedError(f"The lock on {node.name} has changed.")
    return with_lock(node, step.lock)


def require_own_lock(node: Node, operation: str) -> steps.NodeLock:
    lock = lock_of(node)
    if lock is None or lock == UNREADABLE_LOCK or lock.operation != operation or lock.until is None:
        raise StepRefusedError(f"{node.name} is not locked by operation {operation}.")
    return lock


def silent_node(
    index: ObjectIndex, ref: steps.NodeRef, operation: str, now: datetime, thresholds: Thresholds
) -> Node | None:
    """The Node to release or remove."""
    if (node := find_node(index, ref)) is None:
        return None
    lock = require_own_lock(node, operation)
    if not lock.destroying and (remediation := remediation_of(index, node)):
        raise StepRefusedError(f"Leaving {node.name} alone: {remediation}.")
    if agent_of(index, node, now, thresholds.stale_lease) is AgentLiveness.ALIVE:
        raise StepRefusedError(f"The kubelet of {node.name} has just renewed its Lease.")
    return node
