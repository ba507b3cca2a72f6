"""Which pods each program that drains nodes skips, evicts or waits for.

They all evict through the same API, so budgets and webhooks hold them all alike. They differ in which pods they ask
about and how long they wait, so a pod that holds one drain for ever is nothing to another. None touches a static pod.

    drainer          DaemonSet   finished   bare,      tolerates   past its grace     not evicted,     gives up
                     pods        pods       emptyDir   the taint   period             but waited for
    kubectl          skipped     deleted    refused    evicted     waited for
    muster           skipped     left       evicted    evicted     waited for
    config operator  skipped     deleted    evicted    evicted     waited for                          never
    OpenShift < 4.4  skipped     deleted    evicted    evicted     waited for                          never
    OpenShift        skipped     deleted    evicted    evicted     1 s, if node dead                   never
    Cluster API      skipped     deleted    evicted    evicted     1 s, if node dead  label or rule    nodeDrainTimeout
    Karpenter        evicted     left       evicted    skipped     1 min              do-not-disrupt   the grace period
    autoscaler       no wait     deleted    evicted    evicted     waited for                          keeps the node

A drain that gives up goes on to destroy the machine, except the cluster autoscaler's. That one removes its taint after
about 12 minutes, unless flags that `muster` does not read say otherwise, so it is draining while the taint is there.

`NodeDrain` applies a row to the pods of one node. `drains_in_progress.py` in `rules` tells which row a node is under.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_mirror, is_skipped_by_drain
from muster.engines.kubernetes.controllers.machine_drain_rules import DrainBehavior, DrainRules
from muster.engines.kubernetes.controllers.openshift_release import ReleaseRange
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.machine import SKIP_DRAIN, Machine
from muster.engines.kubernetes.objects.node import KARPENTER_KEYS, Node, Taint
from muster.engines.kubernetes.objects.node_claim import NodeClaim
from muster.engines.kubernetes.objects.pod import Pod
from muster.text.durations import parse_go_duration

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DISRUPTED = Taint(KARPENTER_KEYS[0], "", "NoSchedule")
_KARPENTER_TAINTS = (DISRUPTED, Taint(KARPENTER_KEYS[1], "disrupting", "NoSchedule"))
"""Since Karpenter 1.0, and before it."""
_TERMINATION_TIME = "karpenter.sh/nodeclaim-termination-timestamp"
_SKIP_CLUSTER_API_DRAIN = "machine.cluster.x-k8s.io/exclude-node-draining"
_CRITICAL = ("system-cluster-critical", "system-node-critical")


class DaemonPods(Enum):
    SKIPPED = auto()
    """Unless the pod has finished, or its DaemonSet is gone."""
    EVICTED = auto()
    NOT_AWAITED = auto()


@dataclass(frozen=True)
class Drainer:
    """The defaults are those of kubectl's drain library, when it is told to force."""

    name: str
    daemon_pods: DaemonPods = DaemonPods.SKIPPED
    deletes_finished: bool = True
    needs_flags: bool = False
    """Whether a pod without a controller, or with an emptyDir, stops it before it evicts anything."""
    waits_past_grace: timedelta | None = None
    """How long it waits for a pod whose grace period has ended. None is for ever."""
    waits_if_reachable: bool = False
    """Whether that limit applies only while the node's Ready condition is Unknown."""
    sees_new_pods: bool = True
    """Whether a pod that arrives during the drain must leave too."""
    removes_node: bool = False


