"""What node-local data is in Kubernetes, for the forecast and for operations alike.

It comes in two sorts. A PersistentVolume with node affinity says where it is, and its pod waits for that node. An
inline hostPath, or a hostPath PersistentVolume without affinity, does not: its pod starts anywhere, on an empty
directory, and afterwards no object shows where the data stayed. This module says which of a pod's volumes are of the
second sort, and which nodes a volume of the first sort names. `actions/local_data_search.py` uses it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from muster.engines.common.host_paths import is_daemon_data, is_data, is_node_agent
from muster.engines.kubernetes.objects.label_selector import NodeTerm
from muster.engines.kubernetes.objects.node import HOSTNAME
from muster.engines.kubernetes.objects.pod import Pod, PodSpec
from muster.engines.kubernetes.objects.storage import PersistentVolume, PersistentVolumeClaim
from muster.model.forecast import LocalVolume

NODE_ANNOTATIONS = (
    "volume.kubernetes.io/selected-node",
    "local.path.provisioner/selected-node",
    "kubevirt.io/provisionOnNode",
)
"""On a claim or its volume, these name the node for which the volume was made."""

BoundVolume: TypeAlias = Callable[[str, str], PersistentVolume | None]
"""Finds the volume of a claim, given the claim's namespace and name."""

_NOT_FILES = ("Socket", "CharDevice", "BlockDevice")


def unpinned_data_of(pod: Pod, bound: BoundVolume) -> list[LocalVolume]:
    """What the pod writes on its node, and would not find on another."""
    if not any(volume.host_path or volume.persistent_volume_claim for volume in pod.spec.volumes):
        return []
    meta, owner = pod.metadata, pod.metadata.controller
    is_static = "kubernetes.io/config.mirror" in meta.annotations
    if is_static or (owner and owner.kind == "DaemonSet"):
        paths = daemon_data_paths(pod.spec, meta.namespace, is_static=is_static)
        # A daemon comes back to its node, so it remains the evidence of its own data.
        found = [LocalVolume(_describe_path(path), path or None) for path in paths]
    else:
        found = [LocalVolume(_describe_path(path), path or None, is_untraced=True) for path in data_paths(pod.spec)]
    volumes = (bound(meta.namespace, claim) for claim in written_claims(pod.spec))
    names = (volume.metadata.name for volume in volumes if volume and is_unpinned(volume))
    return found + [LocalVolume(f"pv/{name}", name, is_untraced=True) for name in names]


def data_paths(spec: PodSpec) -> list[str]:
    """The inline hostPaths that hold data, for a pod or template that is no daemon's."""
    return [path for path in _written_paths(spec) if is_data(path)]


def daemon_data_paths(spec: PodSpec, namespace: str, *, is_static: bool = False) -> list[str]:
    """As `data_paths`, for a DaemonSet's pod or template, or a static pod."""
    mounted = [volume.host_path.path for volume in spec.volumes if volume.host_path]
    # A snapshot of an older release has no paths, and nearly every daemon that mounts one is an agent.
    of_agent = is_static or namespace == "kube-system" or is_node_agent(mounted) or not any(mounted)
    return [path for path in _written_paths(spec) if is_daemon_data(path, of_agent=of_agent)]


def written_claims(spec: PodSpec) -> Iterator[str]:
    for volume in spec.volumes:
        claim = volume.persistent_volume_claim
        if claim and not claim.read_only and not _is_read_only(spec, volume.name):
            yield claim.claim_name


def is_unpinned(volume: PersistentVolume) -> bool:
    """Whether it is a directory of data on whichever node its pod runs. Its affinity may allow several."""
    directory = volume.spec.host_path
    if not directory or directory.type in _NOT_FILES or volume.spec.access_modes == ("ReadOnlyMany",):
        return False
    # Whoever makes a PersistentVolume of /tmp means to keep something there.
    is_kept = is_data(directory.path) or directory.path.rstrip("/") == "/tmp"
    return is_kept and not (len(terms := node_affinity_terms(volume)) == 1 and _names_one_host(terms[0]))


def is_pinned_to(volume: PersistentVolume, name: str, labels: Mapping[str, str]) -> bool:
    """A CSI driver's local disk shows only by an affinity that names one host."""
    own_names = ((name,), (labels.get(HOSTNAME),))
    is_local = volume.spec.local or volume.spec.host_path
    return any(
        _meets(term, name, labels)
        and (is_local or any(wanted.values in own_names for wanted in (*term.match_expressions, *term.match_fields)))
        for term in node_affinity_terms(volume)
    )


def hosts_named(volume: PersistentVolume) -> Iterator[str]:
    """All that can be matched with a Node that is gone, and its labels with it. Each CSI driver has its own key."""
    for term in node_affinity_terms(volume):
        for wanted in (*term.match_expressions, *term.match_fields):
            if wanted.operator == "In" and (len(wanted.values) == 1 or volume.spec.local or volume.spec.host_path):
                yield from wanted.values


def provisioned_for(volume: PersistentVolume, claim: PersistentVolumeClaim | None) -> set[str]:
    """The nodes that its provisioner, or the scheduler, has recorded."""
    annotations = {**(claim.metadata.annotations if claim else {}), **volume.metadata.annotations}
    return {node for key in NODE_ANNOTATIONS if (node := annotations.get(key))}


def may_run_on(spec: PodSpec, name: str, labels: Mapping[str, str] | None) -> bool:
    """By its node selector and affinity. Without labels, as for a Node that is gone, only a host name can say no."""
    if labels is None:
        return spec.node_selector.get(HOSTNAME, name).partition(".")[0] == name.partition(".")[0]
    required = spec.affinity.node_affinity.required
    meets_affinity = not required or any(_meets(term, name, labels) for term in required.node_selector_terms)
    return meets_affinity and spec.node_selector.items() <= labels.items()


def node_affinity_terms(volume: PersistentVolume) -> tuple[NodeTerm, ...]:
    required = volume.spec.node_affinity.required
    return required.node_selector_terms if required else ()


def _meets(term: NodeTerm, name: str, labels: Mapping[str, str]) -> bool:
    by_labels = all(wanted.accepts(labels.get(wanted.key)) for wanted in term.match_expressions)
    return by_labels and all(wanted.accepts(name) for wanted in term.match_fields)


def _names_one_host(term: NodeTerm) -> bool:
    by_name = (*term.match_fields, *(wanted for wanted in term.match_expressions if wanted.key == HOSTNAME))
    return any(wanted.operator == "In" and len(wanted.values) == 1 for wanted in by_name)


def _written_paths(spec: PodSpec) -> Iterator[str]:
    for volume in spec.volumes:
        if volume.host_path and volume.host_path.type not in _NOT_FILES and not _is_read_only(spec, volume.name):
            yield volume.host_path.path


def _is_read_only(spec: PodSpec, volume: str) -> bool:
    """Where no mount of it is to be seen, the mounts may not have been saved."""
    containers = (*spec.init_containers, *spec.containers)
    modes = [mount.read_only for container in containers for mount in container.volume_mounts if mount.name == volume]
    return bool(modes) and all(modes)


def _describe_path(path: str) -> str:
    return f"hostPath {path}" if path else "a hostPath volume whose path was not read"
