"""A cluster's objects, indexed, as watches or rehearsed steps change them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.node_remediation import REMEDIATORS, Remediators
from muster.engines.kubernetes.objects.cel_policy import Binding, Policy
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.csr import CSR
from muster.engines.kubernetes.objects.kinds import KINDS, ApiObject
from muster.engines.kubernetes.objects.machine import Machine, MachineSet
from muster.engines.kubernetes.objects.metadata import Meta
from muster.engines.kubernetes.objects.node import NODE_LEASE_NAMESPACE, Lease, Node
from muster.engines.kubernetes.objects.node_claim import NodeClaim
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.storage import PersistentVolume, PersistentVolumeClaim
from muster.engines.kubernetes.objects.workload import WORKLOAD_KINDS, PodDisruptionBudget, Workload, is_built_in
from muster.engines.kubernetes.version_differences import Quirk
from muster.model.finding import Unknown
from muster.model.step import NodeRef

T = TypeVar("T", bound=ApiObject)
V = TypeVar("V")
_Key = tuple[str, str]
_Indexer = Callable[[T], Iterable[Hashable]]

_KIND_OF = {kind.prefix: kind.name for kind in KINDS.values() if not kind.namesake_of}


class KindIndex(Generic[T]):
    """The objects of one kind."""

    def __init__(self, objects: Iterable[T]) -> None:
        self.version = 0
        self._objects = {_key(api_object): api_object for api_object in objects}
        self._indexes: dict[_Indexer[T], dict[Hashable, dict[_Key, T]]] = {}
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, name: str, namespace: str = "") -> T | None:
        return self._objects.get((namespace, name))

    def at(self, subject: str) -> T | None:
        namespace, _, name = subject.partition("/")[2].rpartition("/")
        return self.get(name, namespace)

    def all(self) -> tuple[T, ...]:
        return self.derived("all", lambda: tuple(map(self._objects.__getitem__, sorted(self._objects))))

    def derived(self, key: Hashable, derive: Callable[[], V]) -> V:
        """What follows from the key and this table alone. It is kept until the table changes."""
        if key not in self._derived:
            self._derived[key] = derive()
        return cast(V, self._derived[key])

    def lookup(self, indexer: _Indexer[T], indexed_value: Hashable) -> Collection[T]:
        """The first call builds the indexer's index, and every change updates it. Copy the result before a change."""
        if indexer not in self._indexes:
            index = self._indexes[indexer] = {}
            for key, api_object in self._objects.items():
                for value in indexer(api_object):
                    index.setdefault(value, {})[key] = api_object
        return self._indexes[indexer].get(indexed_value, {}).values()

    def with_field(self, path: str, value: str) -> list[T]:
        """What the field selector `path=value` would select. The path is of attributes, such as `spec.node_name`."""
        return list(self.lookup(_by_field(path), value))

    def put(self, new: T) -> None:
        key = _key(new)
        if self._objects.get(key) == new:
            return
        self.remove(new)
        self._objects[key] = new
        self.version, self._derived = self.version + 1, {}
        for indexer, index in self._indexes.items():
            for value in indexer(new):
                index.setdefault(value, {})[key] = new

    def remove(self, gone: T) -> None:
        """Removes the object that has its name, whatever the UID."""
        key = _key(gone)
        if (old := self._objects.pop(key, None)) is None:
            return
        self.version, self._derived = self.version + 1, {}
        for indexer, index in self._indexes.items():
            for value in set(indexer(old)):
                del index[value][key]
                if not index[value]:
                    del index[value]


