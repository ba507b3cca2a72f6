"""What Cluster API and Karpenter do when a record is deleted or a set resized.

Either drains the node, terminates the instance, and removes the Node and then the record. A MachineDeployment passes
its count to its one MachineSet, which creates or deletes Machines. A static NodePool replaces a NodeClaim.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import count

from msgspec.structs import replace

from muster.engines.kubernetes.actions import cluster_api_groups, cluster_api_machines, node_claims
from muster.engines.kubernetes.actions.cluster_api_groups import DEPLOYMENT_KIND, SET_KIND, MachineGroup
from muster.engines.kubernetes.actions.machine_owners import instance_of, records_of
from muster.engines.kubernetes.actions.node_locks import with_cordon
from muster.engines.kubernetes.actions.object_index import ref_of
from muster.engines.kubernetes.controllers.drainers import (
    CLUSTER_API,
    DISRUPTED,
    KARPENTER,
    drain_deadline,
    skips_drain,
)
from muster.engines.kubernetes.controllers.node_pools import NodeTemplate
from muster.engines.kubernetes.objects.cluster_api import (
    ClusterApiMachine,
    ClusterApiMachineSpec,
    ClusterApiMachineStatus,
)
from muster.engines.kubernetes.objects.cluster_api_sets import Scalable
from muster.engines.kubernetes.objects.machine import MachineSpec
from muster.engines.kubernetes.objects.metadata import Meta, ObjectReference, OwnerReference
from muster.engines.kubernetes.objects.node import KARPENTER_KEYS, Node
from muster.engines.kubernetes.objects.node_claim import NodeClaim, NodeClaimStatus
from muster.engines.kubernetes.rehearsal.controller_drains import drain_once
from muster.engines.kubernetes.rehearsal.machine_controllers import NodeRegistration
from muster.engines.kubernetes.rehearsal.node_lifecycle import NodeLifecycle
from muster.engines.kubernetes.rehearsal.pod_lifecycle import PodLifecycle

_MOST_AT_ONCE = 5000
_TIME_TO_TERMINATE = timedelta(seconds=5)
_RETRY = timedelta(seconds=20)
_Record = ClusterApiMachine | NodeClaim


class SimulatedMachineOwners:
    def __init__(
        self, nodes: NodeLifecycle, pods: PodLifecycle, registration: NodeRegistration, patience: timedelta
    ) -> None:
        """A deletion that began more than `patience` ago is stuck, and nothing shows that it will end."""
        self._nodes, self._pods, self._registration = nodes, pods, registration
        self._store = store = pods.store
        self._clock = pods.clock
        self._serials = count(1)
        own = (machine for machine in store.cluster_api_machines.all() if cluster_api_machines.is_own(store, machine))
        records: list[_Record] = [*own, *store.node_claims.all()]
        since = ((record, record.metadata.deletion_timestamp) for record in records)
        self._draining = [record for record, began in since if began and pods.clock.now - began < patience]
        self._is_retrying = False
        self._model_nodes: dict[str, str] = {}
        """For each set, a node that its new ones are like, and that may be gone."""

    def delete(self, record: _Record) -> None:
        self._registration.turn_off(instance_of(record))
        record = replace(record, metadata=replace(record.metadata, deletion_timestamp=self._clock.now))
        self._store.tables[_kind_of(record)].put(record)
        self._draining.append(record)
        if isinstance(record, NodeClaim):
            self._replace_if_static(record)

    def resize(self, scaled: Scalable) -> None:
        store, group = self._store, MachineGroup(self._store, scaled)
        current = next(filter(group.is_current, (*group.active_sets, *group.machine_sets)), None)
        store.tables[group.kind].put(scaled)
        if current is None:
            return
        if group.kind == DEPLOYMENT_KIND:
            store.tables[SET_KIND].put(replace(current, spec=replace(current.spec, replicas=scaled.spec.replicas)))
        living = [machine.node_name for machine in group.machines if store.nodes.get(machine.node_name)]
        model = self._model_nodes.setdefault(group.name, living[0]) if living else self._model_nodes.get(group.name, "")
        for machine in group.shrunk_for:
            if not machine.is_deleting:
                self.delete(machine)
        for _ in range(min(scaled.spec.replicas - len(group.staying), _MOST_AT_ONCE)):
            self._create_machine(current, self._template_like(model))

    def reconcile(self) -> None:
        """These drains have time limits, so they can move on while nothing else changes."""
        if self._draining and not self._is_retrying:
            self._is_retrying = True
            self._clock.after(_RETRY, self._retry)
        for record in list(self._draining):
            if not _is_held(record) and all(self._drain(record, node) for node in list(self._nodes_of(record))):
                self._draining.remove(record)
                self._clock.after(_TIME_TO_TERMINATE, partial(self._finish, record))

    def _retry(self) -> None:
        self._is_retrying = False
        self.reconcile()

    def _nodes_of(self, record: _Record) -> Iterator[Node]:
        for node in self._store.nodes_on(instance_of(record)):
            if any(found.subject == record.subject for found in records_of(self._store, ref_of(node))):
                yield node

    def _drain(self, record: _Record, node: Node) -> bool:
        if isinstance(record, NodeClaim):
            if not any(taint.key in KARPENTER_KEYS for taint in node.spec.taints):
                self._nodes.update(replace(node, spec=replace(node.spec, taints=(*node.spec.taints, DISRUPTED))))
            return drain_once(KARPENTER, node, self._pods, deadline=drain_deadline(record))
        if skips_drain(record):
            return True
        if not node.spec.unschedulable:
            self._nodes.update(with_cordon(node, "manager"))
        return drain_once(CLUSTER_API, node, self._pods, record, drain_deadline(record))

    def _finish(self, record: _Record) -> None:
        for node in list(self._nodes_of(record)):
            self._nodes.remove(node)
        self._store.tables[_kind_of(record)].remove(record)
        group = cluster_api_groups.group_of(self._store, record) if isinstance(record, ClusterApiMachine) else None
        if group and len(group.active_sets) == 1:
            self.resize(group.scaled)

    def _template_like(self, node: str) -> NodeTemplate:
        return self._registration.like(node) or self._registration.plain(MachineSpec())

    def _new_metadata(self, kind: str, owner: Meta) -> Meta:
        now, store = self._clock.now, self._store
        names = (f"{owner.name}-new{serial}" for serial in self._serials)
        taken = (store.nodes, store.cluster_api_machines, store.node_claims)
        name = next(name for name in names if not any(table.with_field("metadata.name", name) for table in taken))
        return Meta(
            name=name,
            namespace=owner.namespace,
            uid=f"rehearsed-{now:%Y%m%dT%H%M%S}-machine-{name}",
            creation_timestamp=now,
            owner_references=(OwnerReference(kind, owner.name, owner.uid, controller=True),),
        )

    def _create_machine(self, machine_set: Scalable, template: NodeTemplate) -> None:
        metadata = self._new_metadata("MachineSet", machine_set.metadata)
        spec = ClusterApiMachineSpec(machine_set.spec.cluster_name, f"rehearsed:///{metadata.uid}")
        self._boot(ClusterApiMachine(metadata, spec, ClusterApiMachineStatus("Provisioned")), template)

    def _replace_if_static(self, claim: NodeClaim) -> None:
        pool = self._store.tables["NodePool"].get(claim.pool)
        kept = sum(not other.is_deleting for other in self._store.node_claims.with_field("pool", claim.pool))
        if pool and kept < (pool.spec.replicas or 0):
            metadata = self._new_metadata("NodePool", pool.metadata)
            status = NodeClaimStatus(provider_id=f"rehearsed:///{metadata.uid}")
            self._boot(NodeClaim(metadata, status), self._template_like(claim.node_name))

    def _boot(self, record: _Record, template: NodeTemplate) -> None:
        self._store.tables[_kind_of(record)].put(record)
        self._registration.boot(instance_of(record), record.name, template, partial(self._link, record))

    def _link(self, record: _Record, node: Node) -> None:
        table = self._store.tables[_kind_of(record)]
        match table.at(record.subject):
            case NodeClaim() as claim:
                table.put(replace(claim, status=replace(claim.status, node_name=node.name)))
            case ClusterApiMachine() as machine:
                reference = ObjectReference(name=node.name, uid=node.metadata.uid)
                table.put(replace(machine, status=ClusterApiMachineStatus("Running", reference)))


def _kind_of(record: _Record) -> str:
    return node_claims.KIND if isinstance(record, NodeClaim) else cluster_api_machines.KIND


def _is_held(record: _Record) -> bool:
    if isinstance(record, NodeClaim):
        return False
    return record.is_paused or bool(record.hooks.pre_drain or record.hooks.pre_terminate)
