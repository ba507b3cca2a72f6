import pytest

from muster.engines.common.findings import apply_rules
from muster.engines.common.rule_discovery import declared_rules
from muster.engines.nomad.rules import down_nodes
from muster.engines.nomad.rules.context import RuleContext
from tests.engines.nomad.api_json import allocation, id_of, job, node, node_stub, read, seconds_ago

RULES = declared_rules(down_nodes.__name__)
LOST = allocation("one", "a", "lost")
OLD = f"node/a@{id_of('a')[:8]}"


def evaluate(asked=(), **files):
    return apply_rules(RULES, RuleContext(read(**files).cluster, asked=frozenset(asked)))


def reported(**files):
    findings, unknown = evaluate(complete=True, **files)
    assert not unknown
    return [(finding.code, finding.subject, finding.severity) for finding in findings]


@pytest.mark.parametrize("shape", [node, node_stub])
def test_a_down_record_with_a_newer_twin_is_superseded_and_only_it_is_purged(shape):
    nodes = [shape("a", Status="down"), shape("a", ID=id_of("new"), CreateIndex=9)]
    (finding,), _ = evaluate(nodes=nodes, allocations=[LOST])
    assert (finding.code, finding.subject) == ("superseded-node", OLD)
    assert finding.remedy.command == f"muster fix {finding.subject}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"Status": "ready"}, {}),
        ({}, {"HTTPAddr": "192.0.2.2:4646"}),
        ({}, {"Name": "b"}),
        ({}, {"Datacenter": "dc2"}),
        ({"CreateIndex": 10}, {}),
        ({"HTTPAddr": ""}, {"HTTPAddr": ""}),
    ],
)
def test_a_shared_name_or_address_alone_supersedes_nothing(old, new):
    assert (
        reported(nodes=[node("a", **{"Status": "down"} | old), node("a", ID=id_of("new"), CreateIndex=9, **new)]) == []
    )


@pytest.mark.parametrize(("away", "expected"), [(299, []), (300, [("node-down", "node/a", "warning")])])
def test_a_node_that_lost_work_is_down_once_a_reboot_would_be_over(away, expected):
    assert reported(nodes=[node("a", Status="down", StatusUpdatedAt=seconds_ago(away))], allocations=[LOST]) == expected


def test_an_empty_down_node_is_reported_only_to_one_who_asks():
    files = {"nodes": [node("a", Status="down")], "allocations": [allocation("one", "a", "complete")]}
    assert reported(**files) == []
    assert reported(asked=["node/a"], **files) == [("node-down", "node/a", "info")]


@pytest.mark.parametrize(("job_type", "count"), [("system", 0), ("service", 1)])
def test_a_drained_node_may_go_down_with_its_system_jobs(job_type, count):
    drained = node("a", Status="down", SchedulingEligibility="ineligible")
    assert len(reported(nodes=[drained], jobs=[job("web", Type=job_type)], allocations=[LOST])) == count


def test_a_down_node_is_not_called_empty_without_the_allocations():
    findings, (unknown,) = evaluate(nodes=[node("a", Status="down")])
    assert (findings, unknown.subject) == ((), "node/a")


def test_a_disconnected_node_is_reported_only_to_one_who_asks():
    files = {"nodes": [node("a", Status="disconnected")], "allocations": [allocation("one", "a", "unknown")]}
    assert reported(**files) == []
    assert reported(asked=["node/a"], **files) == [("node-down", "node/a", "info")]


@pytest.mark.parametrize(
    ("project", "number", "is_superseded"), [("p", "2", True), ("p", "1", False), ("q", "2", False)]
)
def test_an_instance_that_was_recreated_at_another_address_supersedes_its_record(project, number, is_superseded):
    def fingerprint(project, number):
        unique = {"unique.platform.gce.id": number, "unique.platform.gce.hostname": f"a.c.{project}.internal"}
        return {"platform.gce.zone": "us-east1-b", **unique}

    old = node("a", Status="down", Attributes=fingerprint("p", "1"))
    new = node("a", ID=id_of("new"), CreateIndex=9, HTTPAddr="192.0.2.2:4646", Attributes=fingerprint(project, number))
    findings, _ = evaluate(nodes=[old, new])
    assert ("superseded-node" in [finding.code for finding in findings]) is is_superseded
