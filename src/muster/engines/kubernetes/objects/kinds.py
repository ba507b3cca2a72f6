"""The kinds that are read, each declared once as a field of `ObjectsByKind`.

The `Cluster`'s fields, the live reader and its watches, the file reader and the paths that it knows in bundles, the
object index, saved snapshots and the read-only role all follow from that. To add a kind, write its struct with the
types of `text_types.py`, add a field here, and run `make docs`. If the struct has a `subject`, `why` accepts it.
"""

import dataclasses
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol, get_args, get_type_hints
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from muster.engines.kubernetes.objects import admission_policy, devices, openshift_upgrade, storage, webhook
from muster.engines.kubernetes.objects.cel_policy import Binding, Policy
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.cluster_api_sets import ClusterApiCluster, MachineDeployment, Scalable
from muster.engines.kubernetes.objects.csr import CSR
from muster.engines.kubernetes.objects.custom_resources import DRAIN_POLICY, LonghornReplica, LonghornSetting
from muster.engines.kubernetes.objects.drain_rules import MachineDrainRule
from muster.engines.kubernetes.objects.event import FAILED_CREATE, Event
from muster.engines.kubernetes.objects.machine import HealthCheck, Machine, MachineSet
from muster.engines.kubernetes.objects.metadata import Meta
from muster.engines.kubernetes.objects.node import NODE_LEASE_NAMESPACE, Lease, Node
from muster.engines.kubernetes.objects.node_autoscalers import (
    STATUS_NAME,
    AutoscalerStatus,
    ClusterAutoscaler,
    KarpenterPool,
)
from muster.engines.kubernetes.objects.node_claim import NodeClaim
from muster.engines.kubernetes.objects.node_remediation import NodeHealthCheck, RemediationRequest
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import Autoscaler, PodDisruptionBudget, VirtualMachine, Workload
from muster.text.wording import shell

CLUSTER_API = "cluster.x-k8s.io"
LONGHORN = "longhorn.io"
ALL_NAMESPACES = ".all-namespaces"
"""In a file's name, it says that the list was made with `-A`."""
SAME_GROUP = {"extensions": "apps", "events.k8s.io": ""}
"""Groups that serve the objects of another too. `extensions` did until Kubernetes 1.16."""
DEVICE_API = "resource.k8s.io"
_KARPENTER = "karpenter.sh"
_MEDIK8S = "medik8s.io"
_OPTIONAL_GROUPS = (".openshift.io", "keda.sh", "kubevirt.io", _MEDIK8S, _KARPENTER, LONGHORN, CLUSTER_API, DEVICE_API)
_ABBREVIATED = {"CertificateSigningRequest": "csr", "PodDisruptionBudget": "pdb"}


class ApiObject(Protocol):
    @property
    def metadata(self) -> Meta: ...


def owner_of(owned: ApiObject) -> str | None:
    """The subject of its controller."""
    owner = owned.metadata.controller
    return owner.subject_in(owned.metadata.namespace) if owner else None


