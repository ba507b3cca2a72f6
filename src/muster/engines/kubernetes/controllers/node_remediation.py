"""Whether a health check is having a node rebooted.

A MachineHealthCheck or a NodeHealthCheck can hand an unhealthy node to another controller. That one fences the host by
cutting its power, frees its pods, and starts it again. Meanwhile the node looks dead, its provider may call it stopped,
and Metal3 deletes its Node on purpose. None of that shows that the machine is lost. Deleting the Machine would wipe a
host that was about to return, and a host that is off now may be on a moment later.

No one object records a remediation, so every sign counts:

    on the Machine    the annotations of OpenShift's bare-metal provider
    on the Node       medik8s's taints, and the annotation of OpenShift's first health checks
    a request         a Metal3Remediation, SelfNodeRemediation or FenceAgentsRemediation
    NodeHealthCheck   its status lists the requests that it has made, of any kind

A remediation lasts until its signs are gone, however long that takes, or until its controller says that it has given
up. Once the Machine is being deleted there is nothing left to bring back, and the signs no longer count.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import ValidationError, convert

from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.metadata import Time, find_condition
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.node_remediation import NodeHealthCheck, RemediationRequest
from muster.text.wording import shell

METAL3 = "Metal3Remediation"
_SELF = "Self Node Remediation"
_FENCE = "Fence Agents Remediation"
REMEDIATORS = {METAL3: "Metal3", "SelfNodeRemediation": _SELF, "FenceAgentsRemediation": _FENCE}
"""By the kind of their requests."""

# openshift/cluster-api-provider-baremetal: pkg/cloud/baremetal/actuators/machine/actuator.go. Its controller does
# nothing without the first, so what is left of its other annotations does not count.
_REQUESTED = "host.metal3.io/external-remediation"
_POWERED_OFF = "remediation.metal3.io/powered-off-for-remediation"
_POWER_ON_BY = "remediation.metal3.io/power-on-will-timeout-at"
# openshift/machine-api-operator: pkg/controller/machinehealthcheck/machinehealthcheck_controller.go, in early releases
_REBOOT = "healthchecking.openshift.io/machine-remediation-reboot"
# medik8s/self-node-remediation: controllers/selfnoderemediation_controller.go, and medik8s/fence-agents-remediation:
# README.md. Each has changed its key once.
_TAINTS = {
    "medik8s.io/remediation": "medik8s",
    "remediation.medik8s.io/self-node-remediation": _SELF,
    "medik8s.io/fence-agents-remediation": _FENCE,
    "remediation.medik8s.io/fence-agents-remediation": _FENCE,
}
_NODE_NAME = "remediation.medik8s.io/node-name"
# openshift/cluster-api-provider-baremetal: pkg/controller/metal3remediation/metal3remediation_controller.go
_FINAL_PHASES = ("Failed", "Deleting machine")


@dataclass(frozen=True)
class NodeRemediation:
    by: str
    sign: str
    """What shows it, as a sentence."""
    command: str
    """Shows more."""
    began: datetime | None = None
    deadline: datetime | None = None
    """When its own controller expects the node back."""
    has_failed: bool = False
    """Its controller has given up, and will not touch the host again."""

    def __str__(self) -> str:
        return f"{self.by} is remediating it"


@dataclass(frozen=True)
class Remediators:
    requests: Mapping[str, Sequence[RemediationRequest]]
    """By kind."""
    checks: Sequence[NodeHealthCheck]

    def of(self, node: Node | None, machines: Sequence[Machine | ClusterApiMachine]) -> NodeRemediation | None:
        """For a Node, its Machines, or both. A check can escalate, so one that goes on outranks one that has failed."""
        staying = [machine for machine in machines if not machine.is_deleting]
        if machines and not staying:
            return None
        name = node.name if node else next((m.node_name for m in staying if isinstance(m, Machine)), "")
        recorded = [*self._requested(name, node, staying), *self._listed(name), *_on_machines(staying)]
        # A taint stays for as long as its request does, even one that has failed.
        signs = recorded or (list(_on_node(node)) if node else [])
        return max(signs, key=_rank, default=None)

    def under_way(self, node: Node | None, machines: Sequence[Machine | ClusterApiMachine]) -> NodeRemediation | None:
        found = self.of(node, machines)
        return found if found and not found.has_failed else None

    def _requested(
        self, name: str, node: Node | None, machines: Sequence[Machine | ClusterApiMachine]
    ) -> Iterator[NodeRemediation]:
        for kind, requests in self.requests.items():
            for request in requests:
                meta, status = request.metadata, request.status
                succeeded = find_condition(status.conditions, "Succeeded")
                is_over = succeeded and succeeded.status == "True" and node and node.is_ready
                if is_over or not _is_for(request, name, machines):
                    continue
                phase = f", in the phase {status.phase}" if status.phase else ""
                yield NodeRemediation(
                    REMEDIATORS[kind],
                    f"The {kind} {meta.namespace}/{meta.name} is for it{phase}.",
                    shell("kubectl", "describe", KINDS[kind].resource, meta.name, "-n", meta.namespace),
                    status.last_remediated or meta.creation_timestamp,
                    has_failed=status.phase in _FINAL_PHASES or bool(succeeded and succeeded.status == "False"),
                )

    def _listed(self, name: str) -> Iterator[NodeRemediation]:
        """medik8s/node-healthcheck-operator: api/v1alpha1/nodehealthcheck_types.go. A request itself says more."""
        for check in self.checks:
            unhealthy = (node for node in check.status.unhealthy_nodes if name and node.name == name)
            for made in (made for node in unhealthy for made in node.remediations):
                kind = made.resource.kind
                if not any(request.metadata.name == made.resource.name for request in self.requests.get(kind, ())):
                    yield NodeRemediation(
                        REMEDIATORS.get(kind, "medik8s"),
                        f"The NodeHealthCheck {check.metadata.name} has made a {kind or 'request'} for it.",
                        shell("kubectl", "describe", KINDS["NodeHealthCheck"].resource, check.metadata.name),
                        made.started,
                        made.timed_out,
                    )


def _rank(sign: NodeRemediation) -> tuple[bool, float]:
    return not sign.has_failed, sign.began.timestamp() if sign.began else 0


def _is_for(request: RemediationRequest, node: str, machines: Sequence[Machine | ClusterApiMachine]) -> bool:
    """A MachineHealthCheck names a request after the Machine, which owns it. Others go by the node."""
    meta = request.metadata
    owners = {owner.name for owner in meta.owner_references if owner.kind == "Machine"}
    if any(m.metadata.namespace == meta.namespace and m.metadata.name in (owners or {meta.name}) for m in machines):
        return True
    return bool(node) and meta.annotations.get(_NODE_NAME, meta.name) == node


def _on_machines(machines: Sequence[Machine | ClusterApiMachine]) -> Iterator[NodeRemediation]:
    for meta in (machine.metadata for machine in machines if _REQUESTED in machine.metadata.annotations):
        step = ", and its host has been powered off once" if _POWERED_OFF in meta.annotations else ""
        yield NodeRemediation(
            "OpenShift's bare-metal provider",
            f"The Machine {meta.name} has the annotation {_REQUESTED}{step}.",
            shell("oc", "get", "baremetalhosts", "-n", meta.namespace),
            deadline=_time(meta.annotations.get(_POWER_ON_BY)),
        )


def _on_node(node: Node) -> Iterator[NodeRemediation]:
    for taint in node.spec.taints:
        if by := _TAINTS.get(taint.key):
            command = shell("kubectl", "get", KINDS["NodeHealthCheck"].resource)
            yield NodeRemediation(by, f"The Node has the taint {taint.key}.", command, taint.time_added)
    if _REBOOT in node.metadata.annotations:
        command = shell("oc", "describe", "node", node.name)
        yield NodeRemediation("a MachineHealthCheck", f"The Node has the annotation {_REBOOT}.", command)


def _time(text: str | None) -> datetime | None:
    try:
        time: datetime = convert(text, Time)
    except ValidationError:
        return None
    return time