# kubernetes/kubectl: pkg/drain/filters.go
KUBECTL = Drainer("kubectl", needs_flags=True)
MUSTER = Drainer("muster", deletes_finished=False)
# openshift/machine-config-operator: pkg/controller/drain/drain_controller.go
CONFIG_OPERATOR = Drainer("the machine config operator")
# openshift/machine-api-operator: pkg/controller/machine/drain_controller.go, and controller.go before it
OPENSHIFT_BEFORE_4_4 = Drainer("the Machine controller", removes_node=True)
OPENSHIFT = Drainer(
    "the Machine controller", waits_past_grace=timedelta(seconds=1), waits_if_reachable=True, removes_node=True
)
# kubernetes-sigs/cluster-api: internal/controllers/machine/machine_controller.go and drain/filters.go
CLUSTER_API = Drainer("Cluster API", waits_past_grace=timedelta(seconds=1), waits_if_reachable=True, removes_node=True)
# kubernetes-sigs/karpenter: pkg/utils/pod/scheduling.go, pkg/controllers/node/termination/terminator/terminator.go
KARPENTER = Drainer(
    "Karpenter", DaemonPods.EVICTED, deletes_finished=False, waits_past_grace=timedelta(minutes=1), removes_node=True
)
# kubernetes/autoscaler: cluster-autoscaler/core/scaledown/actuation/drain.go
AUTOSCALER = Drainer("the cluster autoscaler", DaemonPods.NOT_AWAITED, sees_new_pods=False, removes_node=True)


def machine_controller(release: ReleaseRange) -> Drainer:
    """OpenShift's. Unless the release is known to pass over a pod, the pod may be what holds the drain."""
    return OPENSHIFT if release.at_least((4, 4)) else OPENSHIFT_BEFORE_4_4


def skips_drain(machine: Machine | ClusterApiMachine) -> bool:
    """Each controller reads only its own annotation, whatever its value."""
    key = SKIP_DRAIN if isinstance(machine, Machine) else _SKIP_CLUSTER_API_DRAIN
    return key in machine.metadata.annotations


def drain_deadline(record: Machine | ClusterApiMachine | NodeClaim) -> datetime | None:
    """When the deletion of one that is being drained goes on regardless. That of OpenShift's Machine never does."""
    if isinstance(record, Machine):
        return None
    if isinstance(record, ClusterApiMachine):
        return later(record.status.deletion.node_drain_start_time or record.stage_began, record.drain_timeout)
    # Node repair sets the time whatever the spec says.
    with suppress(ValueError):
        if (stated := datetime.fromisoformat(record.metadata.annotations.get(_TERMINATION_TIME, ""))).tzinfo:
            return stated
    return later(record.metadata.deletion_timestamp, parse_go_duration(record.spec.termination_grace_period))


class Treatment(Enum):
    EVICT = auto()
    """Or it is terminating already, and is waited for."""
    WAIT = auto()
    """It is not evicted, and the drain waits for it."""
    DELETE = auto()
    """The drain's time is running out, so no budget or annotation protects it."""
    UNKNOWN = auto()
    """It depends on a kind that was not read."""


@dataclass(frozen=True)
class AwaitedPod:
    pod: Pod
    treatment: Treatment = Treatment.EVICT
    order: int = 0
    """Nothing is done to it while a pod of a lower order is left."""
    reason: str = ""
    """What asks for a wait, or the kind that was not read."""
    until: datetime | None = None
    """When the pod's own request for a wait runs out."""


