"""Decides which kinds a set of captured files holds completely.

Many conclusions rest on an absence: a Machine's Node is gone, or no budget covers a pod. An API server's list shows
what is absent, but a file does not say how it was made. It may be one namespace, one page, or what survived in a
damaged archive. So a kind is incomplete, and what depends on an absence from it is unknown, unless one of these holds:

1. A list of it is shown to span the cluster. Any list of a cluster-scoped kind does. So does a list that holds objects
   of several namespaces, of whatever kinds, or whose `selfLink` or file name says so. A list that is empty, or holds
   one namespace, looks the same whether it was made with `-n` or with `-A`. It counts only if the input shows no
   other namespace in use, and a forecast then asks for the list of namespaces to confirm that.
2. There is a list for every namespace that the input mentions and that every cluster has, or for the one namespace in
   which the kind has any effect.
3. Its objects are in the folder where a must-gather or an Insights archive keeps all of them, and the bundle's
   timestamp or ClusterVersion is there too.

Contrary evidence always wins: a page without the last page, a damaged file that may have held the kind, a recorded
refusal, or other objects that refer to one that is missing. `--complete` stands in for the three conditions and turns
off the last of these checks. It does not outweigh a missing page, damage or a refusal.

For example, the output of `kubectl get nodes worker-0 worker-1 -o json` meets the first condition. But if the input
also has a pod that runs on `worker-2`, Nodes are incomplete, and no Machine is reported as having lost its Node.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.input.captures.bundle_layouts import (
    BundleLayout,
    BundleLocation,
    bundle_location_of,
    file_name,
    kind_called,
    kind_named_by,
)
from muster.engines.kubernetes.objects.kinds import KINDS, Kind, owner_of
from muster.engines.kubernetes.objects.node import MACHINE_ANNOTATION
from muster.model.document import Document, TextFile, UnreadableFile
from muster.text.wording import listed

_IN_EVERY_CLUSTER = frozenset(("default", "kube-system", "kube-public"))
_MACHINE_NAMESPACE = "openshift-machine-api"
_NODE_KINDS = ("Node", "Machine", "MachineSet", "MachineHealthCheck", "MachineConfigPool", "ClusterOperator")
# Insights keeps only the CSRs that it finds wrong, and both tools keep only OpenShift's own pods.
_GATHERED_COMPLETELY = {
    BundleLayout.MUST_GATHER: (*_NODE_KINDS, "CertificateSigningRequest"),
    BundleLayout.INSIGHTS: _NODE_KINDS,
}
_POD_CONTROLLERS = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")
_MOST_CHURN = 0.05
_ERRORS_FILE = re.compile(r"(.*cluster-resources/.+)-errors(\.json)")
_REFUSAL = re.compile(r"^Error from server \(\w+\): ([\w.-]+) is forbidden", re.MULTILINE)
_OTHER_JSON = re.compile(rb'\s*\{\s*"(?!apiVersion|kind|items|metadata|spec|status|selfLink|Items|\w+Meta)[^"]+"\s*:')
_LISTED = re.compile(rb'\bkind"?: *"?([A-Z]\w+)')
_ANY = msgspec.json.Decoder()


class CapturedList(NamedTuple):
    """One list of one kind."""

    origin: str
    location: BundleLocation | None
    version: str | None
    has_more: bool
    scope: str
    """The namespace that it is known to be confined to, if any."""
    namespaces: frozenset[str]
    """Those of its items."""
    is_cluster_wide: bool


class CompletenessCheck:
    def __init__(self) -> None:
        self._listings: defaultdict[str, list[CapturedList]] = defaultdict(list)
        self._folders: defaultdict[str, set[BundleLocation]] = defaultdict(set)
        self.dumps: set[str] = set()
        """The files that hold the whole output of `cluster-info dump`."""
        self.gather_ran = False

    def add_list(self, kind: Kind, listing: CapturedList) -> None:
        self._listings[kind.name].append(listing)

    def add_single(self, kind: Kind, location: BundleLocation | None) -> None:
        if location and location.holds_one and location.kind is kind:
            self._folders[kind.name].add(location)

    @property
    def listed(self) -> set[str]:
        return {name for name, listings in self._listings.items() if listings}

    def pages_missing(self) -> Iterator[tuple[str, str]]:
        """The pages of one list share its resource version."""
        for name, listings in self._listings.items():
            ended = {listing.version for listing in listings if not listing.has_more} - {None, ""}
            for page in listings:
                if page.has_more and page.version not in ended:
                    yield name, f"{page.origin} is one page of a longer list"

    def missing_kinds(self, cluster: Cluster) -> dict[str, str | None]:
        """The incomplete kinds, each with the reason, or None if the input has nothing of it."""
        listings = [listing for of_kind in self._listings.values() for listing in of_kind]
        missing: dict[str, str | None] = {}
        dump_roots = self._dump_roots()
        namespaces = _IN_EVERY_CLUSTER.union(
            (namespace.metadata.name for namespace in cluster.namespaces),
            (name for listing in listings for name in listing.namespaces),
            (_folder_scope(listing, dump_roots) for listing in listings),
        ) - {""}
        in_use = cluster.namespaces_with_pods.union(
            (namespace.metadata.name for namespace in cluster.namespaces),
            (workload.metadata.namespace for workload in cluster.workloads),
        )
        by_folder = set()
        for name, kind in KINDS.items():
            scopes = self._scopes(kind, dump_roots, in_use)
            if _covers(kind, scopes, namespaces):
                continue
            if self._has_complete_folder(kind, cluster):
                by_folder.add(name)
            elif self._listings[name] or self._folders[name]:
                missing[name] = self._why_partial(kind, scopes, namespaces)
            else:
                missing[name] = None
        filtered = dict(_signs_of_filtering(cluster, missing))
        return dict(_signs_of_lost_files(cluster, by_folder, filtered)) | filtered | missing

    def _dump_roots(self) -> set[str]:
        """Folders with a folder for each namespace, as `cluster-info dump` writes them."""
        return {
            posixpath.dirname(posixpath.dirname(listing.origin))
            for name, listings in self._listings.items()
            for listing in listings
            if not listing.location
            and KINDS[name].namespaced
            and (
                file_name(listing.origin).startswith("replication-controllers.")
                or listing.namespaces == {file_name(posixpath.dirname(listing.origin))}
            )
        }

    def _scopes(self, kind: Kind, dump_roots: set[str], in_use: frozenset[str]) -> set[str]:
        """The namespaces whose objects were listed. The empty name stands for all of them."""
        listings = self._listings[kind.name]
        if not kind.namespaced:
            return {""} if listings else set()
        scopes = {_folder_scope(listing, dump_roots) for listing in listings} - {""}
        unscoped = [listing for listing in listings if not _folder_scope(listing, dump_roots)]
        held = {name for listing in unscoped for name in listing.namespaces}
        if _spans_the_cluster([listing for listing in unscoped if listing.origin not in self.dumps], in_use):
            return {""}
        return scopes | held

    def _has_complete_folder(self, kind: Kind, cluster: Cluster) -> bool:
        """A few files copied out of a bundle keep its folders, but seldom its timestamp or its ClusterVersion."""
        if kind.name == "ClusterVersion":
            return bool(cluster.versions)
        return (self.gather_ran or bool(cluster.versions)) and any(
            kind.name in _GATHERED_COMPLETELY[location.layout] and location.namespace == (_only_namespace(kind) or "")
            for location in self._folders[kind.name]
        )

    def _why_partial(self, kind: Kind, scopes: set[str], namespaces: frozenset[str]) -> str:
        places = [
            *self._folders[kind.name],
            *(listing.location for listing in self._listings[kind.name] if listing.location),
        ]
        layout = min((location.layout for location in places), default=None)
        if layout and kind.name in _GATHERED_COMPLETELY.get(layout, ()):
            return f"the input may be only a part of {layout}"
        if layout in _GATHERED_COMPLETELY:
            return f"{layout} holds only some of them"
        return f"the input has no list of those in {listed(sorted(namespaces - scopes) or ['other namespaces'])}"


def _only_namespace(kind: Kind) -> str | None:
    """The one namespace in which the kind has any effect."""
    return _MACHINE_NAMESPACE if kind.group == "machine.openshift.io" else kind.only_in


def _covers(kind: Kind, scopes: set[str], namespaces: frozenset[str]) -> bool:
    return "" in scopes or _only_namespace(kind) in scopes or scopes >= namespaces


def _folder_scope(listing: CapturedList, dump_roots: set[str]) -> str:
    folder = posixpath.dirname(listing.origin)
    is_dumped = posixpath.dirname(folder) in dump_roots and listing.namespaces <= {file_name(folder)}
    return listing.scope or (file_name(folder) if is_dumped else "")


def _spans_the_cluster(listings: Sequence[CapturedList], in_use: frozenset[str]) -> bool:
    """The pages of one list share its resource version, and each may hold a single namespace."""
    paged = {listing.version for listing in listings if listing.has_more}
    in_pages = {name for listing in listings if listing.version in paged for name in listing.namespaces}
    if len(in_pages) > 1 or any(listing.is_cluster_wide for listing in listings):
        return True
    return bool(listings) and len(in_use.union(*(listing.namespaces for listing in listings))) <= 1


def _signs_of_filtering(cluster: Cluster, missing: dict[str, str | None]) -> Iterator[tuple[str, str]]:
    """A list made with names, a selector or a namespace looks complete. Only the other objects can reveal it."""
    if "Node" not in missing:
        on_unlisted = [pod for pod in cluster.pods if pod.spec.node_name not in cluster.node_named]
        hosts = {pod.spec.node_name for pod in on_unlisted if not (pod.is_finished or pod.is_terminating)}
        if unlisted := sorted(hosts - {""}):
            yield "Node", f"pods run on {listed(unlisted)}, which the input does not list"
    namespaces = cluster.namespaces_with_pods
    if "Pod" not in missing and len(namespaces) == 1:
        wanting = (workload for workload in cluster.workloads if workload.kind != "CronJob" and workload.wanted != 0)
        if others := sorted({workload.metadata.namespace for workload in wanting} - namespaces):
            yield "Pod", f"the input holds the pods of {min(namespaces)}, and none of {listed(others)}"
    if "Pod" not in missing and (absent := _controllers_without_pods(cluster)):
        yield "Pod", f"the input has no pod of {listed(absent)}, although their status counts some"


def _controllers_without_pods(cluster: Cluster) -> list[str]:
    """Empty unless they are more than a few, since pods come and go between the lists of one capture."""
    with_pods = set(map(owner_of, cluster.pods))
    counting = [
        workload.subject
        for workload in cluster.workloads
        if workload.kind in _POD_CONTROLLERS and (workload.status.replicas or workload.status.current_number_scheduled)
    ]
    absent = [subject for subject in counting if subject not in with_pods]
    return absent if len(absent) > len(counting) * _MOST_CHURN else []


def _signs_of_lost_files(cluster: Cluster, by_folder: set[str], filtered: dict[str, str]) -> Iterator[tuple[str, str]]:
    """A file that was lost looks like an object that is gone. For Nodes, the config pools keep a second count."""
    counted = sum(pool.status.machine_count for pool in cluster.config_pools)
    if "Node" in by_folder and counted != len(cluster.nodes):
        # `oc adm inspect` writes the same folders and timestamp for any chosen objects, but no ClusterVersion unasked.
        named = {machine.node_name for machine in cluster.machines if not (machine.is_deleting and cluster.versions)}
        if counted > len(cluster.nodes):
            yield "Node", f"the config pools count {counted} nodes, and the input has files for {len(cluster.nodes)}"
        elif absent := sorted(filter(None, named - cluster.node_named.keys())):
            yield "Node", f"the input has no file for {listed(absent)}, and nothing else shows how many there are"
    if "Machine" in by_folder:
        machines = {f"{machine.metadata.namespace}/{machine.metadata.name}" for machine in cluster.machines}
        claimed = {node.metadata.annotations.get(MACHINE_ANNOTATION, "") for node in cluster.nodes}
        if absent := sorted(claimed - machines - {""}):
            yield "Machine", f"the input has no file for {listed(absent)}"
        elif "Node" in by_folder and "Node" in filtered:
            yield "Machine", "the input lacks the files of some nodes, and may lack others"


def kinds_lost(damage: UnreadableFile, roots: Collection[str]) -> Collection[Kind]:
    """`roots` are the bundles in the input, which hold a great deal that is not objects."""
    if damage.hides_files:
        return KINDS.values()
    if location := bundle_location_of(damage.origin):
        return [location.kind] if location.kind else []
    head = damage.head or b""
    stated = [KINDS.get(name.decode().removesuffix("List")) for name in _LISTED.findall(head)]
    if named := kind_named_by(damage.origin):
        return [named, *filter(None, stated)]
    if not stated and (_OTHER_JSON.match(head) or any(damage.origin.startswith(root) for root in roots if root)):
        return []
    return KINDS.values()


def failed_collection(document: Document) -> Kind | None:
    """A support bundle lists what went wrong with a kind in a file beside it."""
    named = _ERRORS_FILE.fullmatch(document.origin)
    location = bundle_location_of(named[1] + named[2]) if named else None
    return location.kind if location and document.decode(_ANY) else None


def forbidden_kinds_in(text: TextFile) -> Iterator[Kind]:
    """`kubectl` prints such a line for each kind that it may not list, and the other kinds as if nothing were wrong."""
    if "Error from server" in text.text:
        yield from filter(None, map(kind_called, _REFUSAL.findall(text.text)))