class ObjectIndex:
    """One thread at a time may use it."""

    def __init__(self, cluster: Cluster, dated: Callable[[Lease], Lease] | None = None) -> None:
        """`dated` adds to a Lease when a live reading saw it renewed."""
        self._dated = dated
        self.missing_kinds = dict(cluster.missing_kinds)
        self._server_version = cluster.server_version
        self.eviction_answers = cluster.eviction_answers
        self.custom_owners = cluster.custom_owners
        self.policy_params = cluster.policy_params
        self.renewing: set[str] = set()
        """The nodes whose Leases count as renewed at every moment. Only a rehearsal has any."""
        self.released: set[tuple[str, str]] = set()
        """Each a budget, and the identity of a pod that its operator has let past it. Only a rehearsal has any."""
        self.tables: dict[str, KindIndex[Any]] = {name: KindIndex(_of_kind(cluster, name)) for name in KINDS}
        self.nodes: KindIndex[Node] = self.tables["Node"]
        self.leases: KindIndex[Lease] = self.tables["Lease"]
        self.pods: KindIndex[Pod] = self.tables["Pod"]
        self.budgets: KindIndex[PodDisruptionBudget] = self.tables["PodDisruptionBudget"]
        self.claims: KindIndex[PersistentVolumeClaim] = self.tables["PersistentVolumeClaim"]
        self.volumes: KindIndex[PersistentVolume] = self.tables["PersistentVolume"]
        self.machines: KindIndex[Machine] = self.tables["Machine"]
        self.machine_sets: KindIndex[MachineSet] = self.tables["MachineSet"]
        self.cluster_api_machines: KindIndex[ClusterApiMachine] = self.tables["ClusterApiMachine"]
        self.node_claims: KindIndex[NodeClaim] = self.tables["NodeClaim"]
        self.csrs: KindIndex[CSR] = self.tables["CertificateSigningRequest"]
        self._built: tuple[Hashable, Cluster] | None = None

    @property
    def identity(self) -> str | None:
        system = self.tables["Namespace"].get("kube-system")
        return system and f"kubernetes/{system.metadata.uid}"

    @property
    def version(self) -> int:
        """Grows with every change to an object."""
        return sum(table.version for table in self.tables.values())

    @property
    def remediators(self) -> Remediators:
        requests = {kind: self.tables[kind].all() for kind in REMEDIATORS}
        return Remediators(requests, self.tables["NodeHealthCheck"].all())

    @property
    def heeds_out_of_service(self) -> bool:
        def heeds() -> bool:
            quirks = Cluster(nodes=self.nodes.all(), server_version=self._server_version).quirks
            return Quirk.IGNORES_OUT_OF_SERVICE not in quirks

        return self.nodes.derived("heeds out-of-service", heeds)

    def unread(self, kind: str) -> Unknown | None:
        return Cluster(missing_kinds=self.missing_kinds).unread(kind) if kind in self.missing_kinds else None

    def lease(self, node: str, now: datetime) -> Lease | None:
        lease = self.leases.get(node, NODE_LEASE_NAMESPACE)
        return self._current(lease, now) if lease else None

    def renewal(self, node: str, now: datetime) -> datetime | None:
        """By the clock of `now`. It gives an age, and can differ a little between two calls for one renewal."""
        lease = self.lease(node, now)
        return lease.renewed_at if lease else None

    def _current(self, lease: Lease, now: datetime) -> Lease:
        if lease.metadata.name in self.renewing:
            return lease.renewed(now)
        return self._dated(lease) if self._dated else lease

    def workload(self, subject: str | None) -> Workload | None:
        kind = _KIND_OF.get((subject or "").partition("/")[0])
        return self.tables[kind].at(subject) if subject and kind in WORKLOAD_KINDS else None

    def is_known_absent(self, subject: str) -> bool:
        """Whether this workload is of a kind that was read completely, and does not exist."""
        kind = _KIND_OF.get(subject.partition("/")[0])
        return kind in WORKLOAD_KINDS and kind not in self.missing_kinds and not self.workload(subject)

    def pods_on(self, node: str) -> list[Pod]:
        return self.pods.with_field("spec.node_name", node)

    def pods_of(self, subject: str) -> list[Pod]:
        """A workload's own, and those of the workloads that it owns."""
        owners = (subject, *(workload.subject for workload in self.workloads_of(subject)))
        return [pod for owner in owners for pod in self.pods.lookup(by_owner, owner)]

    def workloads_of(self, subject: str) -> list[Workload]:
        tables = (self.tables["ReplicaSet"], self.tables["ReplicationController"])
        return [workload for table in tables for workload in table.lookup(by_owner, subject)]

    def nodes_on(self, instance: str) -> list[Node]:
        return self.nodes.with_field("spec.provider_id", instance) if instance else []

    def policies(self) -> tuple[tuple[Policy, ...], tuple[Binding, ...]]:
        return self.tables["ValidatingAdmissionPolicy"].all(), self.tables["ValidatingAdmissionPolicyBinding"].all()

    def cluster(self, now: datetime) -> Cluster:
        """Costs as much as the kinds that have changed."""
        unwatched = (self.eviction_answers, self.custom_owners, self.policy_params)
        state = (self.version, now, len(self.renewing), tuple(self.missing_kinds.items()), unwatched)
        if self._built is None or self._built[0] != state:
            fields: dict[str, Any] = {}
            for name, table in self.tables.items():
                fields[KINDS[name].field] = fields.get(KINDS[name].field, ()) + table.all()
            fields["leases"] = tuple(self._current(lease, now) for lease in self.leases.all())
            fields["eviction_answers"], fields["custom_owners"], fields["policy_params"] = unwatched
            self._built = (
                state,
                Cluster(now=now, missing_kinds=dict(self.missing_kinds), server_version=self._server_version, **fields),
            )
        return self._built[1]


def identity(metadata: Meta) -> str:
    """Only an object that was written by hand has no UID."""
    return metadata.uid or f"{metadata.namespace}/{metadata.name}"


def ref_of(node: Node) -> NodeRef:
    return NodeRef(node.name, identity(node.metadata), node.spec.provider_id or None)


def by_owner(owned: ApiObject) -> Iterator[str]:
    """Under its controller's subject, and under that one's kind. Without a controller, under any other custom owner."""
    meta = owned.metadata
    if owner := meta.controller:
        yield from (owner.subject_in(meta.namespace), owner.kind)
    else:
        yield from (other.subject_in(meta.namespace) for other in meta.owner_references if not is_built_in(other))


@cache
def _by_field(path: str) -> _Indexer[Any]:
    """Cached, since an index is found by its indexer."""
    field_of = attrgetter(path)
    return lambda api_object: (field_of(api_object),)


def _key(api_object: ApiObject) -> _Key:
    return api_object.metadata.namespace, api_object.metadata.name


def _of_kind(cluster: Cluster, kind: str) -> Iterable[ApiObject]:
    if kind in WORKLOAD_KINDS:
        return (workload for workload in cluster.workloads if workload.kind == kind)
    objects: Iterable[ApiObject] = getattr(cluster, KINDS[kind].field)
    return objects