@dataclass(frozen=True, eq=False)
class NodeDrain:
    by: Drainer
    node: Node
    cluster: Cluster = field(repr=False)
    workloads: Container[str] = field(repr=False)
    """The subjects of those that exist. Only DaemonSets matter."""
    machine: ClusterApiMachine | None = None
    deadline: datetime | None = None
    """When the drainer gives up, and destroys the machine with whatever is left on it."""
    is_done: bool = False
    """Whether the drainer has recorded that it finished. It does not look at the pods again."""

    @cached_property
    def awaited(self) -> tuple[AwaitedPod, ...]:
        """The pods that keep the drain from ending, lowest order first."""
        if self.is_done or (self.by is CLUSTER_API and self._has_passed(self.deadline)):
            return ()
        pods = (pod for pod in self.cluster.pods_on.get(self.node.name, ()) if not self._skips(pod))
        return tuple(sorted(filter(None, map(self._awaited, pods)), key=lambda awaited: awaited.order))

    @cached_property
    def pods(self) -> tuple[Pod, ...]:
        """Those that must still leave."""
        return tuple(awaited.pod for awaited in self.awaited)

    @cached_property
    def evicted(self) -> frozenset[str]:
        """The subjects of those that leave by eviction, now or in their turn."""
        return frozenset(awaited.pod.subject for awaited in self.treated(Treatment.EVICT))

    def treated(self, treatment: Treatment) -> Iterator[AwaitedPod]:
        return (awaited for awaited in self.awaited if awaited.treatment is treatment)

    def is_due(self, awaited: AwaitedPod) -> bool:
        return awaited.treatment is Treatment.DELETE or awaited.order == self.awaited[0].order

    @property
    def waits_for_dead_pods(self) -> bool:
        """Whether pods that cannot finish terminating on an unreachable node hold it."""
        return self.by.waits_past_grace is None

    def _skips(self, pod: Pod) -> bool:
        by, owner = self.by, pod.metadata.controller
        if is_mirror(pod) or (pod.is_finished and not by.deletes_finished):
            return True
        is_limited = self.node.is_silent or not by.waits_if_reachable
        overdue = self.cluster.since(pod.metadata.deletion_timestamp)
        if by.waits_past_grace and is_limited and overdue > by.waits_past_grace:
            return True
        if by.daemon_pods is DaemonPods.SKIPPED:
            return is_skipped_by_drain(pod, self.cluster, self.workloads)
        return by.daemon_pods is DaemonPods.NOT_AWAITED and owner is not None and owner.kind == "DaemonSet"

    def _awaited(self, pod: Pod) -> AwaitedPod | None:
        if self.by is KARPENTER:
            return self._by_karpenter(pod)
        return self._by_cluster_api(pod) if self.by is CLUSTER_API else AwaitedPod(pod)

    @cached_property
    def _rules(self) -> DrainRules:
        return DrainRules(self.cluster, self.machine)

    def _by_cluster_api(self, pod: Pod) -> AwaitedPod | None:
        behavior, order, source = self._rules.of(pod)
        if behavior is DrainBehavior.SKIP:
            return None
        # A pod that is waited for holds the drain even once it has completed: cluster-api#12920.
        treatments = {DrainBehavior.DRAIN: Treatment.EVICT, DrainBehavior.WAIT: Treatment.WAIT}
        return AwaitedPod(pod, treatments.get(behavior, Treatment.UNKNOWN), order, source)

    def _by_karpenter(self, pod: Pod) -> AwaitedPod | None:
        keys, owner = {taint.key for taint in self.node.spec.taints}, pod.metadata.controller
        taint = next((taint for taint in _KARPENTER_TAINTS if taint.key in keys), DISRUPTED)
        if any(toleration.tolerates(taint) for toleration in pod.spec.tolerations):
            return None
        order = 2 * (pod.spec.priority_class_name in _CRITICAL) + (owner is not None and owner.kind == "DaemonSet")
        if pod.is_terminating:
            return AwaitedPod(pod, order=order)
        # It is deleted early enough to have its whole grace period before the node's runs out.
        grace = timedelta(seconds=min(max(0, pod.spec.termination_grace_period_seconds), 2**31))
        if self.deadline and self.cluster.since(self.deadline) >= -grace:
            return AwaitedPod(pod, Treatment.DELETE, order)
        value = pod.metadata.annotations.get(DO_NOT_DISRUPT, "")
        duration = parse_go_duration(value)
        until = later(pod.status.start_time, duration)
        if value == "true" or (duration and not self._has_passed(until)):
            return AwaitedPod(pod, Treatment.WAIT, order, f"the annotation {DO_NOT_DISRUPT}={value}", until)
        return AwaitedPod(pod, order=order)

    def _has_passed(self, time: datetime | None) -> bool:
        return time is not None and self.cluster.now is not None and self.cluster.now >= time


def later(start: datetime | None, duration: timedelta | None) -> datetime | None:
    """None without both, or beyond the calendar."""
    try:
        return start + duration if start and duration else None
    except OverflowError:
        return None