class Kind(Struct, frozen=True):
    name: str
    group: str
    namespaced: bool = True
    version: str = "v1"
    only_in: str | None = None
    """The one namespace that matters."""
    only_where: str | None = None
    """A field selector for the objects that matter. Files may hold others."""
    only_labelled: str | None = None
    """A label selector, likewise."""
    short_names: tuple[str, ...] = ()
    namesake_of: str | None = None
    """The `kind` that its objects state, where a kind of another group already has that name in this table."""
    plural: str = ""
    """Needed only where it is irregular."""
    is_recent: bool = False
    """Whether supported releases lack it, or have it in beta, although they have its group."""
    field: str = ""
    """The field of `ObjectsByKind` that declares it."""

    @property
    def shape(self) -> type[ApiObject]:
        shape: type[ApiObject] = _SHAPES[self.field]
        return shape

    @property
    def is_optional(self) -> bool:
        """Whether a server may lack the kind altogether, and so have none of it."""
        return self.is_recent or self.group.endswith(_OPTIONAL_GROUPS)

    @property
    def older_version(self) -> str | None:
        """The version to ask for if the server lacks this one."""
        if self.version == "v1" and self.group == DEVICE_API:
            return "v1beta2"
        if self.name == "DeviceTaintRule":
            return "v1alpha3" if self.version == "v1beta2" else None
        is_built_in = self.group and not self.group.endswith(_OPTIONAL_GROUPS)
        has_beta = self.version == "v1beta2" or (self.version == "v1" and (is_built_in or self.group == _KARPENTER))
        return "v1beta1" if has_beta else None

    @property
    def only_named(self) -> str | None:
        """The one object that matters, and that a role need allow."""
        path, _, name = (self.only_where or "").partition("=")
        return name if path == "metadata.name" else None

    @property
    def resource(self) -> str:
        """Its name for `kubectl`. Cluster API has `machines` too, so an optional kind is named with its group."""
        return f"{self.plural}.{self.group}" if self.is_optional else self.plural

    @property
    def prefix(self) -> str:
        """What its subjects start with."""
        return _ABBREVIATED.get(self.name) or (self.namesake_of or self.name).lower()

    @property
    def group_path(self) -> str:
        return f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"

    @property
    def list_path(self) -> str:
        scope = f"/namespaces/{quote(self.only_in)}" if self.only_in else ""
        return f"{self.group_path}{scope}/{self.plural}"

    @property
    def command(self) -> str:
        """Saves every object of the kind. A List states neither its kind nor its scope, so the file's name must."""
        scope = ("-n", self.only_in) if self.only_in else ("-A",) if self.namespaced else ()
        where: tuple[str, ...] = ("--field-selector", self.only_where) if self.only_where else ()
        where += ("-l", self.only_labelled) if self.only_labelled else ()
        file = (self.resource if self.namesake_of else self.plural) + (ALL_NAMESPACES if "-A" in scope else "")
        return f"{shell('kubectl', 'get', self.resource, *scope, *where, '-o', 'json')} > {file}.json"

    def subject(self, metadata: Meta) -> str:
        return "/".join((self.prefix, *([metadata.namespace] if self.namespaced else []), metadata.name))


_STORAGE = "storage.k8s.io"
_MACHINE = "machine.openshift.io"
_CONFIG = "config.openshift.io"


def _plural(kind: Kind) -> str:
    name = (kind.namesake_of or kind.name).lower()
    return re.sub(r"(?<![aeiou])y$", "ie", name) + ("es" if name.endswith("s") else "s")


def _policy_kind(name: str) -> Kind:
    return Kind(name, "admissionregistration.k8s.io", namespaced=False, is_recent=True)


