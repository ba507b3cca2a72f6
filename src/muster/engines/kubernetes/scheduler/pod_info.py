"""A pod as the scheduler sees it: what it asks of a node, and what it holds once it is there."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct, field, structs

from muster.engines.kubernetes.admission.answers import Dependency, PodChanges, objections_of
from muster.engines.kubernetes.objects.label_selector import Requirement
from muster.engines.kubernetes.objects.pod import Container, Pod, PodSpec, PodTerm
from muster.engines.kubernetes.objects.storage import PersistentVolumeClaim, Volume
from muster.engines.kubernetes.scheduler.objections import Objection
from muster.engines.kubernetes.scheduler.pod_requests import Amounts, pod_requests
from muster.model.finding import Unknown
from muster.model.forecast import Assumption

EVERY_ADDRESS = "0.0.0.0"


class AffinityTerm(Struct, frozen=True, cache_hash=True):
    """An affinity term, in a form that compares equal for all the pods that carry it."""

    topology_key: str
    labels: tuple[Requirement, ...]
    namespaces: tuple[str, ...]
    namespace_labels: tuple[Requirement, ...] | None

    @staticmethod
    def of(term: PodTerm, own_namespace: str) -> "AffinityTerm":
        labels = term.label_selector.requirements if term.label_selector else (_NO_POD,)
        if term.namespace_selector:
            return AffinityTerm(term.topology_key, labels, term.namespaces, term.namespace_selector.requirements)
        return AffinityTerm(term.topology_key, labels, term.namespaces or (own_namespace,), None)

    @property
    def needed_labels(self) -> Sequence[tuple[str, str] | None]:
        """Labels of which a pod must have one to meet it. Just None if there are no such labels."""
        needed = next((label for label in self.labels if label.operator == "In"), None)
        return [None] if needed is None else [(needed.key, value) for value in dict.fromkeys(needed.values)]

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        return all(label.accepts(labels.get(label.key)) for label in self.labels)

    def may_reach(self, namespace: str) -> bool:
        return self.namespace_labels is not None or namespace in self.namespaces

    def __str__(self) -> str:
        if _NO_POD in self.labels:
            return "pod (the term has no labelSelector)"
        return f"pod with {', '.join(map(str, self.labels))}" if self.labels else "pod"


_NO_POD = Requirement("", "In", ())


class HostPort(Struct, frozen=True):
    number: int
    protocol: str
    address: str | None
    """None stands for the port on whichever address."""
    of_sidecar: bool = False

    def rivals(self, *, with_sidecars: bool) -> tuple["HostPort", ...]:
        addresses = (None,) if self.address == EVERY_ADDRESS else (self.address, EVERY_ADDRESS)
        holders = (False, True) if with_sidecars else (False,)
        return tuple(
            HostPort(self.number, self.protocol, address, holder) for address in addresses for holder in holders
        )


class InlineDisk(Struct, frozen=True):
    """A disk that a pod names without a claim. Pods on one node can share it only if all of them just read."""

    name: str
    writes: bool

    @property
    def rival(self) -> "InlineDisk":
        return InlineDisk(self.name, not self.writes)


class ClaimKey(NamedTuple):
    namespace: str
    name: str


class PodInfo(Struct, frozen=True, eq=False, dict=True):
    pod: Pod
    """As stored, or as admission would store it."""
    new_claims: Mapping[str, PersistentVolumeClaim] = field(default_factory=dict)
    """The claims that a controller makes for it, where they do not exist yet."""
    refusals: tuple[Objection, ...] = ()
    """Why admission would refuse it."""
    imposed: frozenset[str] = frozenset()
    """The keys of its node selector that admission demands."""
    notes: tuple[str, ...] = ()
    unknown: tuple[Unknown, ...] = ()
    """These three are the other answers of the admission checks. `admission/answers.py` explains them."""
    assumes: tuple[Assumption, ...] = ()
    dependencies: tuple[Dependency, ...] = ()

    @property
    def spec(self) -> PodSpec:
        return self.pod.spec

    @property
    def namespace(self) -> str:
        return self.pod.metadata.namespace

    @property
    def priority(self) -> int:
        return self.pod.spec.priority or 0

    @property
    def is_nominated(self) -> bool:
        return bool(self.pod.status.nominated_node_name) and not self.spec.node_name

    @property
    def containers(self) -> tuple[Container, ...]:
        return self.spec.init_containers + self.spec.containers

    def with_spec(self, **changes: Any) -> "PodInfo":
        return structs.replace(self, pod=structs.replace(self.pod, spec=structs.replace(self.pod.spec, **changes)))

    def with_containers(self, change: Callable[[Container], Container]) -> "PodInfo":
        containers, init_containers = self.spec.containers, self.spec.init_containers
        return self.with_spec(
            containers=tuple(map(change, containers)), init_containers=tuple(map(change, init_containers))
        )

    def refused(self, *objections: Objection) -> "PodInfo":
        return structs.replace(self, refusals=self.refusals + objections)

    def submitted_after(self, changes: PodChanges) -> "PodInfo":
        """With whatever its dependencies object at that moment."""
        found = objections_of(self.dependencies, self.pod, changes)
        return self.refused(*found) if found else self

    def noted(self, note: str) -> "PodInfo":
        return structs.replace(self, notes=(*self.notes, note))

    def twin(self) -> "PodInfo":
        """Another pod just like it, for which nothing is worked out again."""
        other = copy(self)
        vars(other).update(vars(self))
        return other

    @cached_property
    def requests(self) -> Amounts:
        return pod_requests(self.pod)

    def host_ports(self) -> list[HostPort]:
        init_containers, containers = self.pod.spec.init_containers, self.pod.spec.containers
        long_running = (
            *((init, True) for init in init_containers if init.is_sidecar),
            *((container, False) for container in containers),
        )
        return [
            HostPort(port.host_port, port.protocol or "TCP", port.host_ip or EVERY_ADDRESS, of_sidecar)
            for container, of_sidecar in long_running
            for port in container.ports
            if port.host_port > 0
        ]

    def affinity_terms(self) -> list[AffinityTerm]:
        return [AffinityTerm.of(term, self.namespace) for term in self.spec.affinity.pod_affinity.required]

    def anti_affinity_terms(self) -> Sequence[AffinityTerm]:
        return self._anti_affinity_terms if self.pod.spec.affinity.pod_anti_affinity.required else ()

    @cached_property
    def _anti_affinity_terms(self) -> Sequence[AffinityTerm]:
        return [AffinityTerm.of(term, self.namespace) for term in self.spec.affinity.pod_anti_affinity.required]

    def claim_of(self, volume: Volume) -> ClaimKey | None:
        if volume.persistent_volume_claim:
            return ClaimKey(self.namespace, volume.persistent_volume_claim.claim_name)
        return ClaimKey(self.namespace, f"{self.pod.metadata.name}-{volume.name}") if volume.ephemeral else None

    def claims(self) -> list[tuple[ClaimKey, Volume]]:
        return [(key, volume) for volume in self.spec.volumes if (key := self.claim_of(volume))]

    def inline_disks(self) -> Iterator[InlineDisk]:
        for volume in self.spec.volumes:
            if disk := volume.aws_elastic_block_store:
                yield InlineDisk(f"EBS volume {disk.volume_id}", writes=True)
            elif disk := volume.gce_persistent_disk:
                yield InlineDisk(f"GCE disk {disk.pd_name}", not disk.read_only)
            elif disk := volume.iscsi:
                yield InlineDisk(f"iSCSI target {disk.iqn}", not disk.read_only)
            elif disk := volume.rbd:
                for monitor in disk.monitors:
                    yield InlineDisk(f"RBD image {disk.pool}/{disk.image} at {monitor}", not disk.read_only)

    def holdings(self, kind: type) -> Collection[Hashable]:
        """The things of one kind by which it can keep another pod out."""
        if kind is AffinityTerm:
            return set(self._anti_affinity_terms) if self.pod.spec.affinity.pod_anti_affinity.required else ()
        if kind is HostPort:
            return {held for port in self.host_ports() for held in (port, structs.replace(port, address=None))}
        if kind is InlineDisk:
            return {held for disk in self.inline_disks() for held in (disk, InlineDisk(disk.name, writes=False))}
        return dict(self.claims())


class PlacedPod(Struct, frozen=True, gc=False):
    node: int
    replica: PodInfo
