"""For each step, what is read just before it and the request that carries it out.

Every request is conditional on its object's UID and, except for an eviction, its resource version.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus
from urllib.parse import quote

import msgspec
from msgspec import Struct

from muster.engines.kubernetes.actions import machine_owners, preconditions
from muster.engines.kubernetes.actions.machine_writes import Annotate, Delete, MachineWrite, Resize
from muster.engines.kubernetes.actions.node_locks import FIELD_MANAGER, LOCK_ANNOTATION
from muster.engines.kubernetes.actions.object_index import ObjectIndex
from muster.engines.kubernetes.live.cluster_reader import ALL_OBJECTS, ListScope
from muster.engines.kubernetes.objects.kinds import KINDS, ApiObject, Kind
from muster.engines.kubernetes.objects.machine import SKIP_DRAIN
from muster.engines.kubernetes.objects.node import NODE_LEASE_NAMESPACE, Node
from muster.engines.kubernetes.objects.pod import Pod
from muster.model import step as steps
from muster.model.document import decode_or_none
from muster.model.errors import StepFailedError, StepForbiddenError, StepRefusedError
from muster.model.thresholds import Thresholds
from muster.transport.http import HttpClient
from muster.transport.http_errors import HttpStatusError

KindScope = tuple[str, ListScope]
"""A kind, and how much of it."""

MACHINES = tuple((kind, ALL_OBJECTS) for kind in machine_owners.OWNER_KINDS)
REFUSED_BY_WEBHOOK = re.compile(r'admission webhook "[^"]*" denied the request|failed calling webhook "')
_CSR = "CertificateSigningRequest"
_APPROVED = {"type": "Approved", "status": "True", "reason": "MusterFix", "message": "It passed every check."}
_VERBS = {"PATCH": "patch", "POST": "create", "DELETE": "delete"}


class ConflictError(StepRefusedError):
    """The object has changed since it was read."""


class WriteRequest(Struct, frozen=True):
    method: str
    kind: Kind
    target: ApiObject
    body: Mapping[str, object]
    subresource: str = ""

    @property
    def path(self) -> str:
        meta = self.target.metadata
        return f"{ListScope(meta.namespace).path(self.kind)}/{quote(meta.name, safe='')}/{self.subresource}".rstrip("/")

    @property
    def permission(self) -> str:
        resource = ".".join(filter(None, (self.kind.plural, self.kind.group)))
        return f"{_VERBS[self.method]} {resource}/{self.subresource}".rstrip("/")


def patch(
    kind: Kind,
    target: ApiObject,
    *,
    annotations: Mapping[str, str | None] | None = None,
    subresource: str = "",
    **parts: Mapping[str, object],
) -> WriteRequest:
    """An annotation or a field whose value is None is removed."""
    metadata = _preconditions(target) | ({"annotations": annotations} if annotations else {})
    return WriteRequest("PATCH", kind, target, {"metadata": metadata, **parts}, subresource)


def delete(kind: Kind, target: ApiObject) -> WriteRequest:
    return WriteRequest("DELETE", kind, target, {"preconditions": _preconditions(target)})


def evict(pod: Pod, policy_version: str) -> WriteRequest:
    meta = pod.metadata
    eviction = {
        "apiVersion": f"policy/{policy_version}",
        "kind": "Eviction",
        "metadata": {"name": meta.name, "namespace": meta.namespace},
        "deleteOptions": {"preconditions": {"uid": meta.uid}},
    }
    return WriteRequest("POST", KINDS["Pod"], pod, eviction, "eviction")


def send(http: HttpClient, write: WriteRequest) -> None:
    """An object that is gone needs no write. Raises `ClusterError` where the write may have happened."""
    content_type = "application/merge-patch+json" if write.method == "PATCH" else "application/json"
    query = None if write.method == "DELETE" else {"fieldManager": FIELD_MANAGER}
    try:
        http.send(write.method, write.path, query, msgspec.json.encode(write.body), content_type)
    except HttpStatusError as refusal:
        if not _is_gone(refusal):
            raise _step_error(write, refusal) from None


class _Details(Struct):
    name: str = ""


class _Status(Struct):
    details: _Details


def _is_gone(refusal: HttpStatusError) -> bool:
    """The server names the object or namespace that it lacks. Any other 404 is of the path, or a proxy's."""
    status = decode_or_none(refusal.body, _Status)
    return refusal.status == HTTPStatus.NOT_FOUND and bool(status and status.details.name)


def _step_error(write: WriteRequest, refusal: HttpStatusError) -> Exception:
    subject, said = write.kind.subject(write.target.metadata), refusal.said.rstrip(".")
    if refusal.status == HTTPStatus.CONFLICT:
        return ConflictError(f"{subject} has changed since it was read.")
    if write.subresource == "eviction" and REFUSED_BY_WEBHOOK.search(refusal.said):
        # With these a webhook is between two of its pods, asks for patience, or is moving the pod itself.
        may_pass = refusal.status == HTTPStatus.TOO_MANY_REQUESTS or refusal.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return (StepRefusedError if may_pass else StepFailedError)(f"A webhook holds {subject}: {said}.")
    if refusal.status == HTTPStatus.TOO_MANY_REQUESTS or b'"NamespaceTerminating"' in refusal.body:
        return StepRefusedError(f"The server will not change {subject} now: {said}.")
    if refusal.status == HTTPStatus.FORBIDDEN:
        return StepForbiddenError(
            f"Changing {subject} is forbidden. It takes the permission to {write.permission}, "
            f"which the role in deploy/kubernetes/operate.yaml gives. The server said: {said}."
        )
    if refusal.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.UNPROCESSABLE_ENTITY):
        return StepFailedError(f"The server rejects the change to {subject}: {said}.")
    return refusal


