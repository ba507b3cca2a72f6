"""Which release of OpenShift a cluster's controllers are from.

The ClusterVersion says so, except during an upgrade: each operator is then at the last release that completed, at the
one being applied, or at one that was abandoned in between. The answer is therefore a range, and the question "is it
4.4 or newer?" has three answers. A caller that gets None must say what is true of both, or say which it assumes.

Without a ClusterVersion the newest kubelet decides. An upgrade reaches the kubelets last, and a paused pool stays
behind, so older ones say nothing about the controllers.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.openshift_upgrade import ClusterOperator, ClusterVersion
from muster.engines.kubernetes.version_differences import newest_release

Release = tuple[int, int]

_VERSION = re.compile(r"v?([4-9])\.([0-9]{1,3})(?![0-9])")
"""Also the start of 4.15.0-0.okd-2024-03-10-010116, and of nightlies. A build from CI is 0.0.1, which says nothing."""
_FIRST_IN_STEP = 16
"""OpenShift 4.1 has Kubernetes 1.13 and 4.2 has 1.14. From 4.3, which has 1.16, the two advance together."""


@dataclass(frozen=True)
class ReleaseRange:
    """The releases that a controller may be from. With none, the release is unknown."""

    releases: frozenset[Release] = frozenset()
    is_from_kubelets: bool = False

    def at_least(self, release: Release) -> bool | None:
        """None if the release is unknown, or if an upgrade is crossing this one."""
        answers = {candidate >= release for candidate in self.releases}
        return answers.pop() if len(answers) == 1 else None

    def __str__(self) -> str:
        if not self.releases:
            return "an unknown release of OpenShift"
        names = " or ".join(f"{major}.{minor}" for major, minor in sorted(self.releases))
        return f"OpenShift {names}{', judging by its kubelets' if self.is_from_kubelets else ''}"


def openshift_release(cluster: Cluster, operator: str = "machine-api") -> ReleaseRange:
    """That of the controllers which this ClusterOperator runs. It does not tell whether the cluster is OpenShift."""
    return release_from(cluster.versions, cluster.operators, cluster.nodes, operator)


def release_from(
    versions: Iterable[ClusterVersion],
    operators: Iterable[ClusterOperator],
    nodes: Iterable[Node],
    operator: str = "machine-api",
) -> ReleaseRange:
    """The same, for a caller that holds the objects and no `Cluster`."""
    stated = [release for version in versions for release in _parsed(_in_use(version))]
    # An operator reports a version only once all that it runs has reached it.
    if stated and stated[0] in _parsed(found.version for found in operators if found.name == operator):
        return ReleaseRange(frozenset(stated[:1]))
    if stated:
        return ReleaseRange(frozenset(stated))
    real = (node for node in nodes if node.metadata.labels.get("type") != "virtual-kubelet")
    return release_of_kubelets(node.status.node_info.kubelet_version for node in real)


def release_of_kubelets(versions: Iterable[str]) -> ReleaseRange:
    if (newest := newest_release(versions)) is None or newest[0] != 1:
        return ReleaseRange()
    minor = newest[1] - 13 if newest[1] >= _FIRST_IN_STEP else min(2, max(1, newest[1] - 12))
    return ReleaseRange(frozenset({(4, minor)}), is_from_kubelets=True)


def _in_use(version: ClusterVersion) -> Iterator[str]:
    """The target first. An update in the spec may never be accepted, so it does not count."""
    yield version.status.desired.version
    for entry in version.status.history:
        yield entry.version
        if entry.state == "Completed":
            return


def _parsed(versions: Iterable[str]) -> list[Release]:
    return [(int(match[1]), int(match[2])) for match in map(_VERSION.match, versions) if match]
