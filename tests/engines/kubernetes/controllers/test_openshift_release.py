import pytest

from muster.engines.kubernetes.controllers.openshift_release import release_from
from muster.engines.kubernetes.objects.metadata import Meta
from muster.engines.kubernetes.objects.node import Node, NodeInfo, NodeMeta, NodeSpec, NodeStatus
from muster.engines.kubernetes.objects.openshift_upgrade import (
    ClusterOperator,
    ClusterVersion,
    OpenShiftRelease,
    Operand,
    OperatorStatus,
    VersionStatus,
)


def release(*history, kubelets=(), operators=None):
    """History is newest first. An entry that ends in ~ was only partly applied."""
    entries = tuple(OpenShiftRelease(text.rstrip("~"), "Partial" if "~" in text else "Completed") for text in history)
    versions = [ClusterVersion(Meta(name="version"), status=VersionStatus(entries[0], entries))] if entries else []
    reported = [
        ClusterOperator(Meta(name=name), OperatorStatus(versions=(Operand("operator", text),)))
        for name, text in (operators or {}).items()
    ]
    nodes = [Node(NodeMeta(), NodeSpec(), NodeStatus(node_info=NodeInfo(kubelet_version=text))) for text in kubelets]
    return release_from(versions, reported, nodes)


@pytest.mark.parametrize(
    "version", ["4.15.2", "4.15.0-0.okd-2024-03-10-010116", "4.15.0-okd-scos.1", "4.15.0-0.nightly-2024-01-02-030405"]
)
def test_the_cluster_version_outranks_the_kubelets(version):
    assert str(release(version, "4.3.0", kubelets=["v1.14.6"])) == "OpenShift 4.15"


@pytest.mark.parametrize(
    ("kubelets", "name"),
    [
        (["v1.13.4+cb455d664"], "4.1"),
        (["v1.14.6+c07e432da"], "4.2"),
        (["v1.16.2"], "4.3"),
        (["v1.16.2", "v1.17.1", ""], "4.4"),
        (["v1.9.1", "v1.33.4"], "4.20"),
    ],
)
def test_the_newest_kubelet_decides_when_no_version_names_a_release(kubelets, name):
    for found in (release(kubelets=kubelets), release("0.0.1-2020-01-02-030405", kubelets=kubelets)):
        assert str(found) == f"OpenShift {name}, judging by its kubelets"


def test_an_upgrade_leaves_open_only_the_releases_that_it_crosses():
    found = release("4.5.1~", "4.4.3~", "4.3.9", "4.2.0")
    assert [found.at_least((4, minor)) for minor in (3, 4, 5, 6)] == [True, None, None, False]


def test_an_operator_that_reports_the_target_has_been_upgraded():
    def is_new(operators):
        return release("4.4.3~", "4.3.9", operators=operators).at_least((4, 4))

    assert is_new({"machine-api": "4.4.3", "dns": "4.3.9"}) is True
    assert is_new({"machine-api": "4.3.9", "etcd": "4.4.3"}) is None


def test_a_later_major_release_is_newer_and_no_version_is_unknown():
    assert release("5.0.1").at_least((4, 14)) is True
    assert release(kubelets=["", "latest"]).at_least((4, 4)) is None
