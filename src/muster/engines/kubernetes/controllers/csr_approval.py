"""Whether a node's certificate request may be approved, and which requests nodes are still waiting on.

`review_csr` makes the checks of OpenShift's machine approver: the request must be well formed, and a Machine must
confirm every name in it. Where there is no Machine, `identity_to_confirm` says what a provider would have to confirm.

DNS names match in any letter case, and a Machine's may end in a dot that the request's lacks. A dot that only the
request has is a mismatch, and a Node's own name must be exact. The sources are pkg/controller/csr_check.go and
pkg/machinehandler/machinehandler.go of openshift/cluster-machine-approver.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from enum import Enum, auto
from ipaddress import ip_address

from msgspec import Struct, structs

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.objects.csr import (
    CSR,
    NODE_USER,
    CertificatePurpose,
    X509Request,
    node_name_of_user,
    parse_x509_request,
)
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.node import Address
from muster.model.observation import MAX_LAUNCH_TO_REQUEST, UnverifiedIdentity
from muster.text.wording import format_duration, listed, quoted

BOOTSTRAPPER = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper"

_BOOTSTRAPPERS = "system:bootstrappers"
"""The group of every bootstrap token."""
_NODES_GROUP = "system:nodes"
_EARLIEST = timedelta(seconds=-10)
_USAGES = {
    CertificatePurpose.CLIENT: {"digital signature", "client auth"},
    CertificatePurpose.SERVING: {"digital signature", "server auth"},
}


class CsrVerdict(Enum):
    APPROVABLE = auto()
    """A Machine vouches for all that is asked. No other verdict permits approval without a person."""
    MALFORMED = auto()
    NAME_MISMATCH = auto()
    NO_MACHINE = auto()
    NO_APPROVER = auto()
    """The cluster has no Machines. The names are the Node's, but its kubelet wrote those itself."""
    UNMATCHED = auto()
    EXISTING_NODE = auto()
    BY_HAND = auto()
    """A host that was not made from a Machine is joining."""
    NOT_COVERED = auto()
    UNREAD = auto()


class CsrReview(Struct, frozen=True):
    verdict: CsrVerdict
    reason: str
    machine: Machine | None = None
    needs: str | None = None
    """The kind that would settle it."""


def review_csr(csr: CSR, request: X509Request | None, cluster: Cluster) -> CsrReview:
    """Checks what is asked and who asks. Whether the request is still pending is for the caller to see."""
    if request is None:
        return CsrReview(CsrVerdict.NOT_COVERED, "its spec.request cannot be read")
    if csr.purpose is None:
        return CsrReview(CsrVerdict.NOT_COVERED, f"its signer {csr.spec.signer_name} does not sign for kubelets")
    if reason := _why_malformed(csr, csr.purpose, request):
        return CsrReview(CsrVerdict.MALFORMED, reason)
    return (_review_serving if csr.purpose is CertificatePurpose.SERVING else _review_client)(csr, request, cluster)


def _why_malformed(csr: CSR, purpose: CertificatePurpose, request: X509Request) -> str | None:
    if not request.is_signed:
        return "its signature does not match its key"
    if not request.node_name:
        return f"its CN is {quoted(request.common_name)}, not {NODE_USER}NAME"
    if request.organizations != (_NODES_GROUP,):
        return f"its O is {quoted(', '.join(request.organizations))}, not {_NODES_GROUP}"
    # Only a kubelet with an RSA key asks for key encipherment.
    if set(csr.spec.usages) - {"key encipherment"} != _USAGES[purpose]:
        return f"its usages ({', '.join(csr.spec.usages)}) are not those of a kubelet's {purpose} certificate"
    if purpose is CertificatePurpose.CLIENT and request.names:
        return f"it asks for the names {listed(request.names)}, and a client certificate has none"
    if purpose is CertificatePurpose.SERVING and not request.names:
        return "it asks for no name or address"
    return None


