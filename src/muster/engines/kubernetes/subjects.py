"""Everything that `why` can be asked about, and which findings bear on each.

Whatever an answer names, `why` must accept. So subjects are not listed kind by kind. They are every object that was
read, every owner that an object names, the autoscaler's node groups, and whatever `check` itself names, such as a Node
that is gone. A kind may be spelled in any way that `kubectl` takes.

A Deployment often shares its name with a Service, an account and a namespace. So a name is first looked for among the
kinds that rules report on, and only then among the rest.

Most of the rest have no faults of their own, and matter through something else: a claim through the pods that mount it,
a quota through the workloads that it refuses, a NodePool through its nodes. A `Scope` says that. Where no rule would
notice a fault of the subject, the answer is that it is not known, and never that it is healthy.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from muster.engines.common.why import with_unread_kinds
from muster.engines.kubernetes.admission.new_pod import top_subject
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.cluster_autoscaler import nodes_by_group
from muster.engines.kubernetes.controllers.creation_failures import CreationFailures
from muster.engines.kubernetes.controllers.karpenter import nodes_of_pool
from muster.engines.kubernetes.objects.cluster_api_sets import ClusterApiCluster
from muster.engines.kubernetes.objects.kinds import KINDS, ApiObject, Kind, owner_of
from muster.engines.kubernetes.objects.storage import PersistentVolume, PersistentVolumeClaim
from muster.engines.kubernetes.rules.registry import CODES_OF_KIND
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.model.errors import InputError, UnknownSubjectError
from muster.model.finding import Finding, Unknown
from muster.text.subject_lookup import resolve_subject
from muster.text.wording import quoted, shell

CLUSTER = "cluster"
_REPORTED_ON = [kind for kind in KINDS.values() if hasattr(kind.shape, "subject")]
_NOT_ON_EVERY_CLUSTER = ("ClusterVersion", "ClusterOperator", "MachineConfigPool", "NodeClaim")
_KIND_WITH_PREFIX = {kind.prefix: kind for kind in KINDS.values() if not kind.namesake_of}
_SPELLINGS = {"ns": "namespace", "no": "node", "po": "pod", "co": "clusteroperator", "sc": "storageclass"} | {
    spelling: kind.prefix
    for kind in _KIND_WITH_PREFIX.values()
    for name in (kind.name.lower(), kind.plural, *kind.short_names)
    for spelling in (name, f"{name}.{kind.group}")
}
_SPELLINGS["set"] = "machineset"
_OTHER_SETS = ("machinedeployment", "nodepool")
_IN_A_REFUSAL = {
    "resourcequota": r"quota: {name}(?![\w.-])",
    "clusterresourcequota": r"quota: {name}(?![\w.-])",
    "limitrange": r"usage per |limit to request ratio",
    "serviceaccount": r"service account \S+/{name}:",
    "priorityclass": r"PriorityClass with name {name} ",
    "runtimeclass": r'RuntimeClass "{name}"',
    "validatingadmissionpolicy": r"ValidatingAdmissionPolicy '{name}'",
    "validatingadmissionpolicybinding": r"binding '{name}'",
    "mutatingadmissionpolicy": r"[Pp]olicy '{name}'",
    "mutatingadmissionpolicybinding": r"binding '{name}'",
    "validatingwebhookconfiguration": r'webhook "{name}"',
    "mutatingwebhookconfiguration": r'webhook "{name}"',
}
"""How the API server names each kind when it refuses a pod."""


class Scope(NamedTuple):
    """What bears on a subject, apart from the findings that name it or its pods."""

    includes: Callable[[Finding], bool] = lambda _: False
    unknown: Sequence[Unknown] = ()
    notes: Sequence[str] = ()


class Subjects:
    def __init__(self, cluster: Cluster, pasted: Collection[str], reported: Callable[[], Iterable[str]]) -> None:
        """`reported` gives the subjects that `check` names. It is called only for a name that is not an object's."""
        self._cluster, self._pasted, self._reported = cluster, pasted, reported

    @cached_property
    def usual(self) -> Collection[str]:
        """Those of the kinds that rules report on."""
        cluster = self._cluster
        kinds = (getattr(cluster, name) for name in {kind.field for kind in _REPORTED_ON})
        # Cluster API's MachineSets need not have been read, and are known by their Machines.
        sets = {owner for owner in map(owner_of, cluster.every_machine) if owner and owner.startswith("machineset/")}
        return {*sets, *self._pasted, *(item.subject for kind in kinds for item in kind)}

    def resolve(self, target: str) -> str:
        try:
            return target if target == CLUSTER else resolve_subject(target, self.usual)
        except UnknownSubjectError:
            pass
        for kind in _OTHER_SETS if target.startswith("set/") else ():
            with suppress(UnknownSubjectError):
                return self._every[resolve_subject(f"{kind}/{target.removeprefix('set/')}", self._every)]
        try:
            return self._every[resolve_subject(_respelled(target), self._every)]
        except InputError as error:
            named = (kind for kind in _REPORTED_ON if not (kind.namesake_of or kind.name in _NOT_ON_EVERY_CLUSTER))
            unread = [kind.plural for kind in named if not self._cluster.is_complete(kind.name)]
            as_typed = type(error)(str(error).replace(quoted(_respelled(target)), quoted(target), 1))
            raise with_unread_kinds(as_typed, () if "/" in target else unread) from None

    def unread_kind_of(self, target: str) -> Kind | None:
        """The kind of a target that was not found, where the target may be among what was not read."""
        prefix, _, name = _respelled(target).partition("/")
        kind = _KIND_WITH_PREFIX.get(prefix) if name and not target.startswith("set/") else None
        if kind is None or target in self.usual or self._cluster.is_complete(kind.name):
            return None
        known = map(_respelled, (*self.usual, *self._objects))
        return None if any(other.startswith(f"{prefix}/") and other.endswith(f"/{name}") for other in known) else kind

    def scope_of(self, subject: str) -> Scope:
        prefix, _, name = subject.partition("/")
        item = self._objects.get(subject) if subject not in self.usual else None
        if prefix == "namespace":
            return Scope(lambda finding: any(other.split("/")[1:-1] == [name] for other in finding.subjects))
        if prefix == "nodegroup":
            return _through(node.subject for node in nodes_by_group(self._cluster).get(subject, ()))
        if prefix == "nodepool":
            claims = (claim.subject for claim in self._cluster.node_claims if claim.pool == name)
            return _through((*claims, *(node.subject for node in nodes_of_pool(self._cluster, name))))
        if prefix == "machinedeployment" and item:
            return _through(self._machines_of_deployment(subject))
        if item is None or isinstance(item, ClusterApiCluster):
            return self._scope_of_owner(subject)
        if prefix in _IN_A_REFUSAL:
            return _through(self._refused_by(prefix, item), CODES_OF_KIND[prefix])
        if prefix in CODES_OF_KIND:
            return self._scope_of_storage(subject, item)
        kind = next(kind for kind in KINDS.values() if isinstance(item, kind.shape) and kind.prefix == prefix)
        return Scope(unknown=[_unknown(subject, kind.resource, item, "its state", "no rule examines this kind")])

    @cached_property
    def _objects(self) -> Mapping[str, ApiObject]:
        """Those of the kinds that no rule reports on."""
        kinds = (kind for kind in KINDS.values() if kind not in _REPORTED_ON)
        return {kind.subject(item.metadata): item for kind in kinds for item in getattr(self._cluster, kind.field)}

    @cached_property
    def _every(self) -> Mapping[str, str]:
        """Each subject, by its usual spelling."""
        cluster = self._cluster
        owned: Sequence[ApiObject] = (*cluster.pods, *cluster.workloads, *cluster.budgets, *cluster.every_machine)
        owners = {
            owner.subject_in(item.metadata.namespace)
            for item in owned
            for owner in item.metadata.owner_references
            if owner.kind != "Node"
        }
        namespaces = {f"namespace/{item.metadata.namespace}" for item in owned if item.metadata.namespace}
        named = (*self._reported(), CLUSTER, *owners, *namespaces, *nodes_by_group(cluster))
        return {_respelled(subject): subject for subject in (*named, *self._objects, *self.usual)}

    def _scope_of_owner(self, subject: str) -> Scope:
        """A custom resource may own pods through workloads, as Prometheus does through a StatefulSet."""
        if subject.count("/") < 2 or subject.partition("/")[0] in _KIND_WITH_PREFIX or subject in self.usual:
            return Scope()
        cluster = self._cluster
        within = {subject}
        # Workloads are passed twice, since a Deployment owns its pods through a ReplicaSet.
        for kind in (cluster.workloads, cluster.workloads, cluster.budgets, cluster.every_machine, cluster.pods):
            for item in kind:
                if any(owner.subject_in(item.metadata.namespace) in within for owner in item.metadata.owner_references):
                    within.add(item.subject)
        return _through(within)._replace(notes=[f"What {subject} owns was checked, and not its own status."])

    def _machines_of_deployment(self, subject: str) -> Iterator[str]:
        owned = (found.metadata for found in self._cluster.cluster_api_machine_sets if owner_of(found) == subject)
        sets = set(map(KINDS["ClusterApiMachineSet"].subject, owned))
        return (machine.subject for machine in self._cluster.cluster_api_machines if owner_of(machine) in sets)

    def _refused_by(self, prefix: str, item: ApiObject) -> Iterator[str]:
        """The workloads whose pods are refused in its name."""
        meta = item.metadata
        names = [webhook.name for webhook in getattr(item, "webhooks", ())] or [meta.name]
        words = re.compile(_IN_A_REFUSAL[prefix].format(name=f"(?:{'|'.join(map(re.escape, names))})"))
        for failure in CreationFailures(self._cluster).of.values():
            if meta.namespace in ("", failure.workload.metadata.namespace) and words.search(failure.message):
                yield top_subject(failure.workload)

    def _scope_of_storage(self, subject: str, item: ApiObject) -> Scope:
        cluster, name = self._cluster, item.metadata.name
        if isinstance(item, PersistentVolumeClaim):
            claims = [item]
        elif isinstance(item, PersistentVolume):
            claims = [claim for claim in cluster.claims if claim.spec.volume_name == name]
        else:
            claims = [claim for claim in cluster.claims if claim.class_name == name]
        keys = {(claim.metadata.namespace, claim.metadata.name) for claim in claims}
        users = [pod.subject for pod in cluster.pods if any(key in keys for key, _ in PodInfo(pod).claims())]
        prefix = subject.partition("/")[0]
        scope = _through(users, CODES_OF_KIND[prefix])
        if isinstance(item, PersistentVolumeClaim | PersistentVolume) and self._is_unsound(item):
            needs, reason = f"why it is {item.status.phase}", "its events say that"
            return scope._replace(unknown=[_unknown(subject, prefix, item, needs, reason)])
        return scope

    def _is_unsound(self, item: PersistentVolumeClaim | PersistentVolume) -> bool:
        """A claim whose class waits for its first consumer is meant to be Pending."""
        if item.status.phase != "Pending":
            return item.status.phase in ("Lost", "Failed")
        classes = (known for known in self._cluster.storage_classes if known.metadata.name == item.class_name)
        return not any(known.volume_binding_mode == "WaitForFirstConsumer" for known in classes)


def _respelled(subject: str) -> str:
    kind, slash, rest = subject.partition("/")
    return f"{_SPELLINGS.get(kind.lower(), kind.lower())}/{rest}" if slash else subject


def _through(subjects: Iterable[str], codes: Collection[str] | None = None) -> Scope:
    """The findings that name one of these subjects, and have one of these codes."""
    within = frozenset(subjects)

    def includes(finding: Finding) -> bool:
        has_code = codes is None or any(code in codes for code in finding.codes)
        return has_code and not within.isdisjoint(finding.subjects)

    return Scope(includes)


def _unknown(subject: str, resource: str, item: ApiObject, needs: str, reason: str) -> Unknown:
    where = ("-n", item.metadata.namespace) if item.metadata.namespace else ()
    return Unknown(subject, needs, shell("kubectl", "describe", resource, *where, item.metadata.name), reason)
