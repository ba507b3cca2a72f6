"""Kubelets that go off or reboot, and what the node controller and the pod garbage collector do about it."""

from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from muster.engines.kubernetes.actions.node_state import has_out_of_service_taint
from muster.engines.kubernetes.controllers.eviction import is_mirror
from muster.engines.kubernetes.controllers.node_liveness import new_lease, retainted
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.metadata import Condition
from muster.engines.kubernetes.objects.node import NODE_LEASE_NAMESPACE, OUT_OF_SERVICE, Node, Taint
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.rehearsal.pod_lifecycle import PodLifecycle
from muster.engines.kubernetes.scheduler.fleet import CORDON
from muster.engines.kubernetes.scheduler.node_filters import NODE_DOWN_TAINT_KEYS

_GRACE = timedelta(seconds=50)
"""How long the node controller waits for a Lease."""
_DEFAULT_TOLERATION_SECONDS = 300
"""For how many seconds a pod tolerates an unreachable node, by default."""
_TIME_TO_COLLECT = timedelta(seconds=20)
_TIME_TO_BOOT = timedelta(seconds=15)
_NOT_READY, _UNREACHABLE = NODE_DOWN_TAINT_KEYS


class NodeLifecycle:
    def __init__(self, pods: PodLifecycle) -> None:
        store, clock, kubelets = pods.store, pods.clock, pods.kubelets
        self._pods, self._store, self._clock = pods, store, clock
        self._scheduler, self._kubelets = pods.scheduler, kubelets
        for node in store.nodes.all():
            if node.name not in kubelets.dead:
                store.renewing.add(node.name)
            elif (ready := node.condition("Ready")) and ready.status != "Unknown":
                silence = clock.now - (store.renewal(node.name, clock.now) or clock.now)
                clock.after(_GRACE - silence, partial(self._mark_unreachable, node.name))
            elif has_out_of_service_taint(node):
                clock.after(_TIME_TO_COLLECT, partial(self._evict_out_of_service, node.name))
        for name in dict.fromkeys(pod.spec.node_name for pod in store.pods.all()):
            if name and not store.nodes.get(name) and not store.unread("Node"):
                clock.after(_TIME_TO_COLLECT, partial(self._collect_orphans, name))

    def update(self, node: Node) -> None:
        """Stores a changed Node, with the taint that follows its cordon."""
        old = self._store.nodes.get(node.name)
        if old and old.spec.unschedulable != node.spec.unschedulable:
            node = retainted(node, [CORDON.key], *([CORDON] if node.spec.unschedulable else []))
        self._store.nodes.put(node)
        if old and old.spec != node.spec:
            self._scheduler.retaint(node)
            if has_out_of_service_taint(node):
                self._clock.after(_TIME_TO_COLLECT, partial(self._evict_out_of_service, node.name))

    def join(self, node: Node) -> None:
        self._store.nodes.put(node)
        self._store.leases.put(new_lease(node.name, self._clock.now))
        self._store.renewing.add(node.name)
        self._scheduler.start_over()

    def remove(self, node: Node) -> None:
        self._store.nodes.remove(node)
        if lease := self._store.leases.get(node.name, NODE_LEASE_NAMESPACE):
            self._store.leases.remove(lease)
        self._store.renewing.discard(node.name)
        self._kubelets.dead.pop(node.name, None)
        self._scheduler.forget(node)
        self._clock.after(_TIME_TO_COLLECT, partial(self._collect_orphans, node.name))

    def power_off(self, node: Node) -> None:
        if node.name in self._kubelets.dead:
            return
        self._kubelets.dead[node.name] = "is off"
        self._store.renewing.discard(node.name)
        if lease := self._store.leases.get(node.name, NODE_LEASE_NAMESPACE):
            self._store.leases.put(lease.renewed(self._clock.now))
        self._clock.after(_GRACE, partial(self._mark_unreachable, node.name))

    def reboot(self, node: Node) -> None:
        if node.name not in self._kubelets.dead:
            self.update(self._with_ready_status(node, "False", Taint(_NOT_READY, effect="NoSchedule")))
            self._clock.after(_TIME_TO_BOOT, partial(self._boot, node.name))

    def _boot(self, name: str) -> None:
        if (node := self._store.nodes.get(name)) and name not in self._kubelets.dead:
            info = replace(node.status.node_info, boot_id=f"rehearsed-{self._clock.now.isoformat()}")
            self.update(self._with_ready_status(replace(node, status=replace(node.status, node_info=info)), "True"))

    def _mark_unreachable(self, name: str) -> None:
        if (node := self._store.nodes.get(name)) is None:
            return
        evicting = Taint(_UNREACHABLE, effect="NoExecute")
        self.update(self._with_ready_status(node, "Unknown", Taint(_UNREACHABLE, effect="NoSchedule"), evicting))
        for pod in self._store.pods_on(name):
            if pod.is_ready:
                self._pods.set_ready(pod, is_ready=False)
            if not (is_mirror(pod) or (owner_of(pod) or "").startswith("daemonset/")):
                self._evict_for(evicting, pod, _DEFAULT_TOLERATION_SECONDS)

    def _evict_for(self, taint: Taint, pod: Pod, otherwise: int) -> None:
        """The first toleration that matches says after how many seconds. One that names no time is for ever."""
        seconds = next((rule.toleration_seconds for rule in pod.spec.tolerations if rule.tolerates(taint)), otherwise)
        if seconds is not None:
            self._clock.after(timedelta(seconds=max(0, min(seconds, 2**31))), partial(self._pods.delete, pod))

    def _evict_out_of_service(self, name: str) -> None:
        """The out-of-service taint deletes the pods that do not tolerate it, and ends all that are terminating."""
        for pod in self._store.pods_on(name):
            if not pod.is_terminating:
                self._evict_for(OUT_OF_SERVICE, pod, 0)
            elif self._store.heeds_out_of_service:
                self._pods.end(pod)

    def _collect_orphans(self, name: str) -> None:
        """A new node may have taken the name meanwhile."""
        for pod in () if self._store.nodes.get(name) else self._store.pods_on(name):
            self._pods.delete(pod)
            self._pods.end(pod)

    def _with_ready_status(self, node: Node, status: str, *taints: Taint) -> Node:
        now = self._clock.now if status == "Unknown" else self._pods.time_on(node.name)
        ready = Condition("Ready", status, last_transition_time=now, last_heartbeat_time=now)
        conditions = (*(condition for condition in node.status.conditions if condition.type != "Ready"), ready)
        status_changed = replace(node, status=replace(node.status, conditions=conditions))
        return retainted(status_changed, NODE_DOWN_TAINT_KEYS, *taints)
