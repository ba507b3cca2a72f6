"""Machines as they come and go: new ones that register their nodes, and OpenShift's Machine and MachineSet controllers.

A set that grows creates Machines. Deleting a Machine drains its node, destroys the instance and removes the Node.
"""

from collections.abc import Callable, Container
from dataclasses import replace as changed
from datetime import timedelta
from functools import partial
from itertools import chain, count

from msgspec.structs import replace

from muster.engines.common.simulated_clock import SimulatedClock
from muster.engines.kubernetes.actions.machine_state import counted_by, release_of
from muster.engines.kubernetes.actions.node_locks import with_cordon
from muster.engines.kubernetes.actions.object_index import ObjectIndex
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.drainers import machine_controller
from muster.engines.kubernetes.controllers.machine_controller import skips_missing_node
from muster.engines.kubernetes.controllers.node_pools import NodeTemplate, suited_daemon_pods
from muster.engines.kubernetes.objects.kinds import owner_of
from muster.engines.kubernetes.objects.machine import SKIP_DRAIN, Machine, MachineSet, MachineSpec, MachineStatus
from muster.engines.kubernetes.objects.metadata import Meta, ObjectReference, OwnerReference
from muster.engines.kubernetes.objects.node import Node, NodeMeta, NodeSpec, NodeStatus
from muster.engines.kubernetes.objects.quantity import Quantity
from muster.engines.kubernetes.rehearsal.controller_drains import drain_once
from muster.engines.kubernetes.rehearsal.node_lifecycle import NodeLifecycle
from muster.engines.kubernetes.rehearsal.pod_lifecycle import PodLifecycle

_MOST_AT_ONCE = 5000
"""No cluster has more nodes, whatever a set asks for."""
_FINALIZER = "machine.machine.openshift.io"
_TIME_TO_TERMINATE = timedelta(seconds=5)
_TIME_TO_JOIN = timedelta(seconds=15)
_PLAIN_SIZE: dict[str, Quantity] = {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "100Gi", "pods": "110"}
_PLAIN_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


class NodeRegistration:
    def __init__(self, cluster: Cluster, store: ObjectIndex, clock: SimulatedClock, nodes: NodeLifecycle) -> None:
        self._cluster, self._store, self._clock, self._nodes = cluster, store, clock, nodes
        self._templates: dict[str, NodeTemplate] = {}
        """By the name of a node, which may be gone."""
        self._booting: set[str] = set()

    def like(self, node: str) -> NodeTemplate | None:
        if node not in self._templates and node in self._cluster.node_named:
            self._templates[node] = NodeTemplate.of(self._cluster, node)
        return self._templates.get(node)

    def plain(self, spec: MachineSpec) -> NodeTemplate:
        """Of an ordinary size, with the labels and taints of a Machine's spec and the DaemonSets that suit them."""
        labels = {**_PLAIN_LABELS, **spec.metadata.labels}
        template = NodeTemplate(Node(NodeMeta(labels=labels), NodeSpec(taints=spec.taints), NodeStatus(_PLAIN_SIZE)))
        suited = suited_daemon_pods(template, self._store.tables["DaemonSet"].all())
        return changed(template, daemon_pods=tuple(suited))

    def boot(
        self, instance: str, name: str, template: NodeTemplate, then: Callable[[Node], None] | None = None
    ) -> None:
        if instance not in self._booting and not self._store.nodes_on(instance):
            self._booting.add(instance)
            self._clock.after(_TIME_TO_JOIN, partial(self._register, instance, name, template, then))

    def turn_off(self, instance: str) -> None:
        self._booting.discard(instance)

    def _register(self, instance: str, name: str, template: NodeTemplate, then: Callable[[Node], None] | None) -> None:
        if instance not in self._booting:
            return
        self._booting.remove(instance)
        store, now = self._store, self._clock.now
        names = chain([name], (f"{name}-{number}" for number in count(2)))
        node = template.node(next(name for name in names if not (store.nodes.get(name) or store.pods_on(name))))
        metadata = replace(node.metadata, uid=f"rehearsed-{now:%Y%m%dT%H%M%S}-{node.name}", creation_timestamp=now)
        node = replace(node, metadata=metadata, spec=replace(node.spec, provider_id=instance))
        self._templates[node.name] = template
        for pod in template.pods(node.name):
            store.pods.put(pod)
        for drivers in template.drivers(node.name):
            store.tables["CSINode"].put(drivers)
        for published in template.slices(node.name):
            store.tables["ResourceSlice"].put(published)
        self._nodes.join(node)
        if then:
            then(node)


