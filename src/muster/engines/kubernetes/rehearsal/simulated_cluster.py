"""Applies steps to a copy of a cluster, on the conditions that a live write has."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from muster.engines.common.simulated_clock import SimulatedClock
from muster.engines.kubernetes.actions import machine_owners, preconditions
from muster.engines.kubernetes.actions.machine_state import shrunk_for
from muster.engines.kubernetes.actions.machine_writes import Delete, MachineWrite, Resize
from muster.engines.kubernetes.actions.node_state import find_node
from muster.engines.kubernetes.actions.object_index import ObjectIndex
from muster.engines.kubernetes.actions.observation import Observation
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_liveness import NodeLiveness
from muster.engines.kubernetes.objects.csr import CSRCondition, CSRStatus
from muster.engines.kubernetes.objects.machine import Machine, MachineSet, MachineSpec
from muster.engines.kubernetes.rehearsal.machine_controllers import (
    NodeRegistration,
    SimulatedMachineController,
    SimulatedMachineSetController,
)
from muster.engines.kubernetes.rehearsal.machine_owner_controllers import SimulatedMachineOwners
from muster.engines.kubernetes.rehearsal.node_lifecycle import NodeLifecycle
from muster.engines.kubernetes.rehearsal.pod_lifecycle import PodLifecycle
from muster.engines.kubernetes.rehearsal.simulated_autoscaler import SimulatedAutoscaler
from muster.engines.kubernetes.rehearsal.workload_controllers import WorkloadControllers
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.machine_deletion import abandoned_machines
from muster.model import step as steps
from muster.model.step import ClusterStep, NodeRef
from muster.model.thresholds import Thresholds

_LONGEST_WAIT = timedelta(seconds=5)
"""Time alone changes what an observation shows: a Lease goes stale, and a pod has been ready for long enough."""


class SimulatedCluster:
    identity = "a rehearsal"

    def __init__(self, cluster: Cluster, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._store = store = ObjectIndex(cluster)
        self._clock = clock = SimulatedClock(cluster.now)
        kubelets = NodeLiveness(cluster, thresholds.stale_lease)
        if kubelets.unknown:
            # Leases that are kept fresh from here on must not make the forecast surer than the snapshot was.
            store.missing_kinds.setdefault("Lease", kubelets.unknown.reason)
        self._pods = pods = PodLifecycle(store, clock, kubelets, thresholds)
        self._controllers = WorkloadControllers(pods)
        self._nodes = NodeLifecycle(pods)
        self._registration = NodeRegistration(cluster, store, clock, self._nodes)
        stalled = abandoned_machines(RuleContext(cluster, thresholds))
        self._machines = SimulatedMachineController(self._nodes, pods, self._registration, stalled)
        self._machine_sets = SimulatedMachineSetController(store, clock, self._registration)
        self._owners = SimulatedMachineOwners(self._nodes, pods, self._registration, thresholds.machine_deleting)
        self._autoscaler = SimulatedAutoscaler(cluster, pods, self._registration)
        self._seen = store.version
        self._settled: int | None = None

    def observe(self) -> Observation:
        self._seen = self._store.version
        return Observation(self._store, self._clock.now, self._thresholds, SimulatedCluster)

    def reread(self, nodes: Sequence[NodeRef] | None) -> Observation:
        return self.observe()

    def wait(self, most: timedelta) -> None:
        end = self._clock.now + min(most, _LONGEST_WAIT)
        self._settle()
        while self._store.version == self._seen and self._clock.tick(end):
            self._settle()
        self._seen = self._store.version

    def apply(self, step: ClusterStep, operation: str) -> None:
        store, now = self._store, self._clock.now
        match step:
            case steps.SetNodeLock() | steps.RenewNodeLock() | steps.Cordon() | steps.Uncordon():
                if node := preconditions.node_after_step(store, step, operation):
                    self._nodes.update(node)
            case steps.ReleaseReplicas():
                if node := preconditions.node_released(store, step, operation, now, self._thresholds):
                    self._nodes.update(node)
            case steps.RemoveNodeRecord():
                if node := preconditions.silent_node(store, step.node, operation, now, self._thresholds):
                    self._nodes.remove(node)
            case steps.Evict():
                if pod := preconditions.pod_to_evict(store, step, operation):
                    self._pods.evict(pod)
            case steps.ScaleWorkload():
                if workload := preconditions.workload_to_resize(store, step):
                    self._controllers.resize(workload, step.after)
            case _:
                self._apply_to_machines(step, operation)

    def join(self, instance: str, name: str, like: NodeRef | None) -> None:
        template = self._registration.like(like.name) if like else None
        self._registration.boot(instance, name, template or self._registration.plain(MachineSpec()))

    def power_off(self, node: NodeRef) -> None:
        self._registration.turn_off(node.instance or "")
        if found := find_node(self._store, node):
            self._nodes.power_off(found)

    def reboot(self, node: NodeRef) -> None:
        if found := find_node(self._store, node):
            self._nodes.reboot(found)

    def persist_identity(self) -> None:
        """It never changes."""

    def close(self) -> None:
        """It holds nothing outside itself."""

    def _apply_to_machines(self, step: ClusterStep, operation: str) -> None:
        store, now = self._store, self._clock.now
        match step:
            case steps.DeleteMachine() | steps.GrowMachineSet():
                while write := machine_owners.next_write(store, step, operation, now):
                    self._write(write)
            case steps.SkipMachineDrain():
                if machine := preconditions.machine_to_skip(store, step):
                    self._machines.skip_drain(machine)
            case steps.ApproveCsr():
                if csr := preconditions.request_to_approve(store, step, now):
                    # The signer answers at once.
                    approval = CSRCondition("Approved", last_update_time=now)
                    store.csrs.put(replace(csr, status=CSRStatus((approval,), "rehearsed")))

    def _write(self, write: MachineWrite) -> None:
        target: Any = write.target
        if isinstance(write, Delete):
            (self._machines if isinstance(target, Machine) else self._owners).delete(target)
            return
        annotations = {**target.metadata.annotations, **write.annotations}
        target = replace(target, metadata=replace(target.metadata, annotations=annotations))
        if not isinstance(write, Resize):
            self._store.tables[write.kind].put(target)
            return
        target = replace(target, spec=replace(target.spec, replicas=write.replicas))
        if not isinstance(target, MachineSet):
            self._owners.resize(target)
        elif not write.annotations:
            self._machine_sets.grow(target)
        else:
            self._store.machine_sets.put(target)
            for machine in shrunk_for(self._store, target):
                if not machine.is_deleting:
                    self._machines.delete(machine)

    def _settle(self) -> None:
        """Runs the controllers until they make no further change at this moment."""
        while self._settled != self._store.version:
            self._settled = self._store.version
            self._machines.reconcile()
            self._owners.reconcile()
            self._controllers.reconcile()
            self._pods.schedule()
            self._autoscaler.reconcile()
