"""A Pod. Environment values are never kept, and commands and images only in a `PodSource`."""

from collections.abc import Mapping

from msgspec import field

from muster.engines.kubernetes.objects.cel_policy import PodSource
from muster.engines.kubernetes.objects.kubelet_report import KubeletReport
from muster.engines.kubernetes.objects.label_selector import LabelSelector, NodeSelector
from muster.engines.kubernetes.objects.metadata import ApiStruct, Condition, Meta, ObjectReference, Time, find_condition
from muster.engines.kubernetes.objects.node import Taint
from muster.engines.kubernetes.objects.quantity import Quantity
from muster.engines.kubernetes.objects.security_context import Handler, Lifecycle, OperatingSystem, SecurityContext
from muster.engines.kubernetes.objects.storage import Present, Volume
from muster.engines.kubernetes.objects.text_types import Key, Keyword, LabelKey, LabelValue, Name, ResourceName

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Resources(ApiStruct, frozen=True):
    requests: Mapping[ResourceName, Quantity] = {}
    limits: Mapping[ResourceName, Quantity] = {}


class Port(ApiStruct, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: Name = field(default="", name="hostIP")
    protocol: Keyword = ""
    name: Name = ""


class VolumeMount(ApiStruct, frozen=True):
    name: Name = ""
    read_only: bool = False


class Container(ApiStruct, frozen=True):
    name: Name = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: Keyword = ""
    volume_mounts: tuple[VolumeMount, ...] = ()
    """In a Pod that was read, only those of host paths and claims."""
    security_context: SecurityContext | None = None
    liveness_probe: Handler | None = None
    readiness_probe: Handler | None = None
    startup_probe: Handler | None = None
    lifecycle: Lifecycle | None = None

    @property
    def is_sidecar(self) -> bool:
        """Asked of an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class Toleration(ApiStruct, frozen=True):
    key: Key = ""
    operator: Keyword = ""
    value: LabelValue = ""
    effect: Keyword = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class PodTerm(ApiStruct, frozen=True):
    topology_key: Key = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[Name, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[Key, ...] = ()
    mismatch_label_keys: tuple[Key, ...] = ()


class TermNamespaces(ApiStruct, frozen=True):
    namespaces: tuple[Name, ...] = ()
    namespace_selector: Present | None = None


class PreferredTerm(ApiStruct, frozen=True):
    """It keeps a pod off no node, but puts it in the scope of some quotas."""

    pod_affinity_term: TermNamespaces = TermNamespaces()


class PodAffinity(ApiStruct, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredTerm, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class NodeAffinity(ApiStruct, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class Affinity(ApiStruct, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(ApiStruct, frozen=True):
    topology_key: Key = ""
    max_skew: int = 1
    when_unsatisfiable: Keyword = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[Key, ...] = ()
    min_domains: int = 1
    node_affinity_policy: Keyword = "Honor"
    node_taints_policy: Keyword = "Ignore"


class PodResourceClaim(ApiStruct, frozen=True):
    """In a spec, it names a claim or a template. In a status, it names the claim that was made from the template."""

    name: Name = ""
    resource_claim_name: Name = ""
    resource_claim_template_name: Name = ""


class PodSpec(ApiStruct, frozen=True):
    node_name: Name = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[ResourceName, Quantity] | None = None
    node_selector: Mapping[LabelKey, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    priority: int | None = None
    priority_class_name: Name = ""
    preemption_policy: Keyword = ""
    runtime_class_name: Name = ""
    scheduler_name: Name = ""
    scheduling_gates: tuple[ObjectReference, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    unknown_fields: tuple[Keyword, ...] = ()
    """Not the API's: the reader lists here the fields that muster does not know."""
    source: PodSource | None = field(default=None, name="muster/source")
    """Not the API's either: the reader adds it where an admission policy or a webhook's condition may need it."""
    is_idle: bool = field(default=False, name="muster/idle")
    """Nor this: the reader found that it is meant to do nothing."""
    termination_grace_period_seconds: int = 30
    restart_policy: Keyword = ""
    active_deadline_seconds: int | None = None
    service_account_name: Name = ""
    security_context: SecurityContext | None = None
    """The API server stores an empty one for a pod that has none."""
    host_pid: bool = field(default=False, name="hostPID")
    host_ipc: bool = field(default=False, name="hostIPC")
    host_users: bool = True
    os: OperatingSystem | None = None


class ActualResources(ApiStruct, frozen=True):
    requests: dict[ResourceName, Quantity] | None = None


class ContainerStateDetail(ApiStruct, frozen=True):
    reason: Keyword = ""
    exit_code: int = 0


class ContainerState(ApiStruct, frozen=True):
    waiting: ContainerStateDetail | None = None
    terminated: ContainerStateDetail | None = None


class ContainerStatus(ApiStruct, frozen=True):
    name: Name = ""
    state: ContainerState = ContainerState()
    resources: ActualResources | None = None
    allocated_resources: dict[ResourceName, Quantity] | None = None
    restart_count: int = 0

    @property
    def waits_after_failure(self) -> bool:
        waiting = self.state.waiting
        return waiting is not None and waiting.reason not in ("", "ContainerCreating", "PodInitializing")


class PodStatus(ApiStruct, frozen=True):
    phase: Keyword = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: Name = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    start_time: Time | None = None
    """When its kubelet took it up, by that kubelet's clock."""
    report: KubeletReport | None = field(default=None, name="muster/report")
    """Not the API's: the reader adds it for a pod that has a node and may be failing."""
    reason: Keyword = ""
    """Why it failed as a whole, such as Evicted."""

    @property
    def all_containers(self) -> tuple[ContainerStatus, ...]:
        """The init containers first."""
        return self.init_container_statuses + self.container_statuses


class Pod(ApiStruct, frozen=True):
    metadata: Meta
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def subject(self) -> str:
        return f"pod/{self.metadata.namespace}/{self.metadata.name}"

    def condition(self, name: str) -> Condition | None:
        return find_condition(self.status.conditions, name)

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_ready(self) -> bool:
        for condition in self.status.conditions:
            if condition.type == "Ready":
                return condition.status == "True"
        return False

    @property
    def is_waiting(self) -> bool:
        """Whether it still wants a node."""
        return not (self.spec.node_name or self.is_finished or self.is_terminating)
