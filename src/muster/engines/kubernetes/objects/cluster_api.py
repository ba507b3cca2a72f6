"""Cluster API's Machine, in v1beta1 and v1beta2. Its Node may be another cluster's."""

from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import field

from muster.engines.kubernetes.objects.machine import PAUSED, DeletionStage, Hook, Hooks
from muster.engines.kubernetes.objects.metadata import (
    ApiStruct,
    Condition,
    NamespacedSubject,
    ObjectReference,
    Time,
    find_condition,
)
from muster.engines.kubernetes.objects.text_types import Keyword, Message, Name
from muster.text.durations import parse_duration, parse_go_duration

DRAIN_LABEL = "cluster.x-k8s.io/drain"

_STAGE_OF_REASON = {
    "WaitingForPreDrainHook": DeletionStage.PRE_DRAIN,
    "DrainingNode": DeletionStage.DRAIN,
    "WaitingForVolumeDetach": DeletionStage.VOLUMES,
    "WaitingForPreTerminateHook": DeletionStage.PRE_TERMINATE,
    "WaitingForInfrastructureDeletion": DeletionStage.INSTANCE,
}
_STAGE_OF_CONDITION = {
    "PreTerminateDeleteHookSucceeded": DeletionStage.PRE_TERMINATE,
    "VolumeDetachSucceeded": DeletionStage.VOLUMES,
    "DrainingSucceeded": DeletionStage.DRAIN,
    "PreDrainDeleteHookSucceeded": DeletionStage.PRE_DRAIN,
}
"""Latest first: a step that timed out leaves its condition False."""


class DeletionSpec(ApiStruct, frozen=True):
    node_volume_detach_timeout_seconds: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    node_drain_timeout_seconds: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0


class ClusterApiMachineSpec(ApiStruct, frozen=True):
    cluster_name: Name = ""
    provider_id: Name = field(default="", name="providerID")
    infrastructure_ref: ObjectReference = ObjectReference()
    node_volume_detach_timeout: Keyword = ""
    deletion: DeletionSpec = DeletionSpec()
    node_drain_timeout: Keyword = ""


class DeletionStatus(ApiStruct, frozen=True):
    node_drain_start_time: Time | None = None
    wait_for_node_volume_detach_start_time: Time | None = None


class OtherVersion(ApiStruct, frozen=True):
    """Each version carries the other's conditions along."""

    conditions: tuple[Condition, ...] = ()
    failure_reason: Keyword = ""
    failure_message: Message = ""


class Deprecated(ApiStruct, frozen=True):
    v1beta1: OtherVersion = OtherVersion()


class ClusterApiMachineStatus(ApiStruct, frozen=True):
    phase: Keyword = ""
    node_ref: ObjectReference = ObjectReference()
    conditions: tuple[Condition, ...] = ()
    v1beta2: OtherVersion = OtherVersion()
    deprecated: Deprecated = Deprecated()
    deletion: DeletionStatus = DeletionStatus()
    failure_reason: Keyword = ""
    failure_message: Message = ""

    @property
    def error_reason(self) -> str:
        """v1beta2 has moved it, and its message, among the deprecated fields."""
        return self.failure_reason or self.deprecated.v1beta1.failure_reason

    @property
    def error_message(self) -> str:
        return self.failure_message or self.deprecated.v1beta1.failure_message


class ClusterApiMachine(NamespacedSubject, frozen=True):
    prefix = "machine"
    spec: ClusterApiMachineSpec = ClusterApiMachineSpec()
    status: ClusterApiMachineStatus = ClusterApiMachineStatus()

    @property
    def node_name(self) -> str:
        return self.status.node_ref.name

    @property
    def is_control_plane(self) -> bool:
        return "cluster.x-k8s.io/control-plane" in self.metadata.labels

    @property
    def is_bare_metal(self) -> bool:
        return self.spec.infrastructure_ref.kind in ("Metal3Machine", "TinkerbellMachine", "MaasMachine")

    @property
    def is_paused(self) -> bool:
        return PAUSED in self.metadata.annotations or find_condition(self.conditions, "Paused", "True") is not None

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """Those of v1beta2 come first."""
        status = self.status
        return (*status.v1beta2.conditions, *status.conditions, *status.deprecated.v1beta1.conditions)

    @property
    def hooks(self) -> Hooks:
        return Hooks(self._hooks("pre-drain"), self._hooks("pre-terminate"))

    @property
    def detach_timeout(self) -> timedelta:
        """Zero where it waits for ever."""
        seconds = self.spec.deletion.node_volume_detach_timeout_seconds
        return parse_duration(self.spec.node_volume_detach_timeout) or timedelta(seconds=seconds)

    @property
    def drain_timeout(self) -> timedelta:
        """Zero where it drains for ever."""
        seconds = self.spec.deletion.node_drain_timeout_seconds
        return parse_go_duration(self.spec.node_drain_timeout) or timedelta(seconds=seconds)

    @property
    def stage(self) -> DeletionStage | None:
        """What its deletion waits on, as its controller reports it."""
        if deleting := find_condition(self.conditions, "Deleting", "True"):
            return _STAGE_OF_REASON.get(deleting.reason)
        for name, stage in _STAGE_OF_CONDITION.items():
            if step := find_condition(self.conditions, name):
                if step.status != "True":
                    return stage
                return DeletionStage.INSTANCE if stage is DeletionStage.PRE_TERMINATE else None
        return DeletionStage.PRE_DRAIN if self.hooks.pre_drain else None

    @property
    def stage_began(self) -> datetime | None:
        """The condition Deleting keeps its time when its reason changes, so the last step that has one must do."""
        deletion = self.status.deletion
        steps = (
            condition.last_transition_time for condition in self.conditions if condition.type in _STAGE_OF_CONDITION
        )
        starts = (deletion.node_drain_start_time, deletion.wait_for_node_volume_detach_start_time)
        return max(filter(None, (self.metadata.deletion_timestamp, *starts, *steps)), default=None)

    def _hooks(self, phase: str) -> tuple[Hook, ...]:
        prefix = f"{phase}.delete.hook.machine.cluster.x-k8s.io"
        annotations = sorted(self.metadata.annotations.items())
        return tuple(Hook(key.rpartition("/")[2], owner) for key, owner in annotations if key.startswith(prefix))
