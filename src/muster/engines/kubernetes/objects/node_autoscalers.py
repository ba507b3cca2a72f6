"""Karpenter's NodePools, the cluster autoscaler's status, and OpenShift's settings for that autoscaler."""

from collections.abc import Mapping

from muster.engines.kubernetes.objects.label_selector import Requirement
from muster.engines.kubernetes.objects.metadata import ApiStruct, Condition, Meta, Time
from muster.engines.kubernetes.objects.node import Taint
from muster.engines.kubernetes.objects.quantity import Quantity
from muster.engines.kubernetes.objects.text_types import Keyword, Name, ResourceName

STATUS_NAME = "cluster-autoscaler-status"


class NodeClassReference(ApiStruct, frozen=True):
    group: Keyword = ""
    name: Name = ""


class NodeClaimSpec(ApiStruct, frozen=True):
    requirements: tuple[Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()
    node_class_ref: NodeClassReference = NodeClassReference()
    termination_grace_period: Keyword = ""


class NodeClaimTemplate(ApiStruct, frozen=True):
    metadata: Meta = Meta()
    spec: NodeClaimSpec = NodeClaimSpec()


class KarpenterPoolSpec(ApiStruct, frozen=True):
    template: NodeClaimTemplate = NodeClaimTemplate()
    limits: Mapping[ResourceName, Quantity] = {}
    weight: int = 0
    replicas: int | None = None
    """A static pool keeps this many nodes, whatever is pending."""


class KarpenterPoolStatus(ApiStruct, frozen=True):
    resources: Mapping[ResourceName, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class KarpenterPool(ApiStruct, frozen=True):
    metadata: Meta
    spec: KarpenterPoolSpec = KarpenterPoolSpec()
    status: KarpenterPoolStatus = KarpenterPoolStatus()


class NodeGroupReport(ApiStruct, frozen=True):
    name: Name = ""
    """The cloud's name for it."""
    may_grow: bool = False
    """It is healthy, and not backing off after a launch that failed."""
    target: int = 0
    max_size: int = 0
    nodes: tuple[Name, ...] = ()
    """Only a saved snapshot lists them, since anonymised names no longer show which they are."""


class AutoscalerReport(ApiStruct, frozen=True):
    time: Time | None = None
    is_healthy: bool = False
    groups: tuple[NodeGroupReport, ...] = ()


class AutoscalerStatus(ApiStruct, frozen=True):
    """The ConfigMap that the cluster autoscaler writes. Its text is not kept."""

    metadata: Meta
    report: AutoscalerReport = AutoscalerReport()
    """Not the API's: what the reader found in the text."""


class ResourceRange(ApiStruct, frozen=True):
    max: int = 0


class GpuLimit(ApiStruct, frozen=True):
    type: Name = ""
    max: int = 0


class ClusterLimits(ApiStruct, frozen=True):
    max_nodes_total: int = 0
    cores: ResourceRange | None = None
    memory: ResourceRange | None = None
    """In GiB."""
    gpus: tuple[GpuLimit, ...] = ()


class ClusterAutoscalerSpec(ApiStruct, frozen=True):
    pod_priority_threshold: int | None = None
    resource_limits: ClusterLimits = ClusterLimits()


class ClusterAutoscaler(ApiStruct, frozen=True):
    metadata: Meta
    spec: ClusterAutoscalerSpec = ClusterAutoscalerSpec()
