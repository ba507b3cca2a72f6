"""OpenShift's Machine and MachineSet, and the MachineHealthCheck of OpenShift and of Cluster API.

The two health checks agree in every field that is read. A provider spec names user data, so only its digests are kept.
"""

from datetime import datetime
from enum import StrEnum

from msgspec import field
from msgspec.structs import force_setattr, replace

from muster.engines.kubernetes.objects.label_selector import LabelSelector
from muster.engines.kubernetes.objects.metadata import (
    ApiStruct,
    Condition,
    Meta,
    NamespacedSubject,
    ObjectReference,
    find_condition,
)
from muster.engines.kubernetes.objects.node import Address, Taint
from muster.engines.kubernetes.objects.provider_spec import ProviderSpec
from muster.engines.kubernetes.objects.text_types import Keyword, Message, Name

SKIP_DRAIN = "machine.openshift.io/exclude-node-draining"
PAUSED = "cluster.x-k8s.io/paused"

_CONTROL_PLANE_ROLES = ("master", "control-plane")
_CLUSTER_ID = "machine.openshift.io/cluster-api-cluster"
_OWN_AUTHORITY = ("", "MachineAPI")
"""Under any other `authoritativeAPI` in its status, an object is paused. The spec asks for that to change."""


class DeletionStage(StrEnum):
    """The steps of a Machine's deletion, in order. Only Cluster API waits for volumes."""

    PRE_DRAIN = "pre-drain"
    DRAIN = "drain"
    VOLUMES = "volumes"
    PRE_TERMINATE = "pre-terminate"
    INSTANCE = "instance"


class Hook(ApiStruct, frozen=True):
    name: Name = ""
    owner: Name = ""


class Hooks(ApiStruct, frozen=True):
    pre_drain: tuple[Hook, ...] = ()
    pre_terminate: tuple[Hook, ...] = ()


class MachineSpec(ApiStruct, frozen=True):
    lifecycle_hooks: Hooks = Hooks()
    provider_id: Name = field(default="", name="providerID")
    provider_spec: ProviderSpec = ProviderSpec()
    metadata: Meta = Meta()
    """For its Node, as are the taints."""
    taints: tuple[Taint, ...] = ()
    authoritative_api: Keyword = field(default="", name="authoritativeAPI")


def _digested(spec: MachineSpec, metadata: Meta) -> MachineSpec:
    """Some defaults are made from the cluster's ID, which is a label of the object that holds the spec."""
    return replace(spec, provider_spec=spec.provider_spec.digested(metadata.labels.get(_CLUSTER_ID)))


class ProviderStatus(ApiStruct, frozen=True):
    instance_state: Keyword = ""
    vm_state: Keyword = ""
    conditions: tuple[Condition, ...] = ()


class MachineStatus(ApiStruct, frozen=True):
    phase: Keyword = ""
    node_ref: ObjectReference = ObjectReference()
    addresses: tuple[Address, ...] = ()
    conditions: tuple[Condition, ...] = ()
    provider_status: ProviderStatus = ProviderStatus()
    error_reason: Keyword = ""
    error_message: Message = ""
    authoritative_api: Keyword = field(default="", name="authoritativeAPI")


class Machine(NamespacedSubject, frozen=True):
    prefix = "machine"
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()

    def __post_init__(self) -> None:
        force_setattr(self, "spec", _digested(self.spec, self.metadata))

    @property
    def node_name(self) -> str:
        """Empty until a node has joined."""
        return self.status.node_ref.name

    @property
    def internal_names(self) -> tuple[str, ...]:
        """The names under which its node may join, in lower case, as a kubelet writes its own."""
        return tuple(
            address.address.lower().removesuffix(".")
            for address in self.status.addresses
            if address.type == "InternalDNS" and address.address
        )

    @property
    def is_drained(self) -> bool:
        return find_condition(self.conditions, "Drained", "True") is not None

    @property
    def is_control_plane(self) -> bool:
        labels = self.metadata.labels
        return any(
            labels.get(f"machine.openshift.io/cluster-api-machine-{label}") in _CONTROL_PLANE_ROLES
            for label in ("role", "type")
        )

    @property
    def is_bare_metal(self) -> bool:
        return "metal3.io/BareMetalHost" in self.metadata.annotations or self.spec.provider_id.startswith("baremetal")

    @property
    def is_paused(self) -> bool:
        is_handed_over = self.status.authoritative_api not in _OWN_AUTHORITY
        return is_handed_over or find_condition(self.conditions, "Paused", "True") is not None

    @property
    def is_paused_or_migrating(self) -> bool:
        return self.is_paused or self.spec.authoritative_api not in _OWN_AUTHORITY

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self.status.conditions

    @property
    def hooks(self) -> Hooks:
        return self.spec.lifecycle_hooks

    @property
    def stage(self) -> DeletionStage:
        """What its deletion waits on. A drain that is skipped, as it is without a node, skips its hooks too."""
        if self.is_drained or not self.node_name:
            return DeletionStage.PRE_TERMINATE if self.hooks.pre_terminate else DeletionStage.INSTANCE
        waits_for_hook = self.hooks.pre_drain and SKIP_DRAIN not in self.metadata.annotations
        return DeletionStage.PRE_DRAIN if waits_for_hook else DeletionStage.DRAIN

    @property
    def stage_began(self) -> datetime | None:
        steps = (condition for condition in self.conditions if condition.type in ("Drainable", "Drained", "Terminable"))
        passed = (step.last_transition_time for step in steps if step.status == "True")
        return max(filter(None, (self.metadata.deletion_timestamp, *passed)), default=None)


