"""OpenShift's MachineSet controller, as it grows a set: it makes Machines, and their nodes join."""

from datetime import timedelta
from functools import partial
from itertools import count

from msgspec.structs import replace

from muster.kubernetes.forecast.growth import Pattern
from muster.kubernetes.kinds import owner_of
from muster.kubernetes.objects.machine import Machine, MachineSet, MachineStatus, NodeReference
from muster.kubernetes.objects.meta import Meta, Owner
from muster.kubernetes.objects.node import Node
from muster.kubernetes.operating.machines import counted_by
from muster.kubernetes.operating.store import Store
from muster.kubernetes.rehearsal.joining import Joining
from muster.model.timeline import Timeline

_MOST_AT_ONCE = 5000
"""No cluster has more nodes, whatever a set asks for."""


class MachineSets:
    def __init__(self, store: Store, timeline: Timeline, joining: Joining) -> None:
        self._store, self._timeline, self._joining = store, timeline, joining
        self._serials = count(1)
        self._names = {it.name for it in store.machines.all()} | {it.name for it in store.nodes.all()}
        self._models = {owner_of(it): it.node_name for it in store.machines.all() if store.nodes.get(it.node_name)}
        """For each set, a node that its new ones are like. A Machine's template does not tell its size."""
        for machine_set in () if store.unread("Machine") else store.machine_sets.all():
            timeline.after(timedelta(0), partial(self._fill, machine_set.subject))

    def grow(self, machine_set: MachineSet) -> None:
        self._store.machine_sets.put(machine_set)
        self._fill(machine_set.subject)

    def _fill(self, subject: str) -> None:
        machine_set = self._store.machine_sets.at(subject)
        if not machine_set or (missing := machine_set.spec.replicas - len(counted_by(self._store, machine_set))) <= 0:
            return
        pattern = self._joining.like(self._models.get(subject, ""))
        pattern = pattern or self._joining.plain(machine_set.spec.template.spec)
        for _ in range(min(missing, _MOST_AT_ONCE)):
            self._make(machine_set, pattern)

    def _make(self, machine_set: MachineSet, pattern: Pattern) -> None:
        meta, template, now = machine_set.metadata, machine_set.spec.template, self._timeline.now
        name = next(it for serial in self._serials if (it := f"{meta.name}-new{serial}") not in self._names)
        metadata = Meta(
            name=name,
            namespace=meta.namespace,
            uid=f"rehearsed-{now:%Y%m%dT%H%M%S}-machine-{name}",
            labels=template.metadata.labels,
            creation_timestamp=now,
            owner_references=(Owner("MachineSet", meta.name, meta.uid, controller=True),),
        )
        instance = f"rehearsed:///{metadata.uid}"
        machine = Machine(metadata, replace(template.spec, provider_id=instance), MachineStatus("Provisioned"))
        self._store.machines.put(machine)
        self._joining.boot(instance, name, pattern, partial(self._link, machine.subject))

    def _link(self, subject: str, node: Node) -> None:
        if machine := self._store.machines.at(subject):
            status = MachineStatus("Running", NodeReference(node.name, node.metadata.uid))
            self._store.machines.put(replace(machine, status=status))