def _review_serving(csr: CSR, request: X509Request, cluster: Cluster) -> CsrReview:
    name = request.node_name
    if node_name_of_user(csr.spec.username) != name:
        return CsrReview(CsrVerdict.NAME_MISMATCH, _sent_by_another(csr, name))
    if _NODES_GROUP not in csr.spec.groups:
        return CsrReview(CsrVerdict.MALFORMED, f"its sender is not in the group {_NODES_GROUP}")
    if machines := cluster.machines_of.get(name):
        machine = min(machines, key=lambda machine: machine.is_deleting)
        if extra := _not_among(request, machine.status.addresses):
            reason = f"it asks for {listed(extra)}, which Machine {machine.name} does not have"
            return CsrReview(CsrVerdict.NAME_MISMATCH, reason, machine)
        return CsrReview(CsrVerdict.APPROVABLE, f"every name in it is an address of Machine {machine.name}", machine)
    if not cluster.is_complete("Machine"):
        return _unread("Machine")
    if cluster.machines:
        return CsrReview(CsrVerdict.NO_MACHINE, f"no Machine refers to the node {name}")
    node = cluster.node_named.get(name)
    if node is None:
        absent = CsrReview(CsrVerdict.NOT_COVERED, f"there is no Node {name}")
        return absent if cluster.lacks_node(name) else _unread("Node")
    if extra := _not_among(request, node.status.addresses):
        return CsrReview(CsrVerdict.NAME_MISMATCH, f"it asks for {listed(extra)}, which the Node does not have")
    return CsrReview(CsrVerdict.NO_APPROVER, "Kubernetes itself never approves serving requests")


def _review_client(csr: CSR, request: X509Request, cluster: Cluster) -> CsrReview:
    name = request.node_name
    if csr.spec.username != BOOTSTRAPPER:
        if node_name_of_user(csr.spec.username) not in ("", name):
            return CsrReview(CsrVerdict.MALFORMED, _sent_by_another(csr, name))
        return CsrReview(CsrVerdict.NOT_COVERED, f"the controller manager has not approved it for {csr.spec.username}")
    if name in cluster.node_named:
        return CsrReview(CsrVerdict.EXISTING_NODE, f"the Node {name} exists, so only a person may approve it")
    if name.lower().partition(".")[0] == "localhost":
        return CsrReview(CsrVerdict.UNMATCHED, "the host has no name of its own")
    for kind in ("Node", "Machine"):
        if not cluster.is_complete(kind):
            return _unread(kind)
    if not cluster.machines:
        return CsrReview(CsrVerdict.BY_HAND, "the cluster has no Machines, so each new host is approved by hand")
    return _match(csr, name, cluster.machines_called.get(name.lower(), ()))


def _sent_by_another(csr: CSR, name: str) -> str:
    return f"it asks for the identity of {name}, but {csr.spec.username} sent it"


def _match(csr: CSR, name: str, machines: Sequence[Machine]) -> CsrReview:
    """A cloud hands an address, and the name made from it, to a new instance while the old Machine lingers."""
    mismatches = [(machine, _why_not_matching(csr, machine)) for machine in machines]
    for machine, mismatch in mismatches:
        if mismatch is None:
            return CsrReview(CsrVerdict.APPROVABLE, f"it matches the new Machine {machine.name}", machine)
    if not mismatches:
        return CsrReview(CsrVerdict.UNMATCHED, f"no Machine has the InternalDNS address {name}")
    machine, mismatch = min(mismatches, key=lambda pair: bool(pair[0].node_name))
    return CsrReview(CsrVerdict.UNMATCHED, f"Machine {machine.name} has that name, but {mismatch}", machine)


def _why_not_matching(csr: CSR, machine: Machine) -> str | None:
    asked, made = csr.metadata.creation_timestamp, machine.metadata.creation_timestamp
    if machine.node_name:
        return f"already refers to the node {machine.node_name}"
    if machine.is_deleting:
        return "is being deleted"
    if asked is None or made is None:
        return "it or the request has no creation time"
    if asked - made > MAX_LAUNCH_TO_REQUEST:
        age, limit = format_duration(asked - made), format_duration(MAX_LAUNCH_TO_REQUEST)
        return f"was made {age} before the request, and the limit is {limit}"
    if asked - made < _EARLIEST:
        return f"was made {format_duration(made - asked)} after the request"
    return None


def _not_among(request: X509Request, addresses: Iterable[Address]) -> list[str]:
    given = [address for address in addresses if address.address]
    hosts = {entry.address.lower() for entry in given if entry.type in ("InternalDNS", "ExternalDNS", "Hostname")}
    hosts |= {host.removesuffix(".") for host in hosts}
    ips = {_ip(entry.address) for entry in given if entry.type in ("InternalIP", "ExternalIP")}
    return [
        *(name for name in request.dns_names if name.lower() not in hosts),
        *(address for address in request.ip_addresses if address not in ips),
        *request.other_names,
    ]


def _ip(address: str) -> str:
    try:
        return str(ip_address(address))
    except ValueError:
        return address


def _unread(kind: str) -> CsrReview:
    return CsrReview(CsrVerdict.UNREAD, f"the cause cannot be told without the list of {kind}s", needs=kind)


