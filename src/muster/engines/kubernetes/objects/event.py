"""An Event. A server is asked only for those that are named here."""

from datetime import datetime

from msgspec import field
from msgspec.structs import replace

from muster.engines.kubernetes.objects.metadata import ApiStruct, Meta, ObjectReference, Time
from muster.engines.kubernetes.objects.text_types import Keyword, Message

FAILED_CREATE = "FailedCreate"
FAILED_DELETE = "FailedDelete"
FAILED_KILL = "FailedKillPod"
SCALE_UP_REASONS = ("TriggeredScaleUp", "Nominated")
"""What the cluster autoscaler and Karpenter say of a pod for which they have asked for a node."""
NO_SCALE_UP_REASONS = ("NotTriggerScaleUp", "FailedScaleUp")
"""What the cluster autoscaler says if none comes."""
FAILED_SCHEDULING = "FailedScheduling"
"""Karpenter says that with the scheduler's own reason."""
KUBELET_REASONS = frozenset(
    (
        "Failed",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "FailedMapVolume",
        "FailedMount",
        "FailedPostStartHook",
        "NetworkNotReady",
        "Unhealthy",
    )
)
"""What a kubelet or the attach controller says of a pod that does not serve."""
VOLUME_TIMEOUT = "timeout"
"""The `cause` of an event that only says that the kubelet is still waiting for volumes."""
POD_WARNINGS = "type=Warning,involvedObject.kind=Pod,reason!=FailedScheduling,reason!=BackOff"
"""Selects all of those in one list, without the two commonest Warnings, which a pod's own status repeats."""
NODE_EVENTS = "involvedObject.kind=Node"
"""No rule reads these. `muster serve` watches them for the pages of nodes."""


class Series(ApiStruct, frozen=True):
    last_observed_time: Time | None = None


class Event(ApiStruct, frozen=True):
    metadata: Meta
    involved_object: ObjectReference = ObjectReference()
    reason: Keyword = ""
    message: Message = ""
    first_timestamp: Time | None = None
    last_timestamp: Time | None = None
    event_time: Time | None = None
    series: Series = Series()
    cause: Keyword = field(default="", name="muster/cause")
    """Not the API's: the code that a kubelet's message stands for. An anonymised message could no longer show it."""

    @property
    def about(self) -> str:
        return f"{self.involved_object.kind.lower()}/{self.metadata.namespace}/{self.involved_object.name}"

    @property
    def first_seen(self) -> datetime | None:
        return self.first_timestamp or self.event_time or self.metadata.creation_timestamp

    @property
    def last_seen(self) -> datetime | None:
        return self.series.last_observed_time or self.last_timestamp or self.first_seen


class EventsApiEvent(ApiStruct, frozen=True):
    """The same stored Event as `events.k8s.io` serves it, with other names for these fields."""

    regarding: ObjectReference = ObjectReference()
    note: str = ""
    deprecated_first_timestamp: Time | None = None
    deprecated_last_timestamp: Time | None = None

    def filling(self, event: Event) -> Event:
        return replace(
            event,
            involved_object=self.regarding,
            message=self.note or event.message,
            first_timestamp=self.deprecated_first_timestamp or event.first_timestamp,
            last_timestamp=self.deprecated_last_timestamp or event.last_timestamp,
        )