class SimulatedMachineController:
    """It plays the cluster's release, and an old one if that is unknown."""

    def __init__(
        self, nodes: NodeLifecycle, pods: PodLifecycle, registration: NodeRegistration, stalled: Container[str]
    ) -> None:
        """`stalled` holds the Machines that the real controller should have finished. Nothing shows that it will."""
        self._nodes, self._pods, self._registration = nodes, pods, registration
        self._store, self._clock = pods.store, pods.clock
        deleting = (machine.subject for machine in pods.store.machines.all() if machine.is_deleting)
        self._draining = dict.fromkeys(subject for subject in deleting if subject not in stalled)

    def delete(self, machine: Machine) -> None:
        self._registration.turn_off(machine.spec.provider_id)
        metadata = replace(machine.metadata, deletion_timestamp=self._clock.now)
        self._store.machines.put(replace(machine, metadata=metadata, status=replace(machine.status, phase="Deleting")))
        self._draining[machine.subject] = None

    def skip_drain(self, machine: Machine) -> None:
        annotations = {**machine.metadata.annotations, SKIP_DRAIN: ""}
        self._store.machines.put(replace(machine, metadata=replace(machine.metadata, annotations=annotations)))

    def reconcile(self) -> None:
        for machine in filter(None, map(self._store.machines.at, list(self._draining))):
            hooks = machine.spec.lifecycle_hooks
            if self._is_drained(machine) and not hooks.pre_terminate:
                del self._draining[machine.subject]
                self._clock.after(_TIME_TO_TERMINATE, partial(self._finish, machine))

    def _is_drained(self, machine: Machine) -> bool:
        if machine.is_drained or SKIP_DRAIN in machine.metadata.annotations or not machine.node_name:
            return True
        if machine.spec.lifecycle_hooks.pre_drain:
            return False
        node = self._store.nodes.get(machine.node_name)
        return self._drain(node) if node else bool(skips_missing_node(release_of(self._store), machine))

    def _drain(self, node: Node) -> bool:
        if not node.spec.unschedulable:
            self._nodes.update(with_cordon(node, "machine-controller-manager"))
        return drain_once(machine_controller(release_of(self._store)), node, self._pods)

    def _finish(self, machine: Machine) -> None:
        if node := self._store.nodes.get(machine.node_name):
            self._nodes.remove(node)
        if others := tuple(finalizer for finalizer in machine.metadata.finalizers if finalizer != _FINALIZER):
            self._store.machines.put(replace(machine, metadata=replace(machine.metadata, finalizers=others)))
        else:
            self._store.machines.remove(machine)


class SimulatedMachineSetController:
    def __init__(self, store: ObjectIndex, clock: SimulatedClock, registration: NodeRegistration) -> None:
        self._store, self._clock, self._registration = store, clock, registration
        self._serials = count(1)
        self._names = {machine.name for machine in store.machines.all()} | {node.name for node in store.nodes.all()}
        self._model_nodes = {
            owner_of(machine): machine.node_name
            for machine in store.machines.all()
            if store.nodes.get(machine.node_name)
        }
        """For each set, a node that its new ones are like. A Machine's template does not tell its size."""
        for machine_set in () if store.unread("Machine") else store.machine_sets.all():
            clock.after(timedelta(0), partial(self._create_missing, machine_set.subject))

    def grow(self, machine_set: MachineSet) -> None:
        self._store.machine_sets.put(machine_set)
        self._create_missing(machine_set.subject)

    def _create_missing(self, subject: str) -> None:
        machine_set = self._store.machine_sets.at(subject)
        if not machine_set or machine_set.why_idle:
            return
        if (missing := machine_set.spec.replicas - len(counted_by(self._store, machine_set))) <= 0:
            return
        node_template = self._registration.like(self._model_nodes.get(subject, ""))
        node_template = node_template or self._registration.plain(machine_set.spec.template.spec)
        for _ in range(min(missing, _MOST_AT_ONCE)):
            self._create_machine(machine_set, node_template)

    def _create_machine(self, machine_set: MachineSet, node_template: NodeTemplate) -> None:
        meta, machine_template, now = machine_set.metadata, machine_set.spec.template, self._clock.now
        name = next(new for serial in self._serials if (new := f"{meta.name}-new{serial}") not in self._names)
        metadata = Meta(
            name=name,
            namespace=meta.namespace,
            uid=f"rehearsed-{now:%Y%m%dT%H%M%S}-machine-{name}",
            labels=machine_template.metadata.labels,
            creation_timestamp=now,
            owner_references=(OwnerReference("MachineSet", meta.name, meta.uid, controller=True),),
        )
        instance = f"rehearsed:///{metadata.uid}"
        machine = Machine(metadata, replace(machine_template.spec, provider_id=instance), MachineStatus("Provisioned"))
        self._store.machines.put(machine)
        self._registration.boot(instance, name, node_template, partial(self._link, machine.subject))

    def _link(self, subject: str, node: Node) -> None:
        if machine := self._store.machines.at(subject):
            status = MachineStatus("Running", ObjectReference(name=node.name, uid=node.metadata.uid))
            self._store.machines.put(replace(machine, status=status))