def identity_to_confirm(
    csr: CSR, request: X509Request | None, review: CsrReview, cluster: Cluster
) -> UnverifiedIdentity | None:
    """None if something else is wrong with the request."""
    if request is None or request.other_names:
        return None
    name = request.node_name
    if csr.purpose is CertificatePurpose.SERVING and review.verdict in (CsrVerdict.NO_APPROVER, CsrVerdict.NO_MACHINE):
        node = cluster.node_named.get(name)
        instance = node.spec.provider_id if node else None
        return UnverifiedIdentity(name, instance, request.names) if instance else None
    is_first = (
        csr.purpose is CertificatePurpose.CLIENT and _BOOTSTRAPPERS in csr.spec.groups and cluster.lacks_node(name)
    )
    return UnverifiedIdentity(name) if is_first and review.verdict is CsrVerdict.NOT_COVERED else None


_PENDING_CODES = {
    CsrVerdict.APPROVABLE: "csr-awaiting-approval",
    CsrVerdict.NAME_MISMATCH: "serving-csr-name-mismatch",
    CsrVerdict.NO_MACHINE: "serving-csr-no-machine",
    CsrVerdict.NO_APPROVER: "serving-csr-no-approver",
    CsrVerdict.UNMATCHED: "client-csr-unmatched",
    CsrVerdict.EXISTING_NODE: "client-csr-existing-node",
}


class UnissuedCsr(Struct, frozen=True):
    csr: CSR
    request: X509Request | None
    node_name: str
    """Empty where neither the request nor its sender tells."""
    review: CsrReview

    @property
    def code(self) -> str:
        if not self.csr.is_pending:
            return "csr-approved-not-issued"
        return _PENDING_CODES.get(self.review.verdict, "csr-pending")


def unissued_csrs(cluster: Cluster, patience: timedelta) -> tuple[UnissuedCsr, ...]:
    """Newest first for each node, since a kubelet that asks again waits only on its newest request."""
    if all(csr.is_issued for csr in cluster.csrs if csr.purpose):
        return ()
    series: defaultdict[tuple[CertificatePurpose, str, str], list[UnissuedCsr]] = defaultdict(list)
    for csr in sorted(cluster.csrs, key=lambda csr: cluster.since(csr.metadata.creation_timestamp)):
        if csr.purpose is None:
            continue
        request = parse_x509_request(csr)
        sender = node_name_of_user(csr.spec.username)
        name = (request.node_name if request else "") or sender
        is_leftover = csr.purpose is CertificatePurpose.SERVING and sender and cluster.lacks_node(sender)
        if (name or csr.spec.signer_name) and not is_leftover:
            # A request in another node's name must neither hide that node's own nor be hidden by them.
            key = (csr.purpose, name or csr.name, sender or name)
            series[key].append(UnissuedCsr(csr, request, name, review_csr(csr, request, cluster)))
    return tuple(waiting for requests in series.values() for waiting in _unanswered(requests, cluster, patience))


def _unanswered(series: Sequence[UnissuedCsr], cluster: Cluster, patience: timedelta) -> Iterator[UnissuedCsr]:
    def age(item: UnissuedCsr) -> timedelta:
        return cluster.since(item.csr.metadata.creation_timestamp)

    issued = next((entry for entry in series if entry.csr.is_issued), None)
    unissued = [entry for entry in series if not entry.csr.is_issued and (not issued or age(entry) <= age(issued))]
    # Asking again does not restart the wait.
    if not patience or any(age(entry) >= patience for entry in unissued):
        for item in unissued:
            csr = item.csr
            if csr.is_pending:
                yield _as_renewal(item, issued)
            elif csr.refusal:
                if item is unissued[0]:
                    yield item
            elif csr.approval:
                approved = csr.approval.last_update_time or csr.metadata.creation_timestamp
                if cluster.since(approved) >= patience:
                    yield item


def _as_renewal(waiting: UnissuedCsr, issued: UnissuedCsr | None) -> UnissuedCsr:
    """Names that the node was granted before are not unexplained, though its Machine lacks them."""
    if not (issued and issued.request and waiting.request and waiting.review.verdict is CsrVerdict.NAME_MISMATCH):
        return waiting
    if set(issued.request.names) != set(waiting.request.names) or not waiting.review.machine:
        return waiting
    reason = f"it asks for the same names as {issued.csr.name}, which was issued"
    return structs.replace(waiting, review=CsrReview(CsrVerdict.NOT_COVERED, reason, waiting.review.machine))
