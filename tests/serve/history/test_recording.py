import pytest

from muster.model.diagnosis import IgnoreRule
from muster.model.finding import Unknown
from muster.model.finding_history import Gap
from muster.serve.history import recording
from tests.serve.history.readings import Timeline, at, finding

DOWN, LOOP = finding(), finding("crash-loop", "pod/default/web-1")
NO_PODS, NO_LEASES = Unknown("cluster", "pods", "kubectl get pods"), Unknown("cluster", "leases", "kubectl get leases")


def test_a_fault_appears_worsens_and_clears():
    timeline = Timeline().read(0).read(5, DOWN).read(10, finding(severity="critical"))
    assert [(fault.since, fault.at_least) for fault in timeline.history.faults] == [(at(5), False)]
    assert timeline.read(15).changes == [
        (5, "appeared", "node/a", False),
        (10, "worsened", "node/a", False),
        (15, "cleared", "node/a", False),
    ]
    assert timeline.history.gaps == ()


def test_a_fault_at_the_first_reading_may_be_older():
    (fault,) = Timeline().read(0, DOWN).read(5, DOWN).history.faults
    assert (fault.since, fault.at_least) == (at(0), True)


def test_a_replaced_pod_and_a_fault_that_becomes_an_effect_are_no_change():
    pods = {"stands_for": dict.fromkeys(("pod/default/web-1", "pod/default/web-2"), "deployment/default/web")}
    timeline = Timeline().read(0).read(5, LOOP, **pods).read(10, finding("crash-loop", "pod/default/web-2"), **pods)
    timeline.read(15, finding(effects=[("crash-loop", "pod/default/web-2")]), **pods).read(20, LOOP, **pods)
    assert [change for change in timeline.changes if change[2] != "node/a"] == [(5, "appeared", LOOP.subject, False)]


@pytest.mark.parametrize("unknown", [NO_PODS, Unknown(LOOP.subject, "why it failed", "kubectl describe pod")])
def test_what_cannot_be_read_clears_nothing(unknown):
    timeline = Timeline().read(0).read(5, LOOP).read(10, unknown=[unknown]).read(15, LOOP)
    assert [change[:2] for change in timeline.changes] == [(5, "appeared")]


def test_a_kind_that_was_never_readable_holds_up_nothing():
    timeline = Timeline().read(0, LOOP, unknown=[NO_LEASES]).read(5, unknown=[NO_LEASES, NO_PODS])
    assert timeline.read(10, unknown=[NO_LEASES]).changes[1:] == [(10, "cleared", LOOP.subject, True)]


def test_a_node_that_is_still_down_has_not_cleared():
    assert Timeline().read(0, DOWN).read(5, down_nodes={"node/a": ()}).changes[1:] == []


@pytest.mark.parametrize(("seconds", "follows_last"), [(40, False), (600, True)])
def test_a_gap_is_recorded_and_what_changed_in_it_has_no_exact_time(seconds, follows_last):
    timeline = Timeline().read(0, DOWN).read(seconds, LOOP, follows_last=follows_last)
    assert timeline.history.gaps == (Gap(at(0), at(seconds)),)
    assert timeline.changes[1:] == [(seconds, "cleared", "node/a", True), (seconds, "appeared", LOOP.subject, True)]


def test_a_fault_that_becomes_ignored_has_not_cleared_and_is_not_listed_again():
    ignores = [IgnoreRule(code="node-down", reason="known")]
    assert Timeline().read(0, DOWN).read(5, DOWN, ignores=ignores).read(10, ignores=ignores).changes[1:] == []


def test_it_is_bounded_and_says_where_it_begins(monkeypatch):
    monkeypatch.setattr(recording, "MAX_CHANGES", 6)
    monkeypatch.setattr(recording, "MAX_FAULTS", 2)
    timeline, many = Timeline(), [finding(subject=f"node/{name}") for name in "abcd"]
    assert len(timeline.read(0, *many).read(1, *many[::-1]).changes) == len(timeline.history.faults) == 2
    for second in range(2, 20):
        timeline.read(second, *[DOWN] * (second % 2))
    assert (len(timeline.changes), timeline.history.began) == (6, at(13))
    assert timeline.read(8 * 86400, DOWN).changes == []


def test_in_a_large_outage_only_some_nodes_keep_their_workloads():
    nodes = Timeline().read(0, down_nodes={f"node/n{index}": ("job/a/b",) for index in range(300)}).history.down_nodes
    assert (len(nodes), sum(len(node.workloads) for node in nodes.values())) == (300, 200)


def test_a_clock_that_goes_back_does_not_disorder_it():
    assert Timeline().read(100).read(50, DOWN).changes == [(100, "appeared", "node/a", False)]