def _preconditions(target: ApiObject) -> dict[str, object]:
    return {"uid": target.metadata.uid, "resourceVersion": target.metadata.resource_version}


def reads_before(step: steps.ClusterStep, index: ObjectIndex) -> list[KindScope]:
    match step:
        case steps.Evict() | steps.StopSystemReplicas():
            # No eviction can be made conditional on its Node, which was read for the decision and is watched since.
            return []
        case steps.ScaleWorkload():
            workload = index.workload(step.workload)
            return [(workload.kind, ListScope(workload.metadata.namespace, workload.metadata.name))] if workload else []
        case steps.ApproveCsr():
            return [(_CSR, ListScope(name=step.request.partition("/")[2])), ("Node", ALL_OBJECTS), *MACHINES]
        case steps.DeleteMachine() | steps.SkipMachineDrain():
            machine = machine_owners.find_record(index, step.machine)
            pods = [("Pod", ListScope(node=machine.node_name))] if machine and machine.node_name else []
            return [("Node", ALL_OBJECTS), *MACHINES, *pods]
        case steps.GrowMachineSet():
            return list(MACHINES)
        case steps.ReleaseReplicas() | steps.RemoveNodeRecord():
            return [
                ("Node", ListScope(name=step.node.name)),
                ("Lease", ListScope(NODE_LEASE_NAMESPACE, step.node.name)),
            ]
        case _:
            return [("Node", ListScope(name=step.node.name))]


def next_write(
    step: steps.ClusterStep,
    operation: str,
    index: ObjectIndex,
    served: Mapping[str, Kind],
    now: datetime,
    thresholds: Thresholds,
) -> WriteRequest | None:
    """None if nothing needs to change. Raises if the step's conditions do not hold."""
    match step:
        case steps.SetNodeLock() | steps.RenewNodeLock() | steps.Cordon() | steps.Uncordon():
            node = preconditions.node_after_step(index, step, operation)
            return _lock_and_cordon_write(node, step) if node else None
        case steps.Evict():
            pod = preconditions.pod_to_evict(index, step, operation)
            return evict(pod, served["PodDisruptionBudget"].version) if pod else None
        case steps.StopSystemReplicas():
            return None
        case steps.ScaleWorkload():
            workload, spec = preconditions.workload_to_resize(index, step), {"replicas": step.after}
            return patch(KINDS[workload.kind], workload, subresource="scale", spec=spec) if workload else None
        case steps.ReleaseReplicas():
            node = preconditions.node_released(index, step, operation, now, thresholds)
            return patch(KINDS["Node"], node, spec={"taints": node.spec.taints}) if node else None
        case steps.RemoveNodeRecord():
            node = preconditions.silent_node(index, step.node, operation, now, thresholds)
            return delete(KINDS["Node"], node) if node else None
        case steps.DeleteMachine() | steps.GrowMachineSet():
            write = machine_owners.next_write(index, step, operation, now)
            return _machine_request(write, served[write.kind]) if write else None
        case steps.SkipMachineDrain():
            machine = preconditions.machine_to_skip(index, step)
            return patch(KINDS["Machine"], machine, annotations={SKIP_DRAIN: ""}) if machine else None
        case steps.ApproveCsr():
            csr = preconditions.request_to_approve(index, step, now)
            return patch(served[_CSR], csr, subresource="approval", status={"conditions": [_APPROVED]}) if csr else None


def is_preliminary(step: steps.ClusterStep, write: WriteRequest) -> bool:
    """Whether the step's own write is still to come after this one."""
    return isinstance(step, steps.DeleteMachine) and (write.method, write.kind.prefix) == ("PATCH", "machine")


def _lock_and_cordon_write(node: Node, step: steps.ClusterStep) -> WriteRequest:
    spec = {"unschedulable": node.spec.unschedulable or None} if isinstance(step, steps.Cordon | steps.Uncordon) else {}
    lock = {LOCK_ANNOTATION: node.metadata.annotations.get(LOCK_ANNOTATION)}
    return patch(KINDS["Node"], node, annotations=lock, spec=spec)


def _machine_request(write: MachineWrite, kind: Kind) -> WriteRequest:
    match write:
        case Delete():
            return delete(kind, write.target)
        case Annotate():
            return patch(kind, write.target, annotations=write.annotations)
        case Resize():
            # The scale subresource could not record, in the same write, for which Machines the count was lowered.
            return patch(kind, write.target, annotations=write.annotations, spec={"replicas": write.replicas})
