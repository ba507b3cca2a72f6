"""OpenShift's Machine controller, as it deletes: it drains, destroys the instance, and removes the Node."""

from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from muster.kubernetes.objects.machine import SKIP_DRAIN, Machine
from muster.kubernetes.objects.node import Node
from muster.kubernetes.operating.marks import with_cordon
from muster.kubernetes.operating.store import Store
from muster.kubernetes.operating.workloads import Workloads
from muster.kubernetes.rehearsal.joining import Joining
from muster.kubernetes.rehearsal.nodes import Nodes
from muster.kubernetes.rehearsal.pods import Pods
from muster.model.thresholds import Thresholds
from muster.model.timeline import Timeline

_FINALIZER = "machine.machine.openshift.io"
_TIME_TO_TERMINATE = timedelta(seconds=5)


class Machines:
    def __init__(
        self, store: Store, timeline: Timeline, nodes: Nodes, pods: Pods, joining: Joining, thresholds: Thresholds
    ) -> None:
        self._store, self._timeline, self._thresholds = store, timeline, thresholds
        self._nodes, self._pods, self._joining = nodes, pods, joining
        self._draining = dict.fromkeys(it.subject for it in store.machines.all() if it.is_deleting)

    def delete(self, machine: Machine) -> None:
        self._joining.turn_off(machine.spec.provider_id)
        metadata = replace(machine.metadata, deletion_timestamp=self._timeline.now)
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
                self._timeline.after(_TIME_TO_TERMINATE, partial(self._finish, machine))

    def _is_drained(self, machine: Machine) -> bool:
        if machine.is_drained or SKIP_DRAIN in machine.metadata.annotations or not machine.node_name:
            return True
        node = self._store.nodes.get(machine.node_name)
        # The old fault: the controller tries for ever to drain a Node that does not exist.
        return node is not None and not machine.spec.lifecycle_hooks.pre_drain and self._drain(node)

    def _drain(self, node: Node) -> bool:
        if not node.spec.unschedulable:
            self._nodes.update(with_cordon(node, "machine-controller-manager"))
        left = self._workloads().on(node.name)
        for pod in left:
            if (budget := self._workloads().budget(pod)) is None or budget.allows:
                self._pods.delete(pod)
        return not left

    def _finish(self, machine: Machine) -> None:
        if node := self._store.nodes.get(machine.node_name):
            self._nodes.remove(node)
        if others := tuple(it for it in machine.metadata.finalizers if it != _FINALIZER):
            self._store.machines.put(replace(machine, metadata=replace(machine.metadata, finalizers=others)))
        else:
            self._store.machines.remove(machine)

    def _workloads(self) -> Workloads:
        return Workloads(self._store, self._timeline.now, self._thresholds)
