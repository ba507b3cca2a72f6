"""Cluster API's MachineDrainRule, which v1beta1 and v1beta2 spell alike. An absent selector matches everything."""

from muster.engines.kubernetes.objects.label_selector import LabelSelector
from muster.engines.kubernetes.objects.metadata import ApiStruct, Meta
from muster.engines.kubernetes.objects.text_types import Keyword


class DrainSettings(ApiStruct, frozen=True):
    behavior: Keyword = "Drain"
    order: int | None = None


class MachineSelector(ApiStruct, frozen=True):
    selector: LabelSelector | None = None
    cluster_selector: LabelSelector | None = None


class PodSelector(ApiStruct, frozen=True):
    selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None


class DrainRuleSpec(ApiStruct, frozen=True):
    drain: DrainSettings = DrainSettings()
    machines: tuple[MachineSelector, ...] = ()
    pods: tuple[PodSelector, ...] = ()


class MachineDrainRule(ApiStruct, frozen=True):
    metadata: Meta
    spec: DrainRuleSpec = DrainRuleSpec()