class MachineTemplate(ApiStruct, frozen=True):
    metadata: Meta = Meta()
    spec: MachineSpec = MachineSpec()

    def __post_init__(self) -> None:
        force_setattr(self, "spec", _digested(self.spec, self.metadata))


class MachineSetSpec(ApiStruct, frozen=True):
    replicas: int = 1
    delete_policy: Keyword = ""
    template: MachineTemplate = MachineTemplate()
    selector: LabelSelector | None = None
    """None in a snapshot that did not keep it. The owner references then decide alone."""
    authoritative_api: Keyword = field(default="", name="authoritativeAPI")


class MachineSetStatus(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    authoritative_api: Keyword = field(default="", name="authoritativeAPI")


class MachineSet(NamespacedSubject, frozen=True):
    """It acts as pkg/controller/machineset/controller.go of openshift/machine-api-operator says."""

    prefix = "machineset"
    spec: MachineSetSpec = MachineSetSpec()
    status: MachineSetStatus = MachineSetStatus()

    def has(self, machine: Machine) -> bool:
        """It adopts a Machine that it selects and nothing controls, and ignores one of its own that it does not select.

        Such a Machine keeps its owner reference, so no other set adopts it.
        """
        meta, selector, owner = self.metadata, self.spec.selector, machine.metadata.controller
        if machine.metadata.namespace != meta.namespace or (selector and not selector.matches(machine.metadata.labels)):
            return False
        if owner is None:
            return selector is not None and not (machine.is_deleting or self.why_idle)
        is_namesake = owner.uid and meta.uid and owner.uid != meta.uid
        return (owner.kind, owner.name) == ("MachineSet", meta.name) and not is_namesake

    @property
    def why_idle(self) -> str | None:
        """Why its controller would not act on a new count."""
        selector, authorities = self.spec.selector, {self.spec.authoritative_api, self.status.authoritative_api}
        if self.is_deleting:
            return "it is being deleted"
        if authorities.difference(_OWN_AUTHORITY) or find_condition(self.status.conditions, "Paused", "True"):
            return "it is paused, as it is while Cluster API is its authoritativeAPI"
        if selector and not (selector.requirements and selector.matches(self.spec.template.metadata.labels)):
            return "its selector is empty or does not match its template, so its controller ignores it"
        return None

    def bound(self, which: str) -> int | None:
        """The `min` or `max` size that a MachineAutoscaler has given it."""
        text = self.metadata.annotations.get(f"machine.openshift.io/cluster-api-autoscaler-node-group-{which}-size", "")
        return int(text) if text.isdecimal() and len(text) < 10 else None


class HealthCheckSpec(ApiStruct, frozen=True):
    selector: LabelSelector = LabelSelector()
    cluster_name: Name = ""
    """Only Cluster API has one."""


class HealthCheckStatus(ApiStruct, frozen=True):
    expected_machines: int = 0
    current_healthy: int = 0
    conditions: tuple[Condition, ...] = ()


class HealthCheck(NamespacedSubject, frozen=True):
    prefix = "machinehealthcheck"
    spec: HealthCheckSpec = HealthCheckSpec()
    status: HealthCheckStatus = HealthCheckStatus()

    def selects(self, machine: Meta) -> bool:
        return machine.namespace == self.metadata.namespace and self.spec.selector.matches(machine.labels)
