"""What Cluster API does with a pod that kubectl would evict (cluster-api: internal/controllers/machine/drain).

The pod's own label decides. Without one, the first MachineDrainRule by name does, of those in the Machine's namespace
that select the Machine and the pod. A rule can select by the labels of a Cluster or a Namespace that was not read. The
answer is then unknown, since a later rule counts only if that one does not match.
"""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.objects.cluster_api import DRAIN_LABEL, ClusterApiMachine
from muster.engines.kubernetes.objects.label_selector import LabelSelector
from muster.engines.kubernetes.objects.pod import Pod

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class DrainBehavior(Enum):
    DRAIN = auto()
    SKIP = auto()
    WAIT = auto()
    UNKNOWN = auto()


_OF_RULE = {"Skip": DrainBehavior.SKIP, "WaitCompleted": DrainBehavior.WAIT}
LABEL_BEHAVIORS = {
    "skip": DrainBehavior.SKIP,
    "wait-completed": DrainBehavior.WAIT,
    "waitcompleted": DrainBehavior.WAIT,
}


class DrainDecision(NamedTuple):
    behavior: DrainBehavior = DrainBehavior.DRAIN
    order: int = 0
    source: str = ""
    """The label or the rule. For an unknown, the kind that was not read."""


class DrainRules:
    """Those that may apply to one Machine. Without the Machine, only the labels of pods are known."""

    def __init__(self, cluster: Cluster, machine: ClusterApiMachine | None) -> None:
        meta = machine.metadata if machine else None
        rules = [rule for rule in cluster.drain_rules if meta and rule.metadata.namespace == meta.namespace]
        self._rules = sorted(rules, key=lambda rule: rule.metadata.name)
        self._machine_labels = meta.labels if meta else {}
        self._namespaces = {space.metadata.name: space.metadata.labels for space in cluster.namespaces if rules}
        key = (machine.metadata.namespace, machine.spec.cluster_name) if machine else None
        owners = (owner.metadata for owner in cluster.cluster_api_clusters)
        self._cluster_labels = next((owner.labels for owner in owners if (owner.namespace, owner.name) == key), None)

    def of(self, pod: Pod) -> DrainDecision:
        label = pod.metadata.labels.get(DRAIN_LABEL, "")
        if behavior := LABEL_BEHAVIORS.get(label.lower()):
            return DrainDecision(behavior, 0, f"the label {DRAIN_LABEL}={label}")
        for rule in self._rules:
            selects_machine = _any(
                _matches(term.selector, self._machine_labels) and _matches(term.cluster_selector, self._cluster_labels)
                for term in rule.spec.machines
            )
            selects_pod = _any(
                _matches(term.selector, pod.metadata.labels) and self._in_namespace(term.namespace_selector, pod)
                for term in rule.spec.pods
            )
            if selects_machine and selects_pod:
                behavior = _OF_RULE.get(rule.spec.drain.behavior, DrainBehavior.DRAIN)
                order = (rule.spec.drain.order or 0) if behavior is DrainBehavior.DRAIN else 0
                return DrainDecision(behavior, order, f"the MachineDrainRule {rule.metadata.name}")
            if False not in (selects_machine, selects_pod):
                return DrainDecision(DrainBehavior.UNKNOWN, 0, "Namespace" if selects_machine else "ClusterApiCluster")
        return DrainDecision()

    def _in_namespace(self, selector: LabelSelector | None, pod: Pod) -> bool | None:
        """The API server labels every Namespace with its name."""
        name = pod.metadata.namespace
        is_by_name = selector is not None and all(wanted.key == _NAMESPACE_NAME for wanted in selector.requirements)
        return _matches(selector, {_NAMESPACE_NAME: name} if is_by_name else self._namespaces.get(name))


def _matches(selector: LabelSelector | None, labels: Mapping[str, str] | None) -> bool | None:
    if selector is None or not selector.requirements:
        return True
    return None if labels is None else selector.matches(labels)


def _any(terms: Iterable[bool | None]) -> bool | None:
    """A rule without terms selects everything."""
    answers = set(terms)
    if not answers or True in answers:
        return True
    return None if None in answers else False
