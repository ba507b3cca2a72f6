import pytest

from muster.engines.nomad.cluster import Cluster, Kind
from muster.engines.nomad.cluster_view import ClusterView
from muster.model.thresholds import Thresholds
from tests.engines.nomad.builders import allocation, job, node


def view_of(cluster):
    return ClusterView(cluster, Thresholds())


@pytest.mark.parametrize(
    ("fields", "health"),
    [
        ({}, "ready"),
        ({"SchedulingEligibility": "ineligible"}, "cordoned"),
        ({"Status": "disconnected", "Drain": True}, "down"),
        ({"Status": ""}, "unknown"),
    ],
)
def test_a_nodes_standing_is_the_worst_that_nomad_says_of_it(fields, health):
    assert view_of(Cluster(nodes=(node("a", **fields),))).nodes["a"].health == health


def test_an_allocation_on_a_silent_node_is_not_ready():
    nodes = node("a"), node("b", Status="down")
    view = view_of(Cluster(nodes=nodes, jobs=(job(),), allocations=(allocation("a"), allocation("b", index=1))))
    assert [(replica.node, replica.is_ready) for replica in view.replicas_of("job/default/web")] == [
        ("a", True),
        ("b", False),
    ]


def test_allocations_that_were_not_read_are_not_counted_as_none():
    assert view_of(Cluster(nodes=(node("a"),), missing_kinds={Kind.ALLOCATIONS: None})).nodes["a"].replicas is None
