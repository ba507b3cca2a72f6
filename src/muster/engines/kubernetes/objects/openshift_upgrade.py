"""What OpenShift upgrades through: its ClusterVersion, ClusterOperators and MachineConfigPools."""

from muster.engines.kubernetes.objects.label_selector import LabelSelector
from muster.engines.kubernetes.objects.metadata import ApiStruct, Condition, ObjectReference, Subject, Time
from muster.engines.kubernetes.objects.text_types import Keyword, Name

MACHINE_CONFIG = "machineconfiguration.openshift.io/"


class OpenShiftRelease(ApiStruct, frozen=True):
    version: Keyword = ""
    state: Keyword = ""
    started_time: Time | None = None


class VersionStatus(ApiStruct, frozen=True):
    desired: OpenShiftRelease = OpenShiftRelease()
    history: tuple[OpenShiftRelease, ...] = ()
    """Newest first."""
    conditions: tuple[Condition, ...] = ()


class VersionSpec(ApiStruct, frozen=True):
    desired_update: OpenShiftRelease | None = None


class ClusterVersion(Subject, frozen=True):
    prefix = "clusterversion"
    spec: VersionSpec = VersionSpec()
    status: VersionStatus = VersionStatus()

    @property
    def under_way(self) -> OpenShiftRelease | None:
        """The release that is not yet wholly applied."""
        history = self.status.history
        return history[0] if history and history[0].state == "Partial" else None


class Operand(ApiStruct, frozen=True):
    name: Name = ""
    version: Name = ""


class RelatedObject(ApiStruct, frozen=True):
    resource: Keyword = ""
    name: Name = ""


class OperatorStatus(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    versions: tuple[Operand, ...] = ()
    related_objects: tuple[RelatedObject, ...] = ()


class ClusterOperator(Subject, frozen=True):
    prefix = "clusteroperator"
    status: OperatorStatus = OperatorStatus()

    @property
    def version(self) -> str:
        return next((version.version for version in self.status.versions if version.name == "operator"), "")


class PoolSpec(ApiStruct, frozen=True):
    paused: bool = False
    node_selector: LabelSelector | None = None
    max_unavailable: int | Keyword = 1
    configuration: ObjectReference = ObjectReference()
    """The rendered config that its nodes should run."""


class PoolStatus(ApiStruct, frozen=True):
    machine_count: int = 0
    updated_machine_count: int = 0
    degraded_machine_count: int = 0
    conditions: tuple[Condition, ...] = ()


class ConfigPool(Subject, frozen=True):
    prefix = "machineconfigpool"
    spec: PoolSpec = PoolSpec()
    status: PoolStatus = PoolStatus()

    @property
    def behind(self) -> int:
        """How many of its nodes lack its config."""
        return max(0, self.status.machine_count - self.status.updated_machine_count)