def _holds(*kinds: Kind) -> Any:
    return dataclasses.field(default=(), metadata={"kinds": kinds})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ObjectsByKind:
    """The objects of a `Cluster`. A field's name is also its key in a saved snapshot."""

    nodes: tuple[Node, ...] = _holds(Kind("Node", "", namespaced=False))
    leases: tuple[Lease, ...] = _holds(Kind("Lease", "coordination.k8s.io", only_in=NODE_LEASE_NAMESPACE))
    pods: tuple[Pod, ...] = _holds(Kind("Pod", ""))
    workloads: tuple[Workload, ...] = _holds(
        Kind("Deployment", "apps", short_names=("deploy",)),
        Kind("ReplicaSet", "apps", short_names=("rs",)),
        Kind("StatefulSet", "apps", short_names=("sts",)),
        Kind("DaemonSet", "apps", short_names=("ds",)),
        Kind("Job", "batch"),
        Kind("CronJob", "batch", short_names=("cj",)),
        Kind("ReplicationController", "", short_names=("rc",)),
        Kind("DeploymentConfig", "apps.openshift.io", short_names=("dc",)),
    )
    budgets: tuple[PodDisruptionBudget, ...] = _holds(
        Kind("PodDisruptionBudget", "policy", short_names=("poddisruptionbudget",))
    )
    autoscalers: tuple[Autoscaler, ...] = _holds(Kind("HorizontalPodAutoscaler", "autoscaling", short_names=("hpa",)))
    scaled_objects: tuple[Autoscaler, ...] = _holds(Kind("ScaledObject", "keda.sh", version="v1alpha1"))
    virtual_machines: tuple[VirtualMachine, ...] = _holds(Kind("VirtualMachineInstance", "kubevirt.io"))
    longhorn_replicas: tuple[LonghornReplica, ...] = _holds(
        Kind("LonghornReplica", LONGHORN, version="v1beta2", namesake_of="Replica")
    )
    longhorn_settings: tuple[LonghornSetting, ...] = _holds(
        Kind(
            "LonghornSetting",
            LONGHORN,
            version="v1beta2",
            only_where=f"metadata.name={DRAIN_POLICY}",
            namesake_of="Setting",
        )
    )
    namespaces: tuple[admission_policy.Namespace, ...] = _holds(Kind("Namespace", "", namespaced=False))
    limit_ranges: tuple[admission_policy.LimitRange, ...] = _holds(Kind("LimitRange", ""))
    quotas: tuple[admission_policy.ResourceQuota, ...] = _holds(Kind("ResourceQuota", "", short_names=("quota",)))
    cluster_quotas: tuple[admission_policy.ClusterResourceQuota, ...] = _holds(
        Kind("ClusterResourceQuota", "quota.openshift.io", namespaced=False)
    )
    service_accounts: tuple[admission_policy.ServiceAccount, ...] = _holds(
        Kind("ServiceAccount", "", short_names=("sa",))
    )
    runtime_classes: tuple[admission_policy.RuntimeClass, ...] = _holds(
        Kind("RuntimeClass", "node.k8s.io", namespaced=False)
    )
    priority_classes: tuple[admission_policy.PriorityClass, ...] = _holds(
        Kind("PriorityClass", "scheduling.k8s.io", namespaced=False)
    )
    mutating_webhooks: tuple[webhook.WebhookConfiguration, ...] = _holds(
        Kind("MutatingWebhookConfiguration", "admissionregistration.k8s.io", namespaced=False)
    )
    validating_webhooks: tuple[webhook.WebhookConfiguration, ...] = _holds(
        Kind("ValidatingWebhookConfiguration", "admissionregistration.k8s.io", namespaced=False)
    )
    validating_policies: tuple[Policy, ...] = _holds(_policy_kind("ValidatingAdmissionPolicy"))
    validating_policy_bindings: tuple[Binding, ...] = _holds(_policy_kind("ValidatingAdmissionPolicyBinding"))
    mutating_policies: tuple[Policy, ...] = _holds(_policy_kind("MutatingAdmissionPolicy"))
    mutating_policy_bindings: tuple[Binding, ...] = _holds(_policy_kind("MutatingAdmissionPolicyBinding"))
    services: tuple[webhook.Service, ...] = _holds(Kind("Service", "", short_names=("svc",)))
    endpoint_slices: tuple[webhook.EndpointSlice, ...] = _holds(
        Kind("EndpointSlice", "discovery.k8s.io", only_labelled=webhook.NOT_FROM_A_SELECTOR)
    )
    claims: tuple[storage.PersistentVolumeClaim, ...] = _holds(Kind("PersistentVolumeClaim", "", short_names=("pvc",)))
    volumes: tuple[storage.PersistentVolume, ...] = _holds(
        Kind("PersistentVolume", "", namespaced=False, short_names=("pv",))
    )
    storage_classes: tuple[storage.StorageClass, ...] = _holds(Kind("StorageClass", _STORAGE, namespaced=False))
    csi_nodes: tuple[storage.CSINode, ...] = _holds(Kind("CSINode", _STORAGE, namespaced=False))
    csi_drivers: tuple[storage.CSIDriver, ...] = _holds(Kind("CSIDriver", _STORAGE, namespaced=False))
    csi_capacities: tuple[storage.CSIStorageCapacity, ...] = _holds(Kind("CSIStorageCapacity", _STORAGE))
    attachments: tuple[storage.VolumeAttachment, ...] = _holds(Kind("VolumeAttachment", _STORAGE, namespaced=False))
    device_classes: tuple[devices.DeviceClass, ...] = _holds(Kind("DeviceClass", DEVICE_API, namespaced=False))
    device_taint_rules: tuple[devices.DeviceTaintRule, ...] = _holds(
        Kind("DeviceTaintRule", DEVICE_API, namespaced=False)
    )
    resource_slices: tuple[devices.ResourceSlice, ...] = _holds(Kind("ResourceSlice", DEVICE_API, namespaced=False))
    resource_claims: tuple[devices.ResourceClaim, ...] = _holds(Kind("ResourceClaim", DEVICE_API))
    resource_claim_templates: tuple[devices.ResourceClaimTemplate, ...] = _holds(
        Kind("ResourceClaimTemplate", DEVICE_API)
    )
    node_pools: tuple[KarpenterPool, ...] = _holds(Kind("NodePool", _KARPENTER, namespaced=False))
    node_claims: tuple[NodeClaim, ...] = _holds(Kind("NodeClaim", _KARPENTER, namespaced=False))
    autoscaler_statuses: tuple[AutoscalerStatus, ...] = _holds(
        Kind("AutoscalerStatus", "", only_where=f"metadata.name={STATUS_NAME}", namesake_of="ConfigMap")
    )
    cluster_autoscalers: tuple[ClusterAutoscaler, ...] = _holds(
        Kind("ClusterAutoscaler", "autoscaling.openshift.io", namespaced=False)
    )
    machines: tuple[Machine, ...] = _holds(Kind("Machine", _MACHINE, version="v1beta1"))
    machine_sets: tuple[MachineSet, ...] = _holds(Kind("MachineSet", _MACHINE, version="v1beta1"))
    health_checks: tuple[HealthCheck, ...] = _holds(Kind("MachineHealthCheck", _MACHINE, version="v1beta1"))
    cluster_api_machines: tuple[ClusterApiMachine, ...] = _holds(
        Kind("ClusterApiMachine", CLUSTER_API, version="v1beta2", namesake_of="Machine")
    )
    """Kept apart from OpenShift's, since one may be another cluster's, and none vouches for a certificate."""
    cluster_api_machine_sets: tuple[Scalable, ...] = _holds(
        Kind("ClusterApiMachineSet", CLUSTER_API, version="v1beta2", namesake_of="MachineSet")
    )
    machine_deployments: tuple[MachineDeployment, ...] = _holds(
        Kind("MachineDeployment", CLUSTER_API, version="v1beta2", short_names=("md",))
    )
    cluster_api_health_checks: tuple[HealthCheck, ...] = _holds(
        Kind("ClusterApiHealthCheck", CLUSTER_API, version="v1beta2", namesake_of="MachineHealthCheck")
    )
    cluster_api_clusters: tuple[ClusterApiCluster, ...] = _holds(
        Kind("ClusterApiCluster", CLUSTER_API, version="v1beta2", namesake_of="Cluster")
    )
    drain_rules: tuple[MachineDrainRule, ...] = _holds(Kind("MachineDrainRule", CLUSTER_API, version="v1beta2"))
    metal3_remediations: tuple[RemediationRequest, ...] = _holds(
        Kind("Metal3Remediation", f"infrastructure.{CLUSTER_API}", version="v1beta1")
    )
    self_node_remediations: tuple[RemediationRequest, ...] = _holds(
        Kind("SelfNodeRemediation", f"self-node-remediation.{_MEDIK8S}", version="v1alpha1")
    )
    fence_agents_remediations: tuple[RemediationRequest, ...] = _holds(
        Kind("FenceAgentsRemediation", f"fence-agents-remediation.{_MEDIK8S}", version="v1alpha1")
    )
    node_health_checks: tuple[NodeHealthCheck, ...] = _holds(
        Kind("NodeHealthCheck", f"remediation.{_MEDIK8S}", namespaced=False, version="v1alpha1")
    )
    csrs: tuple[CSR, ...] = _holds(Kind("CertificateSigningRequest", "certificates.k8s.io", namespaced=False))
    events: tuple[Event, ...] = _holds(Kind("Event", "", only_where=f"reason={FAILED_CREATE}"))
    versions: tuple[openshift_upgrade.ClusterVersion, ...] = _holds(Kind("ClusterVersion", _CONFIG, namespaced=False))
    operators: tuple[openshift_upgrade.ClusterOperator, ...] = _holds(
        Kind("ClusterOperator", _CONFIG, namespaced=False)
    )
    config_pools: tuple[openshift_upgrade.ConfigPool, ...] = _holds(
        Kind("MachineConfigPool", "machineconfiguration.openshift.io", namespaced=False, short_names=("mcp",))
    )


_SHAPES = {name: get_args(hint)[0] for name, hint in get_type_hints(ObjectsByKind).items()}
_TABLE = [
    replace(kind, field=field.name, plural=kind.plural or _plural(kind))
    for field in dataclasses.fields(ObjectsByKind)
    for kind in field.metadata["kinds"]
]
KINDS: Mapping[str, Kind] = {kind.name: kind for kind in sorted(_TABLE, key=lambda kind: kind.name != "Pod")}
"""Pods come first, since theirs is the longest list to read."""
_BY_GROUP = {(kind.group, kind.namesake_of or kind.name): kind for kind in _TABLE}


@lru_cache(maxsize=256)
def find_kind(api_version: str, name: str) -> Kind | None:
    """Other groups reuse these names: Cluster API has a Machine, Longhorn a Node and Volcano a Job."""
    if not api_version:
        return KINDS.get(name)
    group = api_version.rpartition("/")[0]
    return _BY_GROUP.get((SAME_GROUP.get(group, group), name))
